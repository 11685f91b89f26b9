"""A folder under review: its photos, their labels, a model's suggestions and the decisions."""

import threading
import time
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from czsl.config.params import Columns
from czsl.curation.review import sampling
from czsl.curation.review.annotation_store import AnnotationStore, Change
from czsl.curation.review.suggestions import NONE, Suggestions, columns_of
from czsl.data.labels import custom, table
from czsl.data.labels.reviewed import Decisions
from czsl.data.vocabulary import identity
from czsl.errors import CzslError
from czsl.formats.spreadsheets import printable
from czsl.serving.predictor import Predictor

LONGEST = 100  # letters of a name
# The first round waits so many seconds for the model, to have more photos to choose among.
PATIENCE = 2.0
CHECKED = "checked photos"  # in place of a column


class Session:
    def __init__(self, predictor: Predictor, folder: Path, columns: Columns) -> None:
        locate, self.names = custom.locator(folder), columns_of(predictor)
        self.folder, self.book, self._lock = folder, AnnotationStore(locate), threading.Lock()
        (a, o), tags = self.book.read().names(), list(self.names)[2:]
        known = a + self.names["attribute"].spelt, o + self.names["object"].spelt
        self._modelled = np.array([len(names.spelt) for names in self.names.values()])
        listing = custom.with_gaps(locate, columns.model_copy(update={"tags": tags}), known)
        self.images = [name for name in locate.images if printable(name) == name]
        self.places = {name: i for i, name in enumerate(self.images)}
        if not self.images:
            raise CzslError(f"There are no images in {folder}.")
        self.labels = np.full((len(self.images), len(self.names)), NONE)
        for row in (row for row in listing.rows if row.image in self.places):
            cells = zip(self.names.values(), row.names, strict=True)
            self.labels[self.places[row.image]] = [names.number(name) for names, name in cells]
        self._given = [len(names.spelt) for names in self.names.values()]
        self._read: Decisions | None = None
        self.decided = np.full_like(self.labels, NONE)
        self._catch_up()
        self.suggestions = Suggestions([folder / image for image in self.images], self.labels)
        # In a random order, since a folder's first photos are often of one kind.
        begun = (self.decided != NONE).any(1) | (self.labels != NONE).any(1)
        draws = np.random.default_rng(0).random(len(self.images))
        order = np.lexsort((draws, ~begun, (self.decided != NONE).all(1)))
        threading.Thread(target=self.suggestions.work, args=(predictor, order), daemon=True).start()
        self._patient_until = time.monotonic() + PATIENCE

    def next_round(self, held: list[str], skipped: list[str], only: str) -> dict[str, Any]:
        """Of other photos than those that the page holds or has skipped."""
        own = self.suggestions
        held_at, skipped_at = (
            [self.places[n] for n in names if n in self.places] for names in (held, skipped)
        )
        with own.changed:
            own.changed.wait_for(lambda: own.finished, self._patient_until - time.monotonic())
            ranked, leads, finished = own.ranked.copy(), own.leads.copy(), own.finished
        with self._lock:
            self._catch_up()
            if only == CHECKED:
                return {
                    "screens": self._checked_screens(held),
                    "finished": True,
                    **self._progress(),
                }
            # The model cannot dispute a name that it lacks.
            lacking = (self.labels >= self._modelled) & (ranked[..., 0] != NONE)
            ranked[lacking] = np.column_stack([self.labels[lacking], ranked[lacking][:, :-1]])
            best = ranked[..., 0]
            state = sampling.states(best, self.labels, self.decided)
            state[held_at + skipped_at] = sampling.CLOSED
            state[:, [only not in ("", column) for column in self.names]] = sampling.CLOSED
            counted = np.where(self.decided != NONE, self.decided, self.labels)
            counted[held_at] = best[held_at]
            # A name that the model suggests wrongly has had its turn too.
            offered = np.where(self.decided != NONE, best, NONE)
            turns = [
                np.maximum(
                    *(
                        np.bincount(x[:, c] + 1, minlength=len(names.spelt) + 1)[1:]
                        for x in (counted, offered)
                    )
                )
                for c, names in enumerate(self.names.values())
            ]
            chosen = sampling.choose(state, best, leads, turns)
            if (
                not finished
                and len(next(iter(chosen.values()), ())) < sampling.GROUP
                and not (best != NONE).all()
            ):
                chosen = (
                    chosen
                    if (state == sampling.DISPUTED).any() or (state == sampling.BEGUN).any()
                    else {}
                )
            screens = [self._screen(column, photos, ranked) for column, photos in chosen.items()]
            return {"screens": screens, "finished": finished, **self._progress()}

    def _checked_screens(self, held: list[str]) -> list[dict[str, Any]]:
        """The latest decisions first, for mending one."""
        passed, images = set(held), reversed(self.book.read().cells)
        places = (self.places[i] for i in images if i in self.places and i not in passed)
        photos = np.array(
            list(islice((i for i in places if self.decided[i].max() != NONE), sampling.SCREEN)), int
        )
        own = (photos[self.decided[photos, c] != NONE] for c in range(len(self.names)))
        return [self._screen(c, at, self.decided[..., None]) for c, at in enumerate(own) if len(at)]

    def _screen(self, column: int, photos: np.ndarray, ranked: np.ndarray) -> dict[str, Any]:
        title, names = list(self.names.items())[column]
        spelt = [*names.spelt, ""]
        cards = [
            {
                "image": self.images[i],
                "label": spelt[self.labels[i, column]],
                "saved": spelt[self.decided[i, column]],
                "ranked": [spelt[name] for name in ranked[i, column] if name != NONE],
            }
            for i in photos
        ]
        return {"column": title, "cards": cards}

    def save(self, changes: list[Change]) -> dict[str, Any]:
        """Returns once they are on the disk."""
        with self._lock:
            self._catch_up()
            wanted = [own._replace(after=self._checked(own)) for own in changes]
            try:
                found = self.book.apply(wanted)
            except OSError as error:
                raise CzslError(f"reviewed.csv cannot be written ({error}).") from None
            for (image, column, *_), (name, _) in zip(wanted, found, strict=True):
                self.decided[self.places[image], list(self.names).index(column)] = self.names[
                    column
                ].number(name)
            self._catch_up()
            cells = [
                {"name": name, "written": written, "differs": name != own.after}
                for own, (name, written) in zip(wanted, found, strict=True)
            ]
            return {"cells": cells, **self._progress()}

    def _checked(self, change: Change) -> str:
        """The name, in the spelling that its column has for it."""
        if change.image not in self.places or change.column not in self.names:
            raise CzslError("This page is of another folder or model. Load it again.")
        name, known = " ".join(change.after.split()), self.names[change.column].spelt
        if same := [own for own in known if identity(own) == identity(name)]:
            return same[0]
        table.check_name(name)
        if change.after and not (identity(name) and name.isprintable() and len(name) <= LONGEST):
            raise CzslError(f"A name needs a word, and at most {LONGEST} printable letters.")
        return name

    def _catch_up(self) -> None:
        if (decisions := self.book.read()) is not self._read:
            self._read, self.decided[:] = decisions, NONE
            for c, (column, names) in enumerate(self.names.items()):
                title = decisions.title(column)
                for image, own in decisions.cells.items():
                    if title in own and image in self.places:
                        self.decided[self.places[image], c] = names.number(own[title])

    def _in_use(self, column: int) -> list[str]:
        """Without a new name whose every use has been undone."""
        spelt, used = (
            list(self.names.values())[column].spelt,
            set(np.unique(self.decided[:, column])),
        )
        return [name for i, name in enumerate(spelt) if i < self._given[column] or i in used]

    def _progress(self) -> dict[str, Any]:
        own, is_decided = self.suggestions, self.decided != NONE
        return {
            "folder": printable(self.folder.resolve().name),
            "names": {column: self._in_use(c) for c, column in enumerate(self.names)},
            "photos": len(self.images),
            "checked": int((is_decided.any(1) & (is_decided | (self.labels != NONE)).all(1)).sum()),
            "seen": int((own.ranked[:, 0, 0] != NONE).sum()),
            "unreadable": len(own.unreadable),
            "failure": own.failure,
        }
