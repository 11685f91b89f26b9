"""Train one method, and keep the epoch with the best closed-world validation AUC."""

import time

from czsl.backbones import loading
from czsl.backbones.record import STALE_FEATURES_ADVICE
from czsl.compute import runtime, startup
from czsl.config import paths
from czsl.formats import artifacts, feature_file
from czsl.model import saved
from czsl.model.classifier import DecisionRule
from czsl.model.description import Settings
from czsl.model.disk_features import as_tensors
from czsl.model.model import FixedArrays
from czsl.pipeline import launcher, preflight, project_data, scratch, stage_config
from czsl.pipeline.settings import check_configured, resolve
from czsl.pipeline.training_log import TrainingLog
from czsl.training.train import train_model
from stages import method_argument


def main(method: str) -> None:
    """Train a method, and write its best epoch on val to data/checkpoints/<method>.

    The `compute` params decide whether this runs in this process, in several, or as a SLURM job.
    """
    with stage_config.running("train", method) as stage:
        settings, _ = resolve(stage.params, method)
        compute = stage.params.compute
        if launcher.delegate_training(settings, compute, "stages.train", method):
            return
        with runtime.process_group(compute) as run, runtime.memory_advice(launcher.MEMORY_ADVICE):
            _train(settings, stage, run)


def _train(settings: Settings, stage: stage_config.StageConfig, run: runtime.Runtime) -> None:
    """Train the model, resuming any unfinished run of the same inputs, and write its checkpoint."""
    started = time.monotonic()
    method = settings.method
    data = project_data.for_training(project_data.load(), settings)
    project_data.check_current(data, stage.params)
    fixed = _read_fixed_arrays(settings, data)
    backbone = None
    if settings.runs_towers:
        backbone = loading.restore(data.backbone, run, STALE_FEATURES_ADVICE)
        # The feature stages check too, but they do not rerun when a method's params change.
        preflight.check(data.vocabulary, backbone, run)
    inputs = settings.model_dump(), data.fingerprint, data.backbone.model_dump(), run.precision
    files = paths.ALIGNMENT, paths.clusters(method)

    with scratch.resumable(f"train-{method}", stage.code, *inputs, *files) as folder:
        startup.resume_garbage_collection()
        plots = paths.TRAINING_PLOTS / method
        plots.mkdir(parents=True, exist_ok=True)
        log = TrainingLog(plots) if settings.train and run.rank == 0 else None
        model, references, curve = train_model(
            settings,
            data,
            data.val,
            run,
            backbone=backbone,
            fixed=fixed,
            state_file=folder / "state",
            log=log,
        )
        if log:
            log(curve)  # which a run that resumes after its last epoch has not logged yet
        adapted = {}
        if model.adapters and not settings.reads_patches:
            # Encoded here, so that a new scoring rule costs no pass through the image tower.
            held_out = {"val": data.val, "test": data.test}
            adapted = {name: x.encoded(model).parts.to("cpu") for name, x in held_out.items()}
        run.barrier()  # the last, so that no process waits while the first one writes
        if run.rank > 0:
            return
        out = paths.CHECKPOINTS / method
        photos = project_data.photo_hashes(data.manifest, settings)
        saved.save(saved.TrainedModel(model, DecisionRule(model.method.scoring), photos), out)
        artifacts.write_arrays(out / "references.safetensors", references._asdict())
        artifacts.write_json(out / "training.json", {"curve": curve, "code": stage.code})
        if adapted:
            feature_file.write(out / "features.safetensors", adapted)
        cost = {"train_seconds": round(time.monotonic() - started, 1), **run.describe()}
        artifacts.write_json(paths.TIMINGS / f"{method}.json", cost)


def _read_fixed_arrays(settings: Settings, data: project_data.Data) -> FixedArrays:
    """Read the arrays that earlier stages fitted for a model, and that training leaves fixed.

    They are the alignment (the standardisation of image features, and any map to text features) and
    the clusters of attributes and objects. Raise if they were made with other params.
    """
    method = settings.method
    check_configured(settings)
    made_for = {
        "keys": artifacts.read_json(paths.config(method, "clusters")),
        "seed": settings.seed,
    }
    clusters = artifacts.read_metadata(paths.clusters(method))
    stage_config.require_current(not made_for["keys"] or clusters == made_for, "params", "clusters")
    aligned = artifacts.read_metadata(paths.ALIGNMENT)
    same_images = aligned["photos_per_pair"] == settings.photos_per_pair and (
        settings.photos_per_pair is None or aligned["seed"] == settings.seed
    )
    stage_config.require_current(same_images, "params", "align")
    inputs = artifacts.read_arrays(paths.clusters(method))
    if not made_for["keys"]:  # the method has no inputs, or makes them in a way of its own
        params = settings.fitted(data.vocabulary).params
        inputs = params.make_inputs(data.vocabulary, data.text.prompts.numpy(), settings.seed)
    return FixedArrays(as_tensors(artifacts.read_arrays(paths.ALIGNMENT)), as_tensors(inputs))


if __name__ == "__main__":
    main(method_argument())
