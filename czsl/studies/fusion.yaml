# Fusion beside the papers' methods at their best and the probe, and without each of its parts.
seeds: [0, 1, 2]
params:
  methods: [fusion]
  fusion.experts: [words, layers, gaussian, zero-shot, corrected, support]
  cofad.scoring: log
  dpjl.scoring: log
variants:
  all: {methods: [probe, cofad, dpjl, fusion]}
  released: {methods: [dpjl], dpjl.scoring: released}
  no-words: {fusion.experts: [layers, gaussian, zero-shot, corrected, support]}
  no-layers: {fusion.experts: [words, gaussian, zero-shot, corrected, support]}
  no-gaussian: {fusion.experts: [words, layers, zero-shot, corrected, support]}
  no-zero-shot: {fusion.experts: [words, layers, gaussian, corrected, support]}
  no-corrected: {fusion.experts: [words, layers, gaussian, zero-shot, support]}
  no-support: {fusion.experts: [words, layers, gaussian, zero-shot, corrected]}
  neither: {fusion.experts: [words, layers, gaussian]}
  no-noise: {fusion.noise: 0}
