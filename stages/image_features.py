"""Gather every image's frozen features from the store, and encode those that it lacks."""

from czsl import params, paths, runtime, startup
from czsl.backbones import acceleration, image_features, loading
from czsl.backbones.encoder import Encoder
from czsl.datasets.location import Location
from czsl.datasets.manifest import Manifest
from czsl.pipeline import current, outside, preflight, scratch


def main() -> None:
    with current.inputs("image_features", outside.image_features) as p:
        _run(p)


def _run(p: params.Params) -> None:
    startup.keep_freed_memory()
    manifest = Manifest.read(paths.MANIFEST)
    files = manifest.files(Location.read(paths.SOURCE).folder())
    with runtime.parallel(p.compute, "stages.image_features") as run:
        backbone = loading.load(p.backbone_name, p.image_size, crop=p.crops)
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
