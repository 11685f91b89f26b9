import re

import pytest
import yaml
from project import ROOT, Project

from czsl import methods, params
from czsl.errors import CzslError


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
        ("methods", ["cofad", "cofda"], "some of: baseline, cofad"),
        (
            "datasets.ut-zappos.etta",
            1,
            "datasets.ut-zappos.etta is not a known key; use one of: backbone",
        ),
        ("backbones.dinov2-minilm.rate", 1, "rate is not a known key; use one of: lr"),
        ("sead", 1, "sead is not a known key"),
        ("format_version", 2, "format_version is 2"),
    ],
)
def test_a_bad_value_names_its_key_and_what_is_allowed(key, value, message, tmp_path):
    with pytest.raises(CzslError, match=re.escape(message)):
        Project(tmp_path).set({key: value}).stages("settings cofad")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"dataset": "cgqa"}, (8, 5e-5, 32)),
        ({"dataset": "ut-zappos"}, (4, 5e-4, 16)),
        (
            {"dataset": "cgqa", "backbone": "dinov2-minilm", "backbones.dinov2-minilm.lr": 0.1},
            (8, 0.1, 64),
        ),
        ({"cofad.eta": 3, "cofad.train.lr": "1e-05"}, (3, 1e-5, 64)),
    ],
)
def test_auto_is_resolved_and_recorded(changes, expected, tmp_path):
    project = Project(tmp_path).set(changes).stages("settings cofad")
    found = project.json("data/inputs/cofad/settings.json")["params"]
    assert (found["eta"], found["train"]["lr"], found["train"]["batch_size"]) == expected


def test_a_presets_image_size_goes_with_its_backbone(tmp_path):
    assert params.load(ROOT / "params.yaml").image_size == 112
    assert (
        params.load(Project(tmp_path).set({"backbone": "clip-vit-b-32"}) / "params.yaml").image_size
        is None
    )


def test_every_key_has_a_comment():
    lines = (ROOT / "params.yaml").read_text().splitlines()
    assert [line for line in lines if re.match(r"\s*[\w-]+:", line) and "  # " not in line] == []


@pytest.mark.parametrize("name", params.method_names())
def test_a_methods_block_shows_all_of_its_defaults(name):
    assert (
        yaml.safe_load((ROOT / "params.yaml").read_text())[name]
        == methods.get(name).Params().model_dump()
    )
