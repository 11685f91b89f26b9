"""Measure the audit, by giving some of a project's photos a wrong label.

Run `python -m benchmarks.planted_mistakes` in a project whose photos are encoded. One label in
twenty gets another name, which is drawn by the names' frequencies, in each of the two columns.
"""

from dataclasses import replace

import numpy as np

from czsl.compute import runtime
from czsl.config import params
from czsl.curation import doubts
from czsl.pipeline.refit_tasks import RefitTasks

RARE_SHARE = 0.02  # A name with less than this share of the photos is rare.


def main() -> None:
    """Print the shares of the planted mistakes and of the other photos that the audit lists."""
    tasks = RefitTasks(runtime.local(params.load().compute))
    true = tasks.dataset.labels
    rng = np.random.default_rng(0)
    labels = true.copy()
    is_rare = np.zeros(len(true), bool)
    for side in range(2):
        for row in np.flatnonzero(rng.random(len(true)) < 0.05):
            labels[row, side] = rng.choice(true[true[:, side] != true[row, side], side])
        is_rare |= np.bincount(true[:, side])[true[:, side]] < RARE_SHARE * len(true)
    tasks.dataset = replace(tasks.dataset, labels=labels)
    is_listed = doubts.judge(tasks).odds[:, :2].max(1) > 0
    is_planted = np.not_equal(labels, true).any(axis=1)
    groups = {
        "planted mistakes": is_planted,
        "other photos": ~is_planted,
        "other photos with a rare name": ~is_planted & is_rare,
    }
    for name, members in groups.items():
        print(f"Listed: {is_listed[members].sum():,} of {members.sum():,} {name}")


if __name__ == "__main__":
    main()
