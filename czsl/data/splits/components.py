"""Rows that belong together, also by way of other rows."""

from collections.abc import Hashable, Iterable

import numpy as np

from czsl.data.listing import LabelRow


def joined(count: int, *keys: Iterable[Hashable], links: np.ndarray | None = None) -> np.ndarray:
    """[N]: a number shared by rows that have any key in common, or are among the `links` [K, 2].

    The keys "" and None join nothing.
    """
    from scipy.sparse import coo_array, csgraph  # slow to import, and most stages need none of it

    found = [(i, i) for i in range(count)]
    for own in keys:
        first: dict[Hashable, int] = {}
        found += [(i, first.setdefault(k, i)) for i, k in enumerate(own) if k not in ("", None)]
    edges = np.concatenate([np.array(found), *([] if links is None else [links])])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def products(rows: list[LabelRow], pictures: np.ndarray) -> np.ndarray:
    """[N]: a number shared by rows that have a group or a picture in common."""
    return joined(len(rows), (row.group for row in rows), pictures.tolist())
