"""Gather every image's frozen features from the store, and encode those that it lacks."""

from contextlib import ExitStack
from typing import Any

from czsl.backbones import acceleration, loading
from czsl.compute import processes, runtime, slurm, startup
from czsl.config import paths
from czsl.data.manifest import Manifest
from czsl.data.photos import hash_cache
from czsl.data.sources.location import Location
from czsl.features import image_features
from czsl.features.encoder import Encoder
from czsl.pipeline import preflight, scratch, stage_config

STAGE = "stages.image_features"


def main() -> None:
    with stage_config.with_backbone("image_features") as (own, compute), ExitStack() as held:
        manifest = Manifest.read(paths.MANIFEST)
        files = manifest.files(Location.read(paths.SOURCE).folder())
        if processes.is_outermost():
            hash_cache.check_unchanged([file for split in files.values() for file in split])
            # Experiments that run together would each encode the same images.
            held.enter_context(scratch.exclusive("image_features", manifest.photos, own))
        if slurm.run_as_job(compute, paths.job_logs(), STAGE, wide=True):
            return
        # Several processes only fill the store, from which this one then gathers.
        was_spread = processes.launch_workers(compute.processes, STAGE)
        encoder = _encoder(own, manifest, run := runtime.local(compute))
        if processes.process_rank():
            count = image_features.encode_share(encoder, files)
            return print(f"Process {run.rank + 1} of {run.world} has encoded {count:,} images.")
        encoded, reused = image_features.extract(encoder, files, paths.IMAGE_FEATURES)
        if encoded or not was_spread:
            print(f"Images: {encoded:,} encoded, {reused:,} reused from the store.")


def _encoder(own: dict[str, Any], manifest: Manifest, run: runtime.Runtime) -> Encoder:
    backbone = loading.load(own["backbone"], own["image_size"], own["crop"])
    preflight.check(manifest.vocabulary, backbone, run)
    acceleration.move_to_device(backbone.image, run)
    startup.resume_garbage_collection()
    return Encoder(backbone, run, paths.store())


if __name__ == "__main__":
    main()
