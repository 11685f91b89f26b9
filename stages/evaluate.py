"""Evaluate one method in both worlds, and write its metrics, results and model."""

import time

from czsl import artifacts, errors, params, paths, runtime
from czsl.datasets.manifest import Manifest
from czsl.evaluation import adaptation, candidates, protocol, results
from czsl.prediction.saved import Description, Saved
from czsl.training import data, workspace
from czsl.training.network import Network
from czsl.training.settings import ScoringSettings, TrainingSettings


def main(method: str) -> None:
    started, run = time.monotonic(), runtime.local(params.load().compute)
    settings = TrainingSettings.read(paths.INPUTS / method / "settings.json")
    scoring = ScoringSettings.read(paths.SCORING / f"{method}.json")
    manifest, checkpoint = Manifest.read(paths.MANIFEST), paths.CHECKPOINTS / method
    vocabulary, training = manifest.vocabulary, artifacts.read_json(checkpoint / "training.json")
    run = run.as_trained(training["cost"]["precision"])
    fixed = workspace.read_fixed(settings, vocabulary, run)
    network = Network(settings, fixed, run, scoring.params)
    weights = artifacts.read_arrays(checkpoint / "weights.safetensors", framework="pt")
    network.load_state_dict(weights)

    cache = checkpoint / "features.safetensors" if settings.adapters else paths.IMAGE_FEATURES
    graph = artifacts.read_arrays(paths.FEASIBILITY, framework="pt")
    feasibility = graph["feasibility"].numpy()
    options, thresholds = scoring.evaluation, []
    if options.filter:
        thresholds = candidates.even_thresholds(vocabulary, feasibility, options.filter_may_drop)
    everything = candidates.open_world(vocabulary, feasibility, thresholds)
    labels = {split: manifest.splits[split].labels for split in ("val", "test")}
    with runtime.memory_advice("Set compute.device to cpu, or use fewer attributes and objects."):
        source = (
            workspace.read_files(settings, manifest, network)
            if network.patches
            else data.Cached.read(cache, labels, network.alignment.reads, run)
        )
        scores = network.world_scores(everything, source)
        worlds = protocol.evaluate(scores, everything, labels, options.top_k)
        # Kept apart from the figures above, the predictions and the model, which stay inductive.
        transductive = None
        if options.adapt:
            network.method.use_log_scores()
            scores = adaptation.adapted(scores, everything)
            transductive = protocol.evaluate(scores, everything, labels, 1)

    description = Description(
        dataset=manifest.dataset,
        dataset_fingerprint=manifest.fingerprint,
        backbone=fixed.record,
        precision=training["cost"]["precision"] if settings.runs_towers else fixed.record.precision,
        settings=settings,
        scoring=scoring.params,
        threshold=worlds["open"].threshold,
        bias={name: world.val.bias for name, world in worlds.items()},
        vocabulary=vocabulary.to_json(),
    )
    groups = {"alignment": fixed.alignment, "inputs": fixed.inputs, "graph": graph}
    Saved(description, weights, groups).write(paths.MODELS / method)

    folder = paths.RESULTS / method
    results.write_predictions(
        folder,
        worlds,
        vocabulary,
        manifest.splits["test"].images,
        labels["test"],
        manifest.fingerprint,
    )
    artifacts.write_json(
        folder / "cost.json",
        {**training["cost"], "evaluate_seconds": round(time.monotonic() - started, 1)},
    )
    record = {
        **description.model_dump(exclude={"vocabulary"}),
        "evaluation": options.model_dump(),
        "counts": manifest.counts(),
        "metrics": results.by_split(worlds, "metrics"),
        "curves": results.by_split(worlds, "curve"),
        "training": training["curve"],
    }
    headline = results.headline(worlds)
    if transductive:
        record["transductive"] = results.by_split(transductive, "metrics")
        headline["transductive"] = results.headline(transductive)
    artifacts.write_json(folder / "results.json", record)
    results.write_metrics(paths.METRICS / f"{method}.json", headline)


if __name__ == "__main__":
    errors.run_for_method(main)
