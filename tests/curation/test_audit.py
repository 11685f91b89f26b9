"""Test `czsl audit` on toy photos with wrong labels and near-copies."""

import contextlib
import json
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import toy
from PIL import Image, ImageOps
from project import FEATURES, ROOT, Project
from scipy import special
from typer.testing import CliRunner

from czsl import cli
from czsl.curation import audit, doubts
from czsl.errors import CzslError

PLANTED = {20: ("blue", "bar"), 70: ("green", "pole"), 140: ("red", "ball"), 230: ("yellow", "bar")}
AWKWARD = "=<script>"


@pytest.fixture(scope="module")
def audited(once, photos, toy_params):
    """Return a project with wrong labels, and with copies of the training photos 34 to 36."""

    def build(folder):
        source = shutil.copytree(photos, folder / "photos")
        table = pd.read_csv(source / "labels.csv")
        for row, pair in PLANTED.items():
            table.loc[row, ["attribute", "object"]] = pair
        files = [source / f"images/03{i}.png" for i in (4, 5, 6)]
        pictures = [Image.open(file).resize((128, 128)) for file in files]
        for picture, file in zip(pictures, files, strict=True):
            picture.save(file)
        pictures[0].resize((300, 300)).save(source / "larger.png")
        ImageOps.mirror(pictures[1]).save(source / "harmless.png")
        pictures[2].save(source / "again.jpg", quality=85)
        table.loc[256] = "larger.png", "red", "pole", "test"
        table.loc[257] = "harmless.png", "red", "pole", "train"
        table.loc[258] = "again.jpg", "red", "frame", "train"
        table.replace({"frame": AWKWARD}).to_csv(source / "labels.csv", index=False)
        changes = {"datasets.custom.source": str(source), "methods": ["probe"]}
        project = Project(folder / "project").set(toy_params | changes)
        project.stages("download", "split", "text_features", "image_features")

    return Project(once("audited", build) / "project")


def run_audit(project, *options):
    """Run `czsl audit` on a project in this process, and return what it prints."""
    with contextlib.chdir(project.folder):
        result = CliRunner().invoke(cli.app, ["audit", *map(str, options)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def scoring_only_once():
    """Return a context in which later audits reuse the first one's scores, and train no models."""
    score_labels = audit._score_labels
    scores = []

    def cached(*arguments):
        if not scores:
            scores.append(score_labels(*arguments))
        return scores[0]

    return mock.patch.object(audit, "_score_labels", cached)


@pytest.fixture(scope="module")
def outputs(once, audited):
    """Return a folder with the audit of `audited` in each format, and the files that it touched."""

    def modification_times():
        return {(str(file), file.stat().st_mtime_ns) for file in audited.folder.parent.rglob("*")}

    def build(folder):
        folder.mkdir()
        before = modification_times()
        with scoring_only_once():
            (folder / "audit.json").write_text(run_audit(audited, "--json"))
            run_audit(audited, "--output", folder / "audit.csv")
            run_audit(audited, "--output", folder / "audit.html")
        (folder / "touched.json").write_text(json.dumps(sorted(before ^ modification_times())))

    return once("audit-outputs", build)


def test_it_changes_no_file_of_the_project_or_the_photos(outputs):
    assert json.loads((outputs / "touched.json").read_text()) == []


def test_wrong_labels_come_first_with_the_right_suggestion(outputs, photos):
    rows = json.loads((outputs / "audit.json").read_text())
    assert len(rows) == 259 and list(rows[0]) == [
        "image", "attribute", "object", "suggested_attribute", "suggested_object", "score",
        "probability", "source_column", "source_table", "source_line", "source_id",
    ]  # fmt: skip
    assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
    first = {row["image"]: tuple(row.values())[3:5] for row in rows[:12]}
    truth = pd.read_csv(photos / "labels.csv").to_numpy()[list(PLANTED)]
    assert sum(first[image] == (attribute, obj) for image, attribute, obj, _ in truth) >= 3
    assert all(tuple(row.values())[1:3] != tuple(row.values())[3:5] for row in rows)


def test_the_files_show_photos_and_copies_and_keep_text_as_text(outputs):
    table = pd.read_csv(outputs / "audit.csv").set_index("image")
    assert table.near_copies.dropna().to_dict() == {
        "larger.png": "images/034.png (different splits)",
        "images/034.png": "larger.png (different splits)",
        "again.jpg": "images/036.png (different labels)",
        "images/036.png": "again.jpg (different labels)",
    }
    assert table.object["again.jpg"] == f"'{AWKWARD}"
    page = (outputs / "audit.html").read_text()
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
    project.stages("download", "split")
    with pytest.raises(CzslError, match="Run `dvc repro`"):
        run_audit(project)


def test_it_refuses_a_split_that_is_older_than_the_table(project, own_photos):
    project.set({"datasets.custom.source": str(own_photos)}).stages("download", "split")
    table = own_photos / "labels.csv"
    table.write_text(table.read_text().replace("red", "tan"))
    with pytest.raises(CzslError, match="have changed since the split"):
        run_audit(project)


def test_features_of_format_1_need_no_photos(tmp_path):
    project = Project(
        shutil.copytree(ROOT / "tests/fixtures/format-1/project", tmp_path / "p")
    ).upgraded()
    (project / "data/source.json").write_text('{"format_version":1,"name":"gone","in_store":false}')
    run_audit(project, "--output", "audit.html")
    page = (project / "audit.html").read_text()
    assert "cannot be read here" in page and "were not looked for" in page


def test_a_card_says_where_to_change_a_label_or_a_tag(project, photos, tmp_path):
    folder = tmp_path / "photos"
    table = toy.write_catalogue(photos, folder)
    table.loc[[21, 141], "Tone"] = ["cool", "warm"]
    table.loc[70, "colour"] = "red"
    table.to_csv(folder / "products.csv", index=False)
    (folder / "reviewed.csv").write_text("image,attribute,object,tone\nimages/142.png,,,warm\n")
    project.set(
        {
            "datasets.custom.source": str(folder),
            "datasets.custom.columns": toy.COLUMNS | {"tags": ["Tone"]},
            "datasets.custom.split.unseen": 0,
            "methods": ["fusion"],
            "refit": ["fusion"],
        }
    ).stages(*FEATURES)
    with scoring_only_once():
        rows = {row["image"]: row for row in json.loads(run_audit(project, "--json"))}
        text = run_audit(project)
    places = [list(rows[f"images/{i:03}.png"].values())[-4:] for i in (22, 71, 142)]
    assert places == [
        ["Tone", "products.csv", 23, "022"],
        ["colour", "products.csv", 72, "071"],
        ["tone", "reviewed.csv", 2, "142"],
    ]
    assert rows["images/022.png"]["suggested_Tone"] == "warm"
    assert "products.csv, line 72, id 071, column colour" in text


def test_a_doubt_is_a_probability_and_allows_for_a_rare_name():
    rng = np.random.default_rng(0)
    shares = np.array([0.6, 0.3, 0.09, 0.01])
    true = rng.choice(4, 20_000, p=shares)
    evidence = rng.normal(size=(20_000, 4)) + 2.5 * np.eye(4)[true]
    labels = np.where(rng.random(20_000) < 0.05, rng.choice(4, 20_000, p=shares), true)
    odds = doubts.odds_of_mistakes(3 * (2.5 * evidence + np.log(shares)), labels)
    is_listed, is_wrong = odds > 0, labels != true
    assert is_wrong[is_listed].mean() == pytest.approx(
        special.expit(odds[is_listed]).mean(), abs=0.05
    )
    assert is_listed[is_wrong].mean() > 0.5 and is_listed[~is_wrong & (labels == 3)].mean() < 0.02
