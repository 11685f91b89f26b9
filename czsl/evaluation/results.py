"""Writes the files that an evaluation leaves in metrics/ and data/results/."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from czsl.data.vocabulary import Vocabulary
from czsl.evaluation.metrics import HEADLINE
from czsl.evaluation.protocol import ACCURACY, World
from czsl.formats.artifacts import write_json, write_text
from czsl.formats.spreadsheets import BOM, to_csv


def by_split(worlds: dict[str, World], field: str) -> dict[str, Any]:
    """Return one field of the val and test results, as {split: {world: value}}.

    `field` is an attribute of `Result`, such as "metrics". A world is the "closed" or the "open"
    set of candidate pairs.
    """
    return {
        split: {name: getattr(getattr(world, split), field) for name, world in worlds.items()}
        for split in ("val", "test")
    }


def headline(worlds: dict[str, World]) -> dict[str, Any]:
    """Return the main metrics, rounded to two decimals, as {split: {world: {metric: value}}}.

    The metrics are `seen`, `unseen`, `hm`, `auc` and `accuracy`. The splits are val and test, and a
    world is the "closed" or the "open" set of candidate pairs.
    """

    def rounded(metrics: dict[str, Any]) -> dict[str, float | None]:
        """Return one result's main metrics, rounded. An undefined one stays None."""
        return {
            key: None if metrics[key] is None else round(metrics[key], 2)
            for key in (*HEADLINE, ACCURACY)
        }

    return {
        split: {world: rounded(metrics) for world, metrics in by_world.items()}
        for split, by_world in by_split(worlds, "metrics").items()
    }


def write_metrics(path: Path, metrics: dict[str, Any]) -> None:
    """Write `metrics` to `path` as plain JSON.

    No format-version key is added, because `dvc metrics diff` would show it as a metric.
    """
    write_text(path, json.dumps(metrics, indent=2, allow_nan=False) + "\n")


def write_predictions(
    folder: Path,
    worlds: dict[str, World],
    vocabulary: Vocabulary,
    images: list[str],
    labels: np.ndarray,
    fingerprint: str,
) -> dict[str, Any]:
    """Write the test images' predictions into `folder`, and return predictions.json's content.

    predictions.json and predictions.csv have each image's top k pairs in each world (the closed or
    open set of candidate pairs). pairs.csv has the accuracy on each true pair. `labels` [N, 2] are
    the true attributes and objects, and `fingerprint` identifies the data set.
    """
    true_pairs = vocabulary.index(labels)
    content = {
        "dataset_fingerprint": fingerprint,
        "images": images,
        "labels": true_pairs.tolist(),
        **{name: world.top_pairs.tolist() for name, world in worlds.items()},
    }
    write_json(folder / "predictions.json", content, indent=None)

    def name_columns(pair_indices: np.ndarray, prefix: str = "") -> dict[str, np.ndarray]:
        """Return two table columns, with the pairs' attribute names and their object names."""
        attributes, objects = vocabulary.pairs_at(pair_indices).T
        return {
            f"{prefix}attribute": np.array(vocabulary.attributes, dtype=object)[attributes],
            f"{prefix}object": np.array(vocabulary.objects, dtype=object)[objects],
        }

    is_seen = vocabulary.grid("train").ravel()[true_pairs]
    label_columns = {**name_columns(true_pairs), "seen": is_seen}
    table = pd.concat(
        pd.DataFrame(
            {
                "image": images,
                **label_columns,
                "world": name,
                "rank": rank + 1,
                **name_columns(world.top_pairs[:, rank], "predicted_"),
                "score": world.top_scores[:, rank].round(5),
            }
        )
        for name, world in worlds.items()
        for rank in range(world.top_pairs.shape[1])
    )
    write_text(folder / "predictions.csv", BOM + to_csv(table.sort_index(kind="stable")))

    accuracy_columns = {
        f"{name}_accuracy": 100.0 * (world.top_pairs[:, 0] == true_pairs)
        for name, world in worlds.items()
    }
    by_pair = pd.DataFrame(label_columns | accuracy_columns).groupby(list(label_columns))
    pair_table = pd.concat([by_pair.size().rename("images"), by_pair.mean().round(2)], axis=1)
    write_text(folder / "pairs.csv", BOM + to_csv(pair_table.reset_index()))
    return content
