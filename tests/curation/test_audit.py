import json
import shutil

import pandas as pd
import pytest
import toy
from PIL import Image, ImageOps
from project import FEATURES, ROOT, Project

PLANTED = {20: ("blue", "bar"), 70: ("green", "pole"), 140: ("red", "ball"), 230: ("yellow", "bar")}
AWKWARD = "=<script>"


@pytest.fixture(scope="module")
def audited(once, photos, toy_params):
    """With wrong labels, and with copies of the training photos 34 to 36."""

    def build(folder):
        own = shutil.copytree(photos, folder / "photos")
        table = pd.read_csv(own / "labels.csv")
        for row, pair in PLANTED.items():
            table.loc[row, ["attribute", "object"]] = pair
        files = [own / f"images/03{i}.png" for i in (4, 5, 6)]
        pictures = [Image.open(file).resize((128, 128)) for file in files]
        for picture, file in zip(pictures, files, strict=True):
            picture.save(file)
        pictures[0].resize((300, 300)).save(own / "larger.png")
        ImageOps.mirror(pictures[1]).save(own / "harmless.png")
        pictures[2].save(own / "again.jpg", quality=85)
        table.loc[256] = "larger.png", "red", "pole", "test"
        table.loc[257] = "harmless.png", "red", "pole", "train"
        table.loc[258] = "again.jpg", "red", "frame", "train"
        table.replace({"frame": AWKWARD}).to_csv(own / "labels.csv", index=False)
        backbone = {"datasets.custom.source": str(own), "methods": ["probe"]}
        project = Project(folder / "project").set(toy_params | backbone)
        project.stages("download", "split", "text_features", "image_features")

    return Project(once("audited", build) / "project")


def test_wrong_labels_come_first_with_the_right_suggestion(audited, photos):
    before = {f: f.stat().st_mtime_ns for f in audited.folder.parent.rglob("*")}
    found = json.loads(audited.run("czsl", "audit", "--json"))
    assert before == {f: f.stat().st_mtime_ns for f in audited.folder.parent.rglob("*")}
    assert len(found) == 259 and list(found[0]) == [
        "image", "attribute", "object", "suggested_attribute", "suggested_object", "score",
        "source_column", "source_table", "source_line", "source_id",
    ]  # fmt: skip
    assert [own["score"] for own in found] == sorted((own["score"] for own in found), reverse=True)
    first = {own["image"]: tuple(own.values())[3:5] for own in found[:12]}
    truth = pd.read_csv(photos / "labels.csv").to_numpy()[list(PLANTED)]
    assert sum(first[image] == (attribute, obj) for image, attribute, obj, _ in truth) >= 3
    assert all(tuple(own.values())[1:3] != tuple(own.values())[3:5] for own in found)


def test_the_files_show_photos_and_copies_and_keep_text_as_text(audited, tmp_path):
    audited.run("czsl", "audit", "--output", tmp_path / "audit.csv")
    table = pd.read_csv(tmp_path / "audit.csv").set_index("image")
    assert table.near_copies.dropna().to_dict() == {
        "larger.png": "images/034.png (different splits)",
        "images/034.png": "larger.png (different splits)",
        "again.jpg": "images/036.png (different labels)",
        "images/036.png": "again.jpg (different labels)",
    }
    assert table.object["again.jpg"] == f"'{AWKWARD}"
    audited.run("czsl", "audit", "--output", tmp_path / "audit.html")
    page = (tmp_path / "audit.html").read_text()
    doubted = (table.score > 0).sum()
    assert f"{doubted} of the photos have a label in doubt" in page and 4 <= doubted < 60
    assert (
        page.count("data:image/jpeg") == doubted + 4
        and "<script>" not in page
        and "&lt;script" in page
    )


def test_it_writes_nothing_among_the_photos_and_refuses_stale_features(audited, photos, tmp_path):
    inside = audited.folder.parent / "photos/audit.csv"
    assert "inside the data set" in audited.run("czsl", "audit", "--output", inside, ok=False)
    project = audited.copy(tmp_path / "project").set({"datasets.custom.source": str(photos)})
    output = project.stages("download", "split").run("czsl", "audit", ok=False)
    assert "Run `dvc repro`" in output


def test_it_refuses_a_split_that_is_older_than_the_table(project, own_photos):
    project.set({"datasets.custom.source": str(own_photos)}).stages("download", "split")
    (table := own_photos / "labels.csv").write_text(table.read_text().replace("red", "tan"))
    assert "have changed since the split" in project.run("czsl", "audit", ok=False)


def test_features_of_format_1_need_no_photos(tmp_path):
    project = Project(
        shutil.copytree(ROOT / "tests/fixtures/format-1/project", tmp_path / "p")
    ).upgraded()
    (project / "data/source.json").write_text('{"format_version":1,"name":"gone","in_store":false}')
    project.run("czsl", "audit", "--output", "audit.html")
    page = (project / "audit.html").read_text()
    assert "cannot be read here" in page and "were not looked for" in page


def test_a_card_says_where_to_change_a_label_or_a_tag(tagged, photos, tmp_path):
    table = toy.write_catalogue(photos, folder := tmp_path / "photos")
    table.loc[[21, 141], "Tone"], table.loc[70, "colour"] = ["cool", "warm"], "red"
    table.to_csv(folder / "products.csv", index=False)
    (folder / "reviewed.csv").write_text("image,attribute,object,tone\nimages/142.png,,,warm\n")
    own = {"datasets.custom.source": str(folder), "datasets.custom.columns.tags": ["Tone"]}
    project = tagged.copy(tmp_path / "p").set(own).stages(*FEATURES)
    found = {own["image"]: own for own in json.loads(project.run("czsl", "audit", "--json"))}
    places = [list(found[f"images/{i:03}.png"].values())[-4:] for i in (22, 71, 142)]
    assert places == [
        ["Tone", "products.csv", 23, "022"],
        ["colour", "products.csv", 72, "071"],
        ["tone", "reviewed.csv", 2, "142"],
    ]
    assert found["images/022.png"]["suggested_Tone"] == "warm"
    assert "products.csv, line 72, id 071, column colour" in project.run("czsl", "audit")
