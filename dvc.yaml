# The pipeline. Each stage is the module of its name in czsl's package `stages`.
#
#   download → split ─┬→ image_features ─┬→ align ───────────┐
#                     └→ text_features ──┼→ graph → clusters ┴→ train → evaluate ─┬→ report
#                                        └→ refit_train ─┬────────────────────────┘
#                                                        └→ refit
#
# `settings` writes a small file for each later stage, with its params, the hash of the code that it
# imports, and the hash of any files that DVC cannot watch. So a change reruns only what it concerns.
stages:
  settings:
    cmd: python -m stages.settings
    always_changed: true  # since it looks at the code, the user's photos and a local backbone
    deps:
    - params.yaml
    outs:
    - data/settings: {persist: true}  # it remembers the hashes of files that are now absent

  # The images stay in data/store, outside DVC, which would hash and copy every one.
  download:
    cmd: python -m stages.download
    deps:
    - data/settings/download.json
    outs:
    - data/source.json

  split:
    cmd: python -m stages.split
    deps:
    - data/settings/split.json
    - data/source.json
    outs:
    - data/split/contents.json
    - data/split/manifest.json
    - data/split/split.csv
    - data/split/vocabulary.json
    - data/split/tag_names.json
    - data/split/tag_labels.json
    - data/split/thumbnails.json

  # DVC takes ready stages in the order written, so the quick ones come before image_features.
  text_features:
    cmd: python -m stages.text_features
    deps:
    - data/settings/text_features.json
    - data/split/vocabulary.json
    - data/split/tag_names.json
    outs:
    - data/features/text.safetensors
    - data/features/tags.safetensors

  graph:
    cmd: python -m stages.graph
    deps:
    - data/settings/graph.json
    - data/split/vocabulary.json
    - data/features/text.safetensors
    outs:
    - data/graph/feasibility.safetensors

  clusters:
    cmd: python -m stages.clusters
    deps:
    - data/settings/clusters.json
    - data/split/vocabulary.json
    - data/graph/feasibility.safetensors
    outs:
    # Restored from DVC's run cache, a folder that holds deps fails experiments in a new clone.
    - data/inputs: {persist: true}

  # Each image's features are kept in data/store, so a rerun encodes only new images. The file lists
  # the folder's chunks, of which a new image changes one.
  image_features:
    cmd: python -m stages.image_features
    deps:
    - data/settings/image_features.json
    - data/source.json
    - data/split/manifest.json
    outs:
    - data/features/images.safetensors
    - data/features/images

  align:
    cmd: python -m stages.align
    deps:
    - data/settings/align.json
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
      deps:
      - data/settings/train/${item}.json
      - data/inputs/${item}.safetensors
      - data/source.json
      - data/split/manifest.json
      - data/features/images.safetensors
      - data/features/images
      - data/features/text.safetensors
      - data/features/alignment.safetensors
      outs:
      - data/checkpoints/${item}
      - data/timings/${item}.json

  evaluate:
    foreach: ${methods}
    do:
      cmd: python -m stages.evaluate ${item}
      deps:
      - data/settings/evaluate/${item}.json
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

  # One stage, since `foreach` would fail on an earlier params.yaml before czsl could say why.
  refit_train:
    cmd: python -m stages.refit_train
    deps:
    - data/settings/refit_train.json
    - data/source.json
    - data/split/manifest.json
    - data/features/images.safetensors
    - data/features/images
    - data/features/text.safetensors
    - data/split/tag_names.json
    - data/split/tag_labels.json
    - data/features/tags.safetensors
    outs:
    - data/refitted
    metrics:
    - metrics/final: {cache: false}

  # Apart from the training, since DVC keeps no earlier runs of a stage whose output persists.
  refit:
    cmd: python -m stages.refit
    deps:
    - data/settings/refit.json
    - data/refitted
    outs:
    - data/final: {persist: true}

  report:
    cmd: python -m stages.report
    deps:
    - data/settings/report.json
    - data/reported
    - data/refitted
    - data/inputs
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
