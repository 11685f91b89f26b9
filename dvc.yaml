# Each stage lists the params, data and source files that it uses, so that a change reruns little
# else. tests/test_wiring.py checks the source files against the imports.
# DVC takes ready stages in the order written, so the quick checks come before the slow work.
stages:
  # DVC cannot give each method its own params further down, so they travel as files.
  settings:
    foreach: ${methods}
    do:
      cmd: python -m stages.settings ${item}
      params:
      - ${item}
      - methods
      - dataset
      - datasets
      - backbone
      - backbones
      - tuning
      - seed
      - prompts
      - adapters
      - evaluation
      - compute.precision
      - compute.processes
      - compute.deterministic
      deps:
      - stages/settings.py
      - czsl/layers/__init__.py
      - czsl/layers/similarity.py
      - czsl/methods/${item}.py
      - czsl/methods/__init__.py
      - czsl/training/__init__.py
      - czsl/training/settings.py
      - czsl/__init__.py
      - czsl/artifacts.py
      - czsl/errors.py
      - czsl/params.py
      - czsl/parts.py
      - czsl/paths.py
      - czsl/schema.py
      - czsl/vocabulary.py
      outs:
      - data/inputs/${item}/settings.json
      - data/scoring/${item}.json

  # The images stay in data/store, outside DVC, which would hash and copy every one.
  download:
    cmd: python -m stages.download
    params:
    - dataset
    - datasets.${dataset}.source
    deps:
    - stages/download.py
    - czsl/datasets/__init__.py
    - czsl/datasets/archives.py
    - czsl/datasets/benchmarks.py
    - czsl/datasets/field.py
    - czsl/datasets/listing.py
    - czsl/datasets/location.py
    - czsl/datasets/manifest.py
    - czsl/datasets/shapes.py
    - czsl/__init__.py
    - czsl/artifacts.py
    - czsl/errors.py
    - czsl/images.py
    - czsl/params.py
    - czsl/paths.py
    - czsl/schema.py
    - czsl/vocabulary.py
    outs:
    - data/source.json

  # DVC has no conditional deps, so the custom folder is one whichever data set is chosen.
  split:
    cmd: python -m stages.split
    params:
    - dataset
    - datasets.${dataset}.split
    deps:
    - data/source.json
    - ${datasets.custom.source}
    - stages/split.py
    - czsl/datasets/__init__.py
    - czsl/datasets/archives.py
    - czsl/datasets/benchmarks.py
    - czsl/datasets/checks.py
    - czsl/datasets/custom.py
    - czsl/datasets/field.py
    - czsl/datasets/folders.py
    - czsl/datasets/listing.py
    - czsl/datasets/location.py
    - czsl/datasets/manifest.py
    - czsl/datasets/splitting.py
    - czsl/datasets/table.py
    - czsl/datasets/thumbnails.py
    - czsl/__init__.py
    - czsl/artifacts.py
    - czsl/errors.py
    - czsl/images.py
    - czsl/params.py
    - czsl/paths.py
    - czsl/schema.py
    - czsl/vocabulary.py
    outs:
    - data/split/manifest.json
    - data/split/vocabulary.json
    - data/split/thumbnails.json

  text_features:
    cmd: python -m stages.text_features
    params:
    - backbone
    - datasets.${dataset}.backbone
    - compute.precision
    deps:
    - data/split/vocabulary.json
    - stages/text_features.py
    - czsl/backbones/__init__.py
    - czsl/backbones/adapters.py
    - czsl/backbones/causal.py
    - czsl/backbones/families
    - czsl/backbones/image.py
    - czsl/backbones/load_errors.py
    - czsl/backbones/loading.py
    - czsl/backbones/part_names.py
    - czsl/backbones/record.py
    - czsl/backbones/text.py
    - czsl/backbones/text_features.py
    - czsl/layers/__init__.py
    - czsl/layers/similarity.py
    - czsl/methods/__init__.py
    - czsl/training/__init__.py
    - czsl/training/preflight.py
    - czsl/training/settings.py
    - czsl/__init__.py
    - czsl/artifacts.py
    - czsl/errors.py
    - czsl/params.py
    - czsl/parts.py
    - czsl/paths.py
    - czsl/runtime.py
    - czsl/schema.py
    - czsl/vocabulary.py
    outs:
    - data/features/text.safetensors

  graph:
    cmd: python -m stages.graph
    deps:
    - data/split/vocabulary.json
    - data/features/text.safetensors
    - stages/graph.py
    - czsl/graph/__init__.py
    - czsl/graph/feasibility.py
    - czsl/__init__.py
    - czsl/artifacts.py
    - czsl/errors.py
    - czsl/paths.py
    - czsl/vocabulary.py
    outs:
    - data/graph/feasibility.safetensors

  clusters:
    cmd: python -m stages.clusters
    params:
    - methods
    - seed
    - cofad.eta
    - cofad.fuzziness
    - cofad.feasibility
    - datasets.${dataset}.eta
    deps:
    - data/split/vocabulary.json
    - data/graph/feasibility.safetensors
    - stages/clusters.py
    - czsl/graph/__init__.py
    - czsl/graph/clusters.py
    - czsl/__init__.py
    - czsl/artifacts.py
    - czsl/errors.py
    - czsl/params.py
    - czsl/paths.py
    - czsl/schema.py
    - czsl/vocabulary.py
    outs:
    - data/inputs/cofad/clusters.safetensors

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
    - data/source.json
    - data/split/manifest.json
    - stages/image_features.py
    - czsl/backbones/__init__.py
    - czsl/backbones/acceleration.py
    - czsl/backbones/adapters.py
    - czsl/backbones/causal.py
    - czsl/backbones/encoder.py
    - czsl/backbones/families
    - czsl/backbones/feature_file.py
    - czsl/backbones/image.py
    - czsl/backbones/image_features.py
    - czsl/backbones/load_errors.py
    - czsl/backbones/loading.py
    - czsl/backbones/part_names.py
    - czsl/backbones/pixels.py
    - czsl/backbones/record.py
    - czsl/backbones/store.py
    - czsl/backbones/text.py
    - czsl/backbones/text_features.py
    - czsl/datasets/__init__.py
    - czsl/datasets/location.py
    - czsl/datasets/manifest.py
    - czsl/layers/__init__.py
    - czsl/layers/similarity.py
    - czsl/methods/__init__.py
    - czsl/training/__init__.py
    - czsl/training/preflight.py
    - czsl/training/settings.py
    - czsl/__init__.py
    - czsl/artifacts.py
    - czsl/errors.py
    - czsl/images.py
    - czsl/params.py
    - czsl/parts.py
    - czsl/paths.py
    - czsl/runtime.py
    - czsl/schema.py
    - czsl/vocabulary.py
    outs:
    - data/features/images.safetensors

  align:
    cmd: python -m stages.align
    deps:
    - data/split/manifest.json
    - data/features/images.safetensors
    - data/features/text.safetensors
    - stages/align.py
    - czsl/backbones/__init__.py
    - czsl/backbones/alignment.py
    - czsl/backbones/feature_file.py
    - czsl/backbones/part_names.py
    - czsl/backbones/record.py
    - czsl/datasets/__init__.py
    - czsl/datasets/manifest.py
    - czsl/__init__.py
    - czsl/artifacts.py
    - czsl/errors.py
    - czsl/images.py
    - czsl/paths.py
    - czsl/schema.py
    - czsl/vocabulary.py
    outs:
    - data/features/alignment.safetensors

  train:
    foreach: ${methods}
    do:
      cmd: python -m stages.train ${item}
      deps:
      - data/inputs/${item}
      - data/source.json
      - data/split/manifest.json
      - data/features/images.safetensors
      - data/features/text.safetensors
      - data/features/alignment.safetensors
      - stages/train.py
      - czsl/backbones
      - czsl/datasets/__init__.py
      - czsl/datasets/location.py
      - czsl/datasets/manifest.py
      - czsl/evaluation/__init__.py
      - czsl/evaluation/candidates.py
      - czsl/evaluation/maxima.py
      - czsl/evaluation/metrics.py
      - czsl/layers
      - czsl/methods/${item}.py
      - czsl/methods/__init__.py
      - czsl/training
      - czsl/__init__.py
      - czsl/artifacts.py
      - czsl/errors.py
      - czsl/images.py
      - czsl/params.py
      - czsl/parts.py
      - czsl/paths.py
      - czsl/runtime.py
      - czsl/schema.py
      - czsl/vocabulary.py
      outs:
      - data/checkpoints/${item}

  evaluate:
    foreach: ${methods}
    do:
      cmd: python -m stages.evaluate ${item}
      deps:
      - data/inputs/${item}
      - data/scoring/${item}.json
      - data/checkpoints/${item}
      - data/source.json
      - data/split/manifest.json
      - data/features/images.safetensors
      - data/features/text.safetensors
      - data/features/alignment.safetensors
      - data/graph/feasibility.safetensors
      - stages/evaluate.py
      - czsl/backbones
      - czsl/datasets/__init__.py
      - czsl/datasets/location.py
      - czsl/datasets/manifest.py
      - czsl/evaluation/__init__.py
      - czsl/evaluation/adaptation.py
      - czsl/evaluation/candidates.py
      - czsl/evaluation/maxima.py
      - czsl/evaluation/metrics.py
      - czsl/evaluation/protocol.py
      - czsl/evaluation/results.py
      - czsl/layers
      - czsl/methods/${item}.py
      - czsl/methods/__init__.py
      - czsl/prediction/__init__.py
      - czsl/prediction/saved.py
      - czsl/training/__init__.py
      - czsl/training/aligned.py
      - czsl/training/cached_text.py
      - czsl/training/data.py
      - czsl/training/network.py
      - czsl/training/settings.py
      - czsl/training/workspace.py
      - czsl/__init__.py
      - czsl/artifacts.py
      - czsl/errors.py
      - czsl/images.py
      - czsl/params.py
      - czsl/parts.py
      - czsl/paths.py
      - czsl/runtime.py
      - czsl/schema.py
      - czsl/spreadsheets.py
      - czsl/vocabulary.py
      outs:
      - data/models/${item}
      - data/results/${item}
      metrics:
      - metrics/${item}.json:
          cache: false

  report:
    cmd: python -m stages.report
    params:
    - methods
    - report
    deps:
    - data/results
    - data/split/vocabulary.json
    - data/inputs/cofad/clusters.safetensors
    - data/split/thumbnails.json
    - stages/report.py
    - czsl/report/__init__.py
    - czsl/report/examples.py
    - czsl/report/figures.py
    - czsl/report/page.html.j2
    - czsl/report/page.py
    - czsl/report/plots.py
    - czsl/report/published.csv
    - czsl/__init__.py
    - czsl/artifacts.py
    - czsl/errors.py
    - czsl/experiments.py
    - czsl/params.py
    - czsl/paths.py
    - czsl/schema.py
    - czsl/spreadsheets.py
    - czsl/vocabulary.py
    outs:
    - data/report
    plots:
    - plots/closed.csv:
        cache: false
        template: czsl/report/curves.vega.json
        title: Closed world, test split
        x: unseen
        y: seen
        x_label: Unseen accuracy (%)
        y_label: Seen accuracy (%)
    - plots/open.csv:
        cache: false
        template: czsl/report/curves.vega.json
        title: Open world, test split
        x: unseen
        y: seen
        x_label: Unseen accuracy (%)
        y_label: Seen accuracy (%)
    - plots/curves.png:
        cache: false
    - plots/clusters.png:
        cache: false
