"""A model for use, trained on all labelled photos.

Nothing is left to validate it on. So it takes over all that the evaluated model chose on held-out
photos: the epoch, the filter, the biases and the calibration.
"""

from dataclasses import replace
from typing import Any

import torch

from czsl.compute import runtime, startup
from czsl.config import params, paths
from czsl.data.manifest import Manifest
from czsl.evaluation.metrics import kept_epoch
from czsl.formats import artifacts, feature_file
from czsl.model import saved
from czsl.model.answerer import Answerer
from czsl.model.description import Settings
from czsl.model.model import Given, Model
from czsl.pipeline import aligning, scratch, workspace
from czsl.training import judging
from czsl.training.loop import fit


def refit(method: str, own: dict[str, Any]) -> None:
    """`own` is the stage's settings."""
    chosen = artifacts.read_json(paths.MODELS / method / "model.json")["settings"]
    compute = params.load().compute.model_copy(update={"processes": chosen["processes"] or 1})
    advice = "The features do not fit. Set compute.device to cpu, or use a smaller backbone."
    with runtime.parallel(compute, "stages.refit_train") as run, runtime.memory_advice(advice):
        manifest = Manifest.read(paths.MANIFEST)
        (model, policy), merged = _untrained(method, manifest, run), manifest.merged()
        live, splits = model.settings.reads_pixels, tuple(manifest.splits)
        rows = workspace.rows(model, merged, "train", paths.IMAGE_FEATURES, live, splits)
        inputs = own["code"], own["methods"][method], model.description.model_dump(), run.world
        with scratch.resumable(f"refit-{method}", *inputs) as kept:
            startup.collect_as_usual()
            fit(model, rows, None, kept / "state")
            known = judging.known(model, rows, workspace.decoys(model))
            if run.rank == 0:
                policy = replace(policy, trust=replace(policy.trust, **known._asdict()))
                finished = saved.Saved(model, policy, workspace.photos(merged, model.settings))
                saved.save(finished, paths.REFITTED / method, Answerer(model, policy).prototypes)
                print(
                    f"{paths.FINAL / method} is trained on all {len(rows.labels):,} photos, so it "
                    f"has no test figure of its own. metrics/ has those of {paths.MODELS / method}."
                )


def _untrained(method: str, manifest: Manifest, run: runtime.Runtime) -> tuple[Model, Any]:
    text, merged = workspace.text(manifest.vocabulary, run), manifest.merged()
    evaluated, policy, *_ = saved.load(paths.MODELS / method, run, text)
    vocabulary, labels = merged.vocabulary, merged.splits["train"].labels
    everything = feature_file.Split(paths.IMAGE_FEATURES, tuple(manifest.splits))
    alignment, _ = aligning.fit(everything, vocabulary.index(labels))
    given = Given({n: torch.from_numpy(x) for n, x in alignment.items()}, evaluated.given.inputs)
    # The test photos are held out from the evaluated model too, and narrow the bounds.
    held, known = workspace.held_out(evaluated, manifest).values(), workspace.known(method)
    parts = [judging.HeldOut(Answerer(evaluated, policy), known, rows) for rows in held]
    trust = judging.calibrate(parts, known)
    del parts
    changes = {"refitted": True, "vocabulary": vocabulary, "settings": _chosen(evaluated.settings)}
    description = evaluated.description.model_copy(update=changes)
    validated = {name: evaluated.method.get_buffer(name) for name in evaluated.method.validated}
    del evaluated  # and its towers
    model = workspace.assemble(description, given, run)
    for name, buffer in validated.items():
        model.method.get_buffer(name).copy_(buffer)
    return model, replace(policy, trust=trust)


def _chosen(settings: Settings) -> Settings:
    """With every photo, and with as many epochs as the evaluated model kept."""
    changes: dict[str, Any] = {"photos_per_pair": None}
    if settings.train:
        curve = artifacts.read_json(paths.CHECKPOINTS / settings.method / "training.json")["curve"]
        train = settings.train.model_copy(update={"epochs": kept_epoch(curve)["epoch"]})
        changes["params"] = settings.params.model_copy(update={"train": train})
    return settings.model_copy(update=changes)
