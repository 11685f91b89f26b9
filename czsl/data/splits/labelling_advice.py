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
    """Return a sentence that says which products to label so that the data can be split.

    It is empty where more labels would not help. The products are sought among the pairs of the two
    commonest attributes and objects, and then among those of the three commonest.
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
    """Return the two or three commonest names, padded with the likes of `<a second object>`."""
    commonest = [name for name, _ in Counter(names).most_common(count)]
    placeholders = [f"<a second {kind}>", f"<a third {kind}>"]
    return commonest + placeholders[len(commonest) - 1 : count - 1]


def _can_split(groups: list[Group], added: Counter[Pair], params: Splitting, trial: int) -> bool:
    """Return whether a split can be generated once these numbers of products are added.

    Each `trial` gives the added products, and any placeholder names, other random draws.
    """

    def trial_name(name: str) -> str:
        """Return a real name as it is, and a placeholder with the trial's number appended."""
        return f"{name} {trial}" if name.startswith("<a ") else name

    pairs = ((trial_name(attribute), trial_name(obj)) for attribute, obj in added.elements())
    new_groups = [Group(f"{trial} {i}", pairs=Counter([pair])) for i, pair in enumerate(pairs)]
    try:
        with redirect_stderr(io.StringIO()):
            stable_split.generate([*groups, *new_groups], params)
    except CzslError:
        return False
    return True
