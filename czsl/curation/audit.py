"""`czsl audit`: the project's doubtful labels and near-copies, as text, JSON, CSV or HTML."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from tabulate import tabulate

from czsl.config import params, paths
from czsl.curation import doubts
from czsl.data.listing import Row
from czsl.data.manifest import Manifest
from czsl.data.photos import thumbnails
from czsl.data.photos.hashed import ImageFile
from czsl.data.sources.location import Location
from czsl.errors import CzslError, bullets, counted, warn
from czsl.formats import artifacts, feature_file, spreadsheets
from czsl.formats.feature_file import Split
from czsl.pipeline import outside
from czsl.projects import outputs

KEYS = ["image", "attribute", "object", "suggested_attribute", "suggested_object", "score"]
PRINTED, PICTURED = 20, 200


class Copy(NamedTuple):
    first: Row
    second: Row

    @property
    def fault(self) -> str:
        """Empty where the copy does no harm."""
        a, b = self
        faults = {"different labels": a[1:3] != b[1:3], "different splits": a.split != b.split}
        return " and ".join(fault for fault, holds in faults.items() if holds)


def run(output: Path | None, as_json: bool) -> None:
    outside.check_split(params.load())
    manifest, source = Manifest.read(paths.MANIFEST), Location.read(paths.SOURCE)
    if output:
        outputs.check_file(output, (".csv", ".html"))
        if not source.in_store and output.resolve().is_relative_to(Path(source.name).resolve()):
            raise CzslError(f"{output} is inside the data set's folder. Choose a place outside it.")
    rows, merged = manifest.rows(), manifest.merged()
    table, copies = _ranked(manifest), _copies(manifest)
    try:
        files = merged.files(source.folder())["train"]
    except CzslError as error:
        warn(f"No photos can be shown. {error}")
        files = []

    if output:
        with outputs.writing(output) as partial:
            if output.suffix.lower() == ".csv":
                spreadsheets.write_csv(partial, _with_copies(table, copies or []))
            else:
                by_image = {row.image: file for row, file in zip(rows, files, strict=False)}
                artifacts.write_text(
                    partial, spreadsheets.printable(_page(table, copies, by_image))
                )
    if as_json:
        print("[\n" + ",\n".join(map(json.dumps, table[KEYS].to_dict("records"))) + "\n]")
        if copies:
            warn(_listed(copies))
    elif output:
        found = f", and lists {counted(len(copies or []), 'near-copy', 'near-copies')}"
        print(f"{output} ranks {len(table):,} labels{found * (copies is not None)}.")
    else:
        shown = table[KEYS][:PRINTED].astype(str).to_numpy().tolist()
        text = tabulate(shown, KEYS, disable_numparse=True)
        print(spreadsheets.printable(f"{text}\n\n{_listed(copies)}"))
        if files:
            print("To see the photos, add `--output audit.html`.")


def _ranked(manifest: Manifest) -> pd.DataFrame:
    """A line for each labelled photo, the most doubtful first."""
    rows, every = manifest.rows(), manifest.merged().splits["train"]
    features, vocabulary = Split(paths.IMAGE_FEATURES, tuple(manifest.splits)), manifest.vocabulary
    made_for = feature_file.facts(paths.IMAGE_FEATURES)["photos"] or manifest.photos
    if made_for != manifest.photos or len(features.chosen) != len(rows):
        raise CzslError("The features are of other photos than the split. Run `dvc repro`.")
    groups = np.concatenate(list(manifest.products.values()))
    scores, suggested = doubts.judge(features, every.labels, groups, vocabulary.shape)
    table = pd.DataFrame(rows)
    table[KEYS[3:5]] = list(map(vocabulary.names, suggested))
    table["score"] = scores.astype(float).round(3)
    return table[[*KEYS, "split"]].sort_values("score", ascending=False, kind="stable")


def _copies(manifest: Manifest) -> list[Copy] | None:
    """Each picture's first row, with those of its others that differ from it."""
    if manifest.near_copies_across_splits() is None:
        return None
    first: dict[int, Row] = {}
    rows = zip(manifest.pictures.tolist(), manifest.rows(), strict=True)
    found = (Copy(first.setdefault(picture, row), row) for picture, row in rows)
    return [copy for copy in found if copy.fault]


def _listed(copies: list[Copy] | None) -> str:
    if copies is None:
        return "Near-copies were not looked for. `dvc repro` finds them."
    if not copies:
        return "No near-copies cross splits or have different labels."
    lines = [f"{c.first.image} and {c.second.image}: {c.fault}" for c in copies]
    return f"These are near-copies:{bullets(lines, PRINTED)}"


def _with_copies(table: pd.DataFrame, copies: list[Copy]) -> pd.DataFrame:
    others = defaultdict(list)
    for copy in copies:
        for own, other in (copy, copy[::-1]):
            others[own.image].append(f"{other.image} ({copy.fault})")
    return table.assign(near_copies=["; ".join(others[image]) for image in table.image])


def _page(table: pd.DataFrame, found: list[Copy] | None, files: dict[str, ImageFile]) -> str:
    copies = found or []
    shown: list[Any] = list(table[:PICTURED].itertuples())
    images = {row.image for row in shown} | {r.image for copy in copies[:PICTURED] for r in copy}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("audit.html.j2").render(
        total=len(table),
        searched=found is not None,
        doubts=shown,
        copies=copies[:PICTURED],
        copy_count=len(copies),
        thumbnails={image: _thumbnail(files.get(image)) for image in images},
    )


def _thumbnail(file: ImageFile | None) -> str | None:
    try:
        return file and thumbnails.of(file, 2 * thumbnails.SIZE)
    except CzslError:
        return None
