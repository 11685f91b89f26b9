"""Check the labels and every image, and divide them into train, val and test."""

from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import pandas as pd
import PIL

from czsl.config import params, paths
from czsl.data import checks, tags
from czsl.data.labels import custom
from czsl.data.manifest import Manifest
from czsl.data.photos import inspection, thumbnails
from czsl.data.sources import benchmarks
from czsl.data.sources.location import Location
from czsl.data.splits import drawn_splits
from czsl.formats import artifacts, cache, spreadsheets
from czsl.pipeline import external_inputs, stage_config
from czsl.pipeline.code_hashes import CodeHasher


def main() -> None:
    """Check the images and labels, divide them into train, val and test, and write data/split.

    The files list each split's images and labels, the attribute and object names, any extra label
    columns (tags), and thumbnails of test photos for the report.
    """
    with stage_config.running("split") as stage:
        location = Location.read(paths.SOURCE)
        folder = location.folder()
        hash_photos = partial(external_inputs.hash_photos, None if location.in_store else folder)
        with stage_config.watching("photos or labels", stage.files, hash_photos):
            manifest = _split(stage.params, folder)
            test = manifest.splits["test"]
            ranks = manifest.vocabulary.rank_within_pair(test.labels)
            with _cached(folder, "thumbnails") as cached:
                small = thumbnails.sample_thumbnails(
                    test.images, manifest.files(folder)["test"], ranks, cached
                )
        artifacts.write_json(paths.THUMBNAILS, {"images": small})
        spreadsheets.write_csv(paths.SPLIT_TABLE, pd.DataFrame(manifest.table()))
        manifest.vocabulary.write(paths.VOCABULARY)
        tags.write(manifest.tags, paths.TAG_NAMES, paths.TAG_LABELS)
        manifest.write(paths.MANIFEST)
        artifacts.write_json(paths.SPLIT_INPUTS, stage.params.split_params | {"files": stage.files})


def _split(config: params.Params, folder: Path) -> Manifest:
    """Read the labels in `folder`, check the images, and return the train, val and test lists.

    A published benchmark keeps its official split. A split that is drawn for the user's own photos
    is recorded, and kept from then on.
    """
    splitting = getattr(config.preset, "split", params.Splitting())
    is_official = isinstance(config.preset, params.Benchmark)
    if is_official:
        listing = benchmarks.read(config.dataset, folder)
    else:
        columns = getattr(config.preset, "columns", params.Columns())
        listing = custom.read(folder, columns, splitting.skip_unreadable)
    is_own = isinstance(config.preset, params.Custom)
    earlier = drawn_splits.read(paths.DRAWN_SPLIT, splitting) if is_own else None
    with _cached(folder, "contents") as cached:
        manifest = checks.build_manifest(
            config.dataset, folder, listing, splitting, is_official, cached, earlier
        )
    is_drawn = is_own and not all(row.split for row in listing.rows)
    drawn = manifest.rows_by_hash() if is_drawn else {}
    artifacts.write_text(
        paths.DRAWN_SPLIT, drawn_splits.updated(paths.DRAWN_SPLIT, splitting, drawn)
    )
    return manifest


def _cached(folder: Path, kind: str) -> AbstractContextManager[dict[str, bytes]]:
    """Return a context manager for a dict of per-image results that is cached on disk.

    There is one cache for each photo folder and `kind`, such as "thumbnails". It starts empty again
    when the image-reading code or Pillow's version changes.
    """
    modules = inspection.__name__, thumbnails.__name__
    code = CodeHasher().of_modules(*modules, within=("czsl.data.photos",))
    name = f"{artifacts.fingerprint(str(folder.resolve()))}-{kind}.safetensors"
    return cache.memo(paths.store() / "features/photos" / name, f"{code} {PIL.__version__}")


if __name__ == "__main__":
    main()
