"""A seeded compositional split, for data that comes without one."""

from collections import Counter, defaultdict

import numpy as np

from czsl.errors import CzslError
from czsl.params import Splitting

TRAIN, VAL, TEST = range(3)
ATTEMPTS = 10

Pair = tuple[int, int]


def generate(labels: np.ndarray, groups: np.ndarray, params: Splitting) -> np.ndarray:
    """[N]: each image's split, as an index into SPLITS.

    Val and test get unseen pairs of their own and images of seen pairs, every primitive stays in
    training, and a group is never divided. A group may hold several pairs.
    """
    content: list[set[Pair]] = [set() for _ in range(groups.max() + 1)]
    for (attribute, obj), group in zip(labels.tolist(), groups.tolist(), strict=True):
        content[group].add((attribute, obj))
    rng = np.random.default_rng(params.seed)
    for _ in range(ATTEMPTS):  # a greedy choice can block itself on very small data
        plan = _Plan(content)
        if not plan.hold_out_pairs(params.unseen, rng):
            lack = (
                f"Of its {len(plan.groups_of)} pairs, no two can be held out as unseen while every "
                "attribute and object stays in training. Add more combinations of the same "
                "attributes and objects, or use smaller groups."
            )
        elif not plan.hold_out_images(params.held_out, np.bincount(groups), rng):
            lack = (
                "Val and test each need an image of a training pair, and too few pairs have one to "
                "spare. Add images, or use smaller groups."
            )
        else:
            return np.array(plan.split)[groups]
    raise CzslError(f"This data cannot give a compositional split. {lack}")


class _Plan:
    """Every group starts in training and is moved out when that breaks no rule."""

    def __init__(self, content: list[set[Pair]]) -> None:
        self.content = content
        self.split = [TRAIN] * len(content)
        self.groups_of: dict[Pair, list[int]] = defaultdict(list)
        for group, pairs in enumerate(content):
            for pair in pairs:
                self.groups_of[pair].append(group)
        self.training = Counter({pair: len(groups) for pair, groups in self.groups_of.items()})
        self.pairs_with = Counter(
            primitive for pair in self.training for primitive in enumerate(pair)
        )

    def hold_out_pairs(self, share: float, rng: np.random.Generator) -> bool:
        pairs = sorted(self.groups_of)
        unseen = {VAL: 0, TEST: 0}
        for index in rng.permutation(len(pairs)):
            split = min(unseen, key=unseen.__getitem__)
            if unseen[split] >= max(1, round(share * len(pairs))):
                break
            groups = [g for g in self.groups_of[pairs[index]] if self.split[g] == TRAIN]
            leaving = Counter(pair for group in groups for pair in self.content[group])
            lost = [pair for pair, count in leaving.items() if self.training[pair] == count]
            primitives = Counter(primitive for pair in lost for primitive in enumerate(pair))
            if all(self.pairs_with[p] > count for p, count in primitives.items()) and all(
                self.split[group] in (TRAIN, split)
                for pair in lost
                for group in self.groups_of[pair]
            ):
                for group in groups:
                    self._move(group, split)
                self.pairs_with.subtract(primitives)
                unseen[split] += len(lost)
        return all(unseen.values())

    def hold_out_images(self, share: float, sizes: np.ndarray, rng: np.random.Generator) -> bool:
        remaining = np.flatnonzero(np.array(self.split) == TRAIN)
        wanted = max(1, share * sizes[remaining].sum())
        held = {VAL: 0, TEST: 0}
        for group, split in enumerate(self.split):
            if split != TRAIN:
                held[split] += sum(self.training[pair] > 0 for pair in self.content[group])
        for group in rng.permutation(remaining).tolist():
            split = min(held, key=held.__getitem__)
            if held[split] >= wanted:
                break
            if all(self.training[pair] > 1 for pair in self.content[group]):
                self._move(group, split)
                held[split] += sizes[group]
        return all(held.values())

    def _move(self, group: int, split: int) -> None:
        self.split[group] = split
        self.training.subtract(self.content[group])
