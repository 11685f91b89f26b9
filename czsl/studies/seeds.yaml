# The current params, five times over.
seeds: [0, 1, 2, 3, 4]
variants:
  current: {}
