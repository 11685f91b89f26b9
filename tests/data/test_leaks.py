"""No picture and no product lies on both sides of a drawn split."""

import io
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pytest
import toy
from PIL import Image, ImageEnhance, ImageOps

from czsl.config.params import Splitting
from czsl.data import checks
from czsl.data.labels import custom
from czsl.data.photos import inspection, near_copies, retouched_copies


def scene(colour, shape, rng):
    """Draw a toy shape over a random background, so that it is as distinct as a photo."""
    ground = Image.fromarray(rng.integers(256, size=(5, 5, 3), dtype=np.uint8))
    return Image.blend(
        toy.draw(colour, shape, rng).resize((128, 128)), ground.resize((128, 128)), 0.3
    )


@pytest.fixture(scope="module")
def scenes():
    """Return the pair and the JPEG bytes of six photos of each pair, drawn once for all tests."""
    rng = np.random.default_rng(0)
    photos = []
    for pair in toy.PAIRS * 6:
        file = io.BytesIO()
        scene(*pair, rng).save(file, "JPEG", quality=95)
        photos.append((pair, file.getvalue()))
    return photos


@pytest.fixture
def table(scenes, tmp_path):
    """Write the photos into `tmp_path`, and return their table of labels."""
    rows = []
    for number, (pair, content) in enumerate(scenes):
        (tmp_path / f"{number}.jpg").write_bytes(content)
        rows.append((f"{number}.jpg", *pair))
    return pd.DataFrame(rows, columns=["image", "attribute", "object"])


def build(folder, table=None):
    if table is not None:
        table.to_csv(folder / "labels.csv", index=False)
    return checks.build_manifest("custom", folder, custom.read(folder), Splitting())


def splits(manifest):
    return pd.DataFrame(manifest.rows()).set_index("image").split


def with_copies(folder, table, name, change):
    copies = table.assign(image=[name.format(number) for number in table.index])
    for old, new in zip(table.image, copies.image, strict=True):
        change(Image.open(folder / old)).save(folder / new, quality=80)
    return copies


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("web{}.jpg", lambda picture: picture.resize((80, 80))),
        ("left{}.png", ImageOps.mirror),
        ("dark{}.png", lambda picture: ImageEnhance.Brightness(picture).enhance(0.85)),
        ("web{}.jpg", lambda picture: picture.crop((2, 2, 126, 126))),
        ("web{}.jpg", lambda picture: picture.crop((12, 0, 128, 120))),
        ("web{}.jpg", lambda picture: ImageEnhance.Contrast(picture).enhance(1.15)),
        ("{}-64x64.jpg", lambda picture: picture.crop((9, 9, 73, 73))),
        ("{}_rot90_crop.jpg", lambda picture: picture.rotate(90).crop((9, 9, 99, 99))),
        ("{}_jpg.rf." + "0f" * 16 + ".jpg", lambda picture: picture.rotate(15)),
    ],
    ids=[
        "smaller",
        "mirrored",
        "darker",
        "trimmed",
        "cropped",
        "retouched",
        "a site's crop",
        "a script's turn",
        "a labelling tool's turn",
    ],
)
def test_a_copy_follows_its_original(table, name, change, tmp_path):
    copies = with_copies(tmp_path, table, name, change)
    found = splits(build(tmp_path, pd.concat([table, copies])))
    assert list(found[table.image]) == list(found[copies.image]) and found.nunique() == 3


def test_two_colours_of_one_product_are_no_copies():
    def product(colour):
        picture = Image.new("RGB", (96, 96), "white")
        picture.paste(colour, (20, 10, 70, 60))
        picture.paste(colour, (30, 60, 45, 90))
        return picture

    # All but the last are about equally bright, so that a hash of their greys is the same.
    colours = (200, 40, 40), (40, 120, 40), (60, 80, 210), (88, 88, 88), (20, 20, 20)
    pictures = [*map(product, colours)]
    pictures[0].resize((200, 200)).save(file := io.BytesIO(), "JPEG")
    found = near_copies.find([near_copies.sketch(p) for p in [*pictures, Image.open(file)]])
    assert set(map(tuple, found.tolist())) == {(0, 5)}


def test_near_copies_across_the_users_own_split_are_counted(table, tmp_path, capsys):
    table["split"] = table.image.map(splits(build(tmp_path, table)))
    trained = table.query("split == 'train'")[:5]
    copies = with_copies(tmp_path, trained, "web{}.jpg", lambda picture: picture.resize((99, 99)))
    manifest = build(tmp_path, pd.concat([table, copies.assign(split="test")]))
    assert manifest.counts()["near_copies_across_splits"] == 5
    assert "near-copies of 5 pictures on both sides" in capsys.readouterr().err


def test_a_merged_cell_holds_for_all_of_its_rows(table, tmp_path):
    book, table = openpyxl.Workbook(), table.sort_values(["attribute", "object"])
    book.active.append([*table, "group"])
    for number, row in enumerate(table.itertuples(index=False)):
        book.active.append([*row, f"P{number // 3}"])
    for top in range(2, 98, 3):
        for column in "BD":
            book.active.merge_cells(f"{column}{top}:{column}{top + 2}")
    book.save(tmp_path / "labels.xlsx")
    rows = pd.DataFrame(build(tmp_path).rows())
    assert list(rows.groupby(["group", "split", "attribute"]).size()) == [3] * 32


def test_a_placeholder_is_left_out_and_links_no_products(table, tmp_path, capsys):
    table["group"] = table.index
    expected, blanks = splits(build(tmp_path, table)), table[::5].assign(image="soon.png")
    scene("red", "bar", np.random.default_rng(1)).save(tmp_path / "soon.png")
    assert splits(build(tmp_path, pd.concat([table, blanks]))).equals(expected)
    assert "soon.png, in 20 rows with 16 labels" in capsys.readouterr().err


def test_small_products_on_white_are_no_copies_of_each_other(scenes):
    pictures = [Image.new("RGB", (400, 400), "white") for _ in scenes]
    for picture, (_, content) in zip(pictures, scenes, strict=True):
        picture.paste(Image.open(io.BytesIO(content)).resize((24, 24)), (188, 188))
    sketches = [near_copies.sketch(picture) for picture in (*pictures, pictures[0].reduce(2))]
    links = np.concatenate([near_copies.find(sketches), retouched_copies.find(sketches)])
    assert set(map(frozenset, links.tolist())) == {frozenset([0, len(scenes)])}


def test_an_outfit_is_no_placeholder_but_one_picture_for_many_products_is(table, tmp_path):
    table["group"] = table.index
    outfit = table[1:3].assign(image=table.image[0], group=[100, 101])
    blanks = table.query("object == 'bar' and attribute != 'red'").assign(image="soon.png")
    scene("red", "bar", np.random.default_rng(1)).save(tmp_path / "soon.png")
    found = splits(build(tmp_path, pd.concat([table, outfit, blanks])))
    assert list(found[table.image[0]]) == ["train"] * 3 and "soon.png" not in found


def test_sizes_that_share_a_photo_are_one_product(table, tmp_path):
    table = table.sort_values(["attribute", "object"], ignore_index=True)
    table["group"] = (table.index // 2).astype(str) + "-S"
    large = table[::2].assign(group=lambda t: t.group.str.replace("S", "XL"))
    found = splits(build(tmp_path, pd.concat([table, large])))
    assert list(found[table.image[::2]]) == list(found[table.image[1::2]])


def test_a_photo_with_two_labels_is_trained_on_under_both(table, tmp_path):
    second = table.query("attribute == 'red'")[:8].assign(attribute="shiny")
    shutil.copy(tmp_path / second.image[0], tmp_path / "again.jpg")
    found = splits(build(tmp_path, pd.concat([table, second.replace("0.jpg", "again.jpg")])))
    assert list(found[[*second.image, "again.jpg"]]) == ["train"] * 16


def test_an_unseen_colour_of_a_trained_product_is_in_no_split_and_survives_split_csv(
    table, tmp_path
):
    table["group"] = table.object + (table.index // 16).astype(str)  # each in all four colours
    rows = pd.DataFrame(build(tmp_path, table).rows())
    used, unused = rows.query("split != 'unused'"), rows.query("split == 'unused'")
    assert len(unused) and (used.groupby("group").split.nunique() == 1).all()
    assert unused.merge(rows.query("split == 'train'"), on=["attribute", "object"]).empty
    assert pd.DataFrame(build(tmp_path, rows).rows()).equals(rows)


@pytest.mark.slow
def test_real_photos_of_shoes_have_no_near_copies_and_those_of_fruit_do(shared_data):
    def count(name):
        files = sorted(shared_data.glob(f"{name}/images/*"))
        return len(near_copies.find([inspection.inspect(file).sketch for file in files]))

    assert count("shoes") == 0 and count("fruit") > 30
