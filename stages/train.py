"""Train one method, and keep the epoch with the best closed-world validation AUC."""

import time

from czsl.compute import runtime, startup
from czsl.config import params, paths
from czsl.data.manifest import Manifest
from czsl.data.vocabulary import SPLITS
from czsl.formats import artifacts, feature_file
from czsl.model import saved
from czsl.model.classifier import DecisionRule
from czsl.model.description import Settings
from czsl.pipeline import launcher, scratch, stage_config, workspace
from czsl.training import heldout_predictions
from czsl.training.loop import fit
from stages import method_argument


def main(method: str) -> None:
    own = stage_config.settings("train", method)
    settings = Settings(**own["settings"], automatic=own["automatic"])
    if launcher.trained_elsewhere(
        settings, compute := params.load().compute, "stages.train", method
    ):
        return
    with runtime.process_group(compute) as run, runtime.memory_advice(launcher.ADVICE):
        train(settings, own["code"], Manifest.read(paths.MANIFEST), run)


def train(settings: Settings, code: str, manifest: Manifest, run: runtime.Runtime) -> None:
    started, method = time.monotonic(), settings.method
    model = workspace.untrained_model(settings, manifest, run)
    # Encoded here, so that a new scoring rule costs no pass through the image tower.
    encode = SPLITS[1:] if settings.tuned.adapters and not settings.reads_patches else ()
    rows = {
        split: workspace.rows(model, manifest, split, paths.IMAGE_FEATURES, settings.reads_pixels)
        for split in {"train", "val", *encode}
    }
    inputs = model.description.model_dump(), paths.ALIGNMENT, paths.inputs(method)
    with scratch.resumable(f"train-{method}", code, *inputs) as kept:
        startup.resume_garbage_collection()
        curve = fit(model, rows["train"], rows["val"], kept / "state")
        known = heldout_predictions.known(model, rows["train"], workspace.decoys(model))
        adapted = {split: rows[split].encoded(model).features.to("cpu") for split in encode}
        run.barrier()  # the last, so that no process waits while the first one writes
        if run.rank == 0:
            out = paths.CHECKPOINTS / method
            photos = workspace.photos(manifest, settings)
            saved.save(saved.TrainedModel(model, DecisionRule(model.method.scoring), photos), out)
            artifacts.write_arrays(out / "known.safetensors", known._asdict())
            artifacts.write_json(out / "training.json", {"curve": curve})
            if adapted:
                feature_file.write(out / "features.safetensors", adapted)
            cost = {"train_seconds": round(time.monotonic() - started, 1), **run.describe()}
            artifacts.write_json(paths.TIMINGS / f"{method}.json", cost)


if __name__ == "__main__":
    main(method_argument())
