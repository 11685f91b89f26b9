import contextlib
import json
import shutil

import pandas as pd
import pytest
from PIL import Image
from project import Project, run

from czsl.config.params import Splitting
from czsl.data import checks
from czsl.data.labels import custom
from czsl.data.listing import LabelRow, Listing
from czsl.data.manifest import Manifest
from czsl.errors import CzslError


def build(folder, **options):
    return checks.build_manifest("custom", folder, custom.read(folder), Splitting(**options))


@contextlib.contextmanager
def editing(folder):
    table = pd.read_csv(folder / "labels.csv")
    yield table
    table.to_csv(folder / "labels.csv", index=False)


def test_check_prints_the_counts_and_writes_nothing(own_photos):
    before = {path: path.stat().st_mtime_ns for path in [own_photos, *own_photos.rglob("*")]}
    counts = json.loads(run("czsl", "check", own_photos, "--json"))
    assert (counts["attributes"], counts["objects"], counts["seen_pairs"]) == (4, 4, 12)
    assert counts["images"] == {"train": 96, "val": 80, "test": 80}
    assert before == {
        path: path.stat().st_mtime_ns for path in [own_photos, *own_photos.rglob("*")]
    }


def test_spelling_and_row_order_change_nothing(photos, own_photos):
    with editing(own_photos) as table:
        table.loc[::5, "attribute"] = table.attribute.str.title()
        table[:] = table.sort_values("object").to_numpy()
    assert build(own_photos).fingerprint == build(photos).fingerprint


@pytest.mark.parametrize(
    "pattern",
    [
        "{split}/{attribute} {object}",
        "{split}/{attribute}_{object}",
        "images/{split}/{attribute}/{object}",
        "{attribute} {object}",
    ],
)
def test_one_folder_a_pair(photos, pattern, tmp_path):
    for row in pd.read_csv(photos / "labels.csv").to_dict("records"):
        (folder := tmp_path / pattern.format(**row)).mkdir(parents=True, exist_ok=True)
        shutil.copy(photos / row["image"], folder)
        (folder / "._x.png").touch()

    def labelled(manifest):
        return {
            (name if "split" in pattern else "", file, manifest.vocabulary.names(label))
            for name, split in manifest.splits.items()
            for file, label in zip(split.hashes, split.labels, strict=True)
        }

    assert labelled(build(tmp_path)) == labelled(build(photos))


@pytest.mark.parametrize("odd", ["navy blue shoe/a.jpg", "a.jpg", "red shoe/side/a.jpg"])
def test_an_unclear_folder_is_named(odd, tmp_path):
    for path in ("red shoe/a.jpg", "red hat/a.jpg", odd):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    with pytest.raises(CzslError, match=f"from object:\n  {odd}"):
        custom.read(tmp_path)


def test_all_bad_images_are_listed_together_or_skipped_on_request(own_photos):
    (own_photos / "images/001.png").unlink()
    (own_photos / "images/002.png").write_text("<html>")
    (own_photos / "images/003.png").write_bytes((own_photos / "images/003.png").read_bytes()[:500])
    with pytest.raises(CzslError, match=r"(?s)3 of 256.*001.*002.*003.*skip_unreadable"):
        build(own_photos)
    assert build(own_photos, skip_unreadable=True).counts()["skipped_images"] == 3


@pytest.mark.parametrize("by", ["path", "content"])
def test_a_training_image_in_test_is_refused(own_photos, by):
    with editing(own_photos) as table:
        train, test = (table.index[table.split == name][0] for name in ("train", "test"))
        if by == "path":
            table.loc[test, "image"] = table.image[train]
        else:
            Image.open(own_photos / table.image[train]).save(
                own_photos / table.image[test], compress_level=0
            )
    with pytest.raises(
        CzslError, match=rf"(?s)more than one split.*{table.image[train]} \(train\)"
    ):
        build(own_photos)


def test_a_split_says_what_it_lacks(own_photos):
    with editing(own_photos) as table:
        is_unseen = table.groupby(["attribute", "object"]).split.transform("nunique") == 1
        table.loc[(table.split == "val") & is_unseen, "split"] = "train"
        table.loc[(table.split == "test") & ~is_unseen, "split"] = "train"
    with pytest.raises(CzslError, match=r"(?s)val has no unseen images.*test has no seen images"):
        build(own_photos)


def test_a_primitive_with_no_training_image_is_named(own_photos, capsys):
    with editing(own_photos) as table:
        table.loc[table.index[table.split == "test"][0], "attribute"] = "mauve"
    build(own_photos)
    assert "attribute 'mauve'" in capsys.readouterr().err


def test_groups_and_copies_stay_in_one_generated_split(own_photos):
    shutil.copy(own_photos / "images/020.png", own_photos / "images/030.png")
    with editing(own_photos) as table:
        table["group"] = table.index // 4
    with pytest.raises(CzslError, match="more than one split"):
        build(own_photos)
    with editing(own_photos) as table:
        del table["split"]
    for seed in range(5):
        split_of = {
            image: name
            for name, split in build(own_photos, seed=seed).splits.items()
            for image in split.images
        }
        assert (table.image.map(split_of).groupby(table.group).nunique() == 1).all()
        assert split_of["images/020.png"] == split_of["images/030.png"]
    assert (
        build(own_photos).fingerprint
        == build(own_photos).fingerprint
        != build(own_photos, seed=1).fingerprint
    )


def test_too_many_pairs_are_refused_before_any_image_is_opened(tmp_path):
    rows = [LabelRow("none.png", str(i), str(i)) for i in range(1500)]
    with pytest.raises(CzslError, match="1,500 attributes × 1,500 objects is past the limit"):
        checks.build_manifest("custom", tmp_path, Listing(rows), Splitting())


def test_an_exported_split_reads_back_as_the_fields_layout(tmp_path):
    project = Project(tmp_path / "project").set({"datasets.shapes.source.images_per_pair": 2})
    original = Manifest.read(project.stages("download", "split") / "data/split/manifest.json")
    assert original.vocabulary.shape == (12, 12)
    project.run("czsl", "export", tmp_path / "field")
    assert build(tmp_path / "field").fingerprint == original.fingerprint
    assert "not an empty folder" in project.run("czsl", "export", tmp_path / "field", ok=False)


def test_split_folders_beside_others_are_refused(tmp_path):
    for top in ("train", "val", "extra"):
        (tmp_path / top / "red shoe").mkdir(parents=True)
        (tmp_path / top / "red shoe/a.jpg").touch()
    with pytest.raises(CzslError, match="splits beside extra"):
        custom.read(tmp_path)


def test_repeated_rows_count_once(photos, own_photos):
    (own_photos / "labels.csv").write_text(2 * (photos / "labels.csv").read_text())
    assert build(own_photos).counts() == build(photos).counts()


def test_a_linked_folder_is_read_and_a_broken_link_is_named(photos, tmp_path, capsys):
    shutil.copy(photos / "labels.csv", tmp_path)
    (tmp_path / "images").symlink_to(photos / "images")
    (tmp_path / "gone.png").symlink_to("nowhere")
    assert build(tmp_path).fingerprint == build(photos).fingerprint
    assert "no label for 1 image in the folder, left out:\n  gone.png" in capsys.readouterr().err
