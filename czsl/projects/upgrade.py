"""`czsl upgrade`: bringing a project that an earlier release made up to date.

releases.json has the hashes of the files and comments that each release put into a project. What is
not among them is the user's, and is either carried over or stops the upgrade.
"""

import json
import os
import re
import shutil
import tempfile
import tomllib
from pathlib import Path

import yaml

from czsl.config import method_files, params, paths, schema
from czsl.data.manifest import Manifest
from czsl.data.sources.benchmarks import COUNTS
from czsl.data.splits import drawn_splits
from czsl.errors import CzslError, bullets, first_line
from czsl.formats import params_file
from czsl.formats.artifacts import fingerprint, write_text
from czsl.projects import scaffold

RELEASES = json.loads(Path(__file__).with_name("releases.json").read_bytes())
CODE = Path("czsl"), Path("stages")  # which formats 1 and 2 copied into each project
NOTE = Path("data/custom/README.md")
DESKTOP = (".ds_store", "thumbs.db")
LOCK = Path("dvc.lock")
FINAL_BACKUP = Path("data/final-before-upgrade")
TRASH = Path("data/removed-by-upgrade")
# The modules that czsl's own methods imported, and so those that a user's copy of one does.
MOVED = {"schema": "config", "params": "config", "tuning": "config", "vocabulary": "data"}
MOVED |= {"parts": "backbones"}

Changes = dict[Path, str | None]  # a file's new text, or None for what is removed


def run(dry: bool) -> None:
    """Upgrade the current project's files from an earlier czsl release to the installed one.

    Print each file to write or remove. With `dry`, change nothing.
    """
    if not (root := paths.project_of(Path())):
        raise CzslError("There is no params.yaml here. Change to the project's root folder.")
    os.chdir(root)
    changes = plan()
    if not dry:
        shutil.rmtree(TRASH, ignore_errors=True)  # of a run that was killed
        _back_up_refitted_models()
    if not changes:
        return print("The project is up to date.")
    lines = (f"{'remove' if text is None else 'write'} {file}" for file, text in changes.items())
    print(f"{'It would' if dry else 'The upgrade will'}:{bullets(lines, None)}")
    if dry:
        return
    for file, text in changes.items():  # with removals last, so that a second run can finish it
        if text is not None:
            write_text(file, text)
        else:  # in one step, since a half-deleted folder would look like the user's edits
            TRASH.mkdir(parents=True, exist_ok=True)
            file.rename(Path(tempfile.mkdtemp(dir=TRASH), file.name))
    shutil.rmtree(TRASH, ignore_errors=True)
    print(
        "Done. Look at `git diff`, commit with `git add --all && git commit`, and run `dvc repro`."
    )


def _back_up_refitted_models() -> None:
    """Copy the models in data/final aside, if dvc.lock is of a release with one stage for them all.

    That lock has no hash for a single model, so `dvc exp run` would delete each one before its
    replacement is trained.
    """
    lock = schema.read_yaml(LOCK) if LOCK.is_file() else {}
    is_one_stage = isinstance(lock, dict) and "refit" in lock.get("stages", {})
    if is_one_stage and any(paths.FINAL.glob("*/model.json")) and not FINAL_BACKUP.exists():
        shutil.copytree(paths.FINAL, FINAL_BACKUP)
        print(
            f"{FINAL_BACKUP} has a copy of your refitted models. Delete it once they are refitted."
        )


def plan() -> Changes:
    """Return the file changes that upgrade the current project to the installed czsl release.

    Each path maps to its new text, or to None if it is to be removed. Nothing is written. Raise if
    the upgrade would lose an edit of the user's.
    """
    current = scaffold.files()
    changes = _params_changes(current.pop(paths.PARAMS))
    if Path("pyproject.toml").is_file() and _is_czsl(Path("pyproject.toml")):
        if not Path("czsl/formats").is_dir():
            raise CzslError("This is a clone of czsl. Run `git pull`, and then `czsl upgrade`.")
        return changes
    moved = _own_methods()
    changes = moved | changes  # first, since the new params.yaml may name them
    moved_from = {Path("czsl/methods", file.relative_to(paths.METHODS)) for file in moved}
    moved_from |= {Path("czsl/layers", file.name.removeprefix("_")) for file in moved}
    edited = [
        file
        for file in _copied_files()
        if not _is_shipped(file) and (_was_released(file) or file not in moved_from)
    ]
    is_outdated = bool(changes or _copied_folders() or _is_shipped(paths.PIPELINE))
    for file, text in current.items():
        if _is_shipped(file) or (not file.exists() and (is_outdated or file == paths.PIPELINE)):
            changes[file] = text
        elif file == paths.PIPELINE and not _has_stages(file, text):
            edited.append(file)
        elif file.name.endswith(("ignore", "attributes")) and is_outdated:
            lines = _text(file).splitlines()
            changes[file] = "\n".join(
                [*lines, *(x for x in text.splitlines() if x not in lines), ""]
            )
    if edited:
        raise CzslError(
            f"These files hold edits that the upgrade would lose, so nothing was changed:"
            f"{bullets(map(str, edited))}\nMove them out of the project, and run it again. To "
            "keep an edited method, give its file a new name in czsl/methods."
        )
    changes = {f: text for f, text in changes.items() if not f.exists() or _text(f) != text}
    return changes | dict.fromkeys([*_copied_folders(), *filter(_is_shipped, [NOTE])])


def _has_stages(file: Path, current: str) -> bool:
    """Return whether the dvc.yaml `file` has every stage of the YAML text `current`, unchanged.

    It may have other stages too.
    """
    content = schema.read_yaml(file)
    stages = content.get("stages") if isinstance(content, dict) else None
    expected = yaml.safe_load(current)["stages"]
    return isinstance(stages, dict) and all(stages.get(n) == x for n, x in expected.items())


def _params_changes(template: str) -> Changes:
    """Return {path: new text} to bring params.yaml to `template`'s layout, or {} if it is current.

    The result also has drawn-split.csv if the project has a split of the user's own photos, so
    that they keep it.
    """
    content = schema.read_yaml(paths.PARAMS)
    if isinstance(content, dict) and not params_file.is_earlier(content, paths.PARAMS):
        config = params.load()  # which refuses a project that needs a later czsl
        lacks_keys = params_file.lacks_keys(_text(paths.PARAMS), template)
        if not lacks_keys and content.keys() >= set(config.methods):
            return {}
    counts = {name: published._asdict() for name, published in COUNTS.items()}
    try:
        text = params_file.migrate(_text(paths.PARAMS), template, RELEASES["comments"], counts)
    except CzslError:
        raise
    except Exception as error:  # from ruamel, or for a block that is missing or of another type
        raise CzslError(f"params.yaml is not as czsl reads it ({first_line(error)}).") from None
    changes: Changes = {}
    manifest = Manifest.read(paths.MANIFEST) if paths.MANIFEST.exists() else None
    if manifest and manifest.dataset == "custom" and not paths.DRAWN_SPLIT.exists():
        block = yaml.safe_load(text)["datasets"]["custom"]["split"]
        splitting = schema.validate(params.Splitting, block, paths.PARAMS)
        rows = manifest.rows_by_hash()
        changes[paths.DRAWN_SPLIT] = drawn_splits.updated(paths.DRAWN_SPLIT, splitting, rows)
    return changes | {paths.PARAMS: text}


def _own_methods() -> Changes:
    """Return {path in methods/: text} for Python files that the user added to an old project.

    Earlier releases kept them in czsl/methods and czsl/layers. Their imports are rewritten to the
    current module names. Raise if a new path is already taken.
    """
    added = [file for file in _copied_files() if not _was_released(file) and file.suffix == ".py"]
    layers = [file for file in added if file.parent == Path("czsl/layers")]
    places = {file: f"_{file.name}" for file in layers}
    places |= {
        f: str(f.relative_to("czsl/methods")) for f in added if f.is_relative_to("czsl/methods")
    }
    modules = {f"czsl.{name}": f"czsl.{package}.{name}" for name, package in MOVED.items()}
    modules |= {f"czsl.layers.{file.stem}": f"czsl.methods._{file.stem}" for file in layers}
    changes: Changes = {}
    for file, name in places.items():
        text = _text(file)
        for old, new in modules.items():
            (package, _, module), (to, _, called) = old.rpartition("."), new.rpartition(".")
            text = re.sub(rf"\b{re.escape(old)}\b", new, text)
            text = re.sub(
                rf"from {package} import {module}$",
                f"from {to} import {called} as {module}",
                text,
                flags=re.M,
            )
        taken = (target := paths.METHODS / name).exists() and _text(target) != text
        if taken or target in changes or (method_files.BUILT_IN / name).exists():
            raise CzslError(f"The name of {file} is taken. Rename it, and run the upgrade again.")
        changes[target] = text
    return changes


def _copied_folders() -> list[Path]:
    """Return which of czsl/ and stages/ hold code that an old release copied into the project."""
    return [folder for folder in CODE if any(map(_was_released, folder.rglob("*.py")))]


def _copied_files() -> list[Path]:
    """Return the files in the czsl/ and stages/ folders that an old release put in the project.

    .pyc files, .DS_Store and Thumbs.db are left out.
    """
    files = (
        file for folder in _copied_folders() for file in sorted(folder.rglob("*")) if file.is_file()
    )
    return [file for file in files if not (file.suffix == ".pyc" or file.name.lower() in DESKTOP)]


def _is_czsl(project: Path) -> bool:
    """Return whether a pyproject.toml is that of czsl itself."""
    return tomllib.loads(_text(project)).get("project", {}).get("name") == "czsl"


def _text(file: Path) -> str:
    """Return a file's text, without any byte order mark."""
    return file.read_text("utf-8-sig")


def _was_released(file: Path) -> bool:
    """Return whether an earlier release put a file of this path into projects."""
    return file.as_posix() in RELEASES["files"]


def _is_shipped(file: Path) -> bool:
    """Return whether the file is as an earlier release wrote it, apart from its line ends."""
    hashes = RELEASES["files"].get(file.as_posix(), ())
    return file.is_file() and fingerprint(file.read_bytes().replace(b"\r\n", b"\n")) in hashes
