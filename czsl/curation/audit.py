"""`czsl audit`: list a project's doubtful labels and near-copies, as text, JSON, CSV or HTML."""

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
from scipy import special
from tabulate import tabulate

from czsl.compute import runtime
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
from czsl.pipeline.refit_tasks import RefitTasks
from czsl.projects import outputs
from czsl.serving.commands import print_json_array

FIRST_COLUMNS = ["image", "attribute", "object", "suggested_attribute", "suggested_object", "score"]
SOURCE_COLUMNS = ["source_column", "source_table", "source_line", "source_id"]
MAX_PRINTED = 20  # doubtful labels or near-copies in the terminal
MAX_IN_HTML = 1000


class NearCopy(NamedTuple):
    """The rows of two photos that show the same, or nearly the same, picture."""

    first: LabelRow
    second: LabelRow

    @property
    def problem(self) -> str:
        """Return how two near-duplicate photos conflict, or "" if they do not.

        That is "different labels", "different splits", or both joined by "and".
        """
        first, second = self
        problems = []
        if (first.attribute, first.object) != (second.attribute, second.object):
            problems.append("different labels")
        if first.split != second.split:
            problems.append("different splits")
        return " and ".join(problems)


class LabelScores(NamedTuple):
    """This holds each photo's labels, and the likeliest other name for each of them.

    N is the number of photos. C is the number of label columns: the attribute, the object and any
    extra columns such as gender.
    """

    names: dict[str, list[str]]  # the names that each of the C columns can hold
    labels: np.ndarray  # [N, C]: an index into the column's names, or -1 if there is no label
    alternatives: np.ndarray  # [N, C]: the likeliest name other than the label
    odds: np.ndarray  # [N, C]: the log-odds that the label is wrong, or −∞ if there is none


def run(output: Path | None, as_json: bool) -> None:
    """Run `czsl audit`: report the current project's likely wrong labels and near-duplicate photos.

    By default, print a count and the most suspect photos. `output` is a .csv or .html file to write
    the ranking to instead. With `as_json`, print a JSON record for every photo.
    """
    project_params = params.load()
    manifest = _read_current_manifest(project_params)
    source = Location.read(paths.SOURCE)
    if output:
        _check_output_path(output, source)

    merged_manifest = manifest.merged()
    try:
        files = merged_manifest.files(source.folder())["train"]
    except CzslError as error:
        warn(f"No photos can be shown. {error}")
        files = []
    listing = Listing([])
    if files and isinstance(project_params.preset, params.Custom):
        with redirect_stderr(io.StringIO()):  # the split stage has already given these warnings
            columns = project_params.preset.columns
            listing = custom.read(source.folder(), columns, skip_unlabelled=True)

    _check_features_match(manifest)
    scores = _score_labels(manifest, project_params)
    _warn_of_rare_names(scores)
    table = _rank_photos(manifest.rows(), scores, listing)
    copies = _find_harmful_copies(manifest)
    doubtful = table[table.score > 0]
    summary = f"{len(doubtful):,} of the {len(table):,} photos have a label in doubt."

    if output:
        with outputs.writing(output) as partial:
            if output.suffix.lower() == ".csv":
                spreadsheets.write_csv(partial, _add_copies_column(table, copies or []))
            else:
                images = [row.image for row in manifest.rows()]
                file_by_image = dict(zip(images, files, strict=False))
                html = _render_html(doubtful, len(table), copies, file_by_image)
                artifacts.write_text(partial, spreadsheets.escape_invalid_utf8(html))
    if as_json:
        print_json_array(table.drop(columns="split").to_dict("records"))
        if copies:
            warn(_describe_copies(copies))
    elif output:
        message = f"{summary} {output} ranks them"
        if copies is not None:
            message += f", and lists {pluralize(len(copies), 'near-copy', 'near-copies')}"
        print(f"{message}.")
    else:
        text = f"{summary}{_tabulate_most_doubtful(doubtful)}\n\n{_describe_copies(copies)}"
        print(spreadsheets.escape_invalid_utf8(text))
        if files:
            print("To see the photos, add `--output audit.html`.")


def _read_current_manifest(project_params: params.Params) -> Manifest:
    """Return the manifest, which lists each photo with its labels and its train/val/test split.

    Raise if the photos or labels have changed since the pipeline's split stage wrote it.
    """
    external_inputs.check_split(project_params)
    return Manifest.read(paths.MANIFEST)


def _score_labels(manifest: Manifest, project_params: params.Params) -> LabelScores:
    """Return each photo's labels, their likeliest alternatives and the odds that they are wrong.

    The scores come from cross-validation, so a photo is judged by models that were trained on no
    photo of the same item.
    """
    tasks = RefitTasks(runtime.local(project_params.compute))
    odds, alternatives = doubts.judge(tasks)
    names = {"attribute": manifest.vocabulary.attributes, "object": manifest.vocabulary.objects}
    names |= {column: tag.names for column, tag in tasks.tags.items()}
    labels = np.column_stack([tasks.dataset.labels, *(tag.labels for tag in tasks.tags.values())])
    return LabelScores(names, labels, alternatives, odds)


def _warn_of_rare_names(scores: LabelScores) -> None:
    """List the names that have too few photos for a model to judge them."""
    rare = []
    for (column, names), labels in zip(scores.names.items(), scores.labels.T, strict=True):
        counts = np.bincount(labels[labels >= 0], minlength=len(names))
        rare += [
            f"{column} {name!r}: {pluralize(count, 'photo')}"
            for name, count in zip(names, counts.tolist(), strict=True)
            if count <= doubts.MIN_EXAMPLES
        ]
    if rare:
        warn(f"These names are too rare to judge, and may be misspelt:{bullets(rare, MAX_PRINTED)}")


def _check_output_path(output: Path, source: Location) -> None:
    """Raise unless `output` is a .csv or .html file that can be written, outside the data set."""
    outputs.check_file(output, (".csv", ".html"))
    if not source.in_store and output.resolve().is_relative_to(Path(source.name).resolve()):
        raise CzslError(f"{output} is inside the data set's folder. Choose a place outside it.")


def _check_features_match(manifest: Manifest) -> None:
    """Raise if the cached image features are not of the photos in `manifest`, the current split."""
    encoded_photos = feature_file.read_metadata(paths.IMAGE_FEATURES)["photos"] or manifest.photos
    encoded_count = len(FeatureReader(paths.IMAGE_FEATURES, tuple(manifest.splits)).chosen)
    if encoded_photos != manifest.photos or encoded_count != len(manifest.rows()):
        raise CzslError("The features are of other photos than the split. Run `dvc repro`.")


def _rank_photos(rows: list[LabelRow], scores: LabelScores, listing: Listing) -> pd.DataFrame:
    """Return a table of photos with labels and suggested corrections, the likeliest mislabel first.

    A photo's score is the log-odds that its most doubtful label is wrong. That label always gets a
    suggestion, even if the score is negative and so the label looks right. Other labels get one
    only if they are in doubt too. `listing` supplies the file and line at which each can be edited.
    """
    is_most_doubtful = np.arange(len(scores.names)) == scores.odds.argmax(1)[:, None]
    is_changed = is_most_doubtful | (scores.odds > 0)
    suggested = np.where(is_changed, scores.alternatives, scores.labels)

    table = pd.DataFrame(rows)[["image", "split"]]
    for index, (column, names) in enumerate(scores.names.items()):
        names_or_blank = np.array([*names, ""], object)  # a missing label is -1, and so gives ""
        table[column] = names_or_blank[scores.labels[:, index]]
        table[f"suggested_{column}"] = names_or_blank[suggested[:, index]]
    table["score"] = np.nan_to_num(scores.odds.max(1), neginf=-99).round(3)
    table["probability"] = special.expit(table["score"]).round(3)

    sources = []
    for row, is_doubtful in zip(rows, scores.odds > 0, strict=True):
        doubtful_columns = list(compress(scores.names, is_doubtful))
        sources.append(_locate_labels(listing, row.image, doubtful_columns))
    table[SOURCE_COLUMNS] = pd.DataFrame(sources, dtype=object)

    other_columns = [column for column in table if column not in FIRST_COLUMNS]
    return table[FIRST_COLUMNS + other_columns].sort_values("score", ascending=False, kind="stable")


def _locate_labels(
    listing: Listing, image: str, columns: list[str]
) -> tuple[str, str | None, int | None, str | None]:
    """Return where the user can edit a photo's labels `columns`: (column titles, file, line, id).

    `listing` records where each label was read from. For a label that a review has decided, that is
    reviewed.csv. The last three values are None if the labels come from no table.
    """
    table_origin = listing.origins.get(image)
    review_origin = listing.reviewed.get(image)
    origin = table_origin
    if review_origin and (not table_origin or review_origin.columns.keys() & columns):
        origin = review_origin
    if not origin:
        return ", ".join(columns), None, None, None
    titles = ", ".join(origin.columns.get(column, column) for column in columns)
    return titles, origin.table, origin.line, (table_origin or origin).id


def _suggested_changes(row: dict[str, Any]) -> list[tuple[str, str, str]]:
    """Return (column, current label, suggested label) for each label that an audit would change.

    `row` describes one photo, with keys such as "object" and "suggested_object".
    """
    changes = []
    for key, suggestion in row.items():
        if key.startswith("suggested_"):
            column = key.removeprefix("suggested_")
            if row[column] != suggestion:
                changes.append((column, row[column], suggestion))
    return changes


def _describe_source(row: dict[str, Any]) -> str:
    """Return where a photo's suspect label is written, as in "labels.csv, line 7, column colour".

    `row` is the photo's row in the audit's results. Return "" if its labels come from no table.
    """
    column, table, line, photo_id = map(row.get, SOURCE_COLUMNS)
    if not table:
        return ""
    id_text = "" if photo_id == row["image"] else f", id {photo_id}"
    return f"{table}, line {line}{id_text}, column {column}"


def _tabulate_most_doubtful(doubtful: pd.DataFrame) -> str:
    """Return a text table of the first `MAX_PRINTED` photos whose labels are probably wrong.

    Each line has the image, where its label is written, the suggested change and the doubt. The
    text is meant to be appended to a sentence: it starts with a note if rows were cut, and then a
    blank line. Return "" if `doubtful` is empty.
    """
    lines = []
    for row in doubtful[:MAX_PRINTED].to_dict("records"):
        changes = "; ".join(
            f"{column}: {label} → {suggestion}"
            for column, label, suggestion in _suggested_changes(row)
        )
        lines.append([row["image"], _describe_source(row), changes, f"{row['probability']:.0%}"])
    if not lines:
        return ""
    remark = f" These are the first {MAX_PRINTED}." if len(doubtful) > MAX_PRINTED else ""
    table = tabulate(lines, ["image", "where", "suggestion", "wrong"], disable_numparse=True)
    return f"{remark}\n\n{table}"


def _find_harmful_copies(manifest: Manifest) -> list[NearCopy] | None:
    """Return the pairs of near-duplicate photos that have different labels or different splits.

    Each photo in `manifest` is compared with the first of its group of duplicates. Return None if
    the data was split without looking for near-duplicates.
    """
    if manifest.near_copies_across_splits() is None:
        return None
    first_row_by_picture: dict[int, LabelRow] = {}
    copies = []
    for picture, row in zip(manifest.pictures.tolist(), manifest.rows(), strict=True):
        copy = NearCopy(first_row_by_picture.setdefault(picture, row), row)
        if copy.problem:
            copies.append(copy)
    return copies


def _describe_copies(copies: list[NearCopy] | None) -> str:
    """Return text that lists pairs of near-duplicate photos whose labels or splits conflict.

    For an empty list it says that there are none, and for None that they were not looked for.
    """
    if copies is None:
        return "Near-copies were not looked for. `dvc repro` finds them."
    if not copies:
        return "No near-copies cross splits or have different labels."
    lines = [f"{copy.first.image} and {copy.second.image}: {copy.problem}" for copy in copies]
    return f"These are near-copies:{bullets(lines, MAX_PRINTED)}"


def _add_copies_column(table: pd.DataFrame, copies: list[NearCopy]) -> pd.DataFrame:
    """Return the table of photos with a column `near_copies` of each one's near-duplicates.

    A cell names each duplicate, and says whether its labels or its split differ.
    """
    copies_by_image = defaultdict(list)
    for copy in copies:
        copies_by_image[copy.first.image].append(f"{copy.second.image} ({copy.problem})")
        copies_by_image[copy.second.image].append(f"{copy.first.image} ({copy.problem})")
    return table.assign(near_copies=["; ".join(copies_by_image[image]) for image in table.image])


def _render_html(
    doubtful: pd.DataFrame,
    photo_count: int,
    copies: list[NearCopy] | None,
    file_by_image: dict[str, ImageFile],
) -> str:
    """Return an HTML report with thumbnails of probably mislabelled photos and of near-duplicates.

    It shows at most `MAX_IN_HTML` each of `doubtful` and `copies`. `photo_count` is the number of
    photos that were audited.
    """
    shown_rows: list[Any] = doubtful[:MAX_IN_HTML].to_dict("records")
    shown_copies = (copies or [])[:MAX_IN_HTML]
    images = {row["image"] for row in shown_rows}
    images |= {row.image for copy in shown_copies for row in copy}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("audit.html.j2").render(
        total=photo_count,
        doubt_count=len(doubtful),
        doubts=shown_rows,
        suggested_changes=_suggested_changes,
        describe_source=_describe_source,
        searched=copies is not None,
        copy_count=len(copies or []),
        copies=shown_copies,
        thumbnails={image: _base64_thumbnail(file_by_image.get(image)) for image in images},
    )


def _base64_thumbnail(file: ImageFile | None) -> str | None:
    """Return a small JPEG of the photo in base64, or None if it is missing or unreadable."""
    if file is None:
        return None
    try:
        jpeg = thumbnails.encode_thumbnail(file.open(), 2 * thumbnails.SIZE)
    except CzslError:
        return None
    return base64.b64encode(jpeg).decode()
