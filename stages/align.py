"""Fit the map from image features into the text space, on training images alone."""

from czsl.config import paths
from czsl.data.manifest import Manifest
from czsl.formats import feature_file
from czsl.formats.artifacts import write_arrays
from czsl.pipeline import aligning, current


def main() -> None:
    own, manifest = current.settings("align"), Manifest.read(paths.MANIFEST)
    chosen = manifest.training_images(own["photos_per_pair"], own["seed"])
    labels = manifest.vocabulary.index(manifest.splits["train"].labels[chosen])
    train = feature_file.Split(paths.IMAGE_FEATURES, "train", chosen=chosen)
    arrays, record = aligning.fit(train, labels)
    write_arrays(paths.ALIGNMENT, arrays, backbone=record.model_dump())


if __name__ == "__main__":
    main()
