"""The ONNX bundle against the model that it was made from."""

import io
import json
import runpy
import shutil
import sys

import numpy as np
import pytest
import toy
from PIL import Image
from project import EVERY, FEATURES, Project, run
from samples import PHOTO, alike

import czsl
from czsl.backbones import loading
from czsl.data.photos import opening
from czsl.errors import CzslError
from czsl.formats import artifacts
from czsl.serving import bundle, standalone

# Runs a script where nothing but the standard library and the bundle's three can be imported.
ALONE = """
import runpy, sys
class Only:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, "numpy", "PIL", "onnxruntime"}:
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Only())
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


@pytest.fixture(scope="module")
def made(shop, once):
    return once("bundle", lambda folder: run("czsl", "bundle", shop / "data/final/fusion", folder))


def test_its_script_prints_what_predict_prints(shop, made, new_photos):
    assert {file.name for file in made.iterdir()} == {"model.onnx", "bundle.json", "predict.py"}
    assert b"site-packages" not in (made / "model.onnx").read_bytes()
    assert standalone.FORMAT_VERSION == artifacts.FORMAT_VERSION
    asked = new_photos, "--accept", "0.7", "--top-k", "2"
    found = json.loads(run(sys.executable, "-c", ALONE, made / "predict.py", *asked))
    assert alike(
        found, json.loads(run("czsl", "predict", shop / "data/final/fusion", *asked, "--json"))
    )
    assert {own["pair"]["accepted"] for own in found} == {True, False}


def test_it_finds_the_photos_that_predict_finds_under_links(shop, made, photos, tmp_path):
    shutil.copytree(photos / "images", tmp_path / "b", ignore=lambda _, names: names[2:])
    for link, target in (("a", "b"), ("b/loop", ".."), ("c", photos / "images"), ("d", "c")):
        (tmp_path / link).symlink_to(target)
    found, expected = (
        [own["image"] for own in json.loads(run(*command, tmp_path, "--json"))]
        for command in (
            ("python", made / "predict.py"),
            ("czsl", "predict", shop / "data/final/fusion"),
        )
    )
    assert found == expected and len(found) == 2 + 256


def test_its_script_names_a_bad_file_and_answers_for_the_rest(made, photos):
    asked = photos / "labels.csv", photos / "images/001.png"
    output = run(sys.executable, made / "predict.py", *asked, ok=False)
    assert len(json.JSONDecoder().raw_decode(output)[0]) == 1 and "labels.csv: " in output


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "CMYK", "I;16"])
def test_it_opens_images_as_czsl_does(made, mode):
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = 6
    picture = Image.fromarray(np.dstack([np.asarray(PHOTO), np.asarray(PHOTO)[..., 0]]))
    deep = Image.fromarray(np.asarray(picture.convert("L"), np.uint16) * 257)
    picture = deep if mode == "I;16" else picture.convert(mode)
    picture.save(file, "JPEG" if mode == "CMYK" else "PNG", exif=exif)
    found = runpy.run_path(made / "predict.py")["to_rgb"](Image.open(file))
    assert found.tobytes() == opening.decode(file.getvalue(), "").tobytes()


def test_it_reads_colour_profiles(made, tmp_path):
    with Image.open(toy.save_wide(PHOTO, tmp_path / "wide.png")) as wide:
        found = runpy.run_path(made / "predict.py")["to_rgb"](wide)
    assert np.abs(np.asarray(found, int) - PHOTO).max() <= 3


def resizes_alike(tower, made):
    script = standalone.Bundle(made)
    script.facts["geometry"] = json.loads(json.dumps(tower.geometry._asdict()))
    sizes = np.random.default_rng(0).integers(9, 400, (40, 2)).tolist()
    return all(script._fitted(p) == tower.resize(p) for p in map(PHOTO.resize, sizes))


def test_it_resizes_as_the_backbone_does(backbone, made):
    assert resizes_alike(backbone.image, made)


@pytest.mark.parametrize("size", [32, [32, 48]])
@pytest.mark.parametrize("mode", ["shortest", "longest", "squash"])
def test_it_knows_each_of_open_clips_ways_to_resize(mode, size, made, tmp_path):
    name, path = (
        toy.write_clip(tmp_path, vision={"image_size": size}),
        tmp_path / "open_clip_config.json",
    )
    own = {"resize_mode": mode, "fill_color": 0, "interpolation": "bilinear"}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"preprocess_cfg": own}))
    tower = loading.load(name).image
    assert tower.geometry.fit == mode and resizes_alike(tower, made)
    whole = loading.load(name, crop=False).image
    assert whole.geometry.fit != "shortest" and resizes_alike(whole, made)


def agrees(model, folder, photos):
    bundle.create(model, folder)
    files, script = sorted(photos.glob("images/*"))[::16], standalone.Bundle(folder)
    return alike([script.tag(file, 1) for file in files], czsl.load(model).tag(files, 1))


@pytest.mark.slow
@pytest.mark.parametrize(("method", "tuning"), EVERY)
def test_every_method_and_tuning(trained, new_photos, method, tuning, tmp_path):
    model = trained(method, tuning) / f"data/models/{method}"
    assert agrees(model, tmp_path / "bundle", new_photos)


@pytest.mark.slow
def test_every_backbone(toy_params, backbone_name, new_photos, tmp_path):
    own = {"backbone": backbone_name, "methods": ["probe"]}
    project = Project(tmp_path / "project").set(toy_params | own).stages(*FEATURES).fit("probe")
    assert agrees(project / "data/models/probe", tmp_path / "bundle", new_photos)


def test_a_bundle_that_differs_is_not_written_and_nothing_is_lost(
    shop, made, tmp_path, monkeypatch
):
    script, folder = tmp_path / "script.py", shutil.copytree(made, tmp_path / "bundle")
    script.write_text(
        bundle.SCRIPT.read_text().replace('how["resample"]), (left,', "0), (5 + left,")
    )
    monkeypatch.setattr(bundle, "SCRIPT", script)
    with pytest.raises(CzslError, match="differ from the model's"):
        bundle.create(shop / "data/models/fusion", folder)
    assert all(file.read_bytes() == (made / file.name).read_bytes() for file in folder.iterdir())
    with pytest.raises(CzslError, match="other than a bundle"):
        bundle.create(shop / "data/models/fusion", tmp_path)
    assert set(tmp_path.iterdir()) == {script, folder}


@pytest.mark.parametrize("name", ["predict.py", "bundle.json", "notes.txt"])
def test_a_bundle_that_a_person_has_changed_is_kept(shop, made, name, tmp_path):
    path = shutil.copytree(made, tmp_path / "bundle") / name
    path.touch()
    path.write_text(edited := path.read_text().replace("red", "tan") + "\n")
    with pytest.raises(CzslError, match="may hold your own changes"):
        bundle.create(shop / "data/models/fusion", path.parent)
    assert path.read_text() == edited
