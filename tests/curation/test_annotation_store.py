"""A review's decisions stay with their pictures, give way to later changes, and are never lost."""

import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from PIL import Image, PngImagePlugin

from czsl.config.params import Columns, Splitting
from czsl.curation.review.annotation_store import AnnotationStore, CellChange
from czsl.data import checks
from czsl.data.labels import custom, picture_ids
from czsl.data.photos import inspection

COUNT = 12


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for number in range(COUNT):
        draw(tmp_path / name(number), number)
    return tmp_path


def name(number):
    return f"images/{number}.png"


def draw(file, seed):
    toy.draw("red", "ball", np.random.default_rng(seed)).save(file)


def open_store(folder, columns=custom.DEFAULT_COLUMNS):
    return AnnotationStore(
        folder,
        lambda locator, decided: custom.read_partial_labels(locator, columns, decided.names()),
    )


def decide(store, image, **names):
    """Decide about a photo as the page does."""

    def picture_of(image):
        hashes = inspection.inspect(store.locator.folder / image)
        return picture_ids.picture_id(hashes.file, hashes.pixel_hash)

    store.refresh()
    saved = store.standing.get(image, {})
    changes = [CellChange(image, column, saved.get(column, ""), x) for column, x in names.items()]
    assert store.apply(changes, picture_of) == [(x, True) for x in names.values()]


@pytest.fixture
def store(folder):
    """Return a store in which photo n has been given the attribute an, but for the last two."""
    store = open_store(folder)
    for number in range(COUNT - 2):
        decide(store, name(number), attribute=f"a{number}", object="hat")
    return store


def attributes(folder, columns=custom.DEFAULT_COLUMNS):
    return {row.image: row.attribute for row in custom.read(folder, columns).rows}


def test_decisions_follow_photos_that_are_renumbered(store, folder):
    (folder / name(2)).unlink()
    for number in range(3, COUNT):
        (folder / name(number)).rename(folder / name(number - 1))
    expected = {name(n - (n > 2)): f"a{n}" for n in range(COUNT - 2) if n != 2}
    assert attributes(folder) == expected
    decide(open_store(folder), name(10), attribute="new", object="hat")
    assert attributes(folder) == expected | {name(10): "new"}
    draw(folder / "found.png", 2)
    assert attributes(folder)["found.png"] == "a2"


def test_another_picture_under_the_name_takes_no_labels_but_new_metadata_does(store, folder):
    draw(folder / name(0), 99)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("rating", "5")
    Image.open(folder / name(1)).copy().save(folder / name(1), pnginfo=metadata)
    assert name(0) not in attributes(folder) and attributes(folder)[name(1)] == "a1"


@pytest.mark.parametrize("new_name", ["photos", "pho\u00adtos\u200e", "'=x, y"])
def test_decisions_hold_when_the_folder_is_renamed(store, folder, new_name):
    (folder / "images").rename(folder / new_name)
    decide(open_store(folder), f"{new_name}/10.png", attribute="a10", object="hat")
    assert attributes(folder) == {f"{new_name}/{n}.png": f"a{n}" for n in range(COUNT - 1)}


def test_a_file_of_an_earlier_release_opens_whole_and_then_follows_its_photos(folder):
    text = (
        "image,attribute,object,note\nimages/0.png,red,hat,mine\n1.png,tan,hat,\ngone.png,a,b,c\n"
    )
    (folder / "reviewed.csv").write_text(text)
    assert attributes(folder) == {name(0): "red", name(1): "tan"}
    decide(open_store(folder), name(2), attribute="blue", object="hat")
    (folder / name(0)).rename(folder / "moved.png")
    assert attributes(folder) == {"moved.png": "red", name(1): "tan", name(2): "blue"}
    draw(folder / "gone.png", 99)
    assert "gone.png" not in attributes(folder)
    assert set(pd.read_csv(folder / "reviewed.csv").note.dropna()) == {"mine", "c"}


@pytest.fixture
def table(folder):
    """Write labels.csv, review its first four photos and an unlisted one, and return the table."""
    colours = ["navy", "navy", "black", "black"] * 3
    table = pd.DataFrame({"image": map(name, range(COUNT)), "attribute": colours, "object": "hat"})
    table[:-1].to_csv(folder / "labels.csv", index=False)
    store = open_store(folder)
    for number, colour in ((0, "navy"), (1, "black"), (2, "navy"), (3, "black"), (11, "navy")):
        decide(store, name(number), attribute=colour, object="hat")
    return table[:-1].copy()


def reviewed_colours(folder, table):
    table.to_csv(folder / "labels.csv", index=False)
    return [attributes(folder).get(name(number)) for number in (0, 1, 2, 3, 11)]


def test_a_later_change_of_the_table_wins_and_so_does_a_later_decision(folder, table):
    store = open_store(folder)
    assert reviewed_colours(folder, table[::-1]) == ["navy", "black", "navy", "black", "navy"]
    table.loc[[0, 1], "attribute"] = "teal"
    assert reviewed_colours(folder, table.drop(3)) == ["teal", "teal", "navy", None, "navy"]
    decide(store, name(0), attribute="navy")
    assert reviewed_colours(folder, table.drop(3)) == ["navy", "teal", "navy", None, "navy"]


def test_a_new_title_or_a_new_file_name_is_no_change_of_the_labels(folder, table):
    table.loc[1, "attribute"] = "teal"
    (folder / name(2)).rename(folder / "z.png")
    colours = reviewed_colours(folder, table.rename(columns={"attribute": "attr"}))
    assert colours[1] == "teal" and attributes(folder)["z.png"] == "navy"


def test_decisions_follow_a_class_that_the_table_renames(folder, table):
    renamed = table.replace("navy", "blue")
    assert reviewed_colours(folder, renamed) == ["blue", "black", "blue", "black", "blue"]


def test_decisions_stand_if_the_table_goes_or_was_not_read_by_the_review(folder, table):
    (folder / "labels.csv").unlink()
    assert len(attributes(folder)) == 5
    table.rename(columns={"attribute": "Colour"}).to_csv(folder / "shop.csv", index=False)
    decide(open_store(folder), name(4), attribute="teal")
    assert attributes(folder, Columns(attribute="Colour"))[name(4)] == "teal"


def test_a_sheet_that_was_opened_earlier_keeps_its_edits_and_loses_no_decision(store, folder):
    sheet = pd.read_csv(folder / "reviewed.csv", index_col="image")
    decide(store, name(10), attribute="a10", object="hat")
    decide(store, name(0), attribute="on the page")
    sheet.loc[name(1), "attribute"] = "in the sheet"
    sheet.drop(name(2)).to_csv(folder / "reviewed.csv", sep=";")
    expected = {name(n): f"a{n}" for n in range(3, 11)}
    expected |= {name(0): "on the page", name(1): "in the sheet"}
    assert attributes(folder) == expected
    decide(store, name(11), attribute="a11", object="hat")
    assert attributes(folder) == expected | {name(11): "a11"}


@pytest.mark.parametrize("written", [0, 2])
def test_a_decision_that_arrives_while_the_sheet_is_saved_loses_nothing(store, folder, written):
    lines = (folder / "reviewed.csv").read_text().replace("a5", "edited").splitlines(True)
    with (folder / "reviewed.csv").open("w") as sheet:
        sheet.writelines(lines[:written])
        sheet.flush()
        decide(store, name(10), attribute="a10", object="hat")
        sheet.writelines(lines[written:])
    decide(store, name(11), attribute="a11", object="hat")
    (folder / "reviewed.log").unlink()
    assert attributes(folder) == {name(n): f"a{n}" for n in range(COUNT)} | {name(5): "edited"}


def test_a_row_that_is_deleted_or_copied_by_hand_labels_no_other_photo(store, folder):
    sheet = pd.read_csv(folder / "reviewed.csv")
    copied = sheet[:1].assign(image=name(11), attribute="copied")
    pd.concat([sheet[:-1], copied]).to_csv(folder / "reviewed.csv", index=False)
    assert attributes(folder) == {name(n): f"a{n}" for n in range(9)}


def test_the_log_brings_back_a_deleted_file_only_on_request(store, folder, capsys):
    shutil.copy(folder / name(0), folder / "copy.png")
    (folder / "labels.csv").write_text("image,attribute,object\ncopy.png,red,hat\n")
    (folder / "reviewed.csv").unlink()
    assert len(attributes(folder)) == 1 and "create an empty" in capsys.readouterr().err
    (folder / "reviewed.csv").touch()
    assert len(attributes(folder)) == COUNT - 1


def test_further_columns_are_tags_groups_or_exclusions(own_photos):
    table = pd.read_csv(own_photos / "labels.csv").drop(columns="split")
    (own_photos / "labels.csv").unlink()
    table["tone"] = table.attribute.map({"red": "warm", "blue": "cool"})
    table["group"] = table.index // 4
    table.loc[0, ["note", "excluded"]] = "a size chart", "yes"
    table.to_csv(own_photos / "reviewed.csv", index=False)
    manifest = checks.build_manifest("custom", own_photos, custom.read(own_photos), Splitting())
    rows = pd.DataFrame(manifest.rows())
    assert list(manifest.tags) == ["tone"] and set(rows.image) == set(table.image[1:])
    assert rows.groupby("group").split.nunique().tolist() == [1] * 64


def test_reviewed_photos_keep_the_split_of_their_folders(folder):
    (folder / "images").rename(folder / "train")
    (folder / "test").mkdir()
    (folder / "train/0.png").rename(folder / "test/0.png")
    store = open_store(folder)
    for image in ("test/0.png", "train/1.png"):
        decide(store, image, attribute="red", object="hat")
    assert [row.split for row in custom.read(folder).rows] == ["test", "train"]
