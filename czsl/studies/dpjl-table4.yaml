# DPJL's Table 4: the decomposition module of the text side, and of the visual side.
seeds: [0, 1, 2]
params: {methods: [dpjl], dpjl.prototypes: both, dpjl.alpha: 0.5, dpjl.scoring: paper}
variants:
  attention-mlp: {dpjl.text_decomposition: attention, dpjl.visual_decomposition: mlp}
  attention-attention: {dpjl.text_decomposition: attention, dpjl.visual_decomposition: attention}
  mlp-attention: {dpjl.text_decomposition: mlp, dpjl.visual_decomposition: attention}
  mlp-mlp: {dpjl.text_decomposition: mlp, dpjl.visual_decomposition: mlp}
