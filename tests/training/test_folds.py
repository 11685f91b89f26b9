"""The folds of cross-validation, and the bias that is chosen on them."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from czsl.evaluation.metrics import Summary
from czsl.training import folds
from czsl.training.unseen_bias import Outcomes, choose_bias

GRID = np.array(list(itertools.product(range(6), range(6))))


def pairs_of(labels):
    return set(map(tuple, labels))


def test_every_pair_takes_one_turn_and_no_name_is_withheld_whole():
    labels = GRID[(GRID[:, 0] != GRID[:, 1])].repeat(20, 0)
    withheld = []
    for fold in folds.make_folds(labels, np.arange(len(labels)), 5).pairs:
        assert all(len(set(names)) == 6 for names in labels[fold.train].T)
        assert pairs_of(labels[fold.held_out]) & pairs_of(labels[fold.train])
        withheld.append(pairs_of(labels) - pairs_of(labels[fold.train]))
    assert list(map(len, withheld)) == [6] * 5 and set.union(*withheld) == pairs_of(labels)


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_no_product_is_on_both_sides_of_a_fold(seed, colours):
    rng = np.random.default_rng(seed)
    products = np.arange(60).repeat(colours)
    labels = np.column_stack([rng.integers(9, size=len(products)), products % 8])
    made = folds.make_folds(labels, products, 5)
    assert sorted(np.concatenate([f.held_out for f in made.products])) == list(range(len(labels)))
    for fold in (*made.products, *made.pairs):
        assert set(products[fold.train]).isdisjoint(products[fold.held_out])


@pytest.mark.parametrize("pairs", [GRID, GRID[::7]], ids=["all labelled", "no name in two pairs"])
def test_pair_folds_are_left_out_where_they_measure_nothing(pairs):
    assert folds.make_folds(pairs.repeat(10, 0), np.arange(10 * len(pairs)), 5).pairs == []


def outcomes(margin, is_unseen):
    """Return 4,000 photos whose true pair is the best of its kind, with margins around `margin`."""
    margins, zeros = stats.norm.ppf(np.linspace(0.0001, 0.9999, 4000), margin), np.zeros(4000)
    return Outcomes(Summary(margins, zeros, zeros, zeros + 1), zeros + is_unseen)


def test_the_bias_is_the_best_for_a_fifth_of_unseen_pairs():
    best = 3 + np.log(0.2 / 0.8) / 6  # where the two densities, weighted by their shares, cross
    assert choose_bias(outcomes(6, False), outcomes(0, True)) == pytest.approx(best, abs=0.15)


@pytest.mark.parametrize("margin", [1, 3])
def test_the_bias_costs_the_labelled_pairs_at_most_one_point(margin):
    bias = choose_bias(outcomes(margin, False), outcomes(margin - 2, True))
    assert 0.006 < stats.norm.cdf(bias, margin) <= 0.01


def test_a_bias_of_0_stays_if_it_costs_little_even_where_it_gains_nothing():
    margin = stats.norm.ppf(1 - 0.014)
    assert choose_bias(outcomes(margin, False), outcomes(9, True)) == 0
    assert choose_bias(outcomes(margin, False), None) == 0
