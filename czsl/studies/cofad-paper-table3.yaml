# CoFAD's Table 3, in the paper's setting: the pair loss, and the clusters.
seeds: [0, 1, 2]
datasets: [ut-zappos, cgqa]
published: CoFAD's Table 3
defaults: true
params:
  backbone: clip-vit-l-14
  tuning: adapters
  evaluation.feasibility: glove
  evaluation.filter_may_drop: 1
  methods: [cofad]
  cofad.scoring: paper
variants:
  full: {}
  masking: {cofad.pair_loss: masking}
  discard: {cofad.pair_loss: discard}
  no-clusters: {cofad.clusters: false}
