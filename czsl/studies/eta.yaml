# CoFAD's number of clusters, chosen by validation HM as in its Section 5.3.
seeds: [0, 1, 2]
params: {methods: [cofad], cofad.scoring: paper}
choose: open.hm
variants:
  two: {cofad.eta: 2}
  four: {cofad.eta: 4}
  six: {cofad.eta: 6}
  eight: {cofad.eta: 8}
  ten: {cofad.eta: 10}
