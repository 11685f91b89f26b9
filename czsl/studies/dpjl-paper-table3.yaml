# DPJL's Table 3, in the paper's setting: one kind of prototype, in training or at inference.
seeds: [0, 1, 2]
datasets: [ut-zappos, mit-states]
published: DPJL's Table 3
defaults: true
params:
  backbone: clip-vit-l-14
  tuning: adapters
  evaluation.feasibility: glove
  evaluation.filter_may_drop: 1
  methods: [dpjl]
  dpjl.follow: authors  # whose code gave the published figures
dataset_params:
  mit-states: {dpjl.train.epochs: 15}
variants:
  both: {}
  text-inference: {dpjl.alpha: 1}
  visual-inference: {dpjl.alpha: 0}
  text: {dpjl.prototypes: text}
  visual: {dpjl.prototypes: visual}
