"""Fit the map from image features into the text space, on training images alone."""

from czsl import errors, paths
from czsl.artifacts import read_arrays, read_facts, write_arrays
from czsl.backbones import alignment, feature_file
from czsl.backbones.part_names import FLAT
from czsl.backbones.record import STALE_FEATURES, Record
from czsl.datasets.manifest import Manifest


def main() -> None:
    facts = read_facts(paths.IMAGE_FEATURES)
    record = Record(**facts["backbone"])
    record.expect(read_facts(paths.TEXT_FEATURES)["weights"], STALE_FEATURES)
    targets = None
    if record.fitted_map:
        manifest = Manifest.read(paths.MANIFEST)
        labels = manifest.vocabulary.index(manifest.splits["train"].labels)
        targets = read_arrays(paths.TEXT_FEATURES, "pairs")["pairs"][labels]
    parts = feature_file.read(paths.IMAGE_FEATURES, "train")
    if FLAT in parts:
        arrays = alignment.fit_flat(parts[FLAT], targets, facts["mapped_width"])
        record = record.model_copy(update={"precision": facts["precision"]})
    else:
        arrays = alignment.fit(parts, targets)
    write_arrays(paths.ALIGNMENT, arrays, backbone=record.model_dump())


if __name__ == "__main__":
    errors.run(main)
