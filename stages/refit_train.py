"""Train one method on all labelled photos, and judge it by cross-validation."""

from pathlib import Path
from typing import Any

from czsl.compute import runtime, startup
from czsl.config import paths
from czsl.evaluation import results
from czsl.formats import artifacts
from czsl.methods import Scoring
from czsl.model import saved
from czsl.model.description import Settings
from czsl.pipeline import launcher, project_data, scratch, stage_config
from czsl.pipeline.refit_tasks import RefitTask, RefitTasks
from czsl.pipeline.settings import check_configured, resolve
from czsl.training import cross_validation
from stages import method_argument


def main(method: str) -> None:
    """Train a method on all labelled photos, cross-validate it, and write data/refitted/<method>.

    The `compute` params decide whether this runs in this process, in several, or as a SLURM job.
    """
    with stage_config.running("refit_train", method) as stage:
        settings, scoring = resolve(stage.params, method)
        check_configured(settings)
        settings = settings.model_copy(update={"photos_per_pair": None})
        compute = stage.params.compute
        if launcher.delegate_training(settings, compute, "stages.refit_train", method):
            return
        with runtime.process_group(compute) as run, runtime.memory_advice(launcher.MEMORY_ADVICE):
            tasks = RefitTasks(run)
            project_data.check_current(tasks.data, stage.params)
            _refit_all(tasks, settings, scoring, stage.code)


def _refit_all(tasks: RefitTasks, settings: Settings, scoring: Scoring, code: str) -> None:
    """Train and cross-validate models on all labelled photos, and save them together.

    One model predicts the attribute-object pair, and one each tag (an extra label column, such as
    gender). An interrupted run resumes if its params, data and `code` hash are the same.
    """
    tag_labels = [(column, tag.names, tag.labels.tolist()) for column, tag in tasks.tags.items()]
    params = settings.model_dump(), settings.automatic, scoring.model_dump()
    data = tasks.manifest.fingerprint, tasks.draws.tolist(), tag_labels
    inputs = code, params, data, tasks.data.backbone.model_dump(), tasks.runtime.precision
    with scratch.resumable(f"refit-{settings.method}", *inputs) as folder:
        startup.resume_garbage_collection()
        pair, acceptance = _refit(tasks, tasks.pair(settings), scoring, folder / "pair")
        tags = {}
        for index, column in enumerate(tasks.tags):
            task = tasks.tag(settings, column)
            tags[column], of_tag = _refit(tasks, task, scoring, folder / f"tag-{index}")
            acceptance[column] = of_tag["attribute"]
        tasks.runtime.barrier()
        if tasks.runtime.rank == 0:
            photos = {**project_data.photo_hashes(tasks.manifest, settings), **pair.photos}
            _write(pair._replace(photos=photos, tags=tags), acceptance, settings.method)


def _refit(
    tasks: RefitTasks, task: RefitTask, scoring: Scoring, state_file: Path
) -> tuple[saved.TrainedModel, dict[str, Any]]:
    """Train a model on all of the task's photos, and estimate its accuracy by cross-validation.

    Return the model with its decision rule, its out-of-fold predictions and their accuracy, and how
    many of those it accepts in each column. `state_file` is where progress is saved so that an
    interrupted run can resume.
    """
    refitted = cross_validation.refit(
        task.build, task.dataset, task.folds, scoring, tasks.data.ood_references, state_file
    )
    photos = {"answers": refitted.predictions, "answered": task.hashes}
    figures = cross_validation.figures(task.dataset, refitted, tasks.is_typical[task.indices])
    return saved.TrainedModel(
        refitted.model, refitted.rule, photos, figures=figures
    ), refitted.acceptance


def _write(trained: saved.TrainedModel, acceptance: dict[str, Any], method: str) -> None:
    """Save a model trained on all photos, and write and print its cross-validated accuracies.

    Each label column's accuracy goes to the metrics file and to the report's input, beside that of
    always guessing the commonest label and that on pairs which training lacked.
    """
    saved.save(trained, paths.REFITTED / method)
    figures = trained.all_figures()
    accepted = {column: acceptance[column]["asked"] for column in figures}
    reported = {"figures": figures, "accepted": accepted}
    artifacts.write_json(paths.REPORTED / f"refit-{method}.json", reported)
    metrics = {
        key: {column: values.get(key) for column, values in figures.items()}
        for key in ("accuracy", "majority", "unseen")
    }
    results.write_metrics(paths.FINAL_METRICS / f"{method}.json", metrics)
    print(f"By cross-validation, {paths.FINAL / method} should be right this often:")
    for column, x in figures.items():
        unseen = ""
        if "unseen" in x:
            interval = f"{x['unseen_low']:.1f} to {x['unseen_high']:.1f}"
            unseen = f", and {x['unseen']:.1f}% ({interval}) on never-labelled pairs"
        print(
            f"  {column}: {x['accuracy']:.1f}% ({x['low']:.1f} to {x['high']:.1f}), "
            f"against {x['majority']:.1f}% by guessing{unseen}"
        )


if __name__ == "__main__":
    main(method_argument())
