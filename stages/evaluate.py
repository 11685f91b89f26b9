"""Evaluate one trained model in both worlds, and save it with the choices made on validation."""

import time
from dataclasses import replace

import numpy as np

import czsl
from czsl.compute import runtime, slurm
from czsl.config import params, paths
from czsl.data.manifest import Manifest
from czsl.evaluation import adaptation, candidates, protocol, results
from czsl.formats import artifacts
from czsl.graph import feasibility_file
from czsl.model import dataset, saved
from czsl.model.classifier import Classifier, DecisionRule
from czsl.pipeline import stage_config, workspace
from czsl.projects import provenance
from czsl.training import heldout_predictions
from czsl.trust.trust import ReferenceEmbeddings
from stages import method_argument


def main(method: str) -> None:
    started, p = time.monotonic(), params.load()
    if slurm.run_as_job(p.compute, paths.job_logs(), "stages.evaluate", method):
        return
    run, given = runtime.local(p.compute), feasibility_file.locate(p)
    own = stage_config.settings("evaluate", method)
    manifest, checkpoint = Manifest.read(paths.MANIFEST), paths.CHECKPOINTS / method
    vocabulary, options = manifest.vocabulary, params.Evaluation(**own["evaluation"])
    model, _, photos, *_ = saved.load(checkpoint, run, workspace.text(vocabulary, run))
    rule = model.method.ScoringParams(**own["scoring"])

    feasibility, thresholds = artifacts.read_arrays(paths.FEASIBILITY)["feasibility"], []
    if given:
        feasibility = feasibility_file.read(given, vocabulary)
    stage_config.expect(options.feasibility == feasibility_file.identity(given), "feasibility file")
    wanted = given or options.filter_may_drop or candidates.can_filter(vocabulary)
    if options.filter and wanted and len(vocabulary.unseen("val")):
        thresholds = candidates.even_thresholds(vocabulary, feasibility, options.filter_may_drop)
    everything = candidates.open_world(vocabulary, feasibility, thresholds)
    labels = {split: manifest.splits[split].labels for split in ("val", "test")}
    with runtime.memory_advice("Set compute.device to cpu, or use fewer attributes and objects."):
        splits = workspace.held_out(model, manifest)
        prototypes = model.prototypes(everything.pairs)
        scores = dataset.world_scores(model, prototypes, splits, rule)
        worlds = protocol.evaluate(scores, everything, labels, options.top_k)
        bias = {name: world.val.bias for name, world in worlds.items()}
        policy = DecisionRule(rule, bias, worlds["open"].threshold, feasibility)
        answerer = Classifier(model, policy, prototypes)
        known = ReferenceEmbeddings(
            **artifacts.read_arrays(checkpoint / "known.safetensors", framework="pt")
        )
        val, test = (
            heldout_predictions.HeldOut(answerer, known, splits[split]) for split in labels
        )
        trust = heldout_predictions.calibrate([val], known)
        finished = saved.TrainedModel(model, replace(policy, trust=trust), photos)
        saved.save(finished, paths.MODELS / method, prototypes)
        headline = results.headline(worlds)
        counts, settings = manifest.counts(), model.settings
        chosen = manifest.training_images(settings.photos_per_pair, settings.seed)
        counts["images"]["train"] = len(chosen)
        record = {
            **model.description.model_dump(exclude={"vocabulary"}),
            **policy.described(),
            "in_effect": model.method.in_effect(),
            "evaluation": options.model_dump(),
            "czsl": czsl.__version__,
            **provenance.describe(),
            "counts": counts,
            "metrics": results.by_split(worlds, "metrics"),
            "curves": results.by_split(worlds, "curve"),
            "acceptance": test.accepted(trust),
            "training": artifacts.read_json(checkpoint / "training.json")["curve"],
        }
        if options.adapt:  # the figures above and the saved model stay inductive
            scores = dataset.world_scores(model, prototypes, splits, rule.logarithmic())
            adapted = protocol.evaluate(
                adaptation.adapted(scores, everything), everything, labels, 1
            )
            record["transductive"] = results.by_split(adapted, "metrics")
            headline["transductive"] = results.headline(adapted)

    folder, images = paths.RESULTS / method, manifest.splits["test"].images
    predictions = results.write_predictions(
        folder, worlds, vocabulary, images, labels["test"], manifest.fingerprint
    )
    artifacts.write_json(folder / "results.json", record)
    trained = vocabulary.positions_in(manifest.splits["train"].labels[chosen], vocabulary.seen)
    reported = {"results": record, "predictions": predictions}
    reported["training_images"] = np.bincount(trained, minlength=len(vocabulary.seen)).tolist()
    artifacts.write_json(paths.REPORTED / f"{method}.json", reported, indent=None)
    timings = paths.TIMINGS / f"{method}.json"  # no dep, or every training would rerun this stage
    cost = artifacts.read_json(timings) if timings.exists() else run.describe()
    cost["evaluate_seconds"] = round(time.monotonic() - started, 1)
    artifacts.write_json(folder / "cost.json", cost)
    results.write_metrics(paths.METRICS / f"{method}.json", headline)


if __name__ == "__main__":
    main(method_argument())
