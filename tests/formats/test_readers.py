"""Any input to a reader of czsl's own gives a result or one CzslError."""

import contextlib
import io
import json
import shutil

import numpy as np
import pytest
import torch
import toy
import yaml
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from mirror import split_files
from project import ROOT
from samples import CPU

import czsl
from czsl.config import method_files
from czsl.data.labels import benchmark_layout, custom
from czsl.errors import CzslError
from czsl.evaluation import evaluator
from czsl.formats import model_folder
from czsl.model import saved
from czsl.pipeline.settings import resolve_all

quick = settings(suppress_health_check=list(HealthCheck))
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=4)
    | st.sampled_from(["auto", "all", "log", "cofad"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(max_size=3) | st.integers(), inner, max_size=2)
    ),
    max_leaves=4,
)
SIGNS = st.sampled_from([b",", b";", b'"', b"\n", b"\r", b"\0", b"\xff\xfe", b"../", b"[", b"C:\\"])


@st.composite
def damaged(draw, whole):
    for _ in range(draw(st.integers(1, 3))):
        start, cut = draw(st.integers(0, len(whole))), draw(st.sampled_from([0, 1, 9, len(whole)]))
        whole = whole[:start] + draw(SIGNS | st.binary(max_size=4)) + whole[start + cut :]
    return whole


def places(content, start=()):
    for key, value in content.items():
        yield (*start, key)
        if isinstance(value, dict):
            yield from places(value, (*start, key))


@st.composite
def altered(draw, content):
    """With one key removed, or given any value."""
    *parents, key = draw(st.sampled_from(list(places(content))))
    block = content = json.loads(json.dumps(content))
    for parent in parents:
        block = block[parent]
    del block[key]
    block |= draw(st.fixed_dictionaries({}, optional={key: VALUES}))
    return content


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
@quick
@given(data=st.data())
def test_tables(suffix, tmp_path, data):
    table = b'image,attribute,object,split\na.png,red,"ball, big",train\nb.png,blue,bar,\n'
    (tmp_path / f"labels{suffix}").write_bytes(data.draw(damaged(table)))
    with contextlib.suppress(CzslError):
        assert all(all(row[:3]) for row in custom.read(tmp_path).rows)


@quick
@given(data=st.data())
def test_pair_lists_and_metadata(tmp_path, data):
    rows = [
        {"image": "a.png", "_image": "a.png", "attr": a, "obj": o, "set": split}
        for (a, o), split in zip(toy.PAIRS, ("train", "val", "test"), strict=False)
    ]
    files = split_files(rows)
    name = data.draw(st.sampled_from([*files, "a row"]))
    if name == "a row":
        files[benchmark_layout.METADATA_FILE] = pickled([data.draw(altered(rows[0])), *rows[1:]])
    else:
        files[name] = data.draw(damaged(files[name]))
    for path, content in (files | {"images/a.png": b""}).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_bytes(content)
    with contextlib.suppress(CzslError):
        listing = benchmark_layout.read(tmp_path)
        assert {row[1:3] for row in listing.rows} <= set().union(*listing.pairs.values())


def pickled(content):
    torch.save(content, file := io.BytesIO())
    return file.getvalue()


@quick
@given(data=st.data())
def test_score_files(tmp_path, data):
    content = {"scores": np.eye(2), "pairs": np.eye(2, dtype=int), "seen": [1, 0], "labels": [0, 1]}
    name = data.draw(st.sampled_from([*content, "the bytes"]))
    if name in content:
        shapes = st.just(np.shape(content[name])) | arrays.array_shapes(min_dims=0, min_side=0)
        content[name] = data.draw(arrays.arrays(arrays.nested_dtypes(max_leaves=2), shapes))
    np.savez(path := tmp_path / "scores.npz", **content)
    if name not in content:
        path.write_bytes(data.draw(damaged(path.read_bytes())))
    with contextlib.suppress(CzslError):
        assert all(0 <= value <= 100 for value in evaluator.score_archive(path).values())


@quick
@given(data=st.data())
def test_params(tmp_path, data):
    if data.draw(st.integers(0, 3)):
        text = yaml.dump(data.draw(altered(PARAMS))).encode()
    else:
        text = data.draw(damaged((ROOT / "params.yaml").read_bytes()))
    (tmp_path / "params.yaml").write_bytes(text)
    with contextlib.suppress(CzslError):
        assert resolve_all(tmp_path / "params.yaml")


PARAMS = yaml.safe_load((ROOT / "params.yaml").read_text()) | {"methods": method_files.names()}


@quick
@given(data=st.data())
def test_a_damaged_model_is_refused_unless_it_means_the_same(shop, tmp_path, data):
    original, folder = shop / "data/models/cofad", tmp_path / "model"
    shutil.copytree(original, folder, dirs_exist_ok=True)
    path = data.draw(st.sampled_from(sorted(folder.iterdir())))
    path.write_bytes(data.draw(damaged(path.read_bytes())))
    with contextlib.suppress(CzslError):
        found, expected = (model_folder.read(at).description for at in (folder, original))
        found["backbone"]["name"] = expected["backbone"]["name"]
        assert found == expected
        arrays = model_folder.WEIGHTS, model_folder.FIXED
        assert all((folder / n).read_bytes() == (original / n).read_bytes() for n in arrays)


@quick
@given(data=st.data())
def test_a_model_without_hashes(tmp_path, monkeypatch, data):
    original, folder = ROOT / "tests/fixtures/format-1/models/cofad", tmp_path / "model"
    monkeypatch.chdir(tmp_path)
    if not folder.exists():
        shutil.copytree(original, folder)
        toy.write_towers(tmp_path / "towers")
    described = json.loads((original / "model.json").read_text())
    changed = data.draw(altered(described))
    assume(not isinstance(changed.get("backbone"), dict) or same_name(changed, described))
    (folder / "model.json").write_text(json.dumps(changed))
    with contextlib.suppress(CzslError):
        assert not saved.load(folder, CPU).model.training


def same_name(changed, described):
    """Another would be looked for on the hub."""
    return changed["backbone"].get("name") == described["backbone"]["name"]


def test_half_zeroed_weights_are_named_and_a_moved_backbone_is_not(shop, tiny_clip, tmp_path):
    folder = shutil.copytree(shop / "data/models/cofad", tmp_path / "model")
    moved = shutil.copytree(tiny_clip.removeprefix("local-dir:"), tmp_path / "moved")
    described = json.loads((folder / "model.json").read_text())
    described["backbone"]["name"] = f"local-dir:{moved}"
    (folder / "model.json").write_text(json.dumps(described, indent=4))
    czsl.load(folder)
    whole = (path := folder / "weights.safetensors").read_bytes()
    path.write_bytes(whole[: len(whole) // 2].ljust(len(whole), b"\0"))
    with pytest.raises(CzslError, match=r"weights\.safetensors: damaged"):
        czsl.load(folder)
