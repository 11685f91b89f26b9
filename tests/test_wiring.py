"""dvc.yaml against the code."""

from pathlib import Path

import grimp
import pytest
import yaml
from project import ROOT, run

from czsl.params import method_names

STAGES = {
    name: s.get("do", s)
    for name, s in yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"].items()
}


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("czsl", "stages", exclude_type_checking_imports=True, cache_dir=None)


@pytest.mark.parametrize("stage", STAGES)
def test_deps_are_the_stages_imports(stage, graph):
    for method in method_names() if "${item}" in STAGES[stage]["cmd"] else [None]:
        modules = {f"stages.{stage}", *([f"czsl.methods.{method}"] if method else [])}
        if stage != "settings":  # which checks a method's params and runs none of its layers
            modules |= set().union(*map(graph.find_upstream_modules, modules))
        modules |= graph.find_upstream_modules(f"stages.{stage}")
        if "czsl.backbones.loading" in modules:  # which imports a family by its name
            families = graph.find_children("czsl.backbones.families")
            modules |= families.union(*map(graph.find_upstream_modules, families))
        modules |= {"czsl", *(m.rpartition(".")[0] for m in modules if m.count(".") >= 2)}
        places = [Path(*module.split(".")) for module in modules]
        files = {p / "__init__.py" if (ROOT / p).is_dir() else p.with_suffix(".py") for p in places}
        deps = [Path(dep.replace("${item}", str(method))) for dep in STAGES[stage]["deps"]]
        assert [file for file in files if not any(file.is_relative_to(dep) for dep in deps)] == []
        assert [dep for dep in deps if dep.suffix == ".py" and dep not in files] == []


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        (
            "czsl.cli, stages.download, stages.split, stages.graph, stages.clusters, "
            "stages.align, stages.report",
            "torch",
        ),
        (
            "stages.settings, stages.train, stages.evaluate",
            "open_clip transformers torchvision dvc",
        ),
    ],
)
def test_light_code_leaves_heavy_libraries_alone(modules, absent):
    loaded = run("python", "-c", f"import sys, {modules}; print(*sys.modules)", cwd=ROOT).split()
    assert set(absent.split()).isdisjoint(loaded)
