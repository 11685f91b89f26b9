"""Gather every image's frozen features from the store, and encode those that it lacks."""

from contextlib import nullcontext
from functools import partial

from czsl.backbones import acceleration, loading
from czsl.compute import processes, runtime, slurm, startup
from czsl.config import params, paths
from czsl.data.manifest import Manifest
from czsl.data.photos import hash_cache
from czsl.data.photos.image_file import ImageFile
from czsl.data.sources.location import Location
from czsl.features import image_features
from czsl.features.encoder import Encoder
from czsl.pipeline import external_inputs, preflight, scratch, stage_config

STAGE = "stages.image_features"


def main() -> None:
    """Encode every image with the frozen backbone, and write the project's image feature file.

    Features that are already cached on disk are reused. The `compute` params decide whether the
    work runs in this process, in several, or as a SLURM job.
    """
    with stage_config.running("image_features") as stage:
        config = stage.params
        manifest = Manifest.read(paths.MANIFEST)
        files = manifest.files(Location.read(paths.SOURCE).folder())
        hash_backbone = partial(external_inputs.hash_backbone, config.backbone_name)
        # Experiments that run together would each encode the same images.
        inputs = manifest.photos, config.backbone_name, config.image_size, config.crops
        lock = scratch.exclusive("image_features", *inputs)
        if processes.is_outermost():
            hash_cache.check_unchanged([file for split in files.values() for file in split])
        with (
            stage_config.watching("backbone's files", stage.files, hash_backbone),
            lock if processes.is_outermost() else nullcontext(),
        ):
            if not slurm.run_as_job(config.compute, paths.job_logs(), STAGE, wide=True):
                _write_features(config, manifest, files)


def _write_features(
    config: params.Params, manifest: Manifest, files: dict[str, list[ImageFile]]
) -> None:
    """Encode the images that the on-disk feature cache lacks, and write the feature file.

    `files` has each split's images. A worker process only encodes its share into the cache. The
    process that launched the workers then writes the file.
    """
    had_workers = processes.launch_workers(config.compute.processes, STAGE)
    run = runtime.local(config.compute)
    backbone = loading.load(config.backbone_name, config.image_size, config.crops)
    preflight.check(manifest.vocabulary, backbone, run)
    acceleration.move_to_device(backbone.image, run)
    startup.resume_garbage_collection()
    encoder = Encoder(backbone, run, paths.store())
    del backbone  # and with it the text tower
    if processes.process_rank():
        count = image_features.encode_share(encoder, files)
        print(f"Process {run.rank + 1} of {run.world} has encoded {count:,} images.")
        return
    encoded, reused = image_features.extract(encoder, files, paths.IMAGE_FEATURES)
    if encoded or not had_workers:
        print(f"Images: {encoded:,} encoded, {reused:,} reused from the store.")


if __name__ == "__main__":
    main()
