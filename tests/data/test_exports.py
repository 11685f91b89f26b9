"""Tables and folders as shops and labelling tools export them, and reviewed.csv."""

import csv
import json
import re
import shutil
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import pytest
import toy
from PIL import Image

from czsl.config.params import Columns, Splitting
from czsl.data import checks
from czsl.data.labels import custom, reviewed_file
from czsl.errors import CzslError
from czsl.formats import spreadsheets
from czsl.pipeline import external_inputs

HEADER, SITE = ("image", "attribute", "object"), "https://shop.example/media"


@pytest.fixture
def shop(tmp_path):
    """Return a function that writes some files and a table, and returns what is read."""

    def read(files, rows, name="labels.csv", **columns):
        for file in files:
            (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (2, 2)).save(tmp_path / file)
        if rows:
            with (tmp_path / name).open("w", newline="") as table:
                csv.writer(table, delimiter="\t" if name.endswith("txt") else ",").writerows(rows)
        return custom.read(tmp_path, Columns(**columns)).rows

    return read


@pytest.mark.parametrize(
    "cell",
    [
        f"{SITE}/1.jpg, {SITE}/2.jpg",
        f"{SITE}/w_3,h_2/1.jpg?tr=w-3,h-2|{SITE}/2.jpg?v=1|",
        f"{SITE}/1.jpg\n{SITE}/2.jpg",
        f"{SITE}/1.jpg {SITE}/2.jpg",
        "images/1.jpg;images/2.jpg",
        "/a/b/1.jpg,/a/b/2.jpg",
        '["1.jpg", "2.jpg"]',
        "1, 2",
        "s3://shop/1.jpg,s3://shop/2.jpg",
        "www.shop.example/1.jpg~HTTPS://www.shop.example/2.jpg",
        f"{SITE}/1.jpg?v=1;2.jpg?v=2",
        "images/1.jpg///images/2.jpg",
        "shop/images/1.jpg:::shop/images/2.jpg",
        f"1.jpg ({SITE}/a7),2.jpg ({SITE}/b8)",
        f"{SITE}/1.jpg ! alt : front | {SITE}/2.jpg ! alt : back",
        f"{{{SITE}/1.jpg,{SITE}/2.jpg}}",
        "['1.jpg', '2.jpg']",
        '[{"src": "1.jpg", "width": 3}, {"src": "/data/upload/8f3a2b1c-2.jpg"}]',
    ],
)
def test_every_address_of_a_cell_is_read_and_they_are_one_product(shop, cell):
    odd = "images/3.jpg, copy.jpg"
    first, second, third = shop(
        ["images/1.jpg", "images/2.jpg", odd], [HEADER, (cell, "red", "hat"), (odd, "red", "hat")]
    )
    assert (first.image, second.image, third.image) == ("images/1.jpg", "images/2.jpg", odd)
    assert first.group == second.group != third.group


def test_an_empty_label_takes_its_groups_only_value(shop):
    files, start = (
        ["1.jpg", "2.jpg"],
        [(*HEADER, "group", "gender"), ("1.jpg", "red", "hat", "A", "men")],
    )
    found = shop(files, [*start, ("", "RED", "", "A"), ("2.jpg", "", "", "A")], tags=["gender"])
    assert [row.label + row.tags for row in found] == [("red", "hat", "men")] * 2
    with pytest.raises(CzslError, match="line 4: no attribute\n"):
        shop(files, [*start, ("", "blue", "", "A"), ("2.jpg", "", "", "A")])


def test_a_picture_in_a_description_is_no_open_quote(shop):
    text = f'<p>Made by hand.</p>\n<img src="{SITE}/logo.png">, soft, warm, light\nsee 1.jpg'
    assert len(shop(["1.jpg"], [(*HEADER, "description"), ("1.jpg", "red", "hat", text)])) == 1


def test_a_file_is_found_by_the_longest_end_of_its_address_and_its_own_case(shop):
    files = [
        "images/Q1/front.jpg",
        "images/Q2/front.jpg",
        "images/Ka.jpg",
        "images/ka.jpg",
        "images/007.jpg",
    ]
    typed = [f"{SITE}/Q1/front.jpg", r"C:\shop\q2\FRONT.jpg", "Ka.jpg", "ka", "7"]
    assert [
        row.image for row in shop(files, [HEADER, *((cell, "red", "hat") for cell in typed)])
    ] == files
    with pytest.raises(CzslError, match="rounded the id"):
        shop([], [HEADER, ("2.00000E+12", "red", "hat")])


@pytest.mark.parametrize(
    ("files", "present", "missing"),
    [
        (["Q1/front.jpg"], [f"{SITE}/Q1/front.jpg"], f"{SITE}/Q2/front.jpg"),
        (["1.jpg"], ["1.jpg"], "B/1.jpg"),
        (["7.jpg"], ["7"], "007"),
        (
            ["A/2.jpg", "B/3.jpg", "C/1.jpg"],
            [f"{SITE}/A/2.jpg", f"{SITE}/B/3.jpg"],
            f"{SITE}/D/1.jpg",
        ),
    ],
)
def test_a_missing_photo_does_not_take_anothers_file(shop, files, present, missing):
    *found, last = shop(
        files, [HEADER, *((cell, "red", "hat") for cell in present), (missing, "blue", "hat")]
    )
    assert [row.image for row in found] == files[: len(present)] and last.image not in files


def test_a_products_photos_in_several_columns_and_a_banner_that_all_share(shop):
    rows = [
        ("Image 1", "attribute", "object", "Image 2"),
        *((f"logo.jpg|{i}.jpg", "red", "hat", f"{i}b.jpg") for i in (1, 2)),
    ]
    found = shop(["logo.jpg", "1.jpg", "2.jpg", "1b.jpg", "2b.jpg"], rows)
    assert [row.group for row in found] == ["1.jpg"] * 3 + ["2.jpg"] * 3


@pytest.mark.parametrize("repeated", [True, False])
def test_an_id_on_each_products_first_row_holds_for_the_rows_below(shop, repeated):
    files, names = [f"{i}.jpg" for i in range(6)], ["red", "blue", "tan"]
    rows = [
        (f, *[(names[i // 2], "hat"), ("", "")][i % 2 and not repeated], f"Q{i}" * (i % 2 == 0))
        for i, f in enumerate(files)
    ]
    found = shop(files, [(*HEADER, "sku"), *rows])
    assert [(row.attribute, row.group) for row in found[1::2]] == [
        ("red", "Q0"),
        ("blue", "Q2"),
        ("tan", "Q4"),
    ]
    with pytest.raises(CzslError, match="rounded sku"):
        shop(files, [(*HEADER, "sku"), ("1.jpg", "red", "hat", "4.00638E+12")])


def test_tables_of_other_photos_are_joined_and_rivals_are_refused(shop, tmp_path):
    shop(["test_tubes/1.jpg"], [HEADER, ("1.jpg", "red", "tube")], "test_tubes/labels.csv")
    found = shop(
        ["hats/2.jpg"],
        [HEADER, ("2.jpg", "red", "hat"), ("1.jpg", "tan", "hat")],
        "hats/labels.csv",
    )
    assert [(row.image, row.split) for row in found] == [
        ("hats/2.jpg", ""),
        ("hats/1.jpg", ""),
        ("test_tubes/1.jpg", ""),
    ]
    with pytest.raises(CzslError, match=r"both hats/labels\.csv and hats/old\.csv"):
        shop([], [HEADER, ("2.jpg", "blue", "hat")], "hats/old.csv")


def test_a_splits_table_is_never_passed_over(shop):
    shop(["train/1.jpg", "test/1.jpg"], [HEADER, ("train/1.jpg", "red", "hat")], "train.csv")
    with pytest.raises(CzslError, match=r"metadata\.csv has no header"):
        shop([], [("image", "colour", "object"), ("1.jpg", "tan", "hat")], "test/metadata.csv")
    assert [
        row.split for row in shop([], [HEADER, ("1.jpg", "tan", "hat")], "test/metadata.csv")
    ] == ["train", "test"]


def test_each_level_of_folders_is_a_label_only_if_the_decisions_bear_it_out(shop, tmp_path):
    files = ["acme/hat/1.jpg", "zeta/hat/2.jpg", "zeta/cap/3.jpg", "zeta/cap/'=4.jpg"]
    cells = [{"attribute": "red", "object": "hat"}, {}, {}, {"attribute": "tan"}]
    rows = list(map(reviewed_file.ReviewedRow, files, cells))
    reviewed_file.write(tmp_path, reviewed_file.ReviewedFile(rows))
    assert [row.label for row in shop(files, None)] == [("red", "hat"), ("tan", "cap")]


def test_a_workbooks_cells_are_read_as_they_are_shown(shop, tmp_path):
    shown = {(1, "0%"): "100%", (7, "000"): "007", (1.5, "0.00"): "1.50", (38, '"EU "0'): "EU 38"}
    shown |= {(1, "0%_);[Red]-0%"): "100%", (0.125, "#%"): "13%", (5, 'General" kg"'): "5 kg"}
    shown |= {(7, "[$-409]000;@"): "007", (1000, "#,##0"): "1,000"}
    shown |= {
        (1234, r"00\-000"): "01-234",
        (2.5, "General"): "2.5",
        ("red_x000D_", "General"): "red",
    }
    (book := openpyxl.Workbook()).active.append(HEADER)
    for value, form in shown:
        book.active.append(("1.jpg", value, "hat"))
        book.active.cell(book.active.max_row, 2).number_format = form
    book.save(tmp_path / "labels.xlsx")
    assert [row.attribute for row in shop(["1.jpg"], None)] == list(shown.values())
    spreadsheets.write_xlsx(
        tmp_path / "labels.xlsx", pd.DataFrame([("1.jpg", "a\uffff", "hat")], columns=HEADER)
    )
    assert shop([], None)[0].attribute == r"a\uffff"


@pytest.mark.parametrize(
    "name", ["{}/metadata.csv", "data/{}/_classes.csv", "labels_{}.csv", "{}.txt"]
)
def test_a_table_for_each_split(shop, name, tmp_path):
    for split in ("train", "valid"):
        table = tmp_path / name.format(split)
        file = table.with_name("1.jpg" if "/" in name else f"{split}.jpg")
        before, found = (
            external_inputs.hash_photos(tmp_path),
            shop([file], [HEADER, (file.name, split, "hat")], str(table)),
        )
    assert [(row.attribute, row.split) for row in found] == [("train", "train"), ("valid", "val")]
    assert len({row.image for row in found}) == 2 and before != (
        before := external_inputs.hash_photos(tmp_path)
    )
    table.write_text("")
    assert external_inputs.hash_photos(tmp_path).content != before.content


@pytest.mark.parametrize("name", ["metadata.jsonl", "export.json"])
def test_json_records(shop, name, tmp_path):
    records = [
        {"file_name": ["1.jpg", "2.jpg"], "attribute": ["red"], "object": 7},
        {"file_name": "3.jpg"},
    ]
    records[1] |= {"object": "hat", "attribute": "é"}
    text = (
        json.dumps(records, indent=1)
        if name.endswith("json")
        else "\n".join(map(json.dumps, records))
    )
    (tmp_path / name).write_text(text)
    (tmp_path / "README.txt").write_text("Photos, and their labels")
    assert [row[:3] for row in shop(["1.jpg", "2.jpg", "3.jpg"], None)] == [
        ("1.jpg", "red", "7"),
        ("2.jpg", "red", "7"),
        ("3.jpg", "é", "hat"),
    ]


@pytest.mark.parametrize(
    "name",
    [
        "no_label",
        "Unlabeled",
        "not-labelled",
        "to sort",
        "unknown",
        "unsorted/May",
        "unlabeled_images",
        "not_labelled_yet",
        "New folder",
        "unknown/unknown",
    ],
)
def test_a_folder_of_photos_without_labels(shop, name, capsys):
    found = shop(["red_hat/1.jpg", "unknown_hat/2.jpg", f"{name}/3.jpg"], None)
    assert [row.attribute for row in found] == ["red", "unknown"]
    assert "unlabelled: 1 image" in capsys.readouterr().err


def test_a_long_list_of_faults_fits_on_a_screen(shop, tmp_path):
    shop(["0.jpg"], [HEADER, *((f"{i}.jpg", "red", "hat") for i in range(3000))])
    with pytest.raises(
        CzslError, match=r"(?s)2,999 of 3,000.*and 2,991 more.*skip-unreadable"
    ) as error:
        checks.build_manifest("custom", tmp_path, custom.read(tmp_path), Splitting())
    assert len(str(error.value).splitlines()) < 12


@pytest.mark.parametrize("layout", ["table", "gaps", "folders"])
def test_reviewed_labels_lie_over_the_others(shop, layout, tmp_path):
    files = ["red hat/1.jpg", "red hat/2.jpg", "3.jpg" if layout != "folders" else "no_label/3.jpg"]
    rows = [HEADER, (files[0], "red", "hat"), (files[1], "red", "hat" * (layout == "table"))]
    (tmp_path / "reviewed.csv").write_text(
        f"image,attribute,object\n1.jpg,teal,\n2.jpg,,cap\n{files[2]},red,cap\ngone.jpg,a,hat"
    )
    found = shop([*files, "tan bag/4.jpg"], rows * (layout != "folders"))
    assert [row.label for row in found if "4" not in row.image] == [
        ("teal", "hat"),
        ("red", "cap"),
        ("red", "cap"),
    ]
    before = external_inputs.hash_photos(tmp_path).content
    (tmp_path / "reviewed.csv").write_text("image,attribute,object\n")
    assert external_inputs.hash_photos(tmp_path).content != before


def test_only_what_a_person_decided_is_a_label(shop, tmp_path):
    files = [f"2024/May/{i}.jpg" for i in range(4)]
    (tmp_path / "reviewed.csv").write_text(
        "image,attribute,object\n0.jpg,red,hat\n1.jpg,blue,cap\n2.jpg,red,"
    )
    guesses = [(*HEADER, "pair_accepted"), *((file, "red", "hat", False) for file in files)]
    assert [row.image for row in shop(files, guesses, "tags.csv")] == files[:2]
    listed = [("image", "sku"), *((file, "A") for file in files)]
    assert [row.group for row in shop(files, listed, "products.csv")] == ["A", "A"]


@pytest.mark.parametrize("seed", range(6))
def test_with_too_few_labels_it_says_which_to_add(seed, tmp_path):
    pairs = [("red", "bar"), ("blue", "pole"), ("red", "bar")][: 2 + seed % 2]

    def build():
        shutil.rmtree(tmp_path)
        for i, pair in enumerate(pairs):
            (tmp_path / " ".join(pair)).mkdir(parents=True, exist_ok=True)
            photo = toy.draw(*pair, np.random.default_rng([seed, i]))
            photo.save(tmp_path / " ".join(pair) / f"{i}.png")
        return checks.build_manifest(
            "custom", tmp_path, custom.read(tmp_path), Splitting(seed=seed)
        )

    with pytest.raises(CzslError, match=r"Label at least \d+ more products: ") as error:
        build()
    names = {"<a third attribute>": "green", "<a third object>": "ball"}
    advice = re.sub("<.*?>", lambda found: names[found[0]], str(error.value))
    asked = Counter({(a, o): int(n) for n, a, o in re.findall(r"(\d+) of '(\w+) (\w+)'", advice)})
    pairs += asked.elements()
    assert build().counts()["unseen_pairs"]["test"] >= 1


def test_decisions_count_under_any_case_and_a_damaged_file_is_refused(own_photos):
    (file := own_photos / "Reviewed.CSV").write_text(
        "image,attribute,object\nimages/001.png,tan,\n"
    )
    assert "tan" in {row.attribute for row in custom.read(own_photos).rows}
    file.write_text("image,attribute,object\nimages/001.png,tan\0\0,\n")
    with pytest.raises(CzslError, match="line 2: zero bytes"):
        custom.read(own_photos)
