# DPJL's Table 3: one kind of prototype, in training or at inference alone.
seeds: [0, 1, 2]
params: {methods: [dpjl], dpjl.prototypes: both, dpjl.alpha: 0.5, dpjl.scoring: paper}
variants:
  both: {}
  text-inference: {dpjl.alpha: 1}
  visual-inference: {dpjl.alpha: 0}
  text: {dpjl.prototypes: text}
  visual: {dpjl.prototypes: visual}
