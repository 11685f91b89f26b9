"""The code hashes, and dvc.yaml against them."""

import shutil
from pathlib import Path

import grimp
import pytest
import yaml
from project import ROOT, run

from czsl import code_hashes
from czsl.errors import CzslError
from czsl.params import method_names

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
        ("czsl/prediction/predictor.py", set()),
        ("czsl/methods/new.py", set()),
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
            "stages.align, stages.report, stages.settings",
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


def imported_by(project, stage):
    """What the process has imported when it ends."""
    program = "import runpy, sys; runpy.run_module(sys.argv.pop(1), run_name='__main__')"
    return project.run("python", "-c", f"{program}; print(*sys.modules)", *stage.split()).split()


def test_settings_needs_no_torch_and_training_no_compiler(project):
    project.set({"methods": method_names()}).stages("clusters").with_dvc()
    expected = {file: file.read_bytes() for file in project.folder.glob("data/settings/**/*.json")}
    shutil.rmtree(project / "data/settings")
    modules = imported_by(project, "stages.settings")
    assert "czsl.methods.dpjl" in modules and "torch._C" not in modules
    assert {file: file.read_bytes() for file in expected} == expected
    modules = imported_by(project, "stages.train cofad")
    assert "torch._C" in modules and "torch._dynamo" not in modules


def test_settings_falls_back_on_torch_for_a_method_that_computes_on_import(project):
    path = project.with_dvc() / "czsl/methods/cofad.py"
    path.write_text(path.read_text().replace("Dropout = 0.5", "Dropout = 1 / torch.pi"))
    project.set({"cofad": {}}).run("python", "-m", "stages.settings")
    settings = project.json("data/settings/train/cofad.json")["settings"]
    assert settings["params"]["dropout"] == pytest.approx(0.31831, abs=1e-5)
    output = project.set({"cofad.eta": 0}).run("python", "-m", "stages.settings", ok=False)
    assert output.count("cofad.eta is 0") == 1
