"""Check the labels and every image, and divide them into train, val and test."""

import pandas as pd

from czsl import artifacts, params, paths, spreadsheets
from czsl.datasets import benchmarks, checks, custom, thumbnails
from czsl.datasets.location import Location
from czsl.pipeline import current, outside


def main() -> None:
    with current.inputs("split", outside.split) as p:
        _run(p)


def _run(p: params.Params) -> None:
    folder, split = Location.read(paths.SOURCE).folder(), p.preset.split
    if isinstance(split, params.Counts):
        listing = benchmarks.read(p.dataset, folder, split)
        manifest = checks.build(p.dataset, folder, listing, params.Splitting(), official=True)
    else:
        columns = p.preset.columns if isinstance(p.preset, params.Custom) else custom.USUAL
        listing = custom.read(folder, columns, split.skip_unreadable)
        manifest = checks.build(p.dataset, folder, listing, split)
    spreadsheets.write_csv(paths.SPLIT_TABLE, pd.DataFrame(sorted(manifest.rows())))
    manifest.vocabulary.write(paths.VOCABULARY)
    artifacts.write_json(paths.THUMBNAILS, {"images": thumbnails.sample(manifest, folder)})
    manifest.write(paths.MANIFEST)
    read = artifacts.read_json(paths.settings("split"))["outside"]
    artifacts.write_json(
        paths.CONTENTS, {"contents": read.get(outside.PHOTOS), "params": read["params"]}
    )


if __name__ == "__main__":
    main()
