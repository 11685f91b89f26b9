"""Hash what DVC cannot watch: the installed code, the user's photos and a local backbone.

Each later stage depends on one small file with its hashes. The folder persists, so that files which
are absent, as after `dvc pull`, can be taken to be as they were when last seen.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from czsl.config import params, paths, schema
from czsl.errors import CzslError, warn
from czsl.formats import artifacts
from czsl.pipeline import external_inputs, feasibility_file
from czsl.pipeline.code_hashes import CodeHasher
from czsl.projects import ignoring

LAST_METHODS = paths.FINGERPRINTS / "methods.json"


def main() -> None:
    """Validate params.yaml, and write a file of hashes for each later DVC stage to depend on.

    The hashes cover the stage's code and the inputs that DVC cannot watch, such as the user's
    photos, so that a change to either reruns the stage. Hash files no longer needed are deleted.
    """
    _warn_of_dropped_methods()
    config = params.load()
    for method in set(config.methods).difference(schema.read_yaml(paths.PARAMS)):
        raise CzslError(
            f"params.yaml has no block for {method}, which DVC needs. If the method has no params, "
            f"add the line `{method}: {{}}`."
        )
    if not config.refit and config.split_params.get("columns", {}).get("tags"):
        warn("Only a refitted model learns the tags. To get one, set `refit` to [fusion].")
    folder = external_inputs.photo_folder(config)
    if folder:
        ignoring.ignore(folder, paths.project_root())

    backbone = _backbone_hash(config.backbone_name)
    files = {
        "split": _photos_hash(folder),
        "text_features": backbone,
        "image_features": backbone,
        "graph": feasibility_file.identity(feasibility_file.local_file(config)),
    }
    contents: dict[Path, dict[str, Any]] = {LAST_METHODS: {"methods": config.methods}}
    for (stage, name), code in CodeHasher().of_pipeline(config.methods, config.refit).items():
        contents[paths.fingerprint(stage, name)] = {"code": code, "files": files.get(stage)}
    for path, content in contents.items():
        artifacts.write_json(path, content)
    for path in set(paths.FINGERPRINTS.glob("*.json")).difference(contents):
        path.unlink()


def _photos_hash(folder: Path | None) -> str | None:
    """Return a hash of the photos and label files in `folder`, or None without a folder.

    If the folder is absent or empty, warn and return the hash that the previous run recorded, if
    any, so that DVC reruns nothing.
    """
    if hashes := external_inputs.hash_photos(folder):
        return hashes.content
    last = _last_value(paths.fingerprint("split"), "files") if folder else None
    if last:
        warn(f"{folder} is absent or empty. What was made from its photos stays in use.")
    return last


def _backbone_hash(name: str) -> str | None:
    """Return a hash of a pretrained model's local files, or None if `name` is no local path.

    If `name` has an absolute path that is now absent, return the hash of the previous run.
    """
    if hashes := external_inputs.hash_backbone(name):
        return hashes.content
    is_local = any(path.is_absolute() for path in external_inputs.backbone_paths(name))
    return _last_value(paths.fingerprint("text_features"), "files") if is_local else None


def _last_value(path: Path, key: str) -> Any:
    """Return `key`'s value in the JSON file at `path`, or None if it is absent or unreadable."""
    with suppress(CzslError):
        return artifacts.read_json(path).get(key)


def _warn_of_dropped_methods() -> None:
    """Warn if methods were removed from `methods` in params.yaml since the previous run.

    The warning gives the command that restores their models and results. Call this before
    validating the params, since DVC has removed those files even if the params are invalid.
    """
    if not paths.project_root().samefile("."):  # a queued experiment removes nothing of the user's
        return
    with suppress(OSError, KeyError, TypeError):
        last = _last_value(LAST_METHODS, "methods")
        current = schema.read_yaml(paths.PARAMS)["methods"]
        if dropped := [method for method in last if method not in current]:
            warn(
                f"No longer in `methods`: {', '.join(dropped)}. DVC may remove their models and "
                "results from data/, but keeps them in its cache. This brings them back, with no "
                f"training while the other params are the same:\n"
                f"  dvc exp run -S 'methods=[{','.join(last)}]'"
            )


if __name__ == "__main__":
    main()
