import json
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from project import ROOT, run

import czsl
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.evaluation import candidates, evaluator
from czsl.evaluation.candidates import row_maxima

CASES = ROOT / "tests/fixtures/evaluator"
EXPECTED = json.loads((CASES / "expected.json").read_text())
seeds = st.integers(0, 10**6)
SMALL_CHUNK = 12_000  # scores, so that `maxima` has to split even small arrays


@pytest.mark.parametrize("case", EXPECTED)
def test_matches_the_fields_evaluator(case):
    assert evaluator.score_archive(CASES / f"{case}.npz") == pytest.approx(EXPECTED[case], abs=0.01)


def test_score_command(tmp_path):
    metrics = json.loads(run("czsl", "score", CASES / "open.npz", "--json"))
    assert metrics == pytest.approx(EXPECTED["open"], abs=0.01)
    np.savez(tmp_path / "part.npz", scores=np.zeros((2, 2)))
    assert "lacks pairs, seen, labels" in run("czsl", "score", tmp_path / "part.npz", ok=False)


def brute_force(scores, pairs, seen, labels):
    """Predict every image afresh at every bias."""
    best_seen = np.where(seen, scores, -np.inf)
    best_unseen = np.where(seen, -np.inf, scores)
    margins = best_seen.max(1) - best_unseen.max(1)

    def predict(bias):
        return np.where(margins < bias, best_unseen.argmax(1), best_seen.argmax(1))

    def sweep(biases):
        right = np.array([predict(bias) == labels for bias in biases])
        return right[:, seen[labels]].mean(1), right[:, ~seen[labels]].mean(1)

    def area(s, u):
        return sum((u[i + 1] - u[i]) * (s[i + 1] + s[i]) / 2 for i in range(len(s) - 1))

    correct = sorted(margins[~seen[labels] & (predict(np.inf) == labels)] - 1e-4)
    s, u = sweep([*correct[:: max(len(correct) // 20, 1)], np.inf] if correct else [-np.inf])
    fractions = {
        "seen": max(s),
        "unseen": max(u),
        "hm": max(2 * a * b / (a + b) if a + b else 0 for a, b in zip(s, u, strict=True)),
        "auc": area(s, u),
        "auc_exact": area(*sweep([-np.inf, *sorted(np.nextafter(margins, np.inf)), np.inf])),
        "attr_acc": np.mean(pairs[predict(0), 0] == pairs[labels, 0]),
        "obj_acc": np.mean(pairs[predict(0), 1] == pairs[labels, 1]),
    }
    return {name: 100 * value for name, value in fractions.items()}


@given(seeds, st.integers(2, 200), st.sampled_from([0, 1, 4]), st.integers(1, 50))
def test_equals_a_brute_force_sweep(seed, images, decimals, batch):
    rng = np.random.default_rng(seed)
    pairs = np.argwhere(np.ones((3, 4)))
    seen = np.array([True, False, *(rng.random(10) < 0.5)])
    labels = np.array([0, 1, *rng.integers(12, size=images - 2)])
    scores = (rng.normal(size=(images, 12)) + 2 * rng.random() * np.eye(12)[labels]).round(decimals)
    scores[np.ix_(rng.random(images) < 0.1, ~seen)] = -np.inf
    evaluator = czsl.Evaluator(pairs, seen)
    for start in range(0, images, batch):
        wrap = torch.tensor if start % 2 else np.array
        evaluator.update(wrap(scores[start : start + batch]), wrap(labels[start : start + batch]))
    assert evaluator.compute() == pytest.approx(brute_force(scores, pairs, seen, labels))


@given(seeds, st.sampled_from([5, 3000, 7000, 13_000]), st.just(SMALL_CHUNK))
@example(0, 600_000, candidates.SCORES_PER_CHUNK)
@example(1, 600_000, candidates.SCORES_PER_CHUNK)
def test_first_max_is_max(seed, columns, chunk):
    scores = torch.from_numpy(np.random.default_rng(seed).normal(size=(6, 1 + columns)).round(1))
    scores = scores[:, seed % 2 :]  # whole rows, or a slice of columns
    scores[0], scores[1, -1] = -torch.inf, 9
    with mock.patch.object(candidates, "SCORES_PER_CHUNK", chunk):
        best = row_maxima(scores)
    assert [t.tolist() for t in best] == [
        scores.amax(1).tolist(),
        scores.numpy().argmax(1).tolist(),
    ]


@given(seeds)
def test_one_pass_equals_filtering_at_each_threshold(seed):
    rng = np.random.default_rng(seed)
    pairs = np.argwhere(np.ones((5, 6)))
    seen = np.array([True, False, *(rng.random(28) < 0.3)])
    vocabulary = Vocabulary(list("abcde"), list("uvwxyz"), {"train": pairs[seen]})
    feasibility, labels = rng.random((5, 6)).round(1), np.array([0, 1, *rng.integers(30, size=58)])
    scores = (rng.normal(size=(60, 30)) + 2 * np.eye(30)[labels] - 5).round()
    world = candidates.open_world(vocabulary, feasibility, [0.2, 0.25, 0.5, 0.9, 2.0])
    summaries = world.summarise(
        torch.from_numpy(scores[:, vocabulary.index(world.pairs)]).split(25)
    )
    for threshold, result in zip(
        world.thresholds, world.measure(summaries, pairs[labels]), strict=True
    ):
        filtered = np.where(seen | (feasibility.ravel() >= (threshold or 0)), scores, -np.inf)
        assert result.metrics == pytest.approx(brute_force(filtered, pairs, seen, labels))
        assert np.isfinite(result.bias)


@pytest.mark.parametrize(
    ("scores", "labels", "message"),
    [
        ([[0, np.nan], [0, 1]], [0, 1], "NaN"),
        ([[np.nan, 0], [0, 1]], [0, 1], "NaN"),
        ([[0, 1]], [0], "label that is unseen"),
        ([[0, 1]], [1], "label that is seen"),
        ([[0, 1]], [-1], "from 0 to 1"),
        ([[0, 1, 2]], [0], r"should be \[images, 2\]"),
        ([[0, 1]], [0, 1], "labels has the shape"),
    ],
)
def test_bad_scores_are_refused(scores, labels, message):
    evaluator = czsl.Evaluator([[0, 0], [0, 1]], [True, False])
    with pytest.raises(CzslError, match=message):
        evaluator.update(np.array(scores), labels)
        evaluator.compute()


def test_scores_are_left_as_they_were():
    scores = torch.eye(2, requires_grad=True)
    czsl.Evaluator([[0, 0], [0, 1]], [True, False]).update(scores, [0, 1])
    assert torch.equal(scores, torch.eye(2))


@pytest.mark.parametrize(("may_drop", "highest"), [(0, 0.5), (0.5, 0.6), (0.99, 0.6)])
def test_thresholds_stop_where_too_many_val_pairs_would_go(may_drop, highest):
    pairs = {"train": np.array([(0, 0)]), "val": np.array([(0, 0), (1, 0), (1, 1), (1, 2)])}
    feasibility = np.array([[1, 0.1, 0.95], [0.5, 0.6, 0.9]])
    thresholds = candidates.even_thresholds(
        Vocabulary(["a", "b"], list("xyz"), pairs), feasibility, may_drop
    )
    assert thresholds == pytest.approx([0.1 + (highest - 0.1) * i / 49 for i in range(1, 50)])


def test_thresholds_that_may_drop_everything_end_at_the_most_feasible_unseen_pair():
    pairs = {"train": np.array([(0, 0)]), "val": np.array([(0, 0), (1, 0), (1, 1), (1, 2)])}
    # The seen pair has 1, val's best unseen pair has 0.9, and one that val lacks has 0.95.
    feasibility = np.array([[1, 0.1, 0.95], [0.5, 0.6, 0.9]])
    vocabulary = Vocabulary(["a", "b"], list("xyz"), pairs)
    thresholds = candidates.even_thresholds(vocabulary, feasibility, may_drop=1)
    assert thresholds[-1] == 0.95
    assert thresholds == pytest.approx([0.1 + 0.85 * i / 49 for i in range(1, 50)])


@given(
    seeds,
    st.sampled_from([40, 3601, 5120, 5121]),
    st.sampled_from([0, 1, 4]),
    st.sampled_from([0, 9]),
    st.sampled_from([torch.float32, torch.float64, torch.bfloat16]),
    st.just(SMALL_CHUNK),
)
@example(0, 300_001, 1, 9, torch.float32, candidates.SCORES_PER_CHUNK)
@example(1, 300_001, 0, 0, torch.float64, candidates.SCORES_PER_CHUNK)
@example(2, 300_001, 4, 9, torch.bfloat16, candidates.SCORES_PER_CHUNK)
def test_columns_can_be_left_out_of_a_maximum(seed, columns, decimals, lead, dtype, chunk):
    generator = torch.Generator().manual_seed(seed)
    marked = torch.rand(columns, generator=generator) < 0.05
    marked[:2], marked[-1] = torch.tensor([True, False]), False
    scores = torch.randn(11, columns, generator=generator).round(decimals=decimals) + lead * marked
    scores[0, 1:], scores[1, -1], scores[2, -1], scores[3, 0] = -torch.inf, 99, torch.nan, torch.nan
    scores[4, -1] = scores[4, 1] = 99
    scores = scores.to(dtype)
    before = scores.clone()
    expected = scores.masked_fill(marked, -torch.inf).max(1)
    with mock.patch.object(candidates, "SCORES_PER_CHUNK", chunk):
        best = row_maxima(scores, without=marked.nonzero()[:, 0])
    torch.testing.assert_close([*best, scores], [*expected, before], rtol=0, atol=0, equal_nan=True)


def test_batches_may_differ_in_type_and_in_inference_mode():
    pairs = np.argwhere(np.ones((80, 80)))
    seen, labels = np.arange(6400) % 2 == 0, torch.arange(12)
    scores = torch.randn(12, 6400, generator=torch.Generator().manual_seed(0))
    scores[labels, labels] = 4
    whole, parts = czsl.Evaluator(pairs, seen), czsl.Evaluator(pairs, seen)
    whole.update(scores, labels)
    with torch.inference_mode():
        parts.update(scores[:5].clone(), labels[:5])
    parts.update(scores[5:8], labels[5:8])
    parts.update(scores[8:].double(), labels[8:])
    assert parts.compute() == whole.compute()
    assert 0 < whole.compute()["auc"] < 100


def test_reversed_rows_and_long_doubles():
    pairs, seen = np.argwhere(np.ones((2, 3))), np.arange(6) < 3
    labels = np.arange(12) % 6
    scores = np.random.default_rng(0).normal(size=(12, 6)) + 2 * np.eye(6)[labels]
    evaluator = czsl.Evaluator(pairs, seen)
    evaluator.update(scores[::-1][:1], labels[-1:])
    evaluator.update(scores[:-1].astype(np.longdouble), labels[:-1])
    assert evaluator.compute() == pytest.approx(brute_force(scores, pairs, seen, labels))
