"""`czsl upgrade`, on the projects that each release's own `czsl init` made."""

import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from project import ROOT, Project, stages_run

from czsl.config import params, paths
from czsl.config.schema import flatten
from czsl.data.manifest import Manifest
from czsl.data.splits import drawn_splits
from czsl.errors import CzslError
from czsl.projects import scaffold, upgrade

EDITS = {
    "format_version: 1": "# Our shop, since 2024\nformat_version: 1",
    "dataset: shapes": "dataset: custom",
    "fuzziness: 2.0  # f of": "fuzziness: 1.5  # softer # f of",
    "  kl_weight: 1.0": "  # 2 was worse\n  kl_weight: 1e-05",
    "source: data/custom": "source: '/photos/été #1'",
    "      attributes: 16": "      # as published\n      attributes: 16",
}
OWN_BLOCK = "\nmine:  # Adam\n  dropout: 0.1  # tried 0.5\n# The end\n"
METHOD = """\
from czsl.layers import extra
from czsl.methods import MethodParams, PairPrompts
from czsl.schema import Dropout


class MineParams(MethodParams):
    dropout: Dropout = extra.DROPOUT


class Mine(PairPrompts):
    Params, mode = MineParams, "frozen"


METHOD = Mine
"""


@pytest.fixture(params=["format-1", "format-2"])
def old(request, tmp_path):
    fixtures = ROOT / "tests/fixtures" / request.param
    with tarfile.open(fixtures / "init.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    shutil.copytree(fixtures / "project/data/split", tmp_path / "old/data/split")
    return Project(tmp_path / "old")


def edit(path, changes):
    text = path.read_text()
    assert all(before in text for before in changes)
    for before, after in changes.items():
        text = text.replace(before, after, 1)
    path.write_text(text)


def snapshot(project):
    return {file: file.read_bytes() for file in project.folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_an_untouched_project_becomes_a_thin_one(old, end):
    for file, content in snapshot(old).items():
        file.write_bytes(content.replace(b"\n", end))
    before = snapshot(old)
    assert "remove czsl" in old.run("czsl", "upgrade", "--dry-run") and snapshot(old) == before
    old.run("czsl", "upgrade")
    found = {file.relative_to(old.folder) for file in snapshot(old) if "split" not in file.parts}
    assert found == {*scaffold.files(), Path("drawn-split.csv")}
    assert (old / "dvc.yaml").read_text() == (ROOT / "dvc.yaml").read_text()
    assert "docs/" not in (old / "params.yaml").read_text()
    assert old.run("czsl", "upgrade") == "The project is up to date.\n"


def test_values_and_comments_are_kept(old):
    edit(path := old / "params.yaml", EDITS)
    path.write_text(path.read_text() + OWN_BLOCK)
    before = flatten(yaml.safe_load(path.read_text()))
    text = (old.upgraded() / "params.yaml").read_text()
    after = flatten(yaml.safe_load(text))
    for key in (key for key in before if after.get(key, "gone") != before[key]):
        assert key == "format_version" or (".split." in key and key not in after)
    for comment in (
        "\n# Our shop, since 2024\n",
        "  fuzziness: 1.5  # softer # f of",
        "\n  # 2 was worse\n  kl_weight: 1e-05",
        "\n  # as published\n  ut-zappos:",
        "\nmine:  # Adam\n  dropout: 0.1  # tried 0.5\n# The end\n",
    ):
        assert comment in text


def test_what_a_missing_key_meant_is_written_down(old):
    content = yaml.safe_load((old / "params.yaml").read_text())
    del content["fusion"], content["backbones"], content["datasets"]["cgqa"]["lr"]
    content["datasets"]["custom"]["split"].pop("rule", None)
    (old / "params.yaml").write_text(yaml.safe_dump(content | {"dataset": "custom"}))
    old.run("czsl", "upgrade")
    p = params.load(old / "params.yaml")
    assert (p.datasets.cgqa.lr, "dinov2-minilm" in p.backbones) == (5e-4, False)
    assert params.method_block("fusion", old / "params.yaml")["experts"] == [
        "words",
        "layers",
        "gaussian",
    ]
    kept = drawn_splits.read(old / "drawn-split.csv", p.datasets.custom.split).splits
    splits = Manifest.read(old / "data/split/manifest.json").splits.values()
    assert kept == {file: index for index, split in enumerate(splits) for file in split.hashes}


@pytest.mark.parametrize(
    "name", ["czsl/methods/cofad.py", "stages/mine.py", "dvc.yaml", "czsl/studies/mine.yaml"]
)
def test_it_stops_before_it_would_lose_an_edit(old, name):
    with (old / name).open("a") as file:
        file.write("# mine\n")
    before = snapshot(old)
    with pytest.raises(CzslError, match=f"nothing was changed:\n  {name}\n"):
        old.upgraded()
    assert snapshot(old) == before


def test_edited_counts_stop_it_too(old):
    edit(old / "params.yaml", {"attributes: 16": "attributes: 4"})
    with pytest.raises(CzslError, match=r"datasets\.ut-zappos\.split"):
        old.upgraded()


@pytest.fixture
def thin(tmp_path):
    """A project of format 3, which holds no code of czsl's."""
    with tarfile.open(ROOT / "tests/fixtures/format-3/init.tar.xz") as archive:
        archive.extractall(tmp_path / "thin", filter="data")
    return Project(tmp_path / "thin")


def test_a_thin_project_is_told_to_upgrade_and_then_runs(thin, toy_params):
    edit(thin / "params.yaml", {"  kl_weight: 1.0": "  # 2 was worse\n  kl_weight: 0.5"})
    before = flatten(thin.params())
    thin.run("git", "init", "--quiet")
    assert "Run `czsl upgrade`" in thin.commit().run("dvc", "repro", ok=False)
    after = flatten(thin.upgraded().params())
    assert {key for key in before if before[key] != after[key]} == {"needs_czsl"}
    text, current = (thin / "params.yaml").read_text(), scaffold.files()
    assert text.count("#") == current.pop(paths.PARAMS).count("#") + 1 and "2 was worse" in text
    assert {file: (thin / file).read_text() for file in current} == current
    thin.set(toy_params | {"methods": ["baseline"]}).commit()
    assert "evaluate@baseline" in stages_run(thin.run("dvc", "repro"))


def test_an_outdated_pipeline_beside_current_params_is_updated(thin):
    shutil.copy(ROOT / "params.yaml", thin.folder)
    assert (thin.upgraded() / "dvc.yaml").read_text() == (ROOT / "dvc.yaml").read_text()


def test_refitted_models_are_copied_out_of_dvcs_reach(thin):
    model = ROOT / "tests/fixtures/format-3/models/refitted"
    shutil.copytree(model, thin / "data/final/fusion")
    (thin / "dvc.lock").write_text("stages: {refit: {cmd: python -m stages.refit}}")
    copy = thin.upgraded() / "data/final-before-upgrade/fusion/model.json"
    assert copy.read_bytes() == (model / "model.json").read_bytes()


def test_a_stage_of_the_users_own_is_never_lost(thin):
    own = "  mine: {cmd: echo}\n"
    (thin / "dvc.yaml").write_text((thin / "dvc.yaml").read_text() + own)
    with pytest.raises(CzslError, match=r"nothing was changed:\n  dvc\.yaml\n"):
        thin.upgraded()
    (thin / "dvc.yaml").write_text((ROOT / "dvc.yaml").read_text() + own)
    assert (thin.upgraded() / "dvc.yaml").read_text().endswith(own)


def test_in_a_clone_only_the_params_change(tmp_path):
    clone = Project(tmp_path).with_source()
    for name in ("pyproject.toml", "tests/fixtures/format-2/project/params.yaml"):
        shutil.copy(ROOT / name, tmp_path)
    before, after = snapshot(clone), snapshot(clone.upgraded())
    assert [file.name for file in before | after if before.get(file) != after.get(file)] == [
        "params.yaml"
    ]


def test_an_added_method_runs_afterwards(old, toy_params):
    (old / "czsl/methods/mine.py").write_text(METHOD)
    (old / "czsl/layers/extra.py").write_text("DROPOUT = 0.2\n")
    with (old / ".gitignore").open("a") as ignored, (old / "params.yaml").open("a") as values:
        ignored.write("/notes\n")
        values.write(OWN_BLOCK)
    old.run("git", "init", "--quiet")
    old.commit().upgraded().set(toy_params | {"methods": ["mine"]}).commit()
    assert "evaluate@mine" in stages_run(old.run("dvc", "repro"))
    assert old.json("data/models/mine/model.json")["settings"]["params"] == {"dropout": 0.1}
    assert "/notes\n" in (old / ".gitignore").read_text()


def test_an_upgrade_that_is_killed_at_any_step_can_be_run_again(old, monkeypatch, tmp_path):
    (old / "czsl/methods/mine.py").write_text(METHOD)
    (old / "czsl/layers/extra.py").write_text("DROPOUT = 0.2\n")
    content = yaml.safe_load((old / "params.yaml").read_text())
    (old / "params.yaml").write_text(yaml.safe_dump(content | {"methods": ["mine"]}))
    whole = Project(shutil.copytree(old.folder, tmp_path / "whole")).upgraded()

    def killed_at_once(step):
        """Return a version of `step` after which the process dies."""

        def run(*arguments, **options):
            step(*arguments, **options)
            raise KeyboardInterrupt

        return run

    with monkeypatch.context() as patch:
        patch.setattr(upgrade, "write_text", killed_at_once(upgrade.write_text))
        patch.setattr(Path, "rename", killed_at_once(Path.rename))
        for _ in range(20):
            with suppress(KeyboardInterrupt):
                old.upgraded()
    files = [
        {f.relative_to(x.folder): text for f, text in snapshot(x).items()} for x in (old, whole)
    ]
    assert files[0] == files[1] and Path("methods/_extra.py") in files[0]
