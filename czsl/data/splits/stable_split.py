"""A compositional split that survives growth, and needs no memory of earlier runs.

A hash of its names decides whether a pair is unseen, and a hash of its group or file decides where
a photo of a seen pair goes. Neither depends on the other photos. What does depend on them are the
repairs below, which therefore move single groups wherever they can, and not whole pairs.

The repairs count only each group's first pair, so a group that gains a colour moves neither itself
nor another. If it is in train and the new pair is unseen, those photos are set aside, since
training must not see the pair, and val and test must not see the group.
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

FREE, TRAIN, VAL, TEST = range(-1, 3)
ATTEMPTS = 30
# A primitive gets a quarter of its photos for training, but at most this share of all photos. That
# bounds how many move back once a new pair gives it training photos of its own.
TOP_UP = 0.01
# A pair with more than this share of all photos, and with twice the median pair's, is large. It
# withholds only some of them, by a smooth rule, since a sharp one would move them all at once.
LARGE = 0.08

Pair = tuple[str, str]
Primitive = tuple[int, str]  # its place in a pair, and its name


@dataclass
class Group:
    """Photos that stay together."""

    key: str = ""  # what its draw is made from
    given: int = FREE
    pairs: Counter[Pair] = field(default_factory=Counter)  # in the order of the table
    placed: Counter[Pair] = field(default_factory=Counter)  # the photos whose rows have a split
    unsure: set[Pair] = field(default_factory=set)  # of pictures that have several labels

    @property
    def first(self) -> Pair:
        return next(iter(self.pairs))


def generate(groups: list[Group], params: Splitting) -> tuple[np.ndarray, set[tuple[int, Pair]]]:
    """Each group's split, as an index into SPLITS, and the groups' pairs that are set aside."""
    plan = _Plan(groups, _homes(groups, params), params)
    for split in (VAL, TEST):
        if params.unseen and not plan.has_unseen(split):
            plan = _with_unseen_pair(plan, split, params)
    for split in (VAL, TEST):
        plan.hold_out_one(split)
    return np.array(plan.split), {(i, pair) for i, own in enumerate(plan.aside) for pair in own}


def _draw(seed: int, *key: str) -> float:
    return int(fingerprint(seed, key), 16) / 2**64


def _taper(x: float) -> float:
    """About x near 0, and level at 1."""
    return x + x**2 - x**3


def _by_share(draw: float, share: float) -> int:
    return VAL if draw < share else TEST if draw < 2 * share else TRAIN


def _homes(groups: list[Group], params: Splitting) -> dict[Pair, int]:
    """The split in which each pair is unseen, or else TRAIN."""
    given: dict[Pair, Counter[int]] = defaultdict(Counter)
    for group in groups:
        for pair, count in group.pairs.items():
            # A new colour of a product in train does not make its pair seen.
            counts = group.given != TRAIN or group.placed[pair]
            given[pair][group.given if counts else FREE] += count

    def home(pair: Pair, photos: Counter[int]) -> int:
        if photos[TRAIN]:
            return TRAIN
        if photos[VAL] + photos[TEST] >= photos[FREE]:  # the table holds it out
            return max((VAL, TEST), key=photos.__getitem__)
        return _by_share(_draw(params.seed, *pair), params.unseen)

    return {pair: home(pair, photos) for pair, photos in given.items()}


def _with_unseen_pair(plan: "_Plan", split: int, params: Splitting) -> "_Plan":
    others = Counter(primitive for pair in plan.homes for primitive in enumerate(pair))
    kept = {pair for group in plan.groups if group.given == TRAIN for pair in +group.placed}
    last = {pair for group in plan.groups for pair in group.unsure} | set(plan.large)
    spare = [
        pair
        for pair in sorted(plan.homes, key=lambda pair: (pair in last, _draw(params.seed, *pair)))
        if pair not in kept and all(others[primitive] > 1 for primitive in enumerate(pair))
    ]
    for pair in spare[:ATTEMPTS]:
        new = _Plan(plan.groups, plan.homes | {pair: split}, params, plan.stand_ins | {pair})
        if all(new.has_unseen(s) for s in (VAL, TEST) if s == split or plan.has_unseen(s)):
            warn(
                f"The draw left {SPLITS[split]} no unseen pair, so {' '.join(pair)!r} stands in. "
                "A new pair may replace it. To prevent that, use data/split/split.csv as the table."
            )
            return new
    raise CzslError(
        f"This data cannot give a compositional split. Of its {len(plan.homes)} pairs, none can be "
        f"held out as unseen in {SPLITS[split]} while every attribute and object stays in "
        "training. Add more combinations of the same attributes and objects, use smaller groups, "
        "or give fewer rows a split. Or set datasets.custom.split.unseen to 0."
    )


class _Plan:
    def __init__(
        self,
        groups: list[Group],
        homes: dict[Pair, int],
        params: Splitting,
        stand_ins: frozenset[Pair] = frozenset(),
    ) -> None:
        """`stand_ins` are unseen whatever else holds."""
        self.groups, self.homes, self.stand_ins, self.seed = groups, homes, stand_ins, params.seed
        self.draws = [_draw(params.seed, group.key) for group in groups]
        every, firsts = self._photos(range(len(groups))), self._firsts(range(len(groups)))
        # Where most products span pairs, following any one of them would depend on the rows' order.
        spanning = sum(group.pairs.total() for group in groups if len(group.pairs) > 1)
        self.by_pair = 2 * spanning <= every.total()
        sizes = firsts if self.by_pair else every
        most = max(LARGE * sizes.total(), 2 * median(sizes.values()))
        given = {pair for group in groups if group.given > TRAIN for pair in group.pairs}
        self.large = {  # the share of its photos that each withholds
            pair: _taper(most / size)
            for pair, size in sizes.items()
            if size > most and pair not in given
        }

        self.home = list(map(self._home, groups))
        fixed = [TRAIN if g.given == FREE and g.unsure else g.given for g in groups]
        self.split = [
            given if given != FREE else home or _by_share(draw, params.held_out)
            for given, home, draw in zip(fixed, self.home, self.draws, strict=True)
        ]
        self.aside = [
            self._withheld(group) if split == TRAIN else set()
            for group, split in zip(groups, self.split, strict=True)
        ]
        # Those of seen pairs first, since training on them costs no unseen pair.
        self.free = sorted(
            (i for i in range(len(groups)) if fixed[i] == FREE),
            key=lambda i: (
                self.home[i],
                groups[i].first if self.home[i] else (),
                -self.draws[i],
            ),
        )
        self.trained = Counter[Pair]()
        for index in range(len(groups)):
            self.trained.update(self._trained(index))
        if self.by_pair:
            self._repair(firsts)
        untrained = _primitives(every).keys() - _primitives(+self.trained)
        self._top_up(Counter(untrained), lambda index: groups[index].pairs)

    def _repair(self, firsts: Counter[Pair]) -> None:
        """Give training a photo of each seen pair, and enough of each primitive."""
        shown = self._firsts(i for i, g in enumerate(self.groups) if g.first in self._trained(i))
        for index in self.free:
            group = self.groups[index]
            if not (self.homes[group.first] or shown[group.first] or self.home[index]):
                self._move(index, TRAIN, self._withheld(group))
                shown += self._firsts([index])
        most = int(TOP_UP * firsts.total())
        wanted = Counter({p: max(1, min(most, n // 4)) for p, n in _primitives(firsts).items()})
        self._top_up(wanted - _primitives(shown), lambda index: self._firsts([index]))

    def _home(self, group: Group) -> int:
        """The split into which the group follows an unseen pair, or else TRAIN."""
        for pair in sorted(self.stand_ins.intersection(group.pairs)):
            return self.homes[pair]
        follows = self.by_pair and not self._spared(group, group.first)
        return self.homes[group.first] if follows else TRAIN

    def _spared(self, group: Group, pair: Pair) -> bool:
        return pair in self.large and _draw(self.seed, group.key, "large") >= self.large[pair]

    def _withheld(self, group: Group) -> set[Pair]:
        """The pairs that are set aside if the group is in train."""
        return {
            pair
            for pair in group.pairs
            if self.homes[pair]
            and (pair in self.stand_ins or not (self._spared(group, pair) or pair in group.unsure))
        }

    def _firsts(self, indices: Iterable[int]) -> Counter[Pair]:
        own = map(self.groups.__getitem__, indices)
        return Counter(group.first for group in own for _ in range(group.pairs[group.first]))

    def _photos(self, indices: Iterable[int]) -> Counter[Pair]:
        return Counter(pair for i in indices for pair in self.groups[i].pairs.elements())

    def _trained(self, index: int) -> Counter[Pair]:
        own = self.groups[index].pairs.items() if self.split[index] == TRAIN else ()
        return Counter({pair: count for pair, count in own if pair not in self.aside[index]})

    def _top_up(self, lack: Counter[Primitive], offer: Callable[[int], Counter[Pair]]) -> None:
        """Train on photos that the groups `offer`, until no primitive lacks any."""
        in_train = [index for index, own in enumerate(self.aside) if own]
        for index in (*in_train, *self.free) if lack else ():
            before = self._trained(index)
            rest = offer(index) - before
            if needed := {pair for pair in rest if any(lack[p] > 0 for p in enumerate(pair))}:
                self._move(index, TRAIN, self._withheld(self.groups[index]) - needed - set(before))
                lack.subtract(_primitives(rest & self._trained(index)))

    def _move(self, index: int, split: int, aside: Iterable[Pair] = ()) -> None:
        self.trained.subtract(self._trained(index))
        self.split[index], self.aside[index] = split, set(aside)
        self.trained.update(self._trained(index))

    def _pairs_in(self, split: int) -> Counter[Pair]:
        return self._photos(i for i, own in enumerate(self.split) if own == split)

    def has_unseen(self, split: int) -> bool:
        return not all(map(self.trained.get, self._pairs_in(split)))

    def hold_out_one(self, split: int) -> None:
        """Give the split a photo of a seen pair, unless it has one."""
        if any(map(self.trained.get, self._pairs_in(split))):
            return
        for index in sorted(self.free, key=self.draws.__getitem__):
            own = self._trained(index).items()
            if own and all(self.trained[pair] > n for pair, n in own):
                return self._move(index, split)
        raise CzslError(
            "This data cannot give a compositional split. Val and test each need an image of a "
            "training pair, and too few pairs have one to spare. Add images, or use smaller groups."
        )


def _primitives(pairs: Counter[Pair]) -> Counter[Primitive]:
    photos = Counter[Primitive]()
    for pair, count in pairs.items():
        for primitive in enumerate(pair):
            photos[primitive] += count
    return photos
