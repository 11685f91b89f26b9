"""This module finds how many more labels a split needs, by trying it with imaginary products."""

import io
import itertools
from collections import Counter
from contextlib import redirect_stderr

from czsl.config.params import Splitting
from czsl.data.listing import LabelRow
from czsl.data.splits import stable_split
from czsl.data.splits.stable_split import Group, Pair
from czsl.errors import CzslError, join_words, pluralize

MAX_PRODUCTS_PER_PAIR = 4
TRIALS = 40  # all must succeed, since each new photo and each new name gets its own random draw
MAX_GROUPS = 500  # with this many, a lack of labels is not why the split failed
LABEL_MORE_ADVICE = "Label at least {products}: {pairs}."


def suggest_products(rows: list[LabelRow], groups: list[Group], params: Splitting) -> str:
    """Return a sentence that says what else to label so that a train/val/test split is possible.

    It gives how many more products (distinct items, however many photos each has) are needed of
    which (attribute, object) pairs, found by trying the split with imaginary ones. The pairs
    combine the two commonest attributes and objects, or else the three commonest. The result is
    empty if no such addition helps, or if there are already MAX_GROUPS items in `groups`.
    """
    if len(groups) >= MAX_GROUPS:
        return ""
    existing = Counter(group.first_pair for group in groups)
    for size in (2, 3):
        attributes = _commonest_names([row.label[0] for row in rows], size, "attribute")
        objects = _commonest_names([row.label[1] for row in rows], size, "object")
        pairs = list(itertools.product(attributes, objects))
        added = Counter[Pair]()
        for count in range(1, MAX_PRODUCTS_PER_PAIR * size**2):
            rarest = min(pairs, key=lambda pair: existing[pair] + added[pair])
            added[rarest] += 1
            if all(_can_split(groups, added, params, trial) for trial in range(TRIALS)):
                return LABEL_MORE_ADVICE.format(
                    products=pluralize(count, "more product"),
                    pairs=join_words(f"{n} of {' '.join(pair)!r}" for pair, n in added.items()),
                )
    return ""


def _commonest_names(names: list[str], count: int, kind: str) -> list[str]:
    """Return the `count` (two or three) most frequent values in `names`, commonest first.

    If there are too few, add placeholders such as `<a second object>`, where `kind` is "object".
    """
    commonest = [name for name, _ in Counter(names).most_common(count)]
    placeholders = [f"<a second {kind}>", f"<a third {kind}>"]
    return commonest + placeholders[len(commonest) - 1 : count - 1]


def _can_split(groups: list[Group], added: Counter[Pair], params: Splitting, trial: int) -> bool:
    """Return whether a train/val/test split can be generated once imaginary items are added.

    `groups` has the photos of each existing item, and `added` the number of new one-photo items for
    each (attribute, object) pair. Each `trial` gives the new items, and any placeholder class
    names, different random draws.
    """

    def trial_name(name: str) -> str:
        """Append the trial's number to a placeholder class name such as `<a second object>`.

        The name then hashes to another random draw in each trial. Real names are left unchanged.
        """
        return f"{name} {trial}" if name.startswith("<a ") else name

    pairs = ((trial_name(attribute), trial_name(obj)) for attribute, obj in added.elements())
    new_groups = [Group(f"{trial} {i}", pairs=Counter([pair])) for i, pair in enumerate(pairs)]
    try:
        with redirect_stderr(io.StringIO()):
            stable_split.generate([*groups, *new_groups], params)
    except CzslError:
        return False
    return True
