"""Fit the standardisation of the image features, and any map into the text space.

It reads the training images alone.
"""

from czsl.backbones.record import STALE_FEATURES_ADVICE, BackboneRecord
from czsl.config import paths
from czsl.data.manifest import Manifest
from czsl.features import alignment
from czsl.formats import feature_file
from czsl.formats.artifacts import read_arrays, read_metadata, write_arrays
from czsl.pipeline import stage_config


def main() -> None:
    """Fit and write the alignment: the statistics that standardise the image features.

    If the backbone needs one, it includes a linear map from image to text features. Only training
    photos are used, at most `photos_per_pair` of each attribute-object pair.
    """
    with stage_config.running("align") as stage:
        limit = None if stage.params.photos_per_pair == "all" else stage.params.photos_per_pair
        manifest = Manifest.read(paths.MANIFEST)
        indices = manifest.sample_training_indices(limit, stage.params.seed)
        train = feature_file.FeatureReader(paths.IMAGE_FEATURES, "train", chosen=indices)
        record = BackboneRecord(**feature_file.read_metadata(paths.IMAGE_FEATURES)["backbone"])
        record.check_weights(read_metadata(paths.TEXT_FEATURES)["weights"], STALE_FEATURES_ADVICE)
        targets = None
        if record.fitted_map:
            prompts = read_arrays(paths.TEXT_FEATURES, "pairs")["pairs"]
            labels = manifest.vocabulary.index(manifest.splits["train"].labels[indices])
            targets = (prompts[labels[rows]] for rows in train.batch_rows())
        arrays = alignment.fit(train.batches, targets)
        write_arrays(paths.ALIGNMENT, arrays, photos_per_pair=limit, seed=stage.params.seed)


if __name__ == "__main__":
    main()
