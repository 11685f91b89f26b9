# The current methods on so many training photos of each pair. Each seed draws other photos.
seeds: [0, 1, 2]
plot: photos_per_pair
variants:
  one: {photos_per_pair: 1}
  two: {photos_per_pair: 2}
  four: {photos_per_pair: 4}
  eight: {photos_per_pair: 8}
  all: {photos_per_pair: all}
