"""This module groups rows that are connected, directly or by way of other rows."""

from collections.abc import Hashable, Iterable

import numpy as np

from czsl.data.listing import LabelRow


def connected_components(
    count: int, *key_columns: Iterable[Hashable], links: np.ndarray | None = None
) -> np.ndarray:
    """Return [N]: a component id for each of `count` rows.

    Two rows are connected if they have the same key in any of the `key_columns`, or if their
    indices are a pair in `links` [K, 2]. The keys "" and None connect nothing.
    """
    from scipy.sparse import coo_array, csgraph  # slow to import, and most stages need none of it

    index_pairs = [(row, row) for row in range(count)]
    for keys in key_columns:
        first_row: dict[Hashable, int] = {}
        for row, key in enumerate(keys):
            if key not in ("", None):
                index_pairs.append((row, first_row.setdefault(key, row)))
    edges = np.array(index_pairs)
    if links is not None:
        edges = np.concatenate([edges, links])
    graph = coo_array((np.ones(len(edges)), tuple(edges.T)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def assign_product_ids(rows: list[LabelRow], picture_ids: np.ndarray) -> np.ndarray:
    """Return [N]: an id for each row, shared by all photos of one physical item.

    Rows are linked, also by way of other rows, if they have the same `group` name or the same entry
    in `picture_ids`, which marks copies and near-copies of a picture.
    """
    return connected_components(len(rows), (row.group for row in rows), picture_ids.tolist())
