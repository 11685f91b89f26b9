# CoFAD's Table 3, in the paper's setting: the pair loss, and the clusters.
seeds: [0, 1, 2]
datasets: [ut-zappos, cgqa]
published: CoFAD's Table 3
params:
  backbone: clip-vit-l-14
  features.image_size: auto
  tuning: adapters
  photos_per_pair: all
  evaluation.filter: true
  evaluation.filter_may_drop: 1
  methods: [cofad]
  cofad.eta: auto
  cofad.scoring: paper
  cofad.pair_loss: full
  cofad.clusters: true
variants:
  full: {}
  masking: {cofad.pair_loss: masking}
  discard: {cofad.pair_loss: discard}
  no-clusters: {cofad.clusters: false}
