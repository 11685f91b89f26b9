"""This module generates a compositional split that changes little as the data set grows.

A hash of a pair's names decides whether the pair is unseen, and a hash of a photo's group or file
decides where a photo of a seen pair goes. Neither depends on the other photos. Only the repairs do,
which make sure that training has every seen pair, attribute and object. They therefore move single
groups wherever they can, and not whole pairs.

The repairs count only each group's first pair, so a group that gains a colour moves neither itself
nor another. If the group is in train and the new pair is unseen, the photos of that pair are set
aside, since training must not see the pair, and val and test must not see the group.

A primitive is an attribute or an object.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from statistics import median

import numpy as np

from czsl.config.params import Splitting
from czsl.data.vocabulary import SPLITS
from czsl.errors import CzslError, warn
from czsl.formats.artifacts import fingerprint

UNASSIGNED = -1
TRAIN, VAL, TEST = range(3)  # indices into SPLITS
MAX_FORCED_PAIR_ATTEMPTS = 30
# A primitive gets a quarter of its photos for training, but at most this share of all photos. That
# bounds how many move back once a new pair gives it training photos of its own.
MAX_TOP_UP_SHARE = 0.01
# A pair is large if it has more than this share of all photos, and more than twice the median
# pair's. A large unseen pair holds out only some of its photos. Their share follows a smooth curve,
# since a sharp threshold would move them all at once.
LARGE_PAIR_SHARE = 0.08

Pair = tuple[str, str]
Primitive = tuple[int, str]  # 0 for an attribute or 1 for an object, and its name


@dataclass
class Group:
    """A group is a set of photos that must stay in one split, such as those of one product."""

    key: str = ""  # the text that is hashed for the group's random draw
    given_split: int = UNASSIGNED  # the split that the user's table gives it
    pairs: Counter[Pair] = field(default_factory=Counter)  # photo counts
    assigned_pairs: Counter[Pair] = field(default_factory=Counter)  # of the rows that have a split
    ambiguous_pairs: set[Pair] = field(default_factory=set)  # of pictures that have several labels

    @property
    def first_pair(self) -> Pair:
        """Return the first of this photo group's (attribute, object) labels."""
        return next(iter(self.pairs))


def generate(groups: list[Group], params: Splitting) -> tuple[np.ndarray, set[tuple[int, Pair]]]:
    """Assign each group of photos to train, val or test, holding some pairs out of training.

    A group is the photos of one item, and a pair is an (attribute, object) label. Return each
    group's index into SPLITS, and the set of (group index, pair) whose photos go in no split,
    because the group is in train but the pair is held out.

    Raise if val or test cannot be given a pair that is trained on or, where `params.unseen` asks
    for it, a pair that is not.
    """
    plan = _SplitPlan(groups, _assign_pairs(groups, params), params)
    for split in (VAL, TEST):
        if params.unseen and not plan.has_unseen_pair(split):
            plan = _force_unseen_pair(plan, split, params)
    for split in (VAL, TEST):
        plan.ensure_seen_pair(split)
    set_aside = {(index, pair) for index, pairs in enumerate(plan.set_aside) for pair in pairs}
    return np.array(plan.group_splits), set_aside


def _uniform_hash(seed: int, *key: str) -> float:
    """Return a pseudo-random number in [0, 1) that depends only on the seed and the key."""
    return int(fingerprint(seed, key), 16) / 2**64


def _taper(x: float) -> float:
    """Map [0, 1] onto itself by a smooth curve that is about x near 0, and flat at 1."""
    return x + x**2 - x**3


def _split_for_draw(draw: float, share: float) -> int:
    """Map a uniform random number in [0, 1) to VAL or TEST, each with chance `share`, or TRAIN."""
    if draw < share:
        return VAL
    if draw < 2 * share:
        return TEST
    return TRAIN


def _assign_pairs(groups: list[Group], params: Splitting) -> dict[Pair, int]:
    """Decide which (attribute, object) pairs to hold out of training, and for which split.

    Return VAL or TEST for each held-out pair, and TRAIN for the others. The splits that the user
    has given decide where they can. Otherwise a seeded hash of the pair's names does.
    """
    photos_by_split: dict[Pair, Counter[int]] = defaultdict(Counter)
    for group in groups:
        for pair, count in group.pairs.items():
            # A new colour of a product in train does not make its pair seen.
            is_new_in_train = group.given_split == TRAIN and not group.assigned_pairs[pair]
            photos_by_split[pair][UNASSIGNED if is_new_in_train else group.given_split] += count

    pair_splits = {}
    for pair, photos in photos_by_split.items():
        if photos[TRAIN]:
            pair_splits[pair] = TRAIN
        elif photos[VAL] + photos[TEST] >= photos[UNASSIGNED]:  # the table holds it out
            pair_splits[pair] = VAL if photos[VAL] >= photos[TEST] else TEST
        else:
            pair_splits[pair] = _split_for_draw(_uniform_hash(params.seed, *pair), params.unseen)
    return pair_splits


def _force_unseen_pair(plan: "_SplitPlan", split: int, params: Splitting) -> "_SplitPlan":
    """Return a new assignment of photos to splits in which `split` has a pair that train lacks.

    One more (attribute, object) pair than in `plan` is held out of training, with a warning. Raise
    if no pair can be held out while every attribute and object stays in training.
    """
    pairs_per_primitive = Counter(p for pair in plan.pair_splits for p in enumerate(pair))
    given_for_training = {
        pair for group in plan.groups if group.given_split == TRAIN for pair in group.assigned_pairs
    }
    last_resorts = {pair for group in plan.groups for pair in group.ambiguous_pairs}
    last_resorts.update(plan.large_pair_shares)
    candidates = [
        pair
        for pair in plan.pair_splits
        if pair not in given_for_training
        and all(pairs_per_primitive[primitive] > 1 for primitive in enumerate(pair))
    ]
    candidates.sort(key=lambda pair: (pair in last_resorts, _uniform_hash(params.seed, *pair)))
    required_splits = [s for s in (VAL, TEST) if s == split or plan.has_unseen_pair(s)]
    for pair in candidates[:MAX_FORCED_PAIR_ATTEMPTS]:
        new_plan = _SplitPlan(
            plan.groups, plan.pair_splits | {pair: split}, params, plan.forced_unseen | {pair}
        )
        if all(map(new_plan.has_unseen_pair, required_splits)):
            warn(f"The draw left {SPLITS[split]} no unseen pair, so {' '.join(pair)!r} stands in.")
            return new_plan
    raise CzslError(
        f"This data cannot give a compositional split. Of its {len(plan.pair_splits)} pairs, none "
        f"can be held out as unseen in {SPLITS[split]} while every attribute and object stays in "
        "training. Add more combinations of the same attributes and objects, use smaller groups, "
        "or give fewer rows a split. Or set datasets.custom.split.unseen to 0."
    )


class _SplitPlan:
    """A plan assigns every group to a split, given which pairs are to be unseen.

    Its methods refer to a group by its index. The result is in `group_splits`, and in `set_aside`,
    which has for each group the pairs whose photos are in no split.
    """

    def __init__(
        self,
        groups: list[Group],
        pair_splits: dict[Pair, int],
        params: Splitting,
        forced_unseen: frozenset[Pair] = frozenset(),
    ) -> None:
        """Assign each group (the photos of one item) to train, val or test by a seeded hash.

        Groups are then moved to train where it lacks an attribute, an object or a pair that it
        should have. `pair_splits` has VAL or TEST for each (attribute, object) pair to hold out of
        training, and TRAIN for the others. A pair in `forced_unseen` is held out even where it
        would be exempt for being very common, or for a picture with conflicting labels.
        """
        self.groups = groups
        self.pair_splits = pair_splits
        self.forced_unseen = forced_unseen
        self.seed = params.seed
        self.draws = [_uniform_hash(params.seed, group.key) for group in groups]
        indices = range(len(groups))
        photo_counts = self._count_photos(indices)
        first_pair_counts = self._count_first_pair_photos(indices)

        # A group normally goes where its first pair is unseen. But where most products have several
        # pairs, an unseen pair has photos enough among the groups that are held out anyway.
        multi_pair_photos = sum(group.pairs.total() for group in groups if len(group.pairs) > 1)
        self.follows_first_pair = 2 * multi_pair_photos <= photo_counts.total()
        self.large_pair_shares = _large_pair_shares(
            groups, first_pair_counts if self.follows_first_pair else photo_counts
        )
        self.unseen_splits = [self._unseen_split(group) for group in groups]

        self.group_splits: list[int] = []
        self.set_aside: list[set[Pair]] = []
        self.movable: list[int] = []  # the groups whose split the repairs may change
        for index, group in enumerate(groups):
            if group.given_split != UNASSIGNED:
                split = group.given_split
            elif group.ambiguous_pairs:
                split = TRAIN
            else:
                self.movable.append(index)
                split = self.unseen_splits[index]
                if split == TRAIN:
                    split = _split_for_draw(self.draws[index], params.held_out)
            self.group_splits.append(split)
            self.set_aside.append(self._pairs_to_set_aside(group) if split == TRAIN else set())
        self.movable.sort(key=self._move_priority)

        self.train_counts = Counter[Pair]()
        for index in indices:
            self.train_counts.update(self._training_photos(index))
        if self.follows_first_pair:
            self._repair_training_set(first_pair_counts)
        trained = _count_primitives(+self.train_counts)  # the plus drops counts of zero
        untrained = _count_primitives(photo_counts).keys() - trained.keys()
        self._top_up(Counter(untrained), lambda index: groups[index].pairs)

    def _move_priority(self, index: int) -> tuple[int, tuple[str, ...], float]:
        """Return the sort key of the photo group at `index`. Lower keys are moved to train first.

        Training on a photo of an unseen (attribute, object) pair makes that pair seen. So groups
        with no photo of an unseen pair come first. The rest are ordered by split and pair, so that
        as few unseen pairs as possible are lost. Ties go to the higher random draw.
        """
        split = self.unseen_splits[index]
        unseen_pair = () if split == TRAIN else self.groups[index].first_pair
        return split, unseen_pair, -self.draws[index]

    def _repair_training_set(self, first_pair_counts: Counter[Pair]) -> None:
        """Move groups of photos to train until it covers the labels that it should.

        As far as groups may be moved, train gets a photo of each (attribute, object) pair that is
        not held out. Each attribute and object gets a quarter of its photos, capped at
        MAX_TOP_UP_SHARE of all photos, but at least one. Only the photos of each group's first
        listed pair are counted, and `first_pair_counts` has their totals over all splits.
        """
        in_training = self._count_first_pair_photos(
            index
            for index, group in enumerate(self.groups)
            if group.first_pair in self._training_photos(index)
        )
        for index in self.movable:
            group = self.groups[index]
            pair = group.first_pair
            is_seen = self.pair_splits[pair] == TRAIN and self.unseen_splits[index] == TRAIN
            if is_seen and not in_training[pair]:
                self._move(index, TRAIN, self._pairs_to_set_aside(group))
                in_training += self._count_first_pair_photos([index])
        limit = int(MAX_TOP_UP_SHARE * first_pair_counts.total())
        targets = Counter[Primitive]()
        for primitive, count in _count_primitives(first_pair_counts).items():
            targets[primitive] = max(1, min(limit, count // 4))
        shortage = targets - _count_primitives(in_training)
        self._top_up(shortage, lambda index: self._count_first_pair_photos([index]))

    def _unseen_split(self, group: Group) -> int:
        """Return VAL or TEST if a held-out (attribute, object) pair sends this photo group there.

        A pair in `forced_unseen` does so. If most groups have several pairs, it takes only a third
        of its groups, since it could otherwise take all of an object's. Apart from that, only the
        first pair can, if the plan follows first pairs and the group is not exempt as part of a
        very common pair. TRAIN means that no pair decides the group's split.
        """
        forced = self.forced_unseen.intersection(group.pairs)
        if forced and (self.follows_first_pair or _uniform_hash(self.seed, group.key) < 1 / 3):
            return self.pair_splits[min(forced)]
        if self.follows_first_pair and not self._is_exempt(group, group.first_pair):
            return self.pair_splits[group.first_pair]
        return TRAIN

    def _is_exempt(self, group: Group, pair: Pair) -> bool:
        """Return whether this group of photos may be trained on even if `pair` is held out.

        That happens only for an (attribute, object) pair with so many photos that just a share of
        them is held out. A seeded hash of the group decides whether it falls outside that share.
        """
        if pair not in self.large_pair_shares:
            return False
        return _uniform_hash(self.seed, group.key, "large") >= self.large_pair_shares[pair]

    def _pairs_to_set_aside(self, group: Group) -> set[Pair]:
        """Return the (attribute, object) pairs whose photos to leave out if this group is in train.

        They are the group's pairs that are held out for val or test. Unless it is in
        `forced_unseen`, a pair is not returned if its picture has conflicting labels, or if it is
        so common that only some groups hold it out and this is not one of them.
        """
        pairs = set()
        for pair in group.pairs:
            if self.pair_splits[pair] == TRAIN:
                continue
            may_be_trained_on = self._is_exempt(group, pair) or pair in group.ambiguous_pairs
            if pair in self.forced_unseen or not may_be_trained_on:
                pairs.add(pair)
        return pairs

    def _count_first_pair_photos(self, indices: Iterable[int]) -> Counter[Pair]:
        """Count the photos in the groups (items) at `indices` by (attribute, object) pair.

        In each group, only the photos with the same pair as its first table row are counted.
        """
        counts = Counter[Pair]()
        for index in indices:
            group = self.groups[index]
            counts[group.first_pair] += group.pairs[group.first_pair]
        return counts

    def _count_photos(self, indices: Iterable[int]) -> Counter[Pair]:
        """Count all photos in the groups (items) at `indices` by (attribute, object) pair."""
        return Counter(pair for index in indices for pair in self.groups[index].pairs.elements())

    def _training_photos(self, index: int) -> Counter[Pair]:
        """Count the training photos of the group (item) at `index` by (attribute, object) pair.

        The result is empty if the group is not now in train. Photos that are left out because their
        pair is held out for val or test are not counted.
        """
        if self.group_splits[index] != TRAIN:
            return Counter()
        counts = self.groups[index].pairs.items()
        return Counter({pair: count for pair, count in counts if pair not in self.set_aside[index]})

    def _top_up(
        self, shortage: Counter[Primitive], eligible_photos: Callable[[int], Counter[Pair]]
    ) -> None:
        """Move photos to train to make up each attribute's and object's `shortage`, where possible.

        `shortage` is reduced in place. `eligible_photos(index)` counts by (attribute, object) pair
        the photos that may be taken from a group, the photos of one item. Photos that were left out
        of groups already in train are taken first, since that takes no group from val or test.
        """
        if not shortage:
            return
        with_photos_aside = [index for index, pairs in enumerate(self.set_aside) if pairs]
        for index in (*with_photos_aside, *self.movable):
            already_trained = self._training_photos(index)
            available = eligible_photos(index) - already_trained
            needed = {pair for pair in available if any(shortage[p] > 0 for p in enumerate(pair))}
            if needed:
                unseen = self._pairs_to_set_aside(self.groups[index])
                self._move(index, TRAIN, unseen - needed - set(already_trained))
                shortage.subtract(_count_primitives(available & self._training_photos(index)))

    def _move(self, index: int, split: int, set_aside: Iterable[Pair] = ()) -> None:
        """Assign the group of photos at `index` to `split`, and update the training photo counts.

        Its photos of the (attribute, object) pairs in `set_aside` are marked as being in no split.
        """
        self.train_counts.subtract(self._training_photos(index))
        self.group_splits[index] = split
        self.set_aside[index] = set(set_aside)
        self.train_counts.update(self._training_photos(index))

    def _pairs_in(self, split: int) -> Counter[Pair]:
        """Count by (attribute, object) pair the photos of all items now assigned to `split`."""
        return self._count_photos(i for i, s in enumerate(self.group_splits) if s == split)

    def has_unseen_pair(self, split: int) -> bool:
        """Return whether `split` has a photo of an (attribute, object) pair that train lacks."""
        return any(not self.train_counts[pair] for pair in self._pairs_in(split))

    def ensure_seen_pair(self, split: int) -> None:
        """Make sure that `split` has a photo of an (attribute, object) pair that is trained on.

        If it has none, move one group (the photos of one item) there from train, choosing one whose
        pairs all keep other training photos. Raise if there is no such group.
        """
        if any(self.train_counts[pair] for pair in self._pairs_in(split)):
            return
        for index in sorted(self.movable, key=self.draws.__getitem__):
            photos = self._training_photos(index)
            if photos and all(self.train_counts[pair] > count for pair, count in photos.items()):
                self._move(index, split)
                return
        raise CzslError(
            "This data cannot give a compositional split. Val and test each need an image of a "
            "training pair, and too few pairs have one to spare. Add images, or use smaller groups."
        )


def _large_pair_shares(groups: list[Group], photo_counts: Counter[Pair]) -> dict[Pair, float]:
    """Return for each very common (attribute, object) pair the share of it that may be held out.

    Such a pair has more than LARGE_PAIR_SHARE of all photos, and more than twice as many as the
    median pair. If it is chosen to be held out of training, only this share of its photos is. Pairs
    that the user's table puts in val or test are never included.
    """
    threshold = max(LARGE_PAIR_SHARE * photo_counts.total(), 2 * median(photo_counts.values()))
    given_held_out = {
        pair for group in groups if group.given_split in (VAL, TEST) for pair in group.pairs
    }
    return {
        pair: _taper(threshold / count)
        for pair, count in photo_counts.items()
        if count > threshold and pair not in given_held_out
    }


def _count_primitives(pair_counts: Counter[Pair]) -> Counter[Primitive]:
    """Turn photo counts by pair into photo counts by attribute and by object."""
    counts = Counter[Primitive]()
    for pair, count in pair_counts.items():
        for primitive in enumerate(pair):
            counts[primitive] += count
    return counts
