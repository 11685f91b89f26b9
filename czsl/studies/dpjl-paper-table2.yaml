# DPJL's Table 2, in the paper's setting: both worlds.
seeds: [0, 1, 2]
datasets: [ut-zappos, mit-states, cgqa]
published: DPJL's Table 2
defaults: true
params:
  backbone: clip-vit-l-14
  tuning: adapters
  evaluation.feasibility: glove
  evaluation.filter_may_drop: 1
  methods: [dpjl]
  dpjl.follow: authors  # whose code gave the published figures
  troika.scoring: released  # for runs that add the rivals to `methods`
dataset_params:
  mit-states: {dpjl.train.epochs: 15, troika.train.epochs: 10}
  ut-zappos: {cams.train.halve_every: 1}
variants:
  full: {}
