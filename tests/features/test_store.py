"""The store of each image's features."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
import toy
from PIL import Image
from project import environment, run
from samples import CPU, same

import czsl
from czsl.backbones import engines, loading
from czsl.backbones.parts import Parts
from czsl.config.params import Compute
from czsl.data.photos import opening
from czsl.data.photos.image_file import ImageFile
from czsl.errors import CzslError
from czsl.features import encoder, image_features, ood_references, text_features
from czsl.features.store import Store
from czsl.formats import feature_file
from czsl.formats.artifacts import fingerprint, read_arrays

FEATURES = "data/features/images.safetensors"
ENTRIES = "data/store/features/*/*/??/*.safetensors"
ROW = {"output": np.float32([3, 4]), "block": np.float32([1, 2, 3])}


@pytest.fixture
def extract(capsys):
    def counts(project, *before):
        project.stages(*before, "image_features")
        found = re.search(r"(\d+) encoded, (\d+) reused", capsys.readouterr().out)
        return int(found[1]), int(found[2])

    return counts


@pytest.fixture
def moved(project, own_photos):
    """On a copy of the photos, in another folder."""
    return project.set({"datasets.custom.source": str(own_photos)}).stages("download", "split")


@pytest.fixture(scope="module")
def clip(tiny_clip):
    """Return the tiny CLIP, which no test changes."""
    return loading.load(tiny_clip)


def toy_files(photos, count):
    paths = sorted((photos / "images").iterdir())[:count]
    return [ImageFile(path, fingerprint(path)) for path in paths]


class Extraction:
    """This extracts some photos' features into a store of its own, without any stage."""

    def __init__(self, backbone, files, folder):
        self.backbone = backbone
        self.files = files
        self.store = folder / "store"
        self.path = folder / "images.safetensors"

    def run(self):
        """Extract as a new process would, and return the numbers encoded and reused."""
        image_encoder = encoder.Encoder(self.backbone, CPU, self.store)
        return image_features.extract(image_encoder, {"train": self.files}, self.path)

    def entries(self):
        """Return the store's files of the photos, without those of the OOD references."""
        hashes = {file.hash for file in self.files}
        entries = sorted(self.store.glob("features/*/*/??/*.safetensors"))
        return [entry for entry in entries if entry.stem in hashes]

    def features(self):
        return {
            f"{split}/{name}": torch.tensor(part)
            for split in ("train", feature_file.OOD_REFERENCES)
            for name, part in feature_file.FeatureReader(self.path, split).read().items()
        }


@pytest.fixture(scope="module")
def undisturbed(clip, photos, tmp_path_factory):
    """Return a finished extraction of 64 photos, which no test changes."""
    extraction = Extraction(clip, toy_files(photos, 64), tmp_path_factory.mktemp("extraction"))
    assert extraction.run() == (64, 0)
    return extraction


@pytest.fixture
def extraction(undisturbed, tmp_path):
    """Return an extraction of the same photos, whose store already has them."""
    shutil.copytree(undisturbed.store, tmp_path / "store")
    return Extraction(undisturbed.backbone, undisturbed.files, tmp_path)


def assert_same_features(project, other):
    found, expected = project.features(), other.features()
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], atol=1e-4)


def test_only_new_and_changed_files_are_encoded(moved, prepared, own_photos, extract, tmp_path):
    assert extract(moved) == (0, 256)
    assert same(moved.features(), prepared.features())
    rng = np.random.default_rng(7)
    with (own_photos / "labels.csv").open("a") as table:
        for i in range(20):
            toy.draw("red", "bar", rng).save(own_photos / f"images/{i:03}-new.png")
            table.write(f"images/{i:03}-new.png,red,bar,train\n")
    assert extract(moved, "split") == (20, 256)
    toy.draw("red", "ball", rng).save(own_photos / "images/001.png")
    assert extract(moved, "split") == (1, 275)
    afresh = moved.copy(tmp_path / "afresh")
    shutil.rmtree(afresh / "data/store")
    assert extract(afresh) == (276, 0)
    assert_same_features(moved, afresh)


def test_a_file_that_is_listed_twice_is_encoded_once(moved, own_photos, extract):
    shutil.copy(own_photos / "images/017.png", own_photos / "images/018.png")
    shutil.rmtree(moved / "data/store")
    assert extract(moved, "split") == (255, 0)
    names = moved.json("data/split/manifest.json")["splits"]["train"]["images"]
    rows = feature_file.FeatureReader(moved / FEATURES, "train").read()["output"]
    first, second = (rows[names.index(f"images/{i:03}.png")] for i in (17, 18))
    assert first.any() and (first == second).all()


def test_the_key_is_the_weights_size_and_resolved_precision(project, tiny_clip, extract, tmp_path):
    copy = shutil.copytree(tiny_clip.removeprefix("local-dir:"), tmp_path / "copy")
    assert extract(project.set({"backbone": f"local-dir:{copy}"})) == (0, 256)
    assert extract(project.set({"compute.precision": "bfloat16"})) == (256, 0)
    assert extract(project.set({"compute.precision": "auto"})) == (0, 256)
    assert extract(project.set({"features.image_size": 40})) == (256, 0)
    toy.write_clip(copy, seed=1)
    assert extract(project) == (256, 0)


@pytest.mark.parametrize("late", [False, True], ids=["before the stage", "during it"])
def test_a_photo_replaced_after_the_split_is_never_kept_under_its_old_hash(
    moved, prepared, own_photos, extract, late, monkeypatch
):
    path = own_photos / "images/020.png"
    original = path.read_bytes()
    shutil.rmtree(moved / "data/store")

    def replace():
        Image.new("RGB", (32, 32), "pink").save(path)

    with monkeypatch.context() as patch:
        if late:
            patch.setattr(
                encoder.Encoder, "expect", lambda *_: replace()
            )  # which follows the check
        else:
            replace()
        with pytest.raises(CzslError, match=r"(?s)changed.*020\.png.*dvc repro"):
            moved.stages("image_features")
    path.write_bytes(original)
    extract(moved)
    assert_same_features(moved, prepared)


def test_damaged_entries_are_encoded_again(extraction, undisturbed):
    files = extraction.entries()
    whole = files[0].read_bytes()
    files[1].write_bytes(whole)  # another image's
    files[0].write_bytes(whole[:-300] + bytes(300))
    files[2].write_bytes(files[2].read_bytes()[:-1])
    files[3].write_bytes(b"")
    files[4].write_bytes(files[4].read_bytes().replace(b"F32", b"I32"))
    files[5].write_bytes(files[5].read_bytes().replace(b"checksum", b"\xffhecksum"))
    files[6].unlink()
    next(extraction.store.glob("features/*px*/*/probe.safetensors")).write_text("junk")
    assert extraction.run() == (7, 57)
    assert_same_features(extraction, undisturbed)
    assert extraction.run() == (0, 64)


def test_the_store_may_be_deleted_during_a_run(extraction, undisturbed, monkeypatch):
    calls, start_tower = [], encoder.start_tower

    def deleting(*arguments):
        calls.append(None)
        if len(calls) in (1, 5):
            shutil.rmtree(extraction.store)
        return start_tower(*arguments)

    monkeypatch.setattr(encoder, "start_tower", deleting)
    assert extraction.run() == (64, 0)
    assert same(extraction.features(), undisturbed.features())
    assert extraction.run() == (16, 48)  # only the first batch had been stored


def test_a_batch_is_stored_while_the_device_has_the_next(extraction, monkeypatch):
    events = []

    def record(owner, name):
        call = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: events.append(name) or call(*a))

    shutil.rmtree(extraction.store)
    record(encoder.Encoder, "_start")
    record(encoder, "_to_host")
    record(encoder.Encoder, "_keep")
    assert extraction.run() == (64, 0)
    assert "_to_host _start _keep _to_host _start _keep" in " ".join(events)


def test_a_store_that_cannot_be_written_costs_only_time(extraction, undisturbed, capsys):
    shutil.rmtree(extraction.store)
    extraction.store.write_text("a file where the folder should be")
    assert extraction.run() == (64, 0)
    assert_same_features(extraction, undisturbed)
    assert capsys.readouterr().err.count("cannot be kept in the store") == 1


def test_one_entry_that_cannot_be_written_does_not_stop_the_others(extraction):
    first, *others = extraction.entries()
    for file in (first, *others):
        file.unlink()
    first.mkdir()
    assert (extraction.run(), extraction.run()) == ((64, 0), (1, 63))


def test_an_encoder_that_has_drifted_is_noticed(extraction, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(opening, "to_rgb", lambda image: image.convert("RGB"))  # drops transparency
        assert extraction.run() == (64, 0)
    assert "no longer gives the features" in capsys.readouterr().err
    assert extraction.run() == (0, 64)


def test_rounding_is_no_drift(tmp_path):
    Store(tmp_path, ROW, 1e-3).put("abc", ROW)
    near, far = ({**ROW, "block": ROW["block"] * scale} for scale in (1.0005, 1.002))
    assert list(Store(tmp_path, near, 1e-3).get("abc")) == list(ROW)
    assert Store(tmp_path, far, 1e-3).get("abc") is None


def test_writers_of_the_same_entries_never_spoil_a_reader(tmp_path):
    Store(tmp_path, ROW, 0).put("abc", ROW)

    def work(_):
        store = Store(tmp_path, ROW, 0)
        return all(store.put("abc", ROW) or store.get("abc") for _ in range(100))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert [path.name for path in tmp_path.glob("*/ab/*")] == ["abc.safetensors"]


KILL_IN_A_WRITE = """
import itertools, os, signal
from czsl.formats import artifacts
from stages import image_features

def save_half(arrays, path, metadata, save=artifacts.save_file, calls=itertools.count()):
    save(arrays, path, metadata)
    if "store" in path.parts and next(calls) == 53:  # the probe, 12 references, 40 images
        os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)

artifacts.save_file = save_half
image_features.main()
"""


def test_a_kill_in_the_middle_of_a_write(project, prepared, extract):
    shutil.rmtree(project / "data/store")
    (project / FEATURES).unlink()
    (project / "kill_in_a_write.py").write_text(KILL_IN_A_WRITE)
    project.run("python", "-m", "kill_in_a_write", ok=False)  # a module starts warm
    assert not (project / FEATURES).exists()
    assert extract(project) == (216, 40)
    assert_same_features(project, prepared)


@pytest.mark.slow
def test_two_projects_fill_one_store_at_once(prepared, extract, tmp_path, monkeypatch):
    projects = [prepared.copy(tmp_path / name).set({"compute.batch_size": 1}) for name in "ab"]
    env = environment(CZSL_STORE=str(tmp_path / "store"))
    command = [sys.executable, "-m", "stages.image_features"]
    processes = [subprocess.Popen(command, cwd=each.folder, env=env) for each in projects]
    assert [process.wait() for process in processes] == [0, 0]
    for each in projects:
        assert_same_features(each, prepared)
    monkeypatch.setenv("CZSL_STORE", env["CZSL_STORE"])
    assert extract(projects[0]) == (0, 256)


def test_extraction_does_not_hold_the_features(clip, photos, tmp_path, monkeypatch):
    """The tower gives 1 MiB an image, as NumPy arrays, whose memory Python traces."""

    def wide_rows(parts):
        return [{"output": np.ones(2**18, "float32")} for _ in range(parts.count)]

    monkeypatch.setattr(encoder, "_split_by_image", wide_rows)
    monkeypatch.setattr(Parts, "widths", {"output": 2**18})
    image_encoder = encoder.Encoder(clip, CPU, tmp_path / "store")
    splits = {"train": toy_files(photos, 256)}
    for expected in [(256, 0), (0, 256)]:  # from the tower, and then from the store
        tracemalloc.start()
        counts = image_features.extract(image_encoder, splits, tmp_path / "out/images.safetensors")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert counts == expected and peak < 2**26
        assert sum(chunk.stat().st_size for chunk in (tmp_path / "out/images").iterdir()) > 2**28
        shutil.rmtree(tmp_path / "out")
    shutil.rmtree(tmp_path / "store")


def test_prediction_reads_and_fills_the_projects_store(trained, photos, tmp_path, monkeypatch):
    project = trained("cofad").copy(tmp_path / "project")
    model = czsl.load(project / "data/models/cofad")
    new = tmp_path / "new.png"
    toy.draw("red", "bar", np.random.default_rng(3)).save(new)
    encoded, start_tower = [], encoder.start_tower
    monkeypatch.setattr(
        encoder,
        "start_tower",
        lambda t, batch, r: encoded.append(len(batch)) or start_tower(t, batch, r),
    )
    files = [photos / "images/001.png", new, photos / "images/200.png"]
    found = model.predict(files)
    assert model.predict(files) == found and encoded == [1]
    for best, file in zip(found, files, strict=True):
        with Image.open(file) as picture:
            [direct] = model.predict(picture)
        assert [p.score for p in best] == pytest.approx([p.score for p in direct], abs=1e-4)
    assert len(list(project.folder.glob(ENTRIES))) == 256 + len(ood_references.pictures()) + 1


def test_a_model_outside_any_project_starts_no_store(trained, photos, tmp_path):
    shutil.copytree(trained("baseline") / "data/models/baseline", tmp_path / "away/model")
    run("czsl", "predict", "model", photos / "images/001.png", cwd=tmp_path / "away")
    assert [path.name for path in (tmp_path / "away").iterdir()] == ["model"]


def test_a_new_photo_opens_no_other_and_changes_one_chunk(moved, own_photos, monkeypatch):
    def chunks():
        return {file.read_bytes() for file in (moved / "data/features/images").iterdir()}

    time.sleep(0.05)  # so that no photo is too new for its stamp to be trusted
    before, opened = moved.stages("split", "image_features") and chunks(), []
    toy.draw("red", "bar", np.random.default_rng(7)).save(own_photos / "images/100-new.png")
    with (own_photos / "labels.csv").open("a") as table:
        table.write("images/100-new.png,red,bar,test\n")
    monkeypatch.setattr(
        Path,
        "open",
        lambda path, *a, real=Path.open, **k: opened.append(path.name) or real(path, *a, **k),
    )
    moved.stages("split", "image_features")
    assert {name for name in opened if name.endswith(".png")} == {"100-new.png"}
    assert len(before) > 5 and len(before - chunks()) == 1


def test_a_swapped_photo_is_caught_with_its_size_and_date_kept(moved, own_photos, extract):
    files, rng = (
        [own_photos / "images/001.png", own_photos.parent / "other"],
        np.random.default_rng(7),
    )
    for file in files:
        toy.draw("red", "ball", rng).save(file, "BMP")
    time.sleep(0.05)
    assert extract(moved, "split") == (1, 255)
    facts = files[0].stat()
    files[0].write_bytes(files[1].read_bytes())
    os.utime(files[0], ns=(facts.st_atime_ns, facts.st_mtime_ns))
    assert files[0].stat().st_size == facts.st_size and extract(moved, "split") == (1, 255)


def test_a_new_colour_encodes_only_its_own_prompts(moved, own_photos, capsys):
    def features():
        return read_arrays(
            moved.stages("split", "text_features") / "data/features/text.safetensors"
        )

    (table := own_photos / "labels.csv").write_text(
        table.read_text().replace("017.png,red", "017.png,aqua")
    )
    found = features()
    assert "Prompts: 6 encoded" in capsys.readouterr().out  # four pairs, its prompt and its word
    damaged, *_ = sorted(
        moved.folder.glob("data/store/features/*/*/*.prompts"), key=os.path.getsize
    )[::-1]
    damaged.write_bytes(damaged.read_bytes()[:-9] + bytes(9))
    again = features()
    assert "Prompts: 16 encoded" in capsys.readouterr().out
    shutil.rmtree(moved / "data/store")
    for name, array in features().items():
        assert array == pytest.approx(found[name], abs=1e-5) == again[name]


def test_a_chunk_of_prompts_follows_their_length_and_the_memory():
    sizes = []

    def encode(own):
        sizes.append(own.stop - own.start)
        if sizes[-1] > 200:
            raise torch.OutOfMemoryError
        return torch.arange(1000.0)[own, None]

    on_gpu = dataclasses.replace(CPU, compute=Compute(batch_size=128))
    found = torch.cat([features for _, features in text_features.chunks(encode, 1000, on_gpu, 64)])
    assert found.flatten().tolist() == list(range(1000)) and sizes[:4] == [512, 256, 128, 128]


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("openvino"), reason="needs OpenVINO")
@pytest.mark.parametrize(
    ("precision", "agrees", "error"),
    [("bfloat16", True, 0.1), ("bfloat16", False, 0.1), ("float32", True, 1e-4)],
)
def test_much_work_goes_to_openvino_if_that_agrees(
    project, prepared, precision, agrees, error, monkeypatch, capsys
):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(encoder, "ENGINE_FROM_OPERATIONS", 0)
    monkeypatch.setattr(encoder, "ENGINE_FROM_OPERATIONS_PER_IMAGE", 0)
    if not agrees:
        monkeypatch.setitem(encoder.TOLERANCE, precision, 0)
    counts, call = [], engines.OpenVINO.__call__
    monkeypatch.setattr(
        engines.OpenVINO, "__call__", lambda *a: counts.append(len(a[1])) or call(*a)
    )
    shutil.rmtree(project / "data/store/features")
    found = project.set({"compute.precision": precision}).stages("image_features").features()
    assert sum(counts) == (1 + 256 if agrees else 1)  # the probe, and the toy photos
    assert ("so torch does" in capsys.readouterr().err) != agrees
    for name, exact in prepared.features().items():
        assert ((found[name] - exact).norm(dim=-1) <= error * exact.norm(dim=-1)).all()
    assert "openvino_telemetry" not in sys.modules


@pytest.mark.parametrize(
    ("precision", "capability", "expected"),
    [("float32", "AVX2", False), ("float32", "AVX512", True), ("bfloat16", "AVX512", True)],
)
def test_openvino_is_asked_where_it_is_faster(precision, capability, expected, monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    cpu = dataclasses.replace(CPU, compute=Compute(precision=precision))
    assert engines.beats_torch(cpu) == expected
    assert not engines.beats_torch(dataclasses.replace(cpu, device=torch.device("cuda")))
