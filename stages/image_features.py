"""Encode every image once with the frozen image tower."""

from czsl import artifacts, errors, params, paths, runtime
from czsl.backbones import acceleration, image_features, loading
from czsl.datasets.location import Location
from czsl.datasets.manifest import Manifest


def main() -> None:
    p = params.load()
    manifest = Manifest.read(paths.MANIFEST)
    files = manifest.files(Location.read(paths.SOURCE).folder())
    with runtime.parallel(p.compute, "stages.image_features") as run:
        backbone = loading.load(p.backbone_name, p.image_size)
        facts = {
            "backbone": backbone.record.model_dump(),
            "precision": run.precision,
            "mapped_width": backbone.image.mapped_width(),
        }
        acceleration.place(backbone.image, run)
        acceleration.accelerate(backbone.image, run, sum(map(len, files.values())))
        code = artifacts.source_files("backbones", "images.py")
        with artifacts.resumable("image_features", manifest.fingerprint, facts, *code) as scratch:
            features = image_features.extract(backbone.image, files, run, scratch)
            if run.rank == 0:
                artifacts.write_arrays(paths.IMAGE_FEATURES, features, **facts)


if __name__ == "__main__":
    errors.run(main)
