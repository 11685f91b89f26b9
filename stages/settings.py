"""Check the params, and write one small file for each later stage, with all that decides it.

Its folder persists, since it is also the memory of files that are now absent, and of the methods
that were listed.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from czsl.config import params, paths, schema
from czsl.errors import CzslError, warn
from czsl.formats import artifacts
from czsl.graph import feasibility_file
from czsl.graph.clustering import Clustering
from czsl.pipeline import code_hashes, external_inputs
from czsl.pipeline.settings import resolve_all
from czsl.projects import ignoring


def main() -> None:
    _note_dropped()
    p = params.load()
    hashes, evaluation = code_hashes.stages(p.methods), p.evaluation.model_dump()
    evaluation["feasibility"] = feasibility_file.identity(feasibility_file.locate(p))
    backbone = external_inputs.backbone(p, _earlier("text_features", "files"))
    per_pair = None if p.photos_per_pair == "all" else p.photos_per_pair
    own: dict[str, dict[str, Any]] = {
        "download": {"dataset": p.dataset, **p.preset.model_dump(include={"source"})},
        "split": external_inputs.split(p, _earlier("split", "files")),
        "text_features": backbone,
        "image_features": backbone | {"image_size": p.image_size, "crop": p.crops},
        "align": {"photos_per_pair": per_pair, "seed": p.seed if per_pair else 0},
        "clusters": {"methods": dict.fromkeys(p.methods)},
        "refit_train": {"methods": {}},
        "report": {"methods": p.methods, "refit": p.refit, "compare": p.report.compare},
    }
    own["report"]["folder"] = Path(p.datasets.custom.source).name * (p.dataset == "custom")
    for method, (settings, scoring) in resolve_all().items():
        automatic = {"automatic": settings.automatic}
        own[f"train/{method}"] = {"settings": settings.model_dump(), **automatic}
        own[f"evaluate/{method}"] = {"scoring": scoring.model_dump(), "evaluation": evaluation}
        if isinstance(settings.params, Clustering):
            options = settings.params.model_dump(include=set(Clustering.model_fields))
            own["clusters"]["methods"][method] = options | {"seed": p.seed, **automatic}
        if method in p.refit:
            own["refit_train"]["methods"][method] = {
                "code": code_hashes.stage("refit_train", method),
                "settings": settings.model_dump() | {"photos_per_pair": None},
                "scoring": scoring.model_dump(),
                **automatic,
            }
    if not p.refit and own["split"].get("columns", {}).get("tags"):
        warn("Only a refitted model learns the tags. To get one, set `refit` to [fusion].")
    if folder := external_inputs.folder(p):
        ignoring.ignore(folder, paths.project_root())

    files = {paths.settings(stage): stage for stage in hashes.keys() - {"settings"}}
    for file, stage in files.items():
        artifacts.write_json(file, {"code": hashes[stage], **own.get(stage, {})})
    for file in set(paths.SETTINGS.rglob("*.json")).difference(files):
        file.unlink()


def _earlier(stage: str, key: str) -> Any:
    with suppress(CzslError):
        return artifacts.read_json(paths.settings(stage)).get(key)


def _note_dropped() -> None:
    """Before the params are checked, since DVC has removed the files even if they are refused."""
    with suppress(OSError, KeyError, TypeError):
        earlier, now = _earlier("report", "methods"), schema.read_yaml(paths.PARAMS)["methods"]
        if gone := [method for method in earlier if method not in now]:
            warn(
                f"No longer in `methods`: {', '.join(gone)}. DVC may remove their models and "
                "results from data/, but keeps them in its cache. This brings them back, with no "
                f"training while the other params are the same:\n"
                f"  dvc exp run -S 'methods=[{','.join(earlier)}]'"
            )


if __name__ == "__main__":
    main()
