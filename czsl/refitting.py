"""A model for use, trained on all labelled photos.

Nothing is left to validate it on. So it takes over all that the evaluated model chose on held-out
photos: the epoch, the filter, the biases and the calibration.
"""

from typing import Any

import torch

from czsl import artifacts, params, paths, runtime, startup
from czsl.backbones import feature_file
from czsl.datasets.manifest import Manifest
from czsl.evaluation.metrics import kept_epoch
from czsl.model import answerer, saved
from czsl.model.description import Settings
from czsl.model.model import Fixed, Model
from czsl.pipeline import aligning, scratch, workspace
from czsl.training import calibration
from czsl.training.loop import fit


def refit(method: str, own: dict[str, Any]) -> None:
    """`own` is the stage's settings."""
    chosen = artifacts.read_json(paths.MODELS / method / "model.json")["settings"]
    compute = params.load().compute.model_copy(update={"processes": chosen["processes"] or 1})
    startup.keep_freed_memory()
    advice = "The features do not fit. Set compute.device to cpu, or use a smaller backbone."
    with runtime.parallel(compute, "stages.refit_train") as run, runtime.memory_advice(advice):
        manifest = Manifest.read(paths.MANIFEST)
        model, merged = _untrained(method, manifest, run), manifest.merged()
        live, splits = model.settings.reads_pixels, tuple(manifest.splits)
        rows = workspace.rows(model, merged, "train", paths.IMAGE_FEATURES, live, splits)
        inputs = own["code"], own["methods"][method], model.description.model_dump(), run.world
        with scratch.resumable(f"refit-{method}", *inputs) as kept:
            startup.collect_as_usual()
            fit(model, rows, None, kept / "state")
            calibration.remember(model, rows, workspace.decoys(model))
            if run.rank == 0:
                model.fixed.photos.update(workspace.photos(merged, model.settings))
                saved.keep_prototypes(model, model.prototypes(answerer.open_world(model).pairs))
                saved.save(model, paths.REFITTED / method)
                print(
                    f"{paths.FINAL / method} is trained on all {len(rows.labels):,} photos, so it "
                    f"has no test figure of its own. metrics/ has those of {paths.MODELS / method}."
                )


def _untrained(method: str, manifest: Manifest, run: runtime.Runtime) -> Model:
    text, merged = workspace.text(manifest.vocabulary, run), manifest.merged()
    evaluated = saved.load(paths.MODELS / method, run, text)
    vocabulary, labels = merged.vocabulary, merged.splits["train"].labels
    everything = feature_file.Split(paths.IMAGE_FEATURES, tuple(manifest.splits))
    alignment, _ = aligning.fit(everything, vocabulary.index(labels))
    fixed = Fixed(
        alignment={name: torch.from_numpy(array) for name, array in alignment.items()},
        inputs=evaluated.fixed.inputs,
        graph=evaluated.fixed.graph,
        # The test photos are held out from the evaluated model too, and narrow the bounds.
        trust=calibration.fit(evaluated, list(workspace.held_out(evaluated, manifest).values())),
    )
    changes = {"refitted": True, "vocabulary": vocabulary, "settings": _chosen(evaluated.settings)}
    description = evaluated.description.model_copy(update=changes)
    validated = {name: evaluated.method.get_buffer(name) for name in evaluated.method.validated}
    del evaluated  # and its towers
    model = workspace.assemble(description, fixed, run)
    for name, buffer in validated.items():
        model.method.get_buffer(name).copy_(buffer)
    return model


def _chosen(settings: Settings) -> Settings:
    """With every photo, and with as many epochs as the evaluated model kept."""
    changes: dict[str, Any] = {"photos_per_pair": None}
    if settings.train:
        curve = artifacts.read_json(paths.CHECKPOINTS / settings.method / "training.json")["curve"]
        train = settings.train.model_copy(update={"epochs": kept_epoch(curve)["epoch"]})
        changes["params"] = settings.params.model_copy(update={"train": train})
    return settings.model_copy(update=changes)
