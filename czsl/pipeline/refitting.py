"""The model to use: trained on all labelled photos, for the pair and for each tag."""

from pathlib import Path
from typing import Any

from czsl import methods
from czsl.compute import runtime, startup
from czsl.config import params, paths
from czsl.data.manifest import Manifest
from czsl.errors import bullets
from czsl.evaluation import results
from czsl.model import saved
from czsl.model.description import Settings
from czsl.pipeline import launcher, scratch, workspace
from czsl.pipeline.columns import RefitTask, RefitTasks
from czsl.training import cross_validation


def refit(method: str, own: dict[str, Any]) -> None:
    """`own` is the method's part of the stage's settings."""
    settings = Settings(**own["settings"], automatic=own["automatic"])
    if launcher.trained_elsewhere(
        settings, compute := params.load().compute, "stages.refit_train", method
    ):
        return
    with runtime.process_group(compute) as run, runtime.memory_advice(launcher.ADVICE):
        job, scoring = (
            RefitTasks(Manifest.read(paths.MANIFEST), run),
            methods.get(method).ScoringParams(**own["scoring"]),
        )
        labels = [(column, tag.names, tag.labels.tolist()) for column, tag in job.tags.items()]
        inputs = own, job.manifest.fingerprint, job.draws.tolist(), labels, job.record.model_dump()
        with scratch.resumable(f"refit-{method}", *inputs) as kept:
            startup.resume_garbage_collection()
            whole = _crossed(job.pair(settings), scoring, kept / "pair")
            of_tags = {
                column: _crossed(job.tag(settings, column), scoring, kept / f"tag-{index}")
                for index, column in enumerate(job.tags)
            }
            run.barrier()
            if run.rank == 0:
                photos = {**workspace.photos(job.manifest, settings), **whole.photos}
                _write(whole._replace(photos=photos, tags=of_tags), method)


def _crossed(column: RefitTask, scoring: methods.Scoring, state: Path) -> saved.TrainedModel:
    build, rows, folds, hashes, _ = column
    model, policy, answers = cross_validation.refit(
        build, rows, folds, scoring, workspace.decoys, state
    )
    photos = {"answers": answers, "answered": hashes}
    return saved.TrainedModel(
        model, policy, photos, figures=cross_validation.figures(rows, answers)
    )


def _write(finished: saved.TrainedModel, method: str) -> None:
    saved.save(finished, paths.REFITTED / method)
    figures = finished.all_figures()
    metrics = {
        key: {name: own[key] for name, own in figures.items()} for key in ("accuracy", "majority")
    }
    results.write_metrics(paths.FINAL_METRICS / f"{method}.json", metrics)
    form = "{}: {accuracy:.1f}% ({low:.1f} to {high:.1f}), against {majority:.1f}% by guessing"
    lines = (form.format(name, **own) for name, own in figures.items())
    print(
        f"By cross-validation, {paths.FINAL / method} should be right this often:"
        f"{bullets(lines, None)}"
    )
