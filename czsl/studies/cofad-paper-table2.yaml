# CoFAD's Table 2, in the paper's setting: the open world.
seeds: [0, 1, 2]
datasets: [ut-zappos, mit-states, cgqa]
published: CoFAD's Table 2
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
