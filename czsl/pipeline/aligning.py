"""The alignment, fitted on the cached features of some labelled images."""

from typing import Any

import numpy as np

from czsl.backbones.record import STALE_FEATURES, Record
from czsl.config import paths
from czsl.features import alignment
from czsl.formats import feature_file
from czsl.formats.artifacts import read_arrays, read_facts


def fit(features: feature_file.Split, labels: np.ndarray) -> tuple[dict[str, Any], Record]:
    """`labels` [N] are the images' pairs, as indices among all A×O."""
    record, targets = Record(**feature_file.facts(paths.IMAGE_FEATURES)["backbone"]), None
    record.expect(read_facts(paths.TEXT_FEATURES)["weights"], STALE_FEATURES)
    if record.fitted_map:
        prompts = read_arrays(paths.TEXT_FEATURES, "pairs")["pairs"]
        targets = (prompts[labels[rows]] for rows in features.batch_rows())
    return alignment.fit(features.batches, targets), record
