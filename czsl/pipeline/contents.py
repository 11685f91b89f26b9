"""One hash of all that czsl reads in a user's folder, by which the split stage reruns.

DVC's own hash of a folder outside the project counts a desktop's clutter, misses what lies under a
link, and fails where the folder is absent.
"""

from pathlib import Path
from typing import NamedTuple

from czsl.data.labels import custom, reviewed
from czsl.data.photos import finding, ledger, opening
from czsl.formats.artifacts import fingerprint


class Survey(NamedTuple):
    hash: str
    stamp: str  # also changes when a file is changed and then put back


def survey(folder: Path) -> Survey:
    names = list(finding.all_names(folder))
    tables = {
        *map(str, custom.tables(names)),
        *(n for n in names if str(n).lower() == reviewed.NAME),
    }
    known = {
        n for n in names if finding.has_suffix(n) or n.endswith(("_pairs.txt", ".t7"))
    } | tables
    others = [name for name in names if name not in known]
    verdicts = ledger.remembered([f"{folder}/{name}" for name in others], _is_picture)
    known |= {name for name, (_, verdict) in zip(others, verdicts, strict=True) if verdict}
    return of_files(folder, [name for name in names if name in known])


def of_files(folder: Path, names: list[str]) -> Survey:
    files = [f"{folder}/{name}" for name in names]
    found = dict(zip(names, ledger.remembered(files, ledger.file_hash), strict=True))
    return Survey(fingerprint({name: own for name, (_, own) in found.items()}), fingerprint(found))


def _is_picture(path: Path) -> str:
    return "yes" * (path.is_file() and opening.is_picture(path))
