"""Evaluate one trained model in both worlds, and save it with the choices made on validation."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

import czsl
from czsl.compute import runtime, slurm
from czsl.config import params, paths
from czsl.evaluation import results
from czsl.formats import artifacts
from czsl.formats.feature_file import FeatureReader
from czsl.model import saved
from czsl.model.classifier import Classifier
from czsl.model.description import Settings
from czsl.model.disk_features import DiskFeatures
from czsl.pipeline import project_data, stage_config
from czsl.pipeline.project_data import Data
from czsl.pipeline.settings import resolve
from czsl.projects import provenance
from czsl.training.evaluate import (
    Evaluated,
    FilterScores,
    calibrate_rule,
    choose_rule,
    evaluate_on_test,
)
from czsl.training.heldout_predictions import HeldOut
from czsl.trust import acceptance
from czsl.trust.uncertainty import ReferenceEmbeddings
from stages import method_argument

MEMORY_ADVICE = "Set compute.device to cpu, or use fewer attributes and objects."


def main(method: str) -> None:
    """Run the `evaluate` stage: tune a trained model's decisions on val, and measure it on test.

    It writes the finished model, its results, its metrics and the time taken. The work is submitted
    as a SLURM job if the `compute` params ask for that.
    """
    started = time.monotonic()
    with stage_config.running("evaluate", method) as stage:
        if slurm.run_as_job(stage.params.compute, paths.job_logs(), "stages.evaluate", method):
            return
        run = runtime.local(stage.params.compute)
        with runtime.memory_advice(MEMORY_ADVICE):
            _evaluate(method, stage.params, stage.code, run)
        # dvc.yaml does not list this file as a dependency, or each training would rerun this stage.
        timings = paths.TIMINGS / f"{method}.json"
        cost = artifacts.read_json(timings) if timings.exists() else run.describe()
        cost["evaluate_seconds"] = round(time.monotonic() - started, 1)
        artifacts.write_json(paths.RESULTS / method / "cost.json", cost)


def _evaluate(method: str, config: params.Params, code: str, run: runtime.Runtime) -> None:
    """Finish a method's trained checkpoint on val, then write the model and its test results.

    Val decides the decision rule, which turns scores into predictions: the bias towards unseen
    pairs, the filter of implausible pairs and the confidence calibration. Raise if the checkpoint
    was trained with other params or data. `code` is the hash of this stage's code.
    """
    settings, scoring = resolve(config, method)
    data = _load_data(settings)
    project_data.check_current(data, config)
    checkpoint = paths.CHECKPOINTS / method
    trained = saved.load(checkpoint, run, data.text)
    model = trained.model
    same_settings = model.settings.model_dump() == settings.fitted(data.vocabulary).model_dump()
    stage_config.require_current(same_settings, "params", f"train@{method}")
    same_data = model.description.dataset_fingerprint == data.fingerprint
    stage_config.require_current(same_data, "images or labels", f"train@{method}")
    arrays = artifacts.read_arrays(checkpoint / "references.safetensors", framework="pt")
    references = ReferenceEmbeddings(**arrays)
    feasibility = FilterScores.read(paths.FEASIBILITY)
    wants_file = bool(config.evaluation.feasibility and config.evaluation.filter)
    stage_config.require_current(bool(feasibility.file) == wants_file, "params", "graph")

    validated = choose_rule(model, scoring, data.val, feasibility, config.evaluation)
    rule = calibrate_rule(validated, references)
    evaluated = evaluate_on_test(validated, data.test, config.evaluation)
    test = HeldOut(Classifier(model, rule, validated.prototypes), references, evaluated.test)
    assert rule.calibration

    saved.save(trained._replace(rule=rule), paths.MODELS / method, validated.prototypes)
    training = artifacts.read_json(checkpoint / "training.json")
    record = {
        **model.description.model_dump(exclude={"vocabulary"}),
        **rule.to_json(),
        "in_effect": model.method.in_effect(),
        "evaluation": config.evaluation.model_dump() | {"feasibility": feasibility.file},
        "czsl": czsl.__version__,
        "code": artifacts.fingerprint(training.get("code"), code),
        **provenance.describe(),
        "acceptance": acceptance.measure(rule.calibration, *test.judged(rule.calibration)),
        "training": training["curve"],
    }
    _write_results(record, evaluated, data, settings)


def _load_data(settings: Settings) -> Data:
    """Return the project's splits and cached features, ready to evaluate a trained model.

    If training tuned adapters in the image tower, val and test get the features saved with the
    checkpoint. A method that reads patch tokens needs the image files, so those are checked
    instead.
    """
    data = project_data.load()
    if settings.reads_patches:
        project_data.check_photos(data.val, data.test)
    elif settings.tuned.adapters:
        path = paths.CHECKPOINTS / settings.method / "features.safetensors"
        val = replace(data.val, parts=DiskFeatures(FeatureReader(path, "val")), files=None)
        test = replace(data.test, parts=DiskFeatures(FeatureReader(path, "test")), files=None)
        data = replace(data, val=val, test=test)
    return data


def _write_results(
    record: dict[str, Any], evaluated: Evaluated, data: Data, settings: Settings
) -> None:
    """Write an evaluated method's results.json, test predictions, metrics and report input.

    results.json holds `record`, plus the data set's counts, the metrics and the accuracy curves.
    """
    method, vocabulary = settings.method, data.vocabulary
    trained_on = data.manifest.sample_training_indices(settings.photos_per_pair, settings.seed)
    counts = data.manifest.counts()
    counts["images"]["train"] = len(trained_on)
    record = record | {
        "counts": counts,
        "metrics": results.by_split(evaluated.worlds, "metrics"),
        "curves": results.by_split(evaluated.worlds, "curve"),
    }
    if evaluated.transductive:
        record["transductive"] = results.by_split(evaluated.transductive, "metrics")
    folder = paths.RESULTS / method
    artifacts.write_json(folder / "results.json", record)
    images = data.manifest.splits["test"].images
    predictions = results.write_predictions(
        folder, evaluated.worlds, vocabulary, images, data.test.labels, data.fingerprint
    )
    pairs = vocabulary.positions_in(data.train.labels[trained_on], vocabulary.seen)
    per_pair = np.bincount(pairs, minlength=len(vocabulary.seen)).tolist()
    labels = np.concatenate([split.labels for split in data.manifest.splits.values()])
    photographed = np.column_stack(np.unique(vocabulary.index(labels), return_counts=True))
    reported = {"results": record, "predictions": predictions, "training_images": per_pair}
    reported["all_images"] = photographed.tolist()
    artifacts.write_json(paths.REPORTED / f"{method}.json", reported, indent=None)
    results.write_metrics(paths.METRICS / f"{method}.json", evaluated.metrics())


if __name__ == "__main__":
    main(method_argument())
