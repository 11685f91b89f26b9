"""This module divides labelled photos into folds for cross-validation.

Product folds measure a model on new photos like the labelled ones. They hold almost no pair that
their training photos lack, so pair folds withhold whole pairs as well, and every pair takes a turn.
"""

from typing import NamedTuple

import numpy as np


class Fold(NamedTuple):
    """The indices of the photos that one model trains on, and of those that it then predicts."""

    train: np.ndarray
    held_out: np.ndarray


class Folds(NamedTuple):
    """The folds of both kinds that judge one model."""

    products: list[Fold]
    pairs: list[Fold]  # none if no pair can be withheld, or if every pair has photos


def make_folds(labels: np.ndarray, draws: np.ndarray, count: int) -> Folds:
    """Return at most `count` folds of each kind, for photos with the pairs `labels` [N, 2].

    `draws` [N] has a random integer for each photo, which the photos of one product share.
    """
    combinations = np.prod([len(np.unique(names)) for names in labels.T])
    has_every_pair = len(np.unique(labels, axis=0)) == combinations
    pairs = [] if has_every_pair else pair_folds(labels, draws, count)
    return Folds(product_folds(draws, count), pairs)


def product_folds(draws: np.ndarray, count: int) -> list[Fold]:
    """Return at most `count` folds that hold out every photo once, with all of its product."""
    numbers = draws % count
    return [
        Fold(np.flatnonzero(numbers != number), np.flatnonzero(numbers == number))
        for number in np.unique(numbers)
    ]


def pair_folds(labels: np.ndarray, draws: np.ndarray, count: int) -> list[Fold]:
    """Return at most `count` folds that each hold out some whole pairs, and some other products.

    A photo is never held out while its product is trained on. So if a product comes in several
    pairs, its photo of a withheld pair is predicted only if the fold holds out the whole product.
    """
    pairs, pair_of_photo, sizes = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    folds = []
    for number, withheld in enumerate(_withhold_in_turn(pairs, sizes, count)):
        is_withheld = withheld[pair_of_photo]
        # At least one product of each withheld pair is held out whole.
        largest_draws = [draws[pair_of_photo == pair].max() for pair in np.flatnonzero(withheld)]
        is_trained = ~is_withheld & (draws % count != number) & ~np.isin(draws, largest_draws)
        is_held_out = ~np.isin(draws, draws[is_trained])
        if (is_held_out & is_withheld).any() and is_trained.sum() >= 2:
            folds.append(Fold(np.flatnonzero(is_trained), np.flatnonzero(is_held_out)))
    return folds


def _withhold_in_turn(pairs: np.ndarray, sizes: np.ndarray, count: int) -> np.ndarray:
    """Return a mask [count, P] of the `pairs` [P, 2] that each fold withholds.

    The pairs are dealt out in the order of their `sizes` [P], so that the folds get about as many
    photos each. A fold keeps at least one pair of every attribute and every object for training. So
    the only pair of a name is never withheld, since no model could learn that name without it.
    """
    withheld = np.zeros((count, len(pairs)), bool)
    # For attributes and then objects: how many pairs of each name every fold still trains on.
    kept = [np.tile(np.bincount(names), (count, 1)) for names in pairs.T]
    load = np.zeros(count, int)
    tie_breaks = np.random.default_rng(0).random(len(pairs))
    for index in np.argsort(tie_breaks - sizes):
        attribute, obj = pairs[index]
        can_spare = np.flatnonzero((kept[0][:, attribute] > 1) & (kept[1][:, obj] > 1))
        if len(can_spare):
            fold = can_spare[load[can_spare].argmin()]
            withheld[fold, index] = True
            kept[0][fold, attribute] -= 1
            kept[1][fold, obj] -= 1
            load[fold] += sizes[index]
    return withheld
