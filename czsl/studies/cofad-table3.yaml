# CoFAD's Table 3: the pair loss, and the clusters.
seeds: [0, 1, 2]
params: {methods: [cofad], cofad.pair_loss: full, cofad.clusters: true, cofad.scoring: paper}
variants:
  full: {}
  masking: {cofad.pair_loss: masking}
  discard: {cofad.pair_loss: discard}
  no-clusters: {cofad.clusters: false}
