"""These tests compare the ONNX bundle with the model that it was made from."""

import ast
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
from serving.exports import assert_onnx_has_every_operator, traced_bundle
from serving.in_process import run_czsl

import czsl
from czsl.backbones import engines, loading
from czsl.data.photos import opening
from czsl.errors import CzslError
from czsl.formats import artifacts
from czsl.serving import bundle, standalone

# This runs a script where nothing but the standard library and the bundle's three can be imported.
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
def exported(shop, once):
    """Return the folder of the refitted model's bundle, which is exported once for all tests."""
    return once("bundle", lambda folder: run_czsl("bundle", shop / "data/final/fusion", folder))


@pytest.fixture(scope="module")
def script_globals(tmp_path_factory):
    """Return what a bundle's script defines. That needs no export."""
    path = tmp_path_factory.mktemp("script") / "predict.py"
    path.write_text(bundle.script_source(), "utf-8")
    return runpy.run_path(path)


def test_its_script_prints_what_predict_prints(shop, exported, new_photos):
    assert {file.name for file in exported.iterdir()} == {"model.onnx", "bundle.json", "predict.py"}
    assert b"site-packages" not in (exported / "model.onnx").read_bytes()
    assert (exported / "predict.py").read_text("utf-8") == bundle.script_source()
    assert standalone.FORMAT_VERSION == artifacts.FORMAT_VERSION
    arguments = new_photos, "--accept", "0.7", "--top-k", "2"
    printed = run(sys.executable, "-c", ALONE, exported / "predict.py", *arguments, cold=True)
    entries = json.loads(printed)
    expected = json.loads(run_czsl("predict", shop / "data/final/fusion", *arguments, "--json"))
    assert alike(entries, expected)
    assert {entry["pair"]["accepted"] for entry in entries} == {True, False}


def test_the_modules_in_its_script_do_not_hide_each_others_names():
    names = []
    for statement in ast.parse(bundle.script_source()).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.Assign):
            names += [target.id for target in statement.targets if isinstance(target, ast.Name)]
    assert "accepted_columns" in names
    assert [name for name in names if names.count(name) > 1] == []


def test_it_finds_the_photos_that_predict_finds_under_links(shop, exported, photos, tmp_path):
    shutil.copytree(photos / "images", tmp_path / "b", ignore=lambda _, names: names[2:])
    for link, target in (("a", "b"), ("b/loop", ".."), ("c", photos / "images"), ("d", "c")):
        (tmp_path / link).symlink_to(target)
    by_script = run(sys.executable, exported / "predict.py", tmp_path, "--json", cold=True)
    by_czsl = run_czsl("predict", shop / "data/final/fusion", tmp_path, "--json")
    images = [entry["image"] for entry in json.loads(by_script)]
    assert images == [entry["image"] for entry in json.loads(by_czsl)]
    assert len(images) == 2 + 256


def test_its_script_names_a_bad_file_and_answers_for_the_rest(exported, photos):
    files = photos / "labels.csv", photos / "images/001.png"
    output = run(sys.executable, exported / "predict.py", *files, ok=False, cold=True)
    assert len(json.JSONDecoder().raw_decode(output)[0]) == 1 and "labels.csv: " in output


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "CMYK", "I;16"])
def test_it_opens_images_as_czsl_does(script_globals, mode):
    file = io.BytesIO()
    exif = Image.Exif()
    exif[274] = 6
    picture = Image.fromarray(np.dstack([np.asarray(PHOTO), np.asarray(PHOTO)[..., 0]]))
    deep = Image.fromarray(np.asarray(picture.convert("L"), np.uint16) * 257)
    picture = deep if mode == "I;16" else picture.convert(mode)
    picture.save(file, "JPEG" if mode == "CMYK" else "PNG", exif=exif)
    converted = script_globals["to_rgb"](Image.open(file))
    assert converted.tobytes() == opening.decode(file.getvalue(), "").tobytes()


def test_it_reads_colour_profiles(script_globals, tmp_path):
    with Image.open(toy.save_wide(PHOTO, tmp_path / "wide.png")) as wide:
        converted = script_globals["to_rgb"](wide)
    assert np.abs(np.asarray(converted, int) - PHOTO).max() <= 3


def resizes_alike(tower):
    """Return whether the script and a tower resize pictures of many sizes to the same pixels."""
    geometry = json.loads(json.dumps(tower.geometry._asdict()))
    sizes = np.random.default_rng(0).integers(9, 400, (40, 2)).tolist()
    return all(
        standalone.resize_to_geometry(picture, geometry) == tower.resize(picture)
        for picture in map(PHOTO.resize, sizes)
    )


def test_it_resizes_as_the_backbone_does(backbone):
    assert resizes_alike(backbone.image)


@pytest.mark.parametrize("size", [32, [32, 48]])
def test_it_knows_each_of_open_clips_ways_to_resize(size, tmp_path):
    name = toy.write_clip(tmp_path, vision={"image_size": size})
    path = tmp_path / "open_clip_config.json"
    for mode in ("shortest", "longest", "squash"):
        resizing = {"resize_mode": mode, "fill_color": 0, "interpolation": "bilinear"}
        path.write_text(json.dumps(json.loads(path.read_text()) | {"preprocess_cfg": resizing}))
        tower = loading.load(name).image
        assert tower.geometry.fit == mode and resizes_alike(tower), mode
        uncropped = loading.load(name, crop=False).image
        assert uncropped.geometry.fit != "shortest" and resizes_alike(uncropped), mode


def agrees_when_traced(model, folder, photos):
    """Return whether a model's bundle, on a traced program, tags some photos as the model does."""
    script = traced_bundle(model, folder)
    files = sorted(photos.glob("images/*"))[::16]
    return alike([script.tag(file, 1) for file in files], czsl.load(model).tag(files, 1))


@pytest.mark.parametrize(
    ("method", "tuning"),
    [
        case if case == ("cofad", "adapters") else pytest.param(*case, marks=pytest.mark.slow)
        for case in EVERY
    ],
)
def test_every_method_and_tuning_can_be_traced(trained, new_photos, method, tuning, tmp_path):
    model = trained(method, tuning) / f"data/models/{method}"
    assert agrees_when_traced(model, tmp_path / "bundle", new_photos)


@pytest.mark.slow
def test_onnx_has_the_operators_of_every_method_and_tuning(trained, new_photos, tmp_path):
    models = [trained(method, tuning) / f"data/models/{method}" for method, tuning in EVERY]
    graphs = [bundle.BundleGraph(bundle.open_for_export(model)) for model in models]
    with Image.open(new_photos / "images/001.png") as picture:
        assert_onnx_has_every_operator(graphs, picture, tmp_path / "model.onnx")


@pytest.fixture(scope="module")
def probe_on(once, toy_params):
    """Return a function that gives the folder of a probe, trained on one of the toy backbones."""

    def model(kind):
        def train(folder):
            backbone = toy.BACKBONES[kind](folder / "backbone")
            project = Project(folder / "project")
            project.set(toy_params | {"backbone": backbone, "methods": ["probe"]})
            project.stages(*FEATURES).fit("probe")

        folder = once(f"probe-on-kind-{list(toy.BACKBONES).index(kind)}", train)
        return folder / "project/data/models/probe"

    return model


@pytest.mark.slow
@pytest.mark.parametrize("kind", toy.BACKBONES)
def test_every_backbone_can_be_traced(probe_on, kind, new_photos, tmp_path):
    assert agrees_when_traced(probe_on(kind), tmp_path / "bundle", new_photos)


@pytest.mark.slow
def test_onnx_has_the_operators_of_every_backbone(probe_on, tmp_path):
    graphs = [bundle.BundleGraph(bundle.open_for_export(probe_on(kind))) for kind in toy.BACKBONES]
    assert_onnx_has_every_operator(graphs, PHOTO, tmp_path / "model.onnx")


def test_a_bundle_that_differs_is_not_written_and_nothing_is_lost(
    shop, exported, tmp_path, monkeypatch
):
    def reuse_export(_graph, _tower, _names, path):
        shutil.copy(exported / "model.onnx", path)

    monkeypatch.setattr(engines, "to_onnx", reuse_export)
    model = shop / "data/final/fusion"
    folder = shutil.copytree(exported, tmp_path / "bundle")
    bundle.create(model, folder)  # It passes with the real script, so only the edit below can fail.

    script = tmp_path / "script.py"
    source = bundle.SCRIPT.read_text()
    script.write_text(source.replace('geometry["resample"]), (left,', "0), (5 + left,"))
    monkeypatch.setattr(bundle, "SCRIPT", script)
    with pytest.raises(CzslError, match="differ from the model's"):
        bundle.create(model, folder)
    for file in folder.iterdir():
        assert file.read_bytes() == (exported / file.name).read_bytes()
    with pytest.raises(CzslError, match="other than a bundle"):
        bundle.create(model, tmp_path)
    assert set(tmp_path.iterdir()) == {script, folder}


@pytest.mark.parametrize("name", ["predict.py", "bundle.json", "notes.txt"])
def test_a_bundle_that_a_person_has_changed_is_kept(shop, exported, name, tmp_path):
    path = shutil.copytree(exported, tmp_path / "bundle") / name
    path.touch()
    edited = path.read_text().replace("red", "tan") + "\n"
    path.write_text(edited)
    with pytest.raises(CzslError, match="may hold your own changes"):
        bundle.create(shop / "data/models/fusion", path.parent)
    assert path.read_text() == edited
