"""Hold the state of a folder under review, and answer the page's requests."""

import threading
import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from czsl.config.params import Columns
from czsl.curation.review import sampling
from czsl.curation.review.annotation_store import AnnotationStore, CellChange
from czsl.curation.review.suggestions import NO_NAME, Suggestions, label_indexes
from czsl.data.labels import custom, table
from czsl.data.labels.locator import Locator
from czsl.data.labels.picture_ids import picture_id
from czsl.data.labels.random_sample import random_keys
from czsl.data.labels.reviewed import EXCLUDED, Decisions, is_excluded
from czsl.data.listing import Listing
from czsl.data.photos.inspection import hash_pixels
from czsl.data.photos.opening import decode, read_bytes
from czsl.data.vocabulary import identity
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint
from czsl.formats.spreadsheets import escape_invalid_utf8
from czsl.serving.predictor import Predictor

MAX_NAME_LENGTH = 100
# The first round waits this long for the model, to have more photos to choose among.
FIRST_ROUND_WAIT_SECONDS = 2.0
# The page asks for this in place of a column, to go through the decisions that are already saved.
CHECKED_PHOTOS = "checked photos"
MAX_UNREADABLE_NAMES = 100


class Search(NamedTuple):
    """This says which saved decisions to show. An empty field allows any."""

    file: str = ""  # a part of the photo's path
    column: str = ""  # EXCLUDED gives the photos that are set aside
    name: str = ""


EVERYTHING = Search()


class ReviewSession:
    """A folder under review: its photos, their labels, a model's suggestions and the decisions."""

    def __init__(self, predictor: Predictor, folder: Path, columns: Columns) -> None:
        """Read the folder's labels and decisions, and start scoring its photos in a thread.

        `columns` says what the label columns are called in the user's table.
        """
        self.folder = folder
        self._lock = threading.Lock()  # the server answers requests in several threads
        self._label_indexes = label_indexes(predictor)  # by column
        self._columns = list(self._label_indexes)
        self._model_name_counts = np.array(self._count_names())

        self._store = AnnotationStore(folder, partial(self._read_own_labels, columns))
        self._picture_ids: dict[str, str] = {}  # of the photos as they were last shown

        self.images = [x for x in self._store.locator.images if escape_invalid_utf8(x) == x]
        self.index_by_image = {image: index for index, image in enumerate(self.images)}
        self._keys = random_keys(folder, self.images)
        self.labels = self._index_labels(self._store.listing)  # [N, C]
        if not self.images:
            raise CzslError(f"There are no images in {folder}.")
        self._initial_name_counts = self._count_names()  # the model's names and the labels'

        self.decided = np.full_like(self.labels, NO_NAME)  # [N, C]
        self.excluded = np.zeros(len(self.images), bool)  # the photos that are set aside
        self._loaded_decisions: dict[str, dict[str, str]] | None = None
        self._reload_decisions()

        self.suggestions = Suggestions([folder / image for image in self.images], self.labels)
        arguments = predictor, self._scoring_order()
        threading.Thread(target=self.suggestions.compute, args=arguments, daemon=True).start()
        self._first_round_deadline = time.monotonic() + FIRST_ROUND_WAIT_SECONDS

    def next_round(
        self, held: list[str], skipped: list[str], only: str, search: Search = EVERYTHING
    ) -> dict[str, Any]:
        """Return the next photos for a person to label on the review web page.

        The dict has "screens", each of which asks for one label column of several photos, whether
        the model has "finished" scoring, and progress counts. Images that the page already has
        (`held`) or that the person `skipped` are left out. `only` is the one column to review, ""
        for all columns, or CHECKED_PHOTOS to revisit the saved decisions that `search` finds.
        """
        suggestions = self.suggestions
        with suggestions.changed:
            timeout = self._first_round_deadline - time.monotonic()
            suggestions.changed.wait_for(lambda: suggestions.finished, timeout)
            ranked = suggestions.ranked.copy()
            margins = suggestions.margins.copy()
            finished = suggestions.finished
        with self._lock:
            self._reload_decisions()
            self._rank_unknown_labels_first(ranked)
            if only == CHECKED_PHOTOS:
                screens = self._screens_of_search(held, search, ranked)
                return {"screens": screens, "finished": True, **self._progress()}

            suggested = ranked[..., 0]
            held_photos = self._photo_indices(held)
            states = sampling.cell_states(suggested, self.labels, self.decided)
            states[held_photos + self._photo_indices(skipped)] = sampling.CLOSED
            states[self.excluded] = sampling.CLOSED
            states[:, [only not in ("", column) for column in self._columns]] = sampling.CLOSED
            name_counts = self._count_photos_per_name(suggested, held_photos)
            chosen = sampling.choose_round(states, suggested, margins, name_counts, self._keys)

            # While more suggestions are coming, a nearly empty screen waits unless it is urgent.
            more_are_coming = not finished and (suggested == NO_NAME).any()
            first_screen = next(iter(chosen.values()), ())
            if more_are_coming and len(first_screen) < sampling.PHOTOS_PER_TURN:
                is_urgent = np.isin(states, (sampling.DISPUTED, sampling.BEGUN)).any()
                if not is_urgent:
                    chosen = {}
            screens = [self._screen(column, photos, ranked) for column, photos in chosen.items()]
            return {"screens": screens, "finished": finished, **self._progress()}

    def save(self, changes: list[CellChange], is_undo: bool = False) -> dict[str, Any]:
        """Write a reviewer's label changes to reviewed.csv, and return outcomes and progress.

        The changes are on the disk when this returns. "cells" has an outcome for each change: the
        label's resulting `name`, whether it was `written`, and whether it `differs` from the
        request because someone else decided first. With `is_undo`, a decision that another window
        has made too is not taken back.
        """
        with self._lock:
            self._reload_decisions()
            changes = [change._replace(after=self._validated_name(change)) for change in changes]
            try:
                outcomes = self._store.apply(changes, self._picture_id, is_undo)
            except OSError as error:
                raise CzslError(f"reviewed.csv cannot be written ({error}).") from None
            cells = []
            for change, (name, is_written) in zip(changes, outcomes, strict=True):
                self._note_decision(self.index_by_image[change.image], change.column, name)
                cells.append({"name": name, "written": is_written, "differs": name != change.after})
            self._reload_decisions()
            return {"cells": cells, **self._progress()}

    def _note_decision(self, photo: int, column: str, name: str) -> None:
        """Record in `decided` or `excluded` the name that a photo now has in a column."""
        if column == EXCLUDED:
            self.excluded[photo] = is_excluded({column: name})
        else:
            index = self._label_indexes[column].get_or_add(name)
            self.decided[photo, self._columns.index(column)] = index

    def picture(self, image: str) -> Image.Image:
        """Decode a photo for the page, and note which picture a decision about it then means."""
        content = read_bytes(self.folder / image)
        picture = decode(content, self.folder / image)
        self._picture_ids[image] = picture_id(fingerprint(content), hash_pixels(picture))
        return picture

    def _picture_id(self, image: str) -> str:
        """Return the id of the picture that the page has shown under this path."""
        if image not in self._picture_ids:
            self.picture(image)
        return self._picture_ids[image]

    def _names(self, column: int) -> list[str]:
        """Return the possible values, such as "red", of the label column with this index."""
        return self._label_indexes[self._columns[column]].names

    def _count_names(self) -> list[int]:
        """Return how many possible values each label column, such as the attribute, now has."""
        return [len(label_index.names) for label_index in self._label_indexes.values()]

    def _photo_indices(self, images: list[str]) -> list[int]:
        """Return the indices of these images, leaving out any that the folder does not have."""
        return [self.index_by_image[image] for image in images if image in self.index_by_image]

    def _read_own_labels(self, columns: Columns, locator: Locator, decisions: Decisions) -> Listing:
        """Return the existing labels in the user's table or subfolder names."""
        decided_attributes, decided_objects = decisions.names()
        # Subfolders count as labels only if they have some of these names.
        expected_names = (
            decided_attributes + self._label_indexes["attribute"].names,
            decided_objects + self._label_indexes["object"].names,
        )
        columns_with_tags = columns.model_copy(update={"tags": self._columns[2:]})
        return custom.read_partial_labels(locator, columns_with_tags, expected_names)

    def _index_labels(self, listing: Listing) -> np.ndarray:
        """Return the user's own labels as indices [N, C].

        There is a row for each photo and a column for each kind of label, with NO_NAME for a
        missing one. A name that is new to its column is appended to that column's names.
        """
        labels = np.full((len(self.images), len(self._columns)), NO_NAME)
        for row in listing.rows:
            if row.image in self.index_by_image:
                labels[self.index_by_image[row.image]] = [
                    label_index.get_or_add(name)
                    for label_index, name in zip(
                        self._label_indexes.values(), row.names, strict=True
                    )
                ]
        return labels

    def _reload_decisions(self) -> None:
        """Reload the reviewer's saved labels into `self.decided`, if reviewed.csv was changed.

        This picks up edits by another process or a spreadsheet.
        """
        self._store.refresh()
        decisions = self._store.standing
        if decisions is self._loaded_decisions:
            return
        self._loaded_decisions = decisions
        self.decided[:] = NO_NAME
        self.excluded[:] = False
        for column in (*self._columns, EXCLUDED):
            title = self._store.title(column)
            for image, row in decisions.items():
                if title in row and image in self.index_by_image:
                    self._note_decision(self.index_by_image[image], column, row[title])

    def _scoring_order(self) -> np.ndarray:
        """Return the photo indices in the order in which the model is to score them.

        Photos that have some label, existing or saved by the reviewer, come first, but those whose
        every label has been reviewed come last. Otherwise the order is random, since a folder's
        first photos are often of one kind.
        """
        is_decided = self.decided != NO_NAME
        is_begun = (is_decided | (self.labels != NO_NAME)).any(1)
        return np.lexsort((self._keys, ~is_begun, is_decided.all(1)))

    def _rank_unknown_labels_first(self, ranked: np.ndarray) -> None:
        """Make each existing label that the model does not know its photo's top suggestion.

        `ranked` [N, C, K] has the K best names for each photo and label column, and is changed in
        place, for scored photos only. The model can never predict such a label, so it would
        otherwise always seem to dispute it.
        """
        is_unknown = (self.labels >= self._model_name_counts) & (ranked[..., 0] != NO_NAME)
        ranked[is_unknown] = np.column_stack([self.labels[is_unknown], ranked[is_unknown][:, :-1]])

    def _count_photos_per_name(
        self, suggested: np.ndarray, held_photos: list[int]
    ) -> list[np.ndarray]:
        """Return an array of photo counts by name for each label column, to balance the review.

        A photo counts for the name that the reviewer saved, or else for its existing label. One
        already sent to the page (`held_photos`) counts for the model's name in `suggested` [N, C].
        A name's count is at least the number of reviewed photos for which it was suggested, so that
        a name that is often suggested wrongly is not put first forever.
        """
        is_decided = self.decided != NO_NAME
        assigned = np.where(is_decided, self.decided, self.labels)
        assigned[held_photos] = suggested[held_photos]
        offered = np.where(is_decided, suggested, NO_NAME)
        counts = []
        for column, name_count in enumerate(self._count_names()):
            assigned_counts = _count_occurrences(assigned[:, column], name_count)
            offered_counts = _count_occurrences(offered[:, column], name_count)
            counts.append(np.maximum(assigned_counts, offered_counts))
        return counts

    def _screens_of_search(
        self, held: list[str], search: Search, ranked: np.ndarray
    ) -> list[dict[str, Any]]:
        """Return the latest decisions that `search` finds, so that a person can correct them.

        A file's name also finds undecided photos, which get their suggestions from `ranked`
        [N, C, K]. There is one screen for each label column. At most PHOTOS_PER_SCREEN photos are
        taken, and none that the page already has (`held`).
        """
        text = search.file.strip().casefold()
        is_decided = self.decided != NO_NAME
        ranked[is_decided] = NO_NAME
        ranked[is_decided, 0] = self.decided[is_decided]
        is_found = (ranked[..., 0] != NO_NAME if text else is_decided) & ~self.excluded[:, None]
        for column, (column_name, label_index) in enumerate(self._label_indexes.items()):
            if search.column == EXCLUDED:
                is_found[:, column] = self.excluded & (column == 0)
            elif search.column not in ("", column_name):
                is_found[:, column] = False
            elif search.name:
                has_name = np.array([*label_index.names, ""]) == search.name
                is_found[:, column] &= has_name[self.decided[:, column]]
        is_found[self._photo_indices(held)] = False
        latest_first = dict.fromkeys([*reversed(self._store.standing), *self.images])
        photos = np.array(
            self._photo_indices([x for x in latest_first if text in x.casefold()]), int
        )
        photos = photos[is_found[photos].any(1)][: sampling.PHOTOS_PER_SCREEN]
        return [
            self._screen(column, photos[is_found[photos, column]], ranked)
            for column in np.flatnonzero(is_found[photos].any(0)).tolist()
        ]

    def _screen(self, column: int, photos: np.ndarray, ranked: np.ndarray) -> dict[str, Any]:
        """Return the JSON with which the review page asks for one label column of some `photos`.

        It has the column's name and a card for each photo: its image, existing label, the label
        that the reviewer saved, any mark that sets it aside, and the names from `ranked` [N, C, K].
        """
        names = [*self._names(column), ""]  # NO_NAME is -1, and so gives ""
        excluded_title = self._store.title(EXCLUDED)
        cards = [
            {
                "image": self.images[photo],
                "label": names[self.labels[photo, column]],
                "saved": names[self.decided[photo, column]],
                "excluded": self._store.standing.get(self.images[photo], {}).get(
                    excluded_title, ""
                ),
                "ranked": [names[index] for index in ranked[photo, column] if index != NO_NAME],
            }
            for photo in photos
        ]
        return {"column": self._columns[column], "cards": cards}

    def _validated_name(self, change: CellChange) -> str:
        """Return the label that a reviewer entered (`change.after`), checked and tidied.

        If its label column already has that name in another spelling, return the existing spelling.
        Raise if the photo or the column is unknown, or if a new name is not allowed.
        """
        if change.image not in self.index_by_image or change.column not in (
            *self._columns,
            EXCLUDED,
        ):
            raise CzslError("This page is of another folder or model. Load it again.")
        if change.column == EXCLUDED:
            return "yes" if change.after else ""
        name = " ".join(change.after.split())
        for existing_name in self._label_indexes[change.column].names:
            if identity(existing_name) == identity(name):
                return existing_name
        table.check_name(name)
        is_allowed = identity(name) and name.isprintable() and len(name) <= MAX_NAME_LENGTH
        if change.after and not is_allowed:
            raise CzslError(
                f"A name needs a word, and at most {MAX_NAME_LENGTH} printable letters."
            )
        return name

    def _names_in_use(self, column: int) -> list[str]:
        """Return the values to offer for the label column with this index.

        They are all that the model or the existing labels had at the start, and those that a
        reviewer added and some photo still has.
        """
        decided_indices = set(np.unique(self.decided[:, column]))
        return [
            name
            for index, name in enumerate(self._names(column))
            if index < self._initial_name_counts[column] or index in decided_indices
        ]

    def _progress(self) -> dict[str, Any]:
        """Return the review's status, which every response sends to the web page.

        It has the folder's name, each label column's values and the user's title for it, any error
        that stopped the model, and the numbers of photos that are readable, checked in every
        column, scored ("seen") and unreadable. "labels_left" counts each photo's undecided columns.
        """
        is_done = (self.decided != NO_NAME) | self.excluded[:, None]
        unreadable = sorted(str(x.relative_to(self.folder)) for x in [*self.suggestions.unreadable])
        origin = next(iter(self._store.listing.origins.values()), None)
        titles = origin.columns if origin else {}
        is_scored = self.suggestions.ranked[:, 0, 0] != NO_NAME
        return {
            "folder": escape_invalid_utf8(self.folder.resolve().name),
            "names": {name: self._names_in_use(index) for index, name in enumerate(self._columns)},
            "titles": {column: titles.get(column, column) for column in self._columns},
            "photos": len(self.images) - len(unreadable),
            "checked": int(is_done.all(1).sum()),
            "labels_left": int((~is_done).sum()) - len(unreadable) * len(self._columns),
            "seen": int(is_scored.sum()),
            "unreadable": len(unreadable),
            "unreadable_files": unreadable[:MAX_UNREADABLE_NAMES],
            "failure": self.suggestions.failure,
        }


def _count_occurrences(name_indices: np.ndarray, name_count: int) -> np.ndarray:
    """Return how often each index below `name_count` occurs, ignoring NO_NAME."""
    return np.bincount(name_indices[name_indices != NO_NAME], minlength=name_count)
