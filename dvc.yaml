# The pipeline. Each stage is the module of its name in czsl's package `stages`.
#
#   download → split → text_features, image_features → graph, clusters, align
#            → train → evaluate → report
#            → refit_train → refit
#
# DVC takes the stages that are ready in the order written, so the quick ones come first.
stages:
  # It hashes what DVC cannot watch: the installed code, the user's photos and a local backbone.
  fingerprint:
    cmd: python -m stages.fingerprint
    always_changed: true
    outs:
    - data/fingerprints: {persist: true}  # it remembers the hashes of files that are now absent

  # A method's block has keys for training and keys for scoring. This stage writes out the former,
  # so that a new scoring rule trains nothing.
  configure:
    foreach: ${methods}
    do:
      cmd: python -m stages.configure ${item}
      params:
      - ${item}
      - dataset
      - datasets.${dataset}
      - backbone
      - backbones
      - tuning
      deps:
      - data/fingerprints/configure-${item}.json
      outs:
      - data/config/${item}/clusters.json
      - data/config/${item}/train.json

  # The images stay in data/store, outside DVC, which would hash and copy every one.
  download:
    cmd: python -m stages.download
    params:
    - dataset
    - datasets.${dataset}.source
    deps:
    - data/fingerprints/download.json
    outs:
    - data/source.json

  split:
    cmd: python -m stages.split
    params:
    - dataset
    - datasets.custom.columns
    - datasets.custom.split
    - datasets.shapes.split
    deps:
    - data/fingerprints/split.json
    - data/source.json
    outs:
    - data/split/contents.json
    - data/split/manifest.json
    - data/split/split.csv
    - data/split/vocabulary.json
    - data/split/tag_names.json
    - data/split/tag_labels.json
    - data/split/thumbnails.json
    - drawn-split.csv: {cache: false, persist: true}  # so that your photos keep their split

  text_features:
    cmd: python -m stages.text_features
    params:
    - backbone
    - datasets.${dataset}.backbone
    - compute.precision
    deps:
    - data/fingerprints/text_features.json
    - data/split/vocabulary.json
    - data/split/tag_names.json
    outs:
    - data/features/text.safetensors
    - data/features/tags.safetensors

  graph:
    cmd: python -m stages.graph
    params:
    - evaluation.feasibility
    - evaluation.filter
    deps:
    - data/fingerprints/graph.json
    - data/split/vocabulary.json
    - data/features/text.safetensors
    outs:
    - data/graph/feasibility.safetensors

  clusters:
    foreach: ${methods}
    do:
      cmd: python -m stages.clusters ${item}
      params:
      - seed
      deps:
      - data/fingerprints/clusters.json
      - data/config/${item}/clusters.json
      - data/split/vocabulary.json
      - data/features/text.safetensors
      outs:
      - data/clusters/${item}.safetensors

  # Each image's features are kept in data/store, so a rerun encodes only new images. The file lists
  # the folder's chunks, of which a new image changes one.
  image_features:
    cmd: python -m stages.image_features
    params:
    - backbone
    - dataset
    - datasets.${dataset}.backbone
    - datasets.${dataset}.image_size
    - features
    - compute.precision
    deps:
    - data/fingerprints/image_features.json
    - data/source.json
    - data/split/manifest.json
    outs:
    - data/features/images.safetensors
    - data/features/images

  align:
    cmd: python -m stages.align
    params:
    - seed
    - photos_per_pair
    deps:
    - data/fingerprints/align.json
    - data/split/manifest.json
    - data/features/images.safetensors
    - data/features/images
    - data/features/text.safetensors
    outs:
    - data/features/alignment.safetensors

  train:
    foreach: ${methods}
    do:
      cmd: python -m stages.train ${item}
      params:
      - seed
      - tuning
      - photos_per_pair
      - prompts
      - adapters
      - compute.precision
      - compute.deterministic
      deps:
      - data/fingerprints/train-${item}.json
      - data/config/${item}/clusters.json
      - data/config/${item}/train.json
      - data/clusters/${item}.safetensors
      - data/source.json
      - data/split/manifest.json
      - data/features/images.safetensors
      - data/features/images
      - data/features/text.safetensors
      - data/features/alignment.safetensors
      outs:
      - data/checkpoints/${item}
      - data/timings/${item}.json
      plots:
      - plots/training/${item}: {x: step, x_label: Epoch}

  # It also reads the params of the training, and stops if the checkpoint was trained with others,
  # as after `--downstream`.
  evaluate:
    foreach: ${methods}
    do:
      cmd: python -m stages.evaluate ${item}
      params:
      - ${item}
      - evaluation
      - dataset
      - datasets.${dataset}.lr
      - datasets.${dataset}.batch_size
      - datasets.${dataset}.heads
      - datasets.${dataset}.eta
      - backbone
      - backbones
      - features
      - seed
      - tuning
      - photos_per_pair
      deps:
      - data/fingerprints/evaluate-${item}.json
      - data/checkpoints/${item}
      - data/source.json
      - data/split/manifest.json
      - data/features/images.safetensors
      - data/features/images
      - data/features/text.safetensors
      - data/graph/feasibility.safetensors
      outs:
      - data/models/${item}
      - data/results/${item}
      - data/reported/${item}.json  # the results without their timings
      metrics:
      - metrics/${item}.json: {cache: false}

  refit_train:
    foreach: ${refit}
    do:
      cmd: python -m stages.refit_train ${item}
      params:
      - ${item}
      - seed
      - tuning
      - prompts
      - adapters
      - compute.precision
      - compute.deterministic
      deps:
      - data/fingerprints/refit_train-${item}.json
      - data/config/${item}/train.json
      - data/source.json
      - data/split/manifest.json
      - data/split/tag_names.json
      - data/split/tag_labels.json
      - data/features/images.safetensors
      - data/features/images
      - data/features/text.safetensors
      - data/features/tags.safetensors
      outs:
      - data/refitted/${item}
      - data/reported/refit-${item}.json
      metrics:
      - metrics/final/${item}.json: {cache: false}

  # Apart from the training, since DVC keeps no earlier runs of a stage whose output persists.
  refit:
    foreach: ${refit}
    do:
      cmd: python -m stages.refit ${item}
      deps:
      - data/fingerprints/refit.json
      - data/refitted/${item}
      outs:
      - data/final/${item}: {persist: true}

  report:
    cmd: python -m stages.report
    params:
    - methods
    - refit
    - report
    - dataset
    - datasets.custom.source
    deps:
    - data/fingerprints/report.json
    - data/reported
    - data/clusters
    - data/split/vocabulary.json
    - data/split/thumbnails.json
    outs:
    - data/report
    plots:
    - plots/closed.csv: &curve
        cache: false
        template: .dvc/plots/curves.json
        title: Closed world, test split
        x: unseen
        y: seen
        x_label: Unseen accuracy (%)
        y_label: Seen accuracy (%)
    - plots/open.csv: {<<: *curve, title: 'Open world, test split'}
    - plots/curves.png: {cache: false}
    - plots/clusters.png: {cache: false}
