"""`czsl audit`: the project's doubtful labels and near-copies, as text, JSON, CSV or HTML."""

import base64
import io
from collections import defaultdict
from contextlib import redirect_stderr
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
from tabulate import tabulate

from czsl.compute import runtime
from czsl.compute.runtime import Runtime
from czsl.config import params, paths
from czsl.curation import doubts
from czsl.data.labels import custom
from czsl.data.listing import LabelRow, Listing
from czsl.data.manifest import Manifest
from czsl.data.photos import thumbnails
from czsl.data.photos.image_file import ImageFile
from czsl.data.sources.location import Location
from czsl.errors import CzslError, bullets, pluralize, warn
from czsl.formats import artifacts, feature_file, spreadsheets
from czsl.formats.feature_file import FeatureReader
from czsl.pipeline import external_inputs
from czsl.pipeline.columns import RefitTasks
from czsl.projects import outputs
from czsl.serving.commands import print_array

KEYS = ["image", "attribute", "object", "suggested_attribute", "suggested_object", "score"]
WHERE = ["source_column", "source_table", "source_line", "source_id"]
PRINTED, PICTURED = 20, 1000
SECOND_LEAD = 2  # for another change to the same photo. Below it, nearly all were needless.


class Copy(NamedTuple):
    first: LabelRow
    second: LabelRow

    @property
    def fault(self) -> str:
        """Empty where the copy does no harm."""
        a, b = self
        faults = {"different labels": a[1:3] != b[1:3], "different splits": a.split != b.split}
        return " and ".join(fault for fault, holds in faults.items() if holds)


def run(output: Path | None, as_json: bool) -> None:
    external_inputs.check_split(p := params.load())
    manifest, source = Manifest.read(paths.MANIFEST), Location.read(paths.SOURCE)
    if output:
        outputs.check_file(output, (".csv", ".html"))
        if not source.in_store and output.resolve().is_relative_to(Path(source.name).resolve()):
            raise CzslError(f"{output} is inside the data set's folder. Choose a place outside it.")
    rows, merged = manifest.rows(), manifest.merged()
    listing = Listing([])
    try:
        files = merged.files(source.folder())["train"]
    except CzslError as error:
        warn(f"No photos can be shown. {error}")
        files = []
    if files and isinstance(p.preset, params.Custom):
        with redirect_stderr(io.StringIO()):  # the split stage has given these notes
            listing = custom.read(source.folder(), p.preset.columns, skip_unlabelled=True)
    table, copies = _ranked(manifest, listing, runtime.local(p.compute)), _copies(manifest)
    doubted = table[table.score > 0]
    summary = f"{len(doubted):,} of the {len(table):,} photos have a label in doubt."

    if output:
        with outputs.writing(output) as partial:
            if output.suffix.lower() == ".csv":
                spreadsheets.write_csv(partial, _with_copies(table, copies or []))
            else:
                by_image = {row.image: file for row, file in zip(rows, files, strict=False)}
                artifacts.write_text(
                    partial, spreadsheets.printable(_page(doubted, len(table), copies, by_image))
                )
    if as_json:
        print_array(table.drop(columns="split").to_dict("records"))
        if copies:
            warn(_listed(copies))
    elif output:
        found = f", and lists {pluralize(len(copies or []), 'near-copy', 'near-copies')}"
        print(f"{summary} {output} ranks them{found * (copies is not None)}.")
    else:
        lines = [
            [
                row["image"],
                _where(row),
                "; ".join(f"{c}: {a} → {b}" for c, a, b in _changes(row)),
                f"{row['score']:.1f}",
            ]
            for row in doubted[:PRINTED].to_dict("records")
        ]
        text = tabulate(lines, ["image", "where", "suggestion", "score"], disable_numparse=True)
        first = f" These are the first {PRINTED}." * (len(doubted) > PRINTED)
        text = f"{summary}{first}\n\n{text}" if lines else summary
        print(spreadsheets.printable(f"{text}\n\n{_listed(copies)}"))
        if files:
            print("To see the photos, add `--output audit.html`.")


def _ranked(manifest: Manifest, listing: Listing, run: Runtime) -> pd.DataFrame:
    """A line for each labelled photo, the most doubtful first."""
    rows, vocabulary = manifest.rows(), manifest.vocabulary
    made_for = feature_file.read_metadata(paths.IMAGE_FEATURES)["photos"] or manifest.photos
    stored = len(FeatureReader(paths.IMAGE_FEATURES, tuple(manifest.splits)).chosen)
    if made_for != manifest.photos or stored != len(rows):
        raise CzslError("The features are of other photos than the split. Run `dvc repro`.")
    columns = RefitTasks(manifest, run)
    leads, others = doubts.judge(columns)
    names = {"attribute": vocabulary.attributes, "object": vocabulary.objects}
    names |= {column: tag.names for column, tag in columns.tags.items()}
    labels = np.column_stack([columns.rows.labels, *(t.labels for t in columns.tags.values())])
    # Where nothing is in doubt, the score and the suggestion are of the nearest rival.
    changed = (leads > SECOND_LEAD) | (np.arange(len(names)) == leads.argmax(1)[:, None])
    table = pd.DataFrame(rows)[["image", "split"]]
    for i, (column, own) in enumerate(names.items()):
        spelt = np.array([*own, ""], object)
        table[column] = spelt[labels[:, i]]
        table[f"suggested_{column}"] = spelt[np.where(changed[:, i], others[:, i], labels[:, i])]
    table["score"] = np.nan_to_num(leads.max(1), neginf=-99).round(3)
    doubted = (list(compress(names, own)) for own in changed & (leads > 0))
    places = [_place(listing, row.image, own) for row, own in zip(rows, doubted, strict=True)]
    table[WHERE] = pd.DataFrame(places, dtype=object)
    rest = [column for column in table if column not in KEYS]
    return table[KEYS + rest].sort_values("score", ascending=False, kind="stable")


def _place(
    listing: Listing, image: str, roles: list[str]
) -> tuple[str, str | None, int | None, str | None]:
    """The WHERE of these labels. One that reviewed.csv decides is changed there."""
    own, later = listing.origins.get(image), listing.reviewed.get(image)
    origin = later if later and (not own or later.columns.keys() & roles) else own
    if not origin:
        return ", ".join(roles), None, None, None
    titles = ", ".join(origin.columns.get(role, role) for role in roles)
    return titles, origin.table, origin.line, (own or origin).id


def _changes(row: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Each column with another suggestion: its name, its label and that suggestion."""
    columns = (key.removeprefix("suggested_") for key in row if key.startswith("suggested_"))
    both = ((column, row[column], row[f"suggested_{column}"]) for column in columns)
    return [own for own in both if own[1] != own[2]]


def _where(row: dict[str, Any]) -> str:
    column, table, line, own = map(row.get, WHERE)
    return (
        f"{table}, line {line}{f', id {own}' * (own != row['image'])}, column {column}"
        if table
        else ""
    )


def _copies(manifest: Manifest) -> list[Copy] | None:
    """Each picture's first row, with those of its others that differ from it."""
    if manifest.near_copies_across_splits() is None:
        return None
    first: dict[int, LabelRow] = {}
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


def _page(
    doubted: pd.DataFrame, total: int, found: list[Copy] | None, files: dict[str, ImageFile]
) -> str:
    copies = found or []
    shown: list[Any] = doubted[:PICTURED].to_dict("records")
    images = {row["image"] for row in shown} | {r.image for copy in copies[:PICTURED] for r in copy}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("audit.html.j2").render(
        total=total,
        doubt_count=len(doubted),
        changes=_changes,
        where=_where,
        searched=found is not None,
        doubts=shown,
        copies=copies[:PICTURED],
        copy_count=len(copies),
        thumbnails={image: _thumbnail(files.get(image)) for image in images},
    )


def _thumbnail(file: ImageFile | None) -> str | None:
    try:
        return (
            file and base64.b64encode(thumbnails.small(file.open(), 2 * thumbnails.SIZE)).decode()
        )
    except CzslError:
        return None
