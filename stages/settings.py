"""Check the params, and write one small file for each later stage, with the hash of its code."""

from typing import Any

from czsl import artifacts, code_hashes, params, paths
from czsl.graph import feasibility_file
from czsl.graph.clustering import Clustering
from czsl.pipeline import dropped, without_torch


def main() -> None:
    from czsl.pipeline.settings import resolve_all  # after the stand-ins for torch are in place

    p, own = params.load(), dict[str, dict[str, Any]]()
    hashes, evaluation = code_hashes.stages(p.methods), p.evaluation.model_dump()
    evaluation["feasibility"] = feasibility_file.identity(feasibility_file.locate(p))
    for method, (settings, scoring) in resolve_all().items():
        own[f"train/{method}"] = {"settings": settings.model_dump()}
        own[f"evaluate/{method}"] = {"scoring": scoring.model_dump(), "evaluation": evaluation}
        if isinstance(settings.params, Clustering):
            options = settings.params.model_dump(include=set(Clustering.model_fields))
            own.setdefault("clusters", {})[method] = {**options, "seed": p.seed}
            own[f"train/{method}"]["inputs"] = hashes["graph"], hashes["clusters"]
    if p.dataset == "custom":  # dvc.yaml cannot name `columns`, which older params files lack
        from czsl.datasets import contents

        own["split"] = {
            "columns": p.datasets.custom.columns.model_dump(exclude_none=True),
            "contents": contents.last_known(paths.project_root() / p.datasets.custom.source),
        }
    own["refit"] = {
        "methods": {
            m: [(hashes[s], own[s]) for s in (f"train/{m}", f"evaluate/{m}")] for m in p.refit
        }
    }
    if p.photos_per_pair != "all":
        own["align"] = {"photos_per_pair": p.photos_per_pair, "seed": p.seed}
    for stage in hashes.keys() - {"settings"}:
        artifacts.write_json(paths.settings(stage), {"code": hashes[stage], **own.get(stage, {})})
    dropped.clear(p.methods)
    dropped.note(p.methods)


if __name__ == "__main__":
    without_torch.run(main, "stages.settings")
