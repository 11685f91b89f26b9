"""A setting that cannot work stops the run before any image is encoded."""

import pytest
import toy
from project import FEATURES, Project

from czsl.backbones.image import ImageTower
from czsl.errors import CzslError


@pytest.fixture
def no_images(monkeypatch):
    monkeypatch.setattr(ImageTower, "forward", lambda *_: pytest.fail("An image was encoded."))


@pytest.mark.parametrize("stage", ["text_features", "image_features"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cofad.eta": 5}, "at most 4 clusters"),
        ({"tuning": "adapters", "adapters.blocks": 5}, r"adapters\.blocks is 5, but .* has 4"),
        ({"dpjl.attention_heads": 5}, "attention_heads should divide 32"),
        ({"tuning": "adapters", "backbone": "resnet"}, "cannot take adapters"),
    ],
)
def test_the_features_are_not_started(project, no_images, stage, changes, message, tmp_path):
    if "backbone" in changes:
        changes = changes | {"backbone": toy.write_towers(tmp_path, changes["backbone"])}
    with pytest.raises(CzslError, match=message):
        project.set(changes).stages(stage)


def test_one_method_does_not_train_adapters_before_another_fails(project, no_images):
    with pytest.raises(CzslError, match="attention_heads should divide"):
        project.set({"tuning": "adapters", "dpjl.attention_heads": 5}).fit("cofad")


def test_a_change_after_the_features_are_made_is_checked_too(project):
    with pytest.raises(CzslError, match="attention_heads should divide"):
        project.set({"dpjl.attention_heads": 5}).fit("dpjl")


@pytest.mark.parametrize("kind", ["swin", "open_clip"])
def test_a_size_that_the_tower_cannot_take_is_named(project, kind, tmp_path):
    name = (
        toy.write_towers(tmp_path, kind)
        if kind == "swin"
        else toy.write_clip(tmp_path, vision={"patch_size": 32})
    )
    with pytest.raises(CzslError, match=r"16 pixels.*features\.image_size"):
        project.set({"backbone": name, "features.image_size": 16}).stages("image_features")


def test_labels_that_the_tokenizer_reads_alike_are_named(project, tmp_path, capsys):
    path = project / "data/split/vocabulary.json"
    path.write_text(path.read_text().replace('"red"', '"A+"').replace('"blue"', '"A-"'))
    project.stages("text_features")
    assert "same text" not in capsys.readouterr().err
    project.set({"backbone": toy.write_dual_encoder(tmp_path, "siglip")}).stages("text_features")
    assert "\n  'A-' and 'A+'\n" in capsys.readouterr().err


def test_a_setting_that_is_not_used_stops_nothing(project):
    unused = {"cofad.eta": 5, "adapters.blocks": 5, "dpjl.attention_heads": 5}
    project.set({**unused, "methods": ["dpjl"], "dpjl.text_decomposition": "mlp"})
    assert project.stages(*FEATURES).fit("dpjl").metrics("dpjl")["val"]["closed"]["auc"] > 0


def test_a_name_that_gives_no_token_cannot_be_learned(toy_params, own_photos, no_images, tmp_path):
    table = own_photos / "labels.csv"
    table.write_text(table.read_text().replace(",red,", ",?!,"))
    changes = {"tuning": "prompts", "datasets.custom.source": str(own_photos)}
    changes["backbone"] = toy.write_dual_encoder(tmp_path / "siglip", "siglip")
    with pytest.raises(CzslError, match=r"no word in the label '\?!'"):
        Project(tmp_path / "project").set(toy_params | changes).stages(*FEATURES)


@pytest.mark.slow
def test_through_dvc(toy_params, tmp_path):
    project = Project(tmp_path).set(toy_params).with_dvc()
    output = project.run("dvc", "exp", "run", "-S", "dpjl.attention_heads=5", ok=False)
    assert "should divide 32" in output
    assert [own.name for own in (project / "data/store/features").iterdir()] == ["photos"]


def test_names_that_are_mostly_alike_stop_all_but_a_method_that_reads_no_text(project, tmp_path):
    for name in ("vocabulary", "manifest"):
        path = project / f"data/split/{name}.json"
        text = path.read_text().replace('"red"', '"红"').replace('"blue"', '"蓝"')
        path.write_text(text.replace('"green"', '"绿"'), "utf-8")
    project.set({"backbone": toy.write_towers(tmp_path / "towers"), "methods": ["probe", "cofad"]})
    for stage in ("text_features", "image_features"):
        with pytest.raises(CzslError, match=r"(?s)'蓝' and '绿' and '红'.*multilingual.*of cofad"):
            project.stages(stage)
    project.set({"methods": ["probe"]}).stages(*FEATURES[2:]).fit("probe")
    with pytest.raises(CzslError, match="same text"):
        project.fit("fusion")
