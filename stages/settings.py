"""Check the params, and write one small file for each later stage, with the hash of its code."""

import sys
from typing import Any

from czsl import artifacts, code_hashes, ignoring, params, paths
from czsl.graph import feasibility_file
from czsl.graph.clustering import Clustering
from czsl.pipeline import dropped, outside, without_torch


def main() -> None:
    from czsl.pipeline.settings import resolve_all  # after the stand-ins for torch are in place

    p, own = params.load(), dict[str, dict[str, Any]]()
    hashes, evaluation = code_hashes.stages(p.methods), p.evaluation.model_dump()
    evaluation["feasibility"] = feasibility_file.identity(feasibility_file.locate(p))
    for method, (settings, scoring) in resolve_all().items():
        own[f"train/{method}"] = {
            "settings": settings.model_dump(),
            "automatic": settings.automatic,
        }
        own[f"evaluate/{method}"] = {"scoring": scoring.model_dump(), "evaluation": evaluation}
        if isinstance(settings.params, Clustering):
            options = settings.params.model_dump(include=set(Clustering.model_fields))
            options |= {"seed": p.seed, "automatic": settings.automatic}
            own.setdefault("clusters", {"methods": {}})["methods"][method] = options
            own[f"train/{method}"]["inputs"] = hashes["graph"], hashes["clusters"]
    for stage, found in outside.recorded(p).items():
        own.setdefault(stage, {})["outside"] = found
    if folder := outside.photos(p):
        ignoring.ignore(folder, paths.project_root())
    own["refit_train"] = {
        "methods": {
            m: [(hashes[s], own[s]) for s in (f"train/{m}", f"evaluate/{m}")] for m in p.refit
        }
    }
    if p.photos_per_pair != "all":
        own["align"] = {"photos_per_pair": p.photos_per_pair, "seed": p.seed}
    for stage in hashes.keys() - {"settings"}:
        artifacts.write_json(paths.settings(stage), {"code": hashes[stage], **own.get(stage, {})})
    dropped.clear(p.methods)


if __name__ == "__main__":
    if "torch" not in sys.modules:  # where it is, this is the second start
        dropped.note()
    without_torch.run(main, "stages.settings")
