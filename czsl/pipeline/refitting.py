"""The model to use: trained on all labelled photos, for the pair and for each tag."""

from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from czsl import methods
from czsl.backbones import loading
from czsl.backbones.record import STALE_FEATURES, Record
from czsl.compute import runtime, startup
from czsl.config import params, paths
from czsl.data import tags
from czsl.data.manifest import Manifest
from czsl.data.photos.hashed import check_unchanged
from czsl.data.sources.location import Location
from czsl.data.vocabulary import SPLITS, Vocabulary
from czsl.errors import bullets
from czsl.evaluation import results
from czsl.features import alignment
from czsl.formats import feature_file
from czsl.formats.artifacts import as_numbers, fingerprint
from czsl.graph.clustering import Clustering
from czsl.graph.feasibility import feasibility
from czsl.model import saved
from czsl.model.cached_text import FrozenText
from czsl.model.description import Description, Settings
from czsl.model.model import Given, Model
from czsl.model.on_disk import OnDisk
from czsl.model.rows import Rows
from czsl.pipeline import scratch, workspace
from czsl.training import crossing

FOLDS, FOLDS_OF_A_TAG = 5, 3


def refit(method: str, own: dict[str, Any]) -> None:
    """`own` is the method's part of the stage's settings."""
    settings = Settings(**own["settings"], automatic=own["automatic"])
    compute = params.load().compute.model_copy(update={"processes": settings.processes or 1})
    advice = "The features do not fit. Set compute.device to cpu, or use a smaller backbone."
    with runtime.parallel(compute, "stages.refit_train") as run, runtime.memory_advice(advice):
        job = _Refit(
            Manifest.read(paths.MANIFEST), methods.get(method).ScoringParams(**own["scoring"]), run
        )
        columns = tags.read(paths.TAG_NAMES, paths.TAG_LABELS)
        labels = [(column, tag.names, tag.labels.tolist()) for column, tag in columns.items()]
        inputs = own, job.manifest.fingerprint, job.draws.tolist(), labels, job.record.model_dump()
        with scratch.resumable(f"refit-{method}", *inputs, run.world) as kept:
            startup.collect_as_usual()
            whole = job.pair(settings, kept / "pair")
            of_tags = {
                column: job.tag(settings, index, tag, kept / f"tag-{index}")
                for index, (column, tag) in enumerate(columns.items())
            }
            if run.rank == 0:
                _write(whole._replace(tags=of_tags), method)


class _Refit:
    def __init__(self, manifest: Manifest, scoring: methods.Scoring, run: runtime.Runtime) -> None:
        self.manifest, self.scoring, self.run = manifest.merged(), scoring, run
        self.record = Record(**feature_file.facts(paths.IMAGE_FEATURES)["backbone"])
        self.record.expect(workspace.text_facts()["weights"], STALE_FEATURES)
        every = self.manifest.splits["train"]
        features = OnDisk(feature_file.Split(paths.IMAGE_FEATURES, tuple(manifest.splits)))
        self.rows = Rows(every.labels, features, None, products := self.manifest.products["train"])
        # By its own name or file, so that a product keeps its fold when others are added.
        keys = [
            f"name {g}" if g else file for g, file in zip(every.groups, every.hashes, strict=True)
        ]
        largest = dict(sorted(zip(products.tolist(), keys, strict=True)))
        self.draws = as_numbers(
            fingerprint(largest[product], "fold") for product in products.tolist()
        )
        self.backbone = cache(partial(loading.restore, self.record, run, STALE_FEATURES))

    def pair(self, settings: Settings, state: Path) -> saved.Saved:
        vocabulary, folds = self.manifest.vocabulary, self.draws % FOLDS
        if settings.tuned.adapters:  # each training takes hours, so one fold must do
            folds = np.where(folds == folds.min(), 0, crossing.UNJUDGED)
        text = workspace.text(vocabulary, self.run)
        found = self._crossed(
            settings.fitted(vocabulary), vocabulary, text, self._rows(settings), folds, state
        )
        hashes = as_numbers(self.manifest.splits["train"].hashes)
        photos = workspace.photos(self.manifest, settings) | found.photos | {"answered": hashes}
        return found._replace(photos=photos)

    def tag(self, settings: Settings, index: int, tag: tags.Tag, state: Path) -> saved.Saved:
        """As the attribute, but on the frozen features, so that a photo is encoded once for all."""
        method, known = methods.get(settings.method), np.flatnonzero(tag.labels != tags.UNKNOWN)
        if method.mode in (None, "adapters"):
            settings = settings.model_copy(
                update={"tuning": "heads", "prompts": None, "adapters": None}
            )
        vocabulary = replace(self.manifest.vocabulary, attributes=tag.names)
        fits = settings.model_copy(update={"automatic": list(method.Params.Preset.model_fields)})
        labels = np.column_stack([tag.labels, self.rows.labels[:, 1]])
        rows, folds = (
            replace(self._rows(settings), labels=labels).some(known),
            self.draws[known] % FOLDS_OF_A_TAG,
        )
        text = workspace.text(vocabulary, self.run, index)
        found = self._crossed(fits.fitted(vocabulary), vocabulary, text, rows, folds, state)
        hashes = as_numbers(self.manifest.splits["train"].hashes)[known]
        return found._replace(photos={**found.photos, "answered": hashes})

    def _rows(self, settings: Settings) -> Rows:
        if not settings.reads_pixels:
            return self.rows
        check_unchanged(files := self.manifest.files(Location.read(paths.SOURCE).folder())["train"])
        return replace(self.rows, files=files)

    def _crossed(
        self,
        settings: Settings,
        names: Vocabulary,
        text: FrozenText,
        rows: Rows,
        folds: np.ndarray,
        state: Path,
    ) -> saved.Saved:
        build = partial(self._untrained, settings, names, text)
        model, policy, answers = crossing.refit(
            build, rows, folds, self.scoring, workspace.decoys, state
        )
        return saved.Saved(
            model, policy, {"answers": answers}, figures=crossing.figures(rows, answers)
        )

    def _untrained(
        self, settings: Settings, names: Vocabulary, text: FrozenText, rows: Rows
    ) -> Model:
        """All that it is given comes from these rows alone, even the list of its pairs."""
        assert isinstance(rows.features, OnDisk)
        vocabulary = replace(names, pairs=dict.fromkeys(SPLITS, np.unique(rows.labels, axis=0)))
        file, targets, inputs = rows.features.file, None, {}
        if self.record.fitted_map:
            labels = (
                torch.from_numpy(rows.labels[own]).to(self.run.device) for own in file.batch_rows()
            )
            targets = (text.pairs(own).cpu().numpy() for own in labels)
        if isinstance(settings.params, Clustering):
            sides = (side.cpu().numpy() for side in text.prompts.split(list(vocabulary.shape)))
            weights = feasibility(vocabulary.grid("train"), *sides)
            inputs = settings.params.inputs(vocabulary, weights, settings.seed)
        description = Description(
            dataset=self.manifest.dataset,
            dataset_fingerprint=self.manifest.fingerprint,
            backbone=self.record,
            precision=self.run.precision if settings.runs_towers else self.record.precision,
            settings=settings,
            refitted=True,
            vocabulary=vocabulary,
        )
        load = (
            self.backbone.__wrapped__ if settings.tuned.adapters else self.backbone
        )  # they change it
        given = Given.of(alignment.fit(file.batches, targets), inputs)
        return Model(description, given, self.run, load() if settings.runs_towers else None, text)


def _write(finished: saved.Saved, method: str) -> None:
    saved.save(finished, paths.REFITTED / method)
    figures = finished.all_figures()
    metrics = {
        key: {name: own[key] for name, own in figures.items()} for key in ("accuracy", "majority")
    }
    results.write_metrics(paths.FINAL_METRICS / f"{method}.json", metrics)
    form = "{}: {accuracy:.1f}% ({low:.1f} to {high:.1f}), against {majority:.1f}% by guessing"
    lines = (form.format(name, **own) for name, own in figures.items())
    print(
        f"By cross-validation, {paths.FINAL / method} should be right this often:{bullets(lines)}"
    )
