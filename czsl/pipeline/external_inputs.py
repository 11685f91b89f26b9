"""Hashes of the files that stages read and DVC cannot watch: photos, and a local backbone.

DVC's own hash of a folder outside the project counts a desktop's clutter, misses what lies under a
link, and fails where the folder is absent.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from czsl.config import paths
from czsl.config.params import Benchmark, Custom, Params
from czsl.data.labels import custom, review_log, reviewed_file
from czsl.data.photos import finding, hash_cache, opening
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint, read_json
from czsl.pipeline.stage_config import FileHashes


def photo_folder(config: Params) -> Path | None:
    """Return the user's own folder of images, or None for a data set that czsl fetches or draws."""
    match config.preset:
        case Custom(source=name):
            return paths.project_root() / name
        case Benchmark(source=source) if source.folder:
            return paths.project_root() / source.folder
    return None


def hash_photos(folder: Path | None) -> FileHashes | None:
    """Hash the images and label files in a folder.

    It returns None if the folder is absent or empty, as it is when its disk is not mounted.
    """
    if not (folder and folder.is_dir() and any(folder.iterdir())):
        return None
    names = list(finding.list_files(folder))
    read = {name for name in names if finding.has_image_suffix(name) or _holds_labels(name)}
    tables = custom.candidate_tables(names)
    read |= set(map(str, tables))
    others = [name for name in names if name not in read]
    verdicts = hash_cache.cached_per_file([f"{folder}/{name}" for name in others], _is_picture)
    read |= {name for name, (_, verdict) in zip(others, verdicts, strict=True) if verdict}
    hidden = list(_hidden_images(folder)) if tables else []
    return _hash_files(folder, [name for name in names if name in read] + hidden)


def _hidden_images(folder: Path) -> Iterator[str]:
    """Yield the relative paths of the hidden images in a folder, which only a table can list.

    Those that a desktop leaves are skipped, and so are repositories, environments and projects.
    """
    for parent, folders, files in os.walk(folder):
        parts = Path(parent).relative_to(folder).parts
        is_hidden = any(map(finding.is_clutter, parts))
        if is_hidden and not {"HEAD", "pyvenv.cfg", paths.PARAMS.name}.isdisjoint(files):
            folders.clear()
            continue
        folders[:] = sorted(name for name in folders if not finding.is_left_by_desktop(name))
        for name in sorted(filter(finding.has_image_suffix, files)):
            if (is_hidden or finding.is_clutter(name)) and not finding.is_left_by_desktop(name):
                yield "/".join((*parts, name))


def hash_backbone(name: str) -> FileHashes | None:
    """Hash the files of a local backbone. Return None if its name leads to no file or folder."""
    hashes = [_hash_checkpoint(path) for path in backbone_paths(name) if path.exists()]
    return FileHashes(*map(fingerprint, zip(*hashes, strict=True))) if hashes else None


def backbone_paths(name: str) -> list[Path]:
    """Return the local paths that a pretrained model's name may refer to, existing or not.

    For example, "local-dir:/m" gives /m, and "towers:a+b" gives a and b.
    """
    bare = re.sub("^(transformers|towers|local-dir):", "", name)
    parts = bare.split("+") if name.startswith("towers:") else [bare]
    if bare == name:  # a file of weights, alone or after an architecture of open_clip's
        parts = [part for part in (bare, bare.partition("/")[2]) if Path(part).suffix]
    return [Path(part).expanduser() for part in parts]


def check_split(config: Params) -> None:
    """Raise if the photos, their labels or the data set's params have changed since the split."""
    if not paths.SPLIT_INPUTS.exists():
        return
    recorded = read_json(paths.SPLIT_INPUTS)
    recorded_files = recorded.pop("files", None)
    photos = hash_photos(photo_folder(config))
    if recorded != config.split_params or (photos and photos.content != recorded_files):
        raise CzslError(
            "The photos, their labels or the data set's params have changed since the split was "
            "made. Run `dvc repro`, and then this command again."
        )


def _holds_labels(name: str) -> bool:
    """Return whether a file name is that of human corrections or of a benchmark's labels.

    Those are reviewed.csv and its log, and names that end in _pairs.txt or .t7.
    """
    return name.lower() in (reviewed_file.FILE_NAME, review_log.FILE_NAME) or name.endswith(
        ("_pairs.txt", ".t7")
    )


def _hash_checkpoint(path: Path) -> FileHashes:
    """Hash a pretrained model's weight file, or the files directly inside its folder.

    Sub-folders, which loaders do not read, are left out, as are .md files and desktop clutter.
    """
    folder, files = (path, path.iterdir()) if path.is_dir() else (path.parent, [path])
    names = [file.name for file in files if file.is_file() and file.suffix != ".md"]
    return _hash_files(folder, [name for name in names if not finding.is_clutter(name)])


def _hash_files(folder: Path, names: list[str]) -> FileHashes:
    """Return two hashes of the named files: of their content, and of that plus their file stats.

    Per-file hashes are cached, so only files that have changed since the last call are read.
    """
    entries = hash_cache.cached_per_file(
        [f"{folder}/{name}" for name in names], hash_cache.file_hash
    )
    stamped = dict(zip(names, entries, strict=True))
    contents = {name: content for name, (_, content) in stamped.items()}
    return FileHashes(fingerprint(contents), fingerprint(stamped))


def _is_picture(path: Path) -> str:
    """Return "yes" if the file is an image, whatever its name, and otherwise an empty string."""
    return "yes" if path.is_file() and opening.is_picture(path) else ""
