import re

import pytest
import yaml
from dvc.utils.hydra import apply_overrides
from project import ROOT, Project

from czsl import methods
from czsl.config import method_files, params
from czsl.errors import CzslError
from czsl.pipeline.settings import resolve_all
from czsl.projects import scaffold


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("cofad.eta", 0, "cofad.eta is 0, but should be 'auto' or greater than or equal to 1"),
        ("cofad.eta", "abc", "cofad.eta is 'abc', but should be 'auto' or a valid integer"),
        ("cofad.eta", True, "cofad.eta is True"),
        ("cofad.fuzziness", 1, "cofad.fuzziness is 1, but should be greater than 1"),
        ("cofad.train.lr", float("nan"), "cofad.train.lr is nan"),
        ("cofad.train.epoch", 3, "cofad.train.epoch is not a known key; use one of: epochs, lr"),
        ("cofad", 3, "should be a block of keys"),
        ("dataset", "zappos", "dataset is 'zappos', but should be 'shapes', 'ut-zappos'"),
        ("methods", ["cofad", "cofda"], "baseline, cams, cofad"),
        (
            "datasets.ut-zappos.etta",
            1,
            "datasets.ut-zappos.etta is not a known key; use one of: backbone",
        ),
        ("backbones.dinov2-minilm.rate", 1, "rate is not a known key; use one of: epochs, lr"),
        ("dpjl.scorring", "log", "kl_weight, dropout, train, alpha, scoring"),
        ("datasets.shapes.eta", 0, "datasets.shapes.eta is 0, but should be greater"),
        ("datasets.shapes.eta", "auto", "datasets.shapes.eta is 'auto'"),
        ("refit", ["probe"], "only methods that are in `methods`"),
        ("datasets.custom.columns.colour", "x", "use one of: image, attribute, object"),
        ("datasets.custom.split.rule", "random", "rule is not a known key"),
        ("needs_czsl", "99.0", "needs_czsl is '99.0', but this is czsl 0."),
        ("format_version", 1, "Run `czsl upgrade`"),
        ("sead", 1, "sead is not a known key"),
        ("format_version", 4, "format_version is 4"),
    ],
)
def test_a_bad_value_names_its_key_and_what_is_allowed(key, value, message, tmp_path):
    with pytest.raises(CzslError, match=re.escape(message)):
        Project(tmp_path).set({key: value}).stages()
    assert {path.name for path in tmp_path.glob("data/*")} <= {"fingerprints", "config"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"dataset": "cgqa"}, (8, 5e-5, 32)),
        ({"dataset": "ut-zappos", "tuning": "adapters"}, (4, 5e-4, 16)),
        ({"dataset": "ut-zappos", "datasets.ut-zappos.heads": {"batch_size": 99}}, (4, 5e-4, 99)),
        (
            {"dataset": "cgqa", "backbone": "dinov2-minilm", "backbones.dinov2-minilm.lr": 0.1},
            (8, 0.1, 64),
        ),
        ({"cofad.eta": 3, "cofad.train.lr": "1e-05"}, (3, 1e-5, 32)),
    ],
)
def test_auto_is_resolved_and_recorded(changes, expected, tmp_path):
    project = Project(tmp_path).set(changes).stages()
    found = project.json("data/config/cofad/train.json")["params"]
    assert (found["eta"], found["train"]["lr"], found["train"]["batch_size"]) == expected


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [("log", 8, 256)] * 2),
        ({"tuning": "prompts"}, [("paper", 20, 16)] * 2),
        (
            {"dpjl.follow": "authors", "cofad.train.epochs": 2},
            [("log", 2, 256), ("released", 8, 256)],
        ),
    ],
)
def test_only_heads_departs_from_the_papers_rules_and_schedule(changes, expected, tmp_path):
    project = Project(tmp_path).set(
        {"dataset": "ut-zappos", "methods": ["cofad", "dpjl"]} | changes
    )
    resolved = resolve_all(project / "params.yaml").values()
    assert [(s.scoring, t.train.epochs, t.train.batch_size) for t, s in resolved] == expected


def test_new_projects_start_from_the_shipped_params():
    assert scaffold.DEFAULT_PARAMS.read_text() == (ROOT / "params.yaml").read_text()


def test_the_first_screen_has_what_a_newcomer_sets():
    screen = yaml.safe_load("".join((ROOT / "params.yaml").read_text().splitlines(True)[:24]))
    assert {"dataset", "methods", "refit", "backbone"} < screen.keys()
    assert {"source", "columns"} <= screen["datasets"]["custom"].keys()


def test_a_presets_image_size_goes_with_its_backbone(tmp_path):
    project = Project(tmp_path).set({"datasets.shapes.image_size": 112})
    assert params.load(project / "params.yaml").image_size == 112
    assert params.load(project.set({"backbone": "siglip-b-16"}) / "params.yaml").image_size is None


def test_a_preset_without_eta_keeps_its_default(tmp_path):
    project = Project(tmp_path).set({"datasets.shapes": {"backbone": "dinov2-minilm"}}).stages()
    assert project.json("data/config/cofad/clusters.json")["params"]["eta"] == 4


@pytest.mark.parametrize("setting", ["cofad.eta=3", "seed=7", "dpjl.train.lr=0.003"])
def test_a_setting_changes_one_line(setting, tmp_path):
    path = Project(tmp_path) / "params.yaml"
    before = path.read_text().splitlines()
    apply_overrides(path, [setting])
    assert sum(a != b for a, b in zip(before, path.read_text().splitlines(), strict=True)) == 1


@pytest.mark.parametrize("name", sorted(set(method_files.names()) - {"baseline"}))
def test_a_shipped_block_shows_all_of_its_defaults(name):
    """`dvc exp run -S` refuses a key that the file lacks."""
    method = methods.get(name)
    defaults = method.Params().model_dump() | method.ScoringParams().model_dump()
    assert yaml.safe_load((ROOT / "params.yaml").read_text())[name] == defaults


@pytest.mark.parametrize(
    "settings",
    [
        ("refit=[fusion]", "refit=[]"),
        ("datasets.custom.columns.tags=[tone]", "datasets.custom.columns.tags=[]"),
        ("compute.cluster={nodes: 2, time: '4:00:00'}", "compute.cluster=null"),
    ],
)
def test_a_list_can_be_filled_and_emptied_again(settings, tmp_path):
    """DVC writes broken YAML for an empty list that has a comment beside it."""
    path = Project(tmp_path) / "params.yaml"
    found = [apply_overrides(path, [setting]) or params.load(path) for setting in settings]
    assert found[0] != found[1] == params.load(ROOT / "params.yaml")
