"""Gather every image's frozen features from the store, and encode those that it lacks."""

from typing import Any

from czsl.backbones import acceleration, loading
from czsl.compute import runtime, startup
from czsl.config import params, paths
from czsl.data.manifest import Manifest
from czsl.data.sources.location import Location
from czsl.features import image_features
from czsl.features.encoder import Encoder
from czsl.pipeline import current, preflight, scratch


def main() -> None:
    with current.with_backbone("image_features") as (own, compute):
        _run(own, compute)


def _run(own: dict[str, Any], compute: params.Compute) -> None:
    manifest = Manifest.read(paths.MANIFEST)
    files = manifest.files(Location.read(paths.SOURCE).folder())
    with runtime.parallel(compute, "stages.image_features") as run:
        backbone = loading.load(own["backbone"], own["image_size"], own["crop"])
        preflight.check(manifest.vocabulary, backbone, run)
        acceleration.place(backbone.image, run)
        encoder = Encoder(backbone, run, paths.store())
        startup.collect_as_usual()
        # Experiments that are queued together would each encode the same images.
        with scratch.exclusive("image_features", manifest.fingerprint, encoder.key):
            encoded, reused = image_features.extract(encoder, files, paths.IMAGE_FEATURES)
        if run.rank == 0:
            print(f"Images: {encoded:,} encoded, {reused:,} reused from the store.")


if __name__ == "__main__":
    main()
