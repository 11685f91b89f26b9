# Every scoring rule. Each seed is trained once.
seeds: [0, 1, 2]
params: {methods: [cofad, dpjl]}
variants:
  paper: {cofad.scoring: paper, dpjl.scoring: paper}
  log: {cofad.scoring: log, dpjl.scoring: log}
  released: {methods: [dpjl], dpjl.scoring: released}
