# DPJL's Table 4, in the paper's setting: each side's decomposition module.
seeds: [0, 1, 2]
datasets: [ut-zappos, mit-states]
published: DPJL's Table 4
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
  attention-mlp: {dpjl.text_decomposition: attention, dpjl.visual_decomposition: mlp}
  attention-attention: {dpjl.text_decomposition: attention, dpjl.visual_decomposition: attention}
  mlp-attention: {dpjl.text_decomposition: mlp, dpjl.visual_decomposition: attention}
  mlp-mlp: {dpjl.text_decomposition: mlp, dpjl.visual_decomposition: mlp}
