"""Train one method, and keep the epoch with the best closed-world validation AUC."""

import time

from czsl import artifacts, errors, methods, params, paths, runtime
from czsl.backbones import feature_file
from czsl.datasets.manifest import Manifest
from czsl.methods import Labels
from czsl.training import data, loop, preflight, workspace
from czsl.training.network import Network
from czsl.training.settings import TrainingSettings


def main(method: str) -> None:
    settings = TrainingSettings.read(paths.INPUTS / method / "settings.json")
    compute = params.load().compute.model_copy(update={"processes": settings.processes or 1})
    advice = "The features do not fit. Set compute.device to cpu, or use a smaller backbone."
    with runtime.parallel(compute, "stages.train") as run, runtime.memory_advice(advice):
        train(settings, Manifest.read(paths.MANIFEST), run)


def train(settings: TrainingSettings, manifest: Manifest, run: runtime.Runtime) -> None:
    started = time.monotonic()
    fixed = workspace.read_fixed(settings, manifest.vocabulary, run)
    # The feature stages check these too, but they do not rerun when a method's params change.
    method, width = methods.get(settings.method), fixed.text.words.shape[1]
    method.check(settings.method_params(), manifest.vocabulary, width)
    if fixed.backbone:
        preflight.check(params.load(), manifest.vocabulary, fixed.backbone, run)
    network = Network(settings, fixed, run)
    labels = data.training_labels(manifest.vocabulary, manifest.splits["train"].labels)
    cached = data.Cached.read(paths.IMAGE_FEATURES, ("train", "val"), network.alignment.reads, run)
    network.method.prepare(
        network.images(cached.splits["train"]), Labels(*labels.to(run.device).unbind(1))
    )
    live = None
    if settings.reads_pixels:
        live = workspace.read_files(settings, manifest, network)
        network.accelerate(len(labels) * settings.params.get("train", {}).get("epochs", 0))

    inputs = [
        *sorted((paths.INPUTS / settings.method).glob("[!.]*")),
        *artifacts.source_files("backbones", "evaluation", "layers", "training"),
        *artifacts.source_files("images.py", "methods/__init__.py"),
        *(manifest.fingerprint, paths.ALIGNMENT, run.world, run.precision),
    ]
    with artifacts.resumable(f"train-{settings.method}", *inputs) as scratch:
        curve = []
        if "train" in settings.params:
            val_labels = manifest.splits["val"].labels
            curve = loop.fit(
                network, live or cached, labels, val_labels, settings, scratch / "state"
            )
        network.eval()
        # Encoded here, so that a new scoring rule costs no pass through the image tower.
        adapted = {s: live.features(s) for s in ("val", "test") if live and not network.patches}
        if run.rank == 0:
            out = paths.CHECKPOINTS / settings.method
            weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
            if adapted:
                feature_file.write(out / "features.safetensors", adapted)
            artifacts.write_arrays(out / "weights.safetensors", weights)
            cost = {"train_seconds": round(time.monotonic() - started, 1), **run.describe()}
            artifacts.write_json(out / "training.json", {"curve": curve, "cost": cost})


if __name__ == "__main__":
    errors.run_for_method(main)
