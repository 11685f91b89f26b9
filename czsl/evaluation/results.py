"""The files that an evaluation leaves in metrics/ and data/results/."""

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
    """split → world → a field of its result"""
    return {
        split: {name: getattr(getattr(world, split), field) for name, world in worlds.items()}
        for split in ("val", "test")
    }


def headline(worlds: dict[str, World]) -> dict[str, Any]:
    keys = *HEADLINE, ACCURACY
    return {
        split: {
            world: {key: m[key] and round(m[key], 2) for key in keys}
            for world, m in results.items()
        }
        for split, results in by_split(worlds, "metrics").items()
    }


def write_metrics(path: Path, metrics: dict[str, Any]) -> None:
    """With no version or other key, so that `dvc metrics diff` shows figures alone."""
    write_text(path, json.dumps(metrics, indent=2, allow_nan=False) + "\n")


def write_predictions(
    folder: Path,
    worlds: dict[str, World],
    vocabulary: Vocabulary,
    images: list[str],
    labels: np.ndarray,
    fingerprint: str,
) -> dict[str, Any]:
    """The test images' top-k predictions, which it returns too, and the accuracy on each pair."""
    truth = vocabulary.index(labels)
    ranks = {name: world.top_pairs.tolist() for name, world in worlds.items()}
    content = {"dataset_fingerprint": fingerprint, "images": images, "labels": truth.tolist()}
    write_json(folder / "predictions.json", content | ranks, None)

    def named(index: np.ndarray, prefix: str = "") -> dict[str, np.ndarray]:
        a, o = vocabulary.pairs_at(index).T
        return {
            f"{prefix}attribute": np.array(vocabulary.attributes, dtype=object)[a],
            f"{prefix}object": np.array(vocabulary.objects, dtype=object)[o],
        }

    facts = {**named(truth), "seen": vocabulary.grid("train").ravel()[truth]}
    table = pd.concat(
        pd.DataFrame(
            {
                "image": images,
                **facts,
                "world": name,
                "rank": rank + 1,
                **named(world.top_pairs[:, rank], "predicted_"),
                "score": world.top_scores[:, rank].round(5),
            }
        )
        for name, world in worlds.items()
        for rank in range(world.top_pairs.shape[1])
    )
    write_text(folder / "predictions.csv", BOM + to_csv(table.sort_index(kind="stable")))

    right = {f"{name}_accuracy": 100.0 * (w.top_pairs[:, 0] == truth) for name, w in worlds.items()}
    groups = pd.DataFrame(facts | right).groupby(list(facts))
    pairs = pd.concat([groups.size().rename("images"), groups.mean().round(2)], axis=1)
    write_text(folder / "pairs.csv", BOM + to_csv(pairs.reset_index()))
    return content | ranks
