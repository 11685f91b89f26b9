"""Data sets that are sound but unusual, or whose fault is easily blamed on something else."""

import json
import os
import shutil
import struct
from zlib import compress, crc32

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from PIL import ExifTags, Image, ImageFilter
from PIL.PngImagePlugin import PngInfo
from project import run

from czsl.config.params import Splitting
from czsl.data import checks, listing
from czsl.data.labels import benchmark_layout, cells, custom
from czsl.data.photos import finding, hash_cache, image_file, opening
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.pipeline import external_inputs
from czsl.serving import bundle, names, standalone

PICTURE = toy.draw("red", "ball", np.random.default_rng(0)).crop((0, 0, 32, 24))
PICTURE = PICTURE.filter(ImageFilter.GaussianBlur(1))  # so that lossy formats can keep it


def build(folder):
    return checks.build_manifest("custom", folder, custom.read(folder), Splitting())


def by_pair(folder, save):
    rng = np.random.default_rng(0)
    for pair in toy.PAIRS:
        folder.joinpath(*pair).mkdir(parents=True)
        for index in range(4):
            save(toy.draw(*pair, rng), folder.joinpath(*pair, str(index)))
    return folder


def relabelled(folder, rows, name):
    table = pd.read_csv(folder / "labels.csv")
    table.loc[rows, "attribute"] = name
    table.to_csv(folder / "labels.csv", index=False)
    return folder


def write_odd_files(folder):
    history, turned = PngInfo(), Image.Exif()
    history.add_text("history", "0123" * 2**20, zip=True)
    turned[ExifTags.Base.Orientation] = 6
    PICTURE.save(folder / "exif.jpg", dpi=(72, 72), exif=b"Exif\0\0" + bytes(20), quality=95)
    PICTURE.save(folder / "exif.png", exif=b"no directory")
    PICTURE.save(folder / "exif.webp", exif=b"no directory", lossless=True)
    PICTURE.save(folder / "profile.png", icc_profile=b"0123" * 2**20)
    PICTURE.save(folder / "history.png", pnginfo=history)
    PICTURE.save(folder / "two.MPO", "MPO", save_all=True, append_images=[PICTURE], quality=95)
    PICTURE.save(folder / "phone.HEIC", quality=95)
    toy.save_wide(PICTURE, folder / "wide.png")
    sideways = PICTURE.transpose(Image.Transpose.ROTATE_90)
    sideways.save(folder / "sideways.heic", quality=95, exif=turned.tobytes())


def test_odd_files_are_the_picture_that_they_show(tmp_path):
    write_odd_files(tmp_path)
    files = list(finding.walk(tmp_path))
    assert len(files) == 9
    for file in files:
        found = np.asarray(opening.decode(file.read_bytes(), file), float)
        assert np.abs(found - PICTURE).mean() < 8, file


@pytest.mark.slow
def test_a_bundle_reads_them_too(shop, tmp_path):
    (own := tmp_path / "photos").mkdir()
    write_odd_files(own)
    bundle.create(shop / "data/models/fusion", tmp_path / "bundle")
    found = json.loads(run("python", tmp_path / "bundle/predict.py", own))
    PICTURE.save(tmp_path / "plain.png")
    expected = standalone.Bundle(tmp_path / "bundle").tag(tmp_path / "plain.png")["pair"]["name"]
    assert [tagged["pair"]["name"] for tagged in found] == [expected] * 9


def test_the_limit_on_metadata_is_named(tmp_path):
    PICTURE.save(path := tmp_path / "a.png", icc_profile=bytes(opening.MAX_METADATA + 1))
    with pytest.raises(CzslError, match="limit of 64 MiB of metadata"):
        opening.decode(path.read_bytes(), path)


def test_a_file_that_is_left_out_is_named(tmp_path, capsys):
    by_pair(tmp_path, lambda picture, path: picture.save(path.with_suffix(".png")))
    for name in ("clip.mov", "desktop.ini", ".DS_Store"):
        (tmp_path / "red/ball" / name).touch()
    assert len(custom.read(tmp_path).rows) == 64
    assert (
        "1 file with no image's suffix, left out:\n  red/ball/clip.mov\n" in capsys.readouterr().err
    )


def test_a_list_that_is_cut_says_how_many_more_there_are(tmp_path, capsys):
    for number in range(53):
        (tmp_path / f"one two {number}").mkdir()
        (tmp_path / f"one two {number}/a.png").touch()
    with pytest.raises(CzslError, match=r"\n  and 45 more$"):
        custom.read(tmp_path)
    with pytest.raises(CzslError, match="\n  and 45 more\n"):
        hash_cache.check_unchanged(
            [image_file.ImageFile(path, "") for path in finding.walk(tmp_path)]
        )
    folder = by_pair(tmp_path / "two", lambda picture, path: picture.save(f"{path}.png"))
    rows = custom.read(folder).rows
    rows += [row._replace(attribute="dull") for row in rows[::3]]
    checks.build_manifest("custom", folder, listing.Listing(rows), Splitting())
    assert "\n  and 14 more\n" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "gain"), [("u2", 16), ("u2", 1), ("i4", 1), ("i4", 2**16)])
def test_values_whose_white_is_unknown_are_refused(kind, gain, tmp_path):
    def save(picture, path):
        Image.fromarray(np.asarray(picture.convert("L"), kind) * gain).save(f"{path}.tif")

    with pytest.raises(CzslError, match=r"\.tif: .* 16 bits.*save it with 8 bits"):
        build(by_pair(tmp_path, save))


def test_colour_with_12_of_16_bits_is_refused_too():
    def chunk(kind, content):
        return struct.pack(
            f">I4s{len(content)}sI", len(content), kind, content, crc32(kind + content)
        )

    def decode(red):
        head, row = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), struct.pack(">B3H", 0, red, 9, 9)
        chunks = chunk(b"IHDR", head), chunk(b"IDAT", compress(row)), chunk(b"IEND", b"")
        return opening.decode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks), "a.png")

    assert decode(65535).getpixel((0, 0)) == (255, 0, 0)
    with pytest.raises(CzslError, match="no value above 4,095 of 65,535"):
        decode(4095)


def test_a_link_does_not_take_another_folders_photos(tmp_path, capsys):
    by_pair(tmp_path, lambda picture, path: picture.save(f"{path}.png"))
    (tmp_path / "azure").symlink_to("blue")
    assert {row.attribute for row in custom.read(tmp_path).rows} == set(toy.COLOURS)
    assert "repeat another folder, and are left out:\n  azure" in capsys.readouterr().err


def test_names_that_are_not_utf_8_are_named_and_still_predicted(shop, tmp_path):
    by_pair(tmp_path, lambda picture, path: picture.save(os.fsencode(path) + b"\xe9.png", "PNG"))
    with pytest.raises(CzslError, match=r"(?s)64 of the names.*Rename.*blue/ball/0\\udce9\.png"):
        build(tmp_path)
    printed = run("czsl", "predict", shop / "data/models/fusion", tmp_path / "red/bar")
    assert r"red/bar/3\udce9.png" in printed


@pytest.mark.parametrize(
    "cell", ['{"choices": ["red", "shiny"]}', "['red']", "[red, shiny]", "[]", "('a', 'b')"]
)
def test_a_cell_with_several_values_is_quoted(own_photos, cell):
    with pytest.raises(CzslError) as refusal:
        custom.read(relabelled(own_photos, [0, 16], cell))
    assert all(f"line {n}: {cell} holds several values" in str(refusal.value) for n in (2, 18))


def test_joined_names_are_noted(own_photos, capsys):
    assert custom.read(relabelled(own_photos, 0, "red; blue")).rows[0].attribute == "red; blue"
    assert "several values" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["ｒｅｄ", "R\u200dED", "&#114;ed"])
def test_names_that_read_alike_are_one(photos, own_photos, name):
    found = build(relabelled(own_photos, range(50), name))
    assert found.fingerprint == build(photos).fingerprint
    assert names.find_pair(found.vocabulary, f"{name} bar") == names.find_pair(
        found.vocabulary, "red bar"
    )


def test_the_fields_layout_loses_nothing_in_silence(photos, own_photos, tmp_path, capsys):
    with pytest.raises(CzslError, match="attribute NA"):
        benchmark_layout.export(
            build(relabelled(own_photos, [20], "NA")), own_photos, tmp_path / "out"
        )
    benchmark_layout.export(build(photos), photos, out := tmp_path / "out")
    with (out / benchmark_layout.PAIR_LISTS_FOLDER / "train_pairs.txt").open("a") as file:
        file.write("blue pole\n")
    entries = torch.load(out / benchmark_layout.METADATA_FILE)
    torch.save([entries[0] | {"attr": "NA"}, *entries[1:]], out / benchmark_layout.METADATA_FILE)
    capsys.readouterr()
    build(out)
    notes = capsys.readouterr().err
    assert "no training image shows them:\n  blue pole" in notes and "no list: 1 row." in notes


def test_deep_folders_are_refused(tmp_path):
    tmp_path.joinpath(*"a" * finding.MAX_DEPTH).mkdir(parents=True)
    assert list(finding.list_images(tmp_path)) == []
    tmp_path.joinpath(*"a" * (finding.MAX_DEPTH + 1)).mkdir()
    for read in (custom.read, external_inputs.hash_photos):
        with pytest.raises(CzslError, match="nested deeper than the limit of 100"):
            read(tmp_path)


@pytest.mark.parametrize("end", ["\n", "\r"])
def test_too_long_a_table_is_refused_before_its_rows_are_read(tmp_path, monkeypatch, end):
    for module in (listing, cells):
        monkeypatch.setattr(module, "MAX_ROWS", 5)
    lines = ["A title", "image,attribute,object", *["a.png,red,ball"] * 5, ",,", ""]
    (tmp_path / "labels.csv").write_text(end.join(lines))
    assert len(custom.read(tmp_path).rows) == 5
    (tmp_path / "labels.csv").write_text(end.join([*lines[:2], "a.png,\0,x", *lines[2:]]))
    with pytest.raises(CzslError, match="more than the limit of 5 rows"):
        custom.read(tmp_path)


def test_the_hash_of_a_folder_is_that_of_its_pictures_and_labels(own_photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = [external_inputs.hash_photos(own_photos).content]
    assert (
        external_inputs.hash_photos(shutil.copytree(own_photos, tmp_path / "copy")).content
        == found[0]
    )
    PICTURE.save(own_photos / "images/no-suffix", "PNG")
    found.append(external_inputs.hash_photos(own_photos).content)
    stat = (path := own_photos / "labels.csv").stat()
    path.write_text(path.read_text().replace("red", "tan"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert len({*found, external_inputs.hash_photos(own_photos).content}) == 3


def test_a_mistyped_pair_is_compared_with_each_side_apart(monkeypatch):
    known = Vocabulary(
        [f"colour no {i}" for i in range(300)], [f"thing{i}" for i in range(200)], {}
    )
    sizes, closest = [], names._three_closest
    monkeypatch.setattr(
        names, "_three_closest", lambda t, k: sizes.append(len(k := [*k])) or closest(t, k)
    )
    with pytest.raises(CzslError, match="for example: colour no 77 thing12,"):
        names.find_pair(known, "colur no 77 thng12")
    assert sum(sizes) == 300 + 200 + 9
