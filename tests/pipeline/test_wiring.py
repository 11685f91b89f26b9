"""The code hashes, and dvc.yaml against them."""

import contextlib
import importlib
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import grimp
import pytest
import yaml
from project import ROOT, Project, run

from czsl.config import paths
from czsl.errors import CzslError
from czsl.formats import artifacts
from czsl.pipeline import code_hashes

STAGES = {
    name: s.get("do", s)
    for name, s in yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"].items()
}
LATER = [name for name in STAGES if name != "settings"]
METHODS = ["cofad", "dpjl"]


@pytest.fixture(scope="module")
def graph():
    return grimp.build_graph("czsl", "stages", cache_dir=None)


@pytest.mark.parametrize("stage", LATER)
def test_a_stage_depends_on_the_hash_of_all_that_it_imports_and_names_no_source(stage, graph):
    deps = STAGES[stage]["deps"]
    assert deps[0] in (f"data/settings/{stage}.json", f"data/settings/{stage}/${{item}}.json")
    assert not [dep for dep in deps if dep.startswith(("czsl", "stages", "data/timings"))]
    modules = {f"stages.{stage}"} | graph.find_upstream_modules(f"stages.{stage}")
    modules |= graph.find_upstream_modules("stages")  # the package's own imports run first
    files = code_hashes.closure([f"stages.{stage}"], ("czsl", "stages"), ROOT)
    found = {".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files}
    assert modules <= {name.removesuffix(".__init__") for name in found}
    assert {name for name in found if not name.endswith("__init__")} <= modules


@pytest.fixture
def changed(tmp_path):
    """Edit a copy of the source, and return the stages whose hash that changes."""
    for folder in ("czsl", "stages"):
        shutil.copytree(ROOT / folder, tmp_path / folder)

    def edit(file, change):
        before, path = code_hashes.stages(METHODS, tmp_path), tmp_path / file
        path.write_text(change(path.read_text() if path.exists() else ""), newline="")
        after = code_hashes.stages(METHODS, tmp_path)
        return {stage for stage in before if before[stage] != after[stage]}

    return edit


def of(*methods):
    return {f"{stage}/{method}" for stage in ("train", "evaluate") for method in methods}


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("czsl/methods/dpjl.py", of("dpjl")),
        ("czsl/layers/composition.py", of("dpjl")),
        ("czsl/layers/decomposition.py", of("cofad", "dpjl")),
        ("czsl/training/loop.py", {"train/cofad", "train/dpjl", "refit_train"}),
        ("czsl/report/page.html.j2", {"report"}),
        ("czsl/report/explorer.js", {"report"}),
        ("czsl/serving/predictor.py", set()),
        ("czsl/methods/new.py", set()),
        ("czsl/cli.py", set()),
        ("czsl/methods/dpjl.py.orig", set()),
        ("czsl/methods/dpjl.py~", set()),
        ("czsl/methods/notes.md", set()),
        ("czsl/.DS_Store", set()),
    ],
)
def test_an_edit_changes_the_hashes_of_the_stages_that_import_it(changed, file, expected):
    assert changed(file, lambda text: f"{text}\nEDITED = 1\n") == expected


def test_only_the_meaning_of_shared_code_counts(changed):
    for old, new in [
        ("The gist of", "The essence of"),
        ("import sys\n", "import sys  # why\n\n\n"),
        ('"note: {message}"', "'note: {message}'"),
        ("\n", "\r\n"),
    ]:
        assert old in (ROOT / "czsl/errors.py").read_text()
        assert changed("czsl/errors.py", lambda text, o=old, n=new: text.replace(o, n)) == set()
    everything = set(code_hashes.stages(METHODS))
    assert changed("czsl/errors.py", lambda text: text.replace("note:", "Note:")) == everything


def test_each_family_of_backbones_counts(changed):
    for family in Path(ROOT, "czsl/backbones/families").glob("*.py"):
        found = changed(family.relative_to(ROOT), lambda text: f"{text}\nEDITED = 1\n")
        assert {"image_features", "text_features"} <= found


def test_relative_and_late_imports_are_followed(changed):
    changed("czsl/methods/dpjl.py", lambda text: f"{text}\ndef late():\n    from . import _own\n")
    assert changed("czsl/methods/_own.py", lambda _: "X = 1") == of("dpjl")
    with pytest.raises(CzslError, match=r"_own\.py, line 2, is not valid Python"):
        changed("czsl/methods/_own.py", lambda _: "X = 1\ndef")


@pytest.mark.parametrize(
    ("modules", "absent"),
    [
        (
            "czsl.cli, stages.download, stages.split, stages.graph, stages.clusters, "
            "stages.align, stages.report",
            "torch",
        ),
        (
            "stages.train, stages.evaluate",
            "open_clip transformers torchvision dvc",
        ),
    ],
)
def test_light_code_leaves_heavy_libraries_alone(modules, absent):
    loaded = run("python", "-c", f"import sys, {modules}; print(*sys.modules)", cwd=ROOT).split()
    assert set(absent.split()).isdisjoint(loaded)


# The training's timings pass into cost.json. As a dep, they would rerun every evaluation.
UNDECLARED = {"evaluate": "data/timings"}
# By a method that reads tokens, or has no adapters.
READ_ONLY_SOMETIMES = {
    "train": {Path("data/features/images")},
    "evaluate": {Path("data/source.json"), paths.IMAGE_FEATURES, Path("data/features/images")},
}


def test_each_stage_opens_only_its_deps_and_outs_and_reads_every_dep(toy_params, tagged, tmp_path):
    own = {
        "datasets.custom": yaml.safe_load((tagged / "params.yaml").read_text())["datasets"][
            "custom"
        ]
    }
    project, seen = (
        Project(tmp_path).set(toy_params | {"methods": ["cofad"], "refit": ["cofad"]} | own),
        set(),
    )

    def audit(event, arguments):
        if watching and event in ("open", "os.remove") and not isinstance(arguments[0], int):
            seen.add(Path(os.path.relpath(os.fsdecode(arguments[0]), tmp_path)))

    def opened(path, *rest, safe_open=artifacts.safe_open):  # which Python does not see
        seen.add(Path(os.path.relpath(path, tmp_path)))
        return safe_open(path, *rest)

    watching = [True]
    sys.addaudithook(audit)
    project.set({"tuning": "adapters", "cofad.train.epochs": 1})  # which reads the photos too
    with contextlib.chdir(tmp_path), mock.patch.object(artifacts, "safe_open", opened):
        for name, stage in STAGES.items():
            seen.clear()
            takes_method = "item" in stage["cmd"] or name == "refit_train"
            importlib.import_module(f"stages.{name}").main(*["cofad"] * takes_method)
            deps, outs = (
                paths_in(stage, *keys) for keys in (["deps"], ["outs", "metrics", "plots"])
            )
            free = [Path(p) for p in ("data/store", "data/scratch", UNDECLARED.get(name, "-"))]
            own = {p for p in seen if p.parts[0] in ("data", "metrics", "plots", "dvc.lock")}
            own = {p for p in own if not any(part.startswith(".") for part in p.parts)}
            assert not {p for p in own if not any(map(p.is_relative_to, deps + outs + free))}, name
            unread = {dep for dep in deps if not any(p.is_relative_to(dep) for p in seen)}
            assert unread <= READ_ONLY_SOMETIMES.get(name, set()), name
    watching.clear()


def paths_in(stage, *keys):
    entries = (entry for key in keys for entry in stage.get(key, []))
    names = (next(iter(entry)) if isinstance(entry, dict) else entry for entry in entries)
    return [Path(name.replace("${item}", "cofad")) for name in names]
