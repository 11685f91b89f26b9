"""How many more labels a split needs, found by trying it with more."""

import io
import itertools
from collections import Counter
from contextlib import redirect_stderr

from czsl.config.params import Splitting
from czsl.data.listing import LabelRow
from czsl.data.splits import stable_split
from czsl.data.splits.stable_split import Group
from czsl.errors import CzslError, join_words, pluralize

MOST = 4  # products of a pair
TRIALS = 40  # since each new photo, and each new name, has a draw of its own
SMALL = 500  # groups. With more, their number is not the cause.


def advice(rows: list[LabelRow], groups: list[Group], params: Splitting) -> str:
    """Empty where more labels would not help."""
    have = Counter(group.first for group in groups)
    for size in (2, 3) if len(groups) < SMALL else ():
        sides, more = [], Counter[stable_split.Pair]()
        for side, kind in enumerate(("attribute", "object")):
            own = [name for name, _ in Counter(row.label[side] for row in rows).most_common(size)]
            sides.append(
                own + [f"<a {nth} {kind}>" for nth in ("second", "third")][len(own) - 1 : size - 1]
            )
        for count in range(1, MOST * size**2):
            more[
                min(itertools.product(sides[0], sides[1]), key=lambda pair: have[pair] + more[pair])
            ] += 1
            if all(_splits(groups, more, params, trial) for trial in range(TRIALS)):
                which = join_words(f"{n} of {' '.join(pair)!r}" for pair, n in more.items())
                return f"Label at least {pluralize(count, 'more product')}: {which}."
    return ""


def _splits(
    groups: list[Group], more: Counter[stable_split.Pair], params: Splitting, trial: int
) -> bool:
    def chosen(name: str) -> str:
        return f"{name} {trial}" if name.startswith("<a ") else name

    pairs = ((chosen(a), chosen(o)) for a, o in more.elements())
    new = [Group(f"{trial} {i}", pairs=Counter([pair])) for i, pair in enumerate(pairs)]
    try:
        with redirect_stderr(io.StringIO()):
            stable_split.generate([*groups, *new], params)
    except CzslError:
        return False
    return True
