"""`czsl upgrade`: from a project with its own copy of an earlier release to one of today's.

releases.json has the hashes of the files and comments that each release put into a project. What is
not among them is the user's, and is either carried over or stops the upgrade.
"""

import json
import os
import re
import shutil
import tomllib
from pathlib import Path

import pandas as pd

from czsl.config import method_files, params, paths, schema
from czsl.data.manifest import Manifest
from czsl.data.sources.benchmarks import COUNTS
from czsl.errors import CzslError, bullets, first_line
from czsl.formats import params_file, spreadsheets
from czsl.formats.artifacts import fingerprint, write_text
from czsl.projects import scaffold

RELEASES = json.loads(Path(__file__).with_name("releases.json").read_bytes())
CODE, NOTE = (Path("czsl"), Path("stages")), Path("data/custom/README.md")
DESKTOP = (".ds_store", "thumbs.db")
EARLIER_SPLIT = Path("earlier-split.csv")
# The modules that czsl's own methods imported, and so those that a user's copy of one does.
MOVED = {"schema": "config", "params": "config", "tuning": "config", "vocabulary": "data"}
MOVED |= {"parts": "backbones"}

Changes = dict[Path, str | None]  # a file's new text, or None for what is removed


def run(dry: bool) -> None:
    if not (root := paths.project_of(Path())):
        raise CzslError("There is no params.yaml here. Change to the project's root folder.")
    os.chdir(root)
    if not (changes := plan()):
        return print("The project is up to date.")
    lines = (f"{'remove' if text is None else 'write'} {file}" for file, text in changes.items())
    print(f"{'It would' if dry else 'The upgrade will'}:{bullets(lines, None)}")
    if dry:
        return
    for file, text in changes.items():  # with removals last, so that a second run can finish it
        if text is not None:
            write_text(file, text)
        else:
            shutil.rmtree(file) if file.is_dir() else file.unlink()
    if EARLIER_SPLIT in changes:
        print(
            "`rule: random` is gone, so a split that czsl drew for your photos will change. To "
            f"keep it, copy {EARLIER_SPLIT} into their folder as labels.csv, before `dvc repro`."
        )
    print(
        "Done. Look at `git diff`, commit with `git add --all && git commit`, and run `dvc repro`."
    )


def plan() -> Changes:
    new = scaffold.files()
    changes = _params(new.pop(paths.PARAMS))
    if not (changes or _copies()):
        params.load()  # which refuses a project that needs a later czsl
        return {}
    if Path("pyproject.toml").is_file() and _is_czsl(Path("pyproject.toml")):
        if not Path("czsl/formats").is_dir():
            raise CzslError("This is a clone of czsl. Run `git pull`, and then `czsl upgrade`.")
        return changes
    changes |= (moved := _own_methods())
    sources = {Path("czsl/methods", file.relative_to(paths.METHODS)) for file in moved}
    sources |= {Path("czsl/layers", file.name.removeprefix("_")) for file in moved}
    edited = [
        file
        for file in _code()
        if not _is_shipped(file) and (_is_known(file) or file not in sources)
    ]
    for file, text in new.items():
        if not file.exists() or _is_shipped(file):
            changes[file] = text
        elif file.name == "dvc.yaml" and _text(file) != text:
            edited.append(file)
        elif file.name.endswith("ignore"):
            own = _text(file).splitlines()
            changes[file] = "\n".join([*own, *(x for x in text.splitlines() if x not in own), ""])
    if edited:
        raise CzslError(
            f"These files hold edits that the upgrade would lose, so nothing was changed:"
            f"{bullets(map(str, edited))}\nMove them out of the project, and run it again. To "
            "keep an edited method, give its file a new name in czsl/methods."
        )
    changes = {f: text for f, text in changes.items() if not f.exists() or _text(f) != text}
    return changes | dict.fromkeys([*_copies(), *filter(_is_shipped, [NOTE])])


def _params(template: str) -> Changes:
    content = schema.read_yaml(paths.PARAMS)
    if isinstance(content, dict) and not params_file.is_earlier(content, paths.PARAMS):
        return {}
    counts = {name: own._asdict() for name, own in COUNTS.items()}
    try:
        text = params_file.migrate(_text(paths.PARAMS), template, RELEASES["comments"], counts)
        is_drawn = params_file.draws_at_random(content) and paths.MANIFEST.exists()
    except CzslError:
        raise
    except Exception as error:  # from ruamel, or for a block that is missing or of another type
        raise CzslError(f"params.yaml is not as czsl reads it ({first_line(error)}).") from None
    changes: Changes = {}
    if is_drawn and not EARLIER_SPLIT.exists():
        rows = pd.DataFrame(Manifest.read(paths.MANIFEST).table())
        changes[EARLIER_SPLIT] = spreadsheets.BOM + spreadsheets.to_csv(rows)
    return changes | {paths.PARAMS: text}


def _own_methods() -> Changes:
    """The added files of czsl/methods and czsl/layers, with their imports brought up to date."""
    added = [file for file in _code() if not _is_known(file) and file.suffix == ".py"]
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


def _copies() -> list[Path]:
    """The folders that hold an earlier release's code."""
    return [folder for folder in CODE if any(map(_is_known, folder.rglob("*.py")))]


def _code() -> list[Path]:
    found = (file for folder in _copies() for file in sorted(folder.rglob("*")) if file.is_file())
    return [file for file in found if not (file.suffix == ".pyc" or file.name.lower() in DESKTOP)]


def _is_czsl(project: Path) -> bool:
    return tomllib.loads(_text(project)).get("project", {}).get("name") == "czsl"


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig")


def _is_known(file: Path) -> bool:
    return file.as_posix() in RELEASES["files"]


def _is_shipped(file: Path) -> bool:
    """Git may have checked it out with Windows' line ends."""
    known = RELEASES["files"].get(file.as_posix(), ())
    return file.is_file() and fingerprint(file.read_bytes().replace(b"\r\n", b"\n")) in known
