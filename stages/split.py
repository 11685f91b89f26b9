"""Check the labels and every image, and divide them into train, val and test."""

import pandas as pd

from czsl.config import params, paths
from czsl.data import checks, tags
from czsl.data.labels import custom
from czsl.data.photos import thumbnails
from czsl.data.sources import benchmarks
from czsl.data.sources.location import Location
from czsl.formats import artifacts, spreadsheets
from czsl.pipeline import current, outside


def main() -> None:
    own, location = current.settings("split"), Location.read(paths.SOURCE)
    folder, name, split = (
        location.folder(),
        own["dataset"],
        params.Splitting(**own.get("split", {})),
    )
    users = None if location.in_store else folder
    with current.watching("photos or labels", own["files"], lambda: outside.photos(users)):
        if official := name in benchmarks.SOURCES:
            listing = benchmarks.read(name, folder)
        else:
            columns = params.Columns(**own.get("columns", {}))
            listing = custom.read(folder, columns, split.skip_unreadable)
        manifest = checks.build(name, folder, listing, split, official)
        test, files = manifest.splits["test"], manifest.files(folder)["test"]
        small = thumbnails.sample(test.images, files, manifest.vocabulary.turns(test.labels))
    artifacts.write_json(paths.THUMBNAILS, {"images": small})
    spreadsheets.write_csv(paths.SPLIT_TABLE, pd.DataFrame(manifest.table()))
    manifest.vocabulary.write(paths.VOCABULARY)
    tags.write(manifest.tags, paths.TAG_NAMES, paths.TAG_LABELS)
    manifest.write(paths.MANIFEST)
    artifacts.write_json(paths.CONTENTS, {key: own[key] for key in own if key != "code"})


if __name__ == "__main__":
    main()
