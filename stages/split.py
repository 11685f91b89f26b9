"""Check the labels and every image, and divide them into train, val and test."""

from contextlib import AbstractContextManager

import pandas as pd
import PIL

from czsl.config import params, paths
from czsl.data import checks, tags
from czsl.data.labels import custom
from czsl.data.photos import inspection, thumbnails
from czsl.data.sources import benchmarks
from czsl.data.sources.location import Location
from czsl.formats import artifacts, cache, spreadsheets
from czsl.pipeline import code_hashes, external_inputs, stage_config


def main() -> None:
    own, location = stage_config.settings("split"), Location.read(paths.SOURCE)
    folder, name = location.folder(), own["dataset"]
    split = params.Splitting(**own.get("split", {}))
    code = code_hashes.of(inspection.__name__, thumbnails.__name__, within=("czsl.data.photos",))

    def memo(what: str) -> AbstractContextManager[dict[str, bytes]]:
        file = f"{artifacts.fingerprint(str(folder.resolve()))}-{what}.safetensors"
        return cache.memo(paths.store() / "features/photos" / file, f"{code} {PIL.__version__}")

    users = None if location.in_store else folder
    with stage_config.watching(
        "photos or labels", own["files"], lambda: external_inputs.photos(users)
    ):
        if official := name in benchmarks.SOURCES:
            listing = benchmarks.read(name, folder)
        else:
            columns = params.Columns(**own.get("columns", {}))
            listing = custom.read(folder, columns, split.skip_unreadable)
        with memo("contents") as contents:
            manifest = checks.build(name, folder, listing, split, official, contents)
        test, files = manifest.splits["test"], manifest.files(folder)["test"]
        with memo("thumbnails") as earlier:
            turns = manifest.vocabulary.rank_within_pair(test.labels)
            small = thumbnails.sample(test.images, files, turns, earlier)
    artifacts.write_json(paths.THUMBNAILS, {"images": small})
    spreadsheets.write_csv(paths.SPLIT_TABLE, pd.DataFrame(manifest.table()))
    manifest.vocabulary.write(paths.VOCABULARY)
    tags.write(manifest.tags, paths.TAG_NAMES, paths.TAG_LABELS)
    manifest.write(paths.MANIFEST)
    artifacts.write_json(paths.CONTENTS, {key: own[key] for key in own if key != "code"})


if __name__ == "__main__":
    main()
