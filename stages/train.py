"""Train one method, and keep the epoch with the best closed-world validation AUC."""

import time

from czsl import artifacts, errors, params, paths, runtime
from czsl.datasets.location import Location
from czsl.datasets.manifest import Manifest
from czsl.methods import Labels
from czsl.training import data, loop, workspace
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
    network = Network(settings, fixed, run)
    labels = data.training_labels(manifest.vocabulary, manifest.splits["train"].labels)
    cached = artifacts.read_arrays(paths.IMAGE_FEATURES, "train", "val", framework="pt")
    source: data.Source = data.Cached(cached, run)
    network.method.prepare(
        network.images(source.features("train")), Labels(*labels.to(run.device).unbind(1))
    )
    if settings.adapters and fixed.backbone:
        files = manifest.files(Location.read(paths.SOURCE).folder())
        source = data.Files(files, fixed.backbone.image, settings.adapters.augment, run)
        network.accelerate(len(labels) * settings.params["train"]["epochs"])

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
            curve = loop.fit(network, source, labels, val_labels, settings, scratch / "state")
        network.eval()
        # Encoded here, so that a new scoring rule costs no pass through the image tower.
        adapted = {split: source.features(split) for split in ("val", "test") if settings.adapters}
        if run.rank == 0:
            out = paths.CHECKPOINTS / settings.method
            weights = {name: tensor.cpu() for name, tensor in network.state_dict().items()}
            if adapted:
                artifacts.write_arrays(out / "features.safetensors", adapted)
            artifacts.write_arrays(out / "weights.safetensors", weights)
            cost = {"train_seconds": round(time.monotonic() - started, 1), **run.describe()}
            artifacts.write_json(out / "training.json", {"curve": curve, "cost": cost})


if __name__ == "__main__":
    errors.run_for_method(main)
