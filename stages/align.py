"""Fit the map from image features into the text space, on training images alone."""

from czsl import errors, paths
from czsl.artifacts import read_arrays, read_facts, read_json, write_arrays
from czsl.backbones import alignment, feature_file
from czsl.backbones.part_names import FLAT
from czsl.backbones.record import STALE_FEATURES, Record
from czsl.datasets.manifest import Manifest


def main() -> None:
    facts = read_facts(paths.IMAGE_FEATURES)
    record = Record(**facts["backbone"])
    record.expect(read_facts(paths.TEXT_FEATURES)["weights"], STALE_FEATURES)
    own, manifest = read_json(paths.settings("align")), Manifest.read(paths.MANIFEST)
    chosen = manifest.training_images(own.get("photos_per_pair"), own.get("seed", 0))
    train, targets = feature_file.Split(paths.IMAGE_FEATURES, "train", chosen=chosen), None
    if record.fitted_map:
        labels = manifest.vocabulary.index(manifest.splits["train"].labels[chosen])
        prompts = read_arrays(paths.TEXT_FEATURES, "pairs")["pairs"]
        targets = (prompts[labels[rows]] for rows in train.batch_rows())
    if FLAT in train.widths:
        arrays = alignment.fit_flat(train.batches, targets, facts["mapped_width"])
        record = record.model_copy(update={"precision": facts["precision"]})
    else:
        arrays = alignment.fit(train.batches, targets)
    write_arrays(paths.ALIGNMENT, arrays, backbone=record.model_dump())


if __name__ == "__main__":
    errors.run(main)
