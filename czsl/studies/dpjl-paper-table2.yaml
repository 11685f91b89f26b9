# DPJL's Table 2, in the paper's setting: both worlds.
seeds: [0, 1, 2]
datasets: [ut-zappos, mit-states, cgqa]
published: DPJL's Table 2
params:
  backbone: clip-vit-l-14
  features.image_size: auto
  tuning: adapters
  photos_per_pair: all
  evaluation.filter: true
  evaluation.filter_may_drop: 1
  methods: [dpjl]
  dpjl.follow: authors  # whose code gave the published figures
  dpjl.attention: auto
  dpjl.visual_start: auto
  dpjl.scoring: auto
  dpjl.alpha: auto
  dpjl.prototypes: both
  dpjl.text_decomposition: attention
  dpjl.visual_decomposition: mlp
variants:
  full: {}
