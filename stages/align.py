"""Fit the map from image features into the text space, on training images alone."""

from czsl.backbones.record import STALE_FEATURES, Record
from czsl.config import paths
from czsl.data.manifest import Manifest
from czsl.features import alignment
from czsl.formats import feature_file
from czsl.formats.artifacts import read_arrays, read_facts, write_arrays
from czsl.pipeline import current


def main() -> None:
    own, manifest = current.settings("align"), Manifest.read(paths.MANIFEST)
    chosen = manifest.training_images(own["photos_per_pair"], own["seed"])
    labels = manifest.vocabulary.index(manifest.splits["train"].labels[chosen])
    train = feature_file.Split(paths.IMAGE_FEATURES, "train", chosen=chosen)
    record, targets = Record(**feature_file.facts(paths.IMAGE_FEATURES)["backbone"]), None
    record.expect(read_facts(paths.TEXT_FEATURES)["weights"], STALE_FEATURES)
    if record.fitted_map:
        prompts = read_arrays(paths.TEXT_FEATURES, "pairs")["pairs"]
        targets = (prompts[labels[rows]] for rows in train.batch_rows())
    write_arrays(
        paths.ALIGNMENT, alignment.fit(train.batches, targets), backbone=record.model_dump()
    )


if __name__ == "__main__":
    main()
