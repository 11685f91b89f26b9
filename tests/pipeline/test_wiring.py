"""The code hashes, and dvc.yaml against them."""

import contextlib
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import grimp
import pytest
import yaml
from project import ROOT, Project, run

from czsl.errors import CzslError
from czsl.formats import artifacts
from czsl.pipeline import code_hashes
from czsl.pipeline.code_hashes import CodeHasher

STAGES = {
    name: s.get("do", s)
    for name, s in yaml.safe_load((ROOT / "dvc.yaml").read_text())["stages"].items()
}
LATER = [name for name in STAGES if name != "fingerprint"]
METHODS = ["cofad", "dpjl"]


@pytest.fixture(scope="module")
def graph():
    """The imports, without those of the modules that cannot change a result."""
    graph = grimp.build_graph("czsl", "stages", cache_dir=None)
    for module in code_hashes.NO_EFFECT:
        for importer in graph.find_modules_that_directly_import(module):
            graph.remove_import(importer=importer, imported=module)
    return graph


@pytest.mark.parametrize("stage", LATER)
def test_a_stage_depends_on_the_hash_of_all_that_it_imports_and_names_no_source(stage, graph):
    deps = STAGES[stage]["deps"]
    assert deps[0] in (f"data/fingerprints/{stage}{end}.json" for end in ("", "-${item}"))
    assert not [dep for dep in deps if dep.startswith(("czsl", "stages", "data/timings"))]
    modules = {f"stages.{stage}"} | graph.find_upstream_modules(f"stages.{stage}")
    files = CodeHasher().closure([f"stages.{stage}"])
    found = {".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files}
    assert modules <= {name.removesuffix(".__init__") for name in found}
    assert {name for name in found if not name.endswith("__init__")} <= modules


def test_every_module_that_is_said_to_have_no_effect_exists():
    assert all(map(importlib.util.find_spec, code_hashes.NO_EFFECT))


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for name in ("czsl", "stages"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    return Project(folder).folder


@pytest.fixture
def changed(source, monkeypatch):
    """Edit a copy of the source, and return the stages whose hash that changes."""
    monkeypatch.chdir(source)
    originals = {}

    def edit(file, change):
        before, path = CodeHasher(source).of_pipeline(METHODS, ["dpjl"]), source / file
        text = path.read_text() if path.exists() else None
        originals.setdefault(path, text)
        path.parent.mkdir(exist_ok=True)
        path.write_text(change(text or ""), newline="")
        after = CodeHasher(source).of_pipeline(METHODS, ["dpjl"])
        return {"@".join(filter(None, key)) for key in before if before[key] != after[key]}

    yield edit
    for path, text in originals.items():
        path.unlink() if text is None else path.write_text(text)


def of(*methods):
    stages = {f"{stage}@{m}" for stage in ("configure", "train", "evaluate") for m in methods}
    return stages | {"refit_train@dpjl"}


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("czsl/methods/dpjl.py", of("dpjl")),
        ("czsl/layers/composition.py", of("dpjl")),
        ("czsl/layers/decomposition.py", of("cofad", "dpjl")),
        ("czsl/training/loop.py", {"train@cofad", "train@dpjl", "refit_train@dpjl"}),
        ("czsl/data/labels/workbook.py", {"split"}),
        ("czsl/__init__.py", set()),
        ("czsl/errors.py", set()),
        ("czsl/projects/releases.json", {"report"}),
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


CODE = '''
import sys

LIMIT_ADVICE = "Lower it."


def limit(x):
    """The gist."""
    if x > 1:
        raise CzslError(f"{x} is too large. {LIMIT_ADVICE}")
    warn("Nearly.")
    return f"a photo of {x}."
'''


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("The gist", "The essence", False),
        ("import sys\n", "import sys  # why\n\n\n", False),
        ('f"a photo of {x}."', "f'a photo of {x}.'", False),
        ("\n", "\r\n", False),
        ("{x} is too large. {LIMIT_ADVICE}", "Sadly, {x} is huge. {LIMIT_ADVICE} Sorry.", False),
        ("Lower it.", "Make it smaller.", False),
        ("Nearly.", "Almost.", False),
        ("x > 1", "x > 2", True),
        ("a photo", "a picture", True),
        ('warn("Nearly.")', "warn(x.pop())", True),
    ],
)
def test_only_the_meaning_of_code_counts(changed, old, new, counts):
    assert old in CODE
    changed("czsl/methods/dpjl.py", lambda text: text + CODE)
    found = changed("czsl/methods/dpjl.py", lambda text: text.replace(CODE, CODE.replace(old, new)))
    assert found == (of("dpjl") if counts else set())


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("from methods._layers import K", "methods/_layers.py"),
        ("from methods import _layers", "methods/_layers.py"),
        ("from . import _layers", "methods/_layers.py"),
        ("import toolbox", "toolbox.py"),
    ],
)
def test_a_file_of_the_project_counts_however_it_is_imported(changed, line, file):
    changed("czsl/methods/dpjl.py", lambda text: f"{text}\n{line}\n")
    changed(file, lambda _: "K = 1")
    assert changed(file, lambda _: "K = 2") == of("dpjl")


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
            "czsl.cli, stages.fingerprint, stages.download, stages.split, stages.graph, "
            "stages.clusters, "
            "stages.align, stages.report",
            "torch",
        ),
        (
            "stages.train, stages.evaluate",
            "open_clip transformers torchvision dvc czsl.data.labels",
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
    "evaluate": {Path("data/features/images")},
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
            takes_method = "item" in stage["cmd"]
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
