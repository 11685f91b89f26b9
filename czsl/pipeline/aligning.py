"""The alignment, fitted on the cached features of some labelled images."""

from typing import Any

import numpy as np

from czsl import paths
from czsl.artifacts import read_arrays, read_facts
from czsl.backbones import alignment, feature_file
from czsl.backbones.part_names import FLAT
from czsl.backbones.record import STALE_FEATURES, Record


def fit(features: feature_file.Split, labels: np.ndarray) -> tuple[dict[str, Any], Record]:
    """`labels` [N] are the images' pairs, as indices among all A×O."""
    facts = read_facts(paths.IMAGE_FEATURES)
    record, targets = Record(**facts["backbone"]), None
    record.expect(read_facts(paths.TEXT_FEATURES)["weights"], STALE_FEATURES)
    if record.fitted_map:
        prompts = read_arrays(paths.TEXT_FEATURES, "pairs")["pairs"]
        targets = (prompts[labels[rows]] for rows in features.batch_rows())
    if FLAT not in features.widths:
        return alignment.fit(features.batches, targets), record
    arrays = alignment.fit_flat(features.batches, targets, facts["mapped_width"])
    return arrays, record.model_copy(update={"precision": facts["precision"]})
