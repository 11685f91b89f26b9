# The pipeline. Each stage is the file of its name in stages/.
#
#   download → split ─┬→ image_features ─┬→ align ───────────┐
#                     └→ text_features ──┴→ graph → clusters ┴→ train → evaluate ─┬→ report
#                                                                                 └→ refit_train → refit
#
# Only `settings` names source files. It writes a small file for each later stage, with the hash of
# the code that the stage imports and, for a method's stages, that method's params.
stages:
  # It always runs, since it also looks at files that DVC cannot watch: a user's photos, under links
  # too, a backbone on the local disk, and any feasibility file.
  settings:
    cmd: python -m stages.settings
    always_changed: true
    deps:
    - params.yaml  # as a file: its keys would be a third of dvc.lock, which DVC rewrites often
    - czsl
    - stages
    outs:
    - data/settings

  # The images stay in data/store, outside DVC, which would hash and copy every one.
  download:
    cmd: python -m stages.download
    params:
    - dataset
    - datasets.${dataset}.source
    deps:
    - data/settings/download.json
    outs:
    - data/source.json

  split:
    cmd: python -m stages.split
    params:
    - dataset
    - datasets.${dataset}.split
    deps:
    - data/settings/split.json
    - data/source.json
    outs:
    - data/split/contents.json
    - data/split/manifest.json
    - data/split/split.csv
    - data/split/vocabulary.json
    - data/split/thumbnails.json

  # DVC takes ready stages in the order written, so the quick ones come before image_features.
  text_features:
    cmd: python -m stages.text_features
    params:
    - backbone
    - datasets.${dataset}.backbone
    - compute.precision
    deps:
    - data/settings/text_features.json
    - data/split/vocabulary.json
    outs:
    - data/features/text.safetensors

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
    params:
    - methods
    deps:
    - data/settings/clusters.json
    - data/split/vocabulary.json
    - data/graph/feasibility.safetensors
    outs:
    - data/inputs
    - data/clustered  # only a mark; see train

  # Each image's features are kept in data/store, so a rerun encodes only new images.
  image_features:
    cmd: python -m stages.image_features
    params:
    - backbone
    - datasets.${dataset}.backbone
    - datasets.${dataset}.image_size
    - features
    - compute.precision
    deps:
    - data/settings/image_features.json
    - data/source.json
    - data/split/manifest.json
    outs:
    - data/features/images.safetensors

  align:
    cmd: python -m stages.align
    deps:
    - data/settings/align.json
    - data/split/manifest.json
    - data/features/images.safetensors
    - data/features/text.safetensors
    outs:
    - data/features/alignment.safetensors

  # It reads its file in data/inputs, and its settings hold all that decides that file. As a dep, a
  # file inside another stage's folder fails DVC's experiments in a clone whose cache is empty.
  train:
    foreach: ${methods}
    do:
      cmd: python -m stages.train ${item}
      deps:
      - data/settings/train/${item}.json
      - data/clustered  # only for the order
      - data/source.json
      - data/split/manifest.json
      - data/features/images.safetensors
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
      - data/features/text.safetensors
      - data/graph/feasibility.safetensors
      outs:
      - data/models/${item}
      - data/results/${item}
      - data/reported/${item}.json  # the results without their timings
      - data/evaluated/${item}  # only a mark; see refit_train
      metrics:
      - metrics/${item}.json: {cache: false}

  # One stage, since `foreach` would fail on a params file without `refit`. It reads data/models,
  # but depends on what decides the listed methods' models, so that no other method's params rerun it.
  refit_train:
    cmd: python -m stages.refit_train
    deps:
    - data/settings/refit_train.json
    - data/evaluated  # only for the order
    - data/source.json
    - data/split/manifest.json
    - data/features/images.safetensors
    - data/features/text.safetensors
    outs:
    - data/refitted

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
    params:
    - methods
    - report
    deps:
    - data/settings/report.json
    - data/reported
    - data/inputs
    - data/split/vocabulary.json
    - data/split/thumbnails.json
    outs:
    - data/report
    plots:
    - plots/closed.csv: &curve
        cache: false
        template: czsl/report/curves.vega.json
        title: Closed world, test split
        x: unseen
        y: seen
        x_label: Unseen accuracy (%)
        y_label: Seen accuracy (%)
    - plots/open.csv: {<<: *curve, title: 'Open world, test split'}
    - plots/curves.png: {cache: false}
    - plots/clusters.png: {cache: false}
