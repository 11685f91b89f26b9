"""A compositional split that survives growth, and needs no memory of earlier runs.

A hash of its names decides whether a pair is unseen, and a hash of its group or file decides where
a photo of a seen pair goes. Neither depends on the other photos. What does depend on them are the
repairs below, which therefore move single groups wherever they can, and not whole pairs.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from czsl.artifacts import fingerprint
from czsl.errors import CzslError, warn
from czsl.params import Splitting
from czsl.vocabulary import SPLITS

FREE, TRAIN, VAL, TEST = range(-1, 3)
ATTEMPTS = 30
# A primitive gets a quarter of its photos for training, but at most this share of all photos. That
# bounds how many move back once a new pair gives it training photos of its own.
TOP_UP = 0.01

Pair = tuple[str, str]


@dataclass
class Group:
    """Photos that stay together."""

    key: str = ""  # what its draw is made from
    given: int = FREE
    pairs: Counter[Pair] = field(default_factory=Counter)


def generate(groups: list[Group], params: Splitting) -> np.ndarray:
    """Each group's split, as an index into SPLITS."""
    homes = _homes(groups, params)
    draws = [_draw(params.seed, group.key) for group in groups]
    plan = _Plan(groups, draws, homes, params.held_out)
    for split in (VAL, TEST):
        if not plan.has_unseen(split):
            plan = _with_unseen_pair(plan, split, params)
    for split in (VAL, TEST):
        plan.hold_out_one(split)
    return np.array(plan.split)


def _draw(seed: int, *key: str) -> float:
    return int(fingerprint(seed, key), 16) / 2**64


def _by_share(draw: float, share: float) -> int:
    return VAL if draw < share else TEST if draw < 2 * share else TRAIN


def _homes(groups: list[Group], params: Splitting) -> dict[Pair, int]:
    """The split in which each pair is unseen, or else TRAIN."""
    given: dict[Pair, Counter[int]] = defaultdict(Counter)
    for group in groups:
        for pair, count in group.pairs.items():
            given[pair][group.given] += count

    def home(pair: Pair, photos: Counter[int]) -> int:
        if photos[TRAIN]:
            return TRAIN
        if photos[VAL] + photos[TEST] >= photos[FREE]:  # the table holds it out
            return max((VAL, TEST), key=photos.__getitem__)
        return _by_share(_draw(params.seed, *pair), params.unseen)

    return {pair: home(pair, photos) for pair, photos in given.items()}


def _with_unseen_pair(plan: "_Plan", split: int, params: Splitting) -> "_Plan":
    others = Counter(primitive for pair in plan.homes for primitive in enumerate(pair))
    kept = {pair for group in plan.groups if group.given == TRAIN for pair in group.pairs}
    spare = [
        pair
        for pair in sorted(plan.homes, key=lambda pair: _draw(params.seed, *pair))
        if pair not in kept and all(others[primitive] > 1 for primitive in enumerate(pair))
    ]
    for pair in spare[:ATTEMPTS]:
        new = _Plan(plan.groups, plan.draws, plan.homes | {pair: split}, params.held_out)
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
        "or give fewer rows a split."
    )


class _Plan:
    def __init__(
        self, groups: list[Group], draws: list[float], homes: dict[Pair, int], held_out: float
    ) -> None:
        self.groups, self.draws, self.homes = groups, draws, homes
        self.home = [max(homes[pair] for pair in group.pairs) for group in groups]
        self.split = [
            group.given if group.given != FREE else home or _by_share(draw, held_out)
            for group, home, draw in zip(groups, self.home, draws, strict=True)
        ]
        # Those of seen pairs first, since training on them costs no unseen pair.
        self.free = sorted(
            (i for i, group in enumerate(groups) if group.given == FREE),
            key=lambda i: (self.home[i], min(groups[i].pairs) if self.home[i] else (), -draws[i]),
        )
        self.trained = self._photos(i for i, split in enumerate(self.split) if split == TRAIN)
        for index in self.free:  # a seen pair needs a training photo
            if self.home[index] == TRAIN and not all(map(self.trained.get, groups[index].pairs)):
                self._move(index, TRAIN)
        self._top_up()

    def _photos(self, indices: Iterable[int]) -> Counter[Pair]:
        return Counter(pair for i in indices for pair in self.groups[i].pairs.elements())

    def _top_up(self) -> None:
        every = self._photos(range(len(self.groups)))
        most = int(TOP_UP * every.total())
        lack = Counter({p: max(1, min(most, n // 4)) for p, n in _primitives(every).items()})
        lack.subtract(_primitives(self.trained))
        for index in self.free:
            if self.split[index] != TRAIN:
                own = _primitives(self.groups[index].pairs)
                if any(lack[primitive] > 0 for primitive in own):
                    self._move(index, TRAIN)
                    lack.subtract(own)

    def _move(self, index: int, split: int) -> None:
        if self.split[index] == TRAIN:
            self.trained.subtract(self.groups[index].pairs)
        if split == TRAIN:
            self.trained.update(self.groups[index].pairs)
        self.split[index] = split

    def _pairs_in(self, split: int) -> Counter[Pair]:
        return self._photos(i for i, own in enumerate(self.split) if own == split)

    def has_unseen(self, split: int) -> bool:
        return not all(map(self.trained.get, self._pairs_in(split)))

    def hold_out_one(self, split: int) -> None:
        """Give the split a photo of a seen pair, unless it has one."""
        if any(map(self.trained.get, self._pairs_in(split))):
            return
        for index in sorted(self.free, key=self.draws.__getitem__):
            own = self.groups[index].pairs.items()
            if self.split[index] == TRAIN and all(self.trained[pair] > n for pair, n in own):
                return self._move(index, split)
        raise CzslError(
            "This data cannot give a compositional split. Val and test each need an image of a "
            "training pair, and too few pairs have one to spare. Add images, or use smaller groups."
        )


def _primitives(pairs: Counter[Pair]) -> Counter[tuple[int, str]]:
    photos: Counter[tuple[int, str]] = Counter()
    for pair, count in pairs.items():
        for primitive in enumerate(pair):
            photos[primitive] += count
    return photos
