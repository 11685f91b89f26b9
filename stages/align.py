"""Fit the map from image features into the text space, on training images alone."""

from czsl.backbones.record import STALE_FEATURES_ADVICE, BackboneRecord
from czsl.config import paths
from czsl.data.manifest import Manifest
from czsl.features import alignment
from czsl.formats import feature_file
from czsl.formats.artifacts import read_arrays, read_metadata, write_arrays
from czsl.pipeline import stage_config


def main() -> None:
    own, manifest = stage_config.settings("align"), Manifest.read(paths.MANIFEST)
    chosen = manifest.training_images(own["photos_per_pair"], own["seed"])
    labels = manifest.vocabulary.index(manifest.splits["train"].labels[chosen])
    train = feature_file.FeatureReader(paths.IMAGE_FEATURES, "train", chosen=chosen)
    record, targets = (
        BackboneRecord(**feature_file.read_metadata(paths.IMAGE_FEATURES)["backbone"]),
        None,
    )
    record.check_weights(read_metadata(paths.TEXT_FEATURES)["weights"], STALE_FEATURES_ADVICE)
    if record.fitted_map:
        prompts = read_arrays(paths.TEXT_FEATURES, "pairs")["pairs"]
        targets = (prompts[labels[rows]] for rows in train.batch_rows())
    write_arrays(
        paths.ALIGNMENT, alignment.fit(train.batches, targets), backbone=record.model_dump()
    )


if __name__ == "__main__":
    main()
