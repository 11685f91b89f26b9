"""Test the accuracies, intervals and acceptance rates that the report shows."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import czsl
from czsl import cli
from czsl.data.vocabulary import KINDS, Vocabulary
from czsl.report.model_answers import ModelAnswers, rank_on_validation

# Pairs 0 to 49 are seen, and 50 to 99 unseen.
NAMES = Vocabulary(["a", "b"], list(map(str, range(50))), {"train": np.argwhere(np.ones((1, 50)))})


def model_answers(labels, **is_right_by_model):
    """Return the answers of models that are right exactly where their masks are true."""

    def predictions(is_right):
        answers = np.where(is_right, labels, (labels + 1) % 100)[:, None]
        return {"images": labels, "labels": labels, "open": answers, "closed": answers}

    files = {model: predictions(is_right) for model, is_right in is_right_by_model.items()}
    return ModelAnswers(files, NAMES)


@pytest.mark.parametrize("method", ["cofad", "fusion"])
def test_accuracy_is_that_of_the_saved_models_answers(shop, photos, method):
    table = pd.read_csv(photos / "labels.csv")
    model = czsl.load(shop / f"data/models/{method}")
    for split in ("val", "test"):
        rows = table[table.split == split]
        truth = list(zip(rows.attribute, rows.object, strict=True))
        for world, pairs in (("open", None), ("closed", set(truth))):
            predicted = model.predict([photos / image for image in rows.image], 1, pairs=pairs)
            right = [best[:2] == pair for [best], pair in zip(predicted, truth, strict=True)]
            assert shop.metrics(method)[split][world]["accuracy"] == 100 * sum(right) / 80


def test_what_is_accepted_is_what_the_command_accepts(shop, photos):
    command = ["evaluate", str(shop / "data/models/fusion"), str(photos), "--accept=0.8", "--json"]
    process = CliRunner().invoke(cli.app, command, catch_exceptions=False)
    assert process.exit_code == 0
    [expected] = (result["held_out"] for result in json.loads(process.stdout))
    acceptance = shop.json("data/results/fusion/results.json")["acceptance"]
    assert acceptance["unfamiliar"] == expected["unfamiliar"] and any(expected["accepted"].values())
    for kind in KINDS:
        for key in ("accepted", "precision"):
            assert acceptance[kind]["asked"]["0.8"][key] == expected[key][kind]
        assert acceptance[kind]["curve"][-1]["accepted"] == 100 - acceptance["unfamiliar"]


def test_the_method_is_chosen_on_validation():
    def result(val, test):
        figures = {"val": val, "test": test}
        return {"metrics": {s: {"open": {"accuracy": x, "auc": 0}} for s, x in figures.items()}}

    assert rank_on_validation({"a": result(50, 90), "b": result(51, 10)}) == ["b", "a"]


def test_the_interval_is_wilsons_and_counts_an_unseen_pair_once():
    right = np.arange(200) < 150
    seen, unseen = (model_answers(first + np.arange(200) // 10, a=right) for first in (0, 50))
    for answers, trials in ((seen, 200), (unseen, 20)):
        low, high = stats.binomtest(trials * 3 // 4, trials).proportion_ci(method="wilson")
        assert answers.accuracy_with_interval("a") == pytest.approx(
            (75, 100 * low, 100 * high), abs=0.01
        )


@pytest.mark.parametrize(("wins", "losses"), [(0, 0), (5, 0), (6, 0), (30, 20), (40, 20), (2, 12)])
def test_a_lead_is_clear_where_mcnemars_exact_test_says_so(wins, losses):
    index = np.arange(500)
    lead = model_answers(index % 50, a=index >= losses, b=index < 500 - wins).lead("a", "b")
    clear = wins + losses > 0 and stats.binomtest(wins, wins + losses).pvalue < 0.05
    assert lead.value == pytest.approx((wins - losses) / 5) and lead.may_be_zero != clear


def test_a_lead_from_one_unseen_pair_is_not_clear():
    index = np.arange(500)
    assert model_answers(50 + index // 25, a=index >= 0, b=index >= 25).lead("a", "b").may_be_zero
