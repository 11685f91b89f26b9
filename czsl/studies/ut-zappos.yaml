# UT-Zappos on frozen CLIP ViT-L/14 features, beside the published rows.
seeds: [0, 1, 2]
datasets: [ut-zappos]
published: main results
defaults: true
params:
  backbone: clip-vit-l-14
  tuning: heads
  methods: [baseline, cofad, dpjl, fusion, csp, coop]
  prompts.dropout: 0.2  # as CSP's authors have it on this data set
variants:  # which share their trainings
  no-filter: {}
  glove: {evaluation.feasibility: glove, evaluation.filter_may_drop: 1}  # as the published rows
