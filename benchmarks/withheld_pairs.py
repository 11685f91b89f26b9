"""Measure a refitted model on pairs that nobody labelled, by hiding some of a project's pairs.

Run `python -m benchmarks.withheld_pairs [DRAWS]` in a project whose photos are encoded. Each draw
hides a sixth of the pairs and a fifth of the other products, refits fusion on the rest, and
predicts what was hidden. It prints a line for each draw, and then the means.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from czsl.compute import runtime
from czsl.config import params
from czsl.data.vocabulary import KINDS, WORLDS
from czsl.model.classifier import Classifier, DecisionRule
from czsl.model.dataset import Dataset
from czsl.model.model import Model
from czsl.pipeline import refit_tasks
from czsl.pipeline.settings import resolve
from czsl.training import cross_validation, folds
from czsl.training.heldout_predictions import HeldOut, Judged
from czsl.training.unseen_bias import UNSEEN_SHARE
from czsl.trust import acceptance
from czsl.trust.uncertainty import ReferenceEmbeddings

PRECISIONS = (0.8, 0.9, 0.95)
NEVER_UNSEEN = -1e9  # a bias under which only seen pairs are answered


def predict(model: Model, rule: DecisionRule, photos: Dataset) -> Judged:
    """Return the model's answers for the photos."""
    assert rule.calibration
    references = ReferenceEmbeddings(rule.calibration.references, rule.calibration.ood_references)
    held_out = HeldOut(Classifier(model, rule), references, photos.for_model(model))
    return held_out.judged(rule.calibration)


def measure_draw(tasks: refit_tasks.RefitTasks, draw: int) -> dict[str, float | None]:
    """Refit without one random choice of pairs and products, and return the figures on those."""
    settings, scoring = resolve(params.load(), "fusion")
    task = tasks.pair(settings)
    labels = task.dataset.labels
    rng = np.random.default_rng(draw)
    products = rng.permutation(len(labels))[task.dataset.products]
    pairs, pair_of_photo = np.unique(labels, axis=0, return_inverse=True)
    is_hidden = rng.permutation(len(pairs)) < len(pairs) / 6
    while any(set(names[~is_hidden]) != set(names) for names in pairs.T):
        rng.shuffle(is_hidden)
    is_trained = ~is_hidden[pair_of_photo] & (products % 5 > 0)
    is_new = ~np.isin(products, products[is_trained])
    train = task.dataset.subset(np.flatnonzero(is_trained))
    labelled = task.dataset.subset(np.flatnonzero(is_new & ~is_hidden[pair_of_photo]))
    withheld = task.dataset.subset(np.flatnonzero(is_new & is_hidden[pair_of_photo]))

    inner_folds = folds.make_folds(train.labels, tasks.draws[is_trained], refit_tasks.FOLDS)
    with tempfile.TemporaryDirectory() as folder:
        state_file = Path(folder, "state")
        refitted = cross_validation.refit(task.build, train, inner_folds, scoring, None, state_file)
    model, rule = refitted.model, refitted.rule
    line: dict[str, float | None] = {"bias": rule.bias["open"]}
    for title, bias in (("", rule.bias["open"]), (" at 0", 0.0), (" seen only", NEVER_UNSEEN)):
        with_bias = replace(rule, bias=dict.fromkeys(WORLDS, bias))
        line[f"labelled{title}"] = 100 * predict(model, with_bias, labelled).right[:, 2].mean()
        line[f"withheld{title}"] = 100 * predict(model, with_bias, withheld).right[:, 2].mean()
    del line["withheld seen only"]
    figures = cross_validation.figures(train, refitted, tasks.is_typical[is_trained])
    line["withheld, as reported"] = figures["pair"].get("unseen")

    count = round(len(labelled) * UNSEEN_SHARE / (1 - UNSEEN_SHARE))
    sample = withheld.subset(np.resize(rng.permutation(len(withheld)), count))
    mix = Judged.joined([predict(model, rule, labelled), predict(model, rule, sample)])
    assert rule.calibration
    accepted = acceptance.measure(rule.calibration, *mix)
    for kind in KINDS:
        for precision in PRECISIONS:
            point = accepted[kind]["asked"][str(precision)]
            line[f"{kind} accepted at {precision}"] = point["accepted"]
            line[f"{kind} precision at {precision}"] = point["precision"]
    return line


def main(draws: int) -> None:
    """Print the figures of each draw, and their means."""
    tasks = refit_tasks.RefitTasks(runtime.local(params.load().compute))
    table = pd.DataFrame([measure_draw(tasks, draw) for draw in range(draws)], dtype=float)
    table.loc["mean"] = table.mean()
    print(table.T.round(1).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
