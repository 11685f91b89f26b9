"""The figures behind the report's first answer, and behind what it says of accepting."""

import json

import numpy as np
import pandas as pd
import pytest
from project import run
from scipy import stats

import czsl
from czsl.data.vocabulary import KINDS, Vocabulary
from czsl.report.findings import Findings, best_on_validation

# Pairs 0 to 49 are seen, and 50 to 99 unseen.
NAMES = Vocabulary(["a", "b"], list(map(str, range(50))), {"train": np.argwhere(np.ones((1, 50)))})


def findings(labels, **right):
    def predictions(own):
        answers = np.where(own, labels, (labels + 1) % 100)[:, None]
        return {"images": labels, "labels": labels, "open": answers, "closed": answers}

    return Findings({name: predictions(own) for name, own in right.items()}, NAMES)


@pytest.mark.parametrize("method", ["cofad", "fusion"])
def test_accuracy_is_that_of_the_saved_models_answers(shop, photos, method):
    table, model = pd.read_csv(photos / "labels.csv"), czsl.load(shop / f"data/models/{method}")
    for split in ("val", "test"):
        own = table[table.split == split]
        truth = list(zip(own.attribute, own.object, strict=True))
        for world, pairs in (("open", None), ("closed", set(truth))):
            found = model.predict([photos / image for image in own.image], 1, pairs=pairs)
            right = [best[:2] == pair for [best], pair in zip(found, truth, strict=True)]
            assert shop.metrics(method)[split][world]["accuracy"] == 100 * sum(right) / 80


def test_what_is_accepted_is_what_the_command_accepts(shop, photos):
    command = "czsl", "evaluate", shop / "data/models/fusion", photos, "--accept", "0.8", "--json"
    [expected] = (result["held_out"] for result in json.loads(run(*command)))
    found = shop.json("data/results/fusion/results.json")["acceptance"]
    assert found["unfamiliar"] == expected["unfamiliar"] and any(expected["accepted"].values())
    for kind in KINDS:
        for key in ("accepted", "precision"):
            assert found[kind]["asked"]["0.8"][key] == expected[key][kind]
        assert found[kind]["curve"][-1]["accepted"] == 100 - found["unfamiliar"]


def test_the_method_is_chosen_on_validation():
    def result(val, test):
        figures = {"val": val, "test": test}
        return {"metrics": {s: {"open": {"accuracy": x, "auc": 0}} for s, x in figures.items()}}

    assert best_on_validation({"a": result(50, 90), "b": result(51, 10)}) == ["b", "a"]


def test_the_interval_is_wilsons_and_counts_an_unseen_pair_once():
    right = np.arange(200) < 150
    seen, unseen = (findings(first + np.arange(200) // 10, a=right) for first in (0, 50))
    for found, trials in ((seen, 200), (unseen, 20)):
        low, high = stats.binomtest(trials * 3 // 4, trials).proportion_ci(method="wilson")
        assert found.accuracy("a") == pytest.approx((75, 100 * low, 100 * high), abs=0.01)


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (5, 0), (6, 0), (30, 20), (40, 20), (2, 12)])
def test_a_lead_is_clear_where_mcnemars_exact_test_says_so(wins, losses):
    index = np.arange(500)
    found = findings(index % 50, a=index >= losses, b=index < 500 - wins).lead("a", "b")
    clear = wins + losses > 0 and stats.binomtest(wins, wins + losses).pvalue < 0.05
    assert found.value == pytest.approx((wins - losses) / 5) and found.may_be_zero != clear


def test_a_lead_from_one_unseen_pair_is_not_clear():
    index = np.arange(500)
    assert findings(50 + index // 25, a=index >= 0, b=index >= 25).lead("a", "b").may_be_zero
