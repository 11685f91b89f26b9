"""A shop's own table: other names for the file and its columns, ids, and products."""

import json
import re
import shlex

import pandas as pd
import pytest
from dvc.utils.hydra import apply_overrides
from project import Project, run

from czsl.config import params
from czsl.config.params import Columns
from czsl.data import checks
from czsl.data.labels import custom
from czsl.data.listing import LabelRow
from czsl.errors import CzslError

MAPPING = Columns(image="id", attribute="baseColour", object="articleType")
STYLES = """id,gender,subCategory,articleType,baseColour,season,productDisplayName
1,Men,Topwear,Shirts,Navy Blue,Fall,A plain shirt
2,Men,Shoes,Boots,Red,Fall,A boot
3,Men,Topwear,Shirts,Red,Summer,A shirt, a tie, and socks
"""
ROWS = [
    LabelRow("images/1.jpg", "Navy Blue", "Shirts"),
    LabelRow("images/2.JPG", "Red", "Boots"),
    LabelRow("images/3.png", "Red", "Shirts"),
]


@pytest.fixture
def styles(tmp_path):
    folder = tmp_path / "my shop (2)"
    (folder / "images").mkdir(parents=True)
    for row in ROWS:
        (folder / row.image).touch()
    (folder / "styles.csv").write_text(STYLES)
    return folder


def commands(message):
    return [shlex.split(line) for line in re.findall(r"^  ((?:czsl|dvc) .*)", message, re.M)]


def test_one_refusal_lists_the_columns_and_gives_commands_that_work(styles, tmp_path):
    with pytest.raises(CzslError, match="columns are 'id', 'gender', 'subCategory'") as refusal:
        custom.read(styles)
    check, experiment = commands(str(refusal.value))
    assert check[2:] == [
        str(styles),
        *(f for r, n in MAPPING.named().items() for f in ("--column", f"{r}={n}")),
    ]
    path = Project(tmp_path / "project") / "params.yaml"
    apply_overrides(path, experiment[4::2])
    preset = params.load(path).preset
    assert (preset.source, preset.columns) == (str(styles), MAPPING)
    assert custom.read(styles, MAPPING).rows == ROWS


@pytest.mark.parametrize("name", ["Farbe (neu)", "it's colour", 'a "colour"', "colour,shade"])
def test_an_awkward_name_survives_the_shell_and_dvc(styles, name, tmp_path):
    table = pd.DataFrame({"id": [1], "type": "shirt", name: "red", "sku": "x"})
    table.to_csv(styles / "styles.csv", index=False)
    with pytest.raises(CzslError) as refusal:
        custom.read(styles, Columns(attribute=name))
    path = Project(tmp_path / "project") / "params.yaml"
    apply_overrides(path, commands(str(refusal.value))[1][4::2])
    assert custom.read(styles, params.load(path).preset.columns).rows == [
        LabelRow("images/1.jpg", "red", "shirt", group="x")
    ]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3,Men,Topwear,Shirts,Red,Navy Blue,Fall,x", "line 5: more cells"),
        ("3,Men,Top,wear,Shirts,Red,Fall,x", "line 5: more cells"),
        ('3,Men,Topwear,Shirts,Red,Fall,"open\n2,Men,Shoes,Boots,Red,Fall,x', "quote left open"),
        ("3,Men,Topwear,Shirts,,Fall,x", r"(?s)line 5: no attribute.*--skip-unreadable"),
    ],
)
def test_a_row_whose_labels_are_in_doubt_is_refused(styles, line, message):
    (styles / "styles.csv").write_text(STYLES + line)
    with pytest.raises(CzslError, match=message):
        custom.read(styles, MAPPING)


def test_unlabelled_rows_are_left_out_on_request(styles):
    (styles / "styles.csv").write_text(STYLES + "4,Men,Topwear,Shirts,,Fall,x")
    listing = custom.read(styles, MAPPING, skip_unlabelled=True)
    assert (listing.rows, listing.skipped) == (ROWS, 1)


def test_ids_are_found_anywhere_but_never_guessed(styles):
    (styles / "images/2.JPG").rename(styles / "images/deep.v2.JPG")
    (styles / "labels.csv").write_text("image,attribute,object\n1.0,a,o\ndeep.v2,a,o\nimages/3,a,o")
    found = [row.image for row in custom.read(styles).rows]
    assert found == ["images/1.jpg", "images/deep.v2.JPG", "images/3.png"]
    (styles / "images/3.jpg").touch()
    with pytest.raises(
        CzslError, match=r"line 4: images/3 could be images/3\.jpg or images/3\.png"
    ):
        custom.read(styles)


def test_a_mapping_that_does_not_fit_says_so(styles):
    with pytest.raises(CzslError, match=r"lacks a column.*the group \('product'\)"):
        custom.read(styles, MAPPING.model_copy(update={"group": "product"}))
    with pytest.raises(CzslError, match="a column of their own"):
        custom.read(styles, MAPPING.model_copy(update={"object": "baseColour"}))
    assert "ROLE=NAME" in run("czsl", "check", styles, "--column", "colour=attribute", ok=False)


def test_which_table_is_read(styles):
    (styles / "images.csv").write_text("filename,link\n1.jpg,x")
    (styles / "~$styles.xlsx").touch()
    assert custom.read(styles, MAPPING).rows == ROWS
    (styles / "metadata.csv").write_text("file_name,attribute,object\nimages/1.jpg,red,hat")
    assert custom.read(styles).rows == [LabelRow("images/1.jpg", "red", "hat")]
    (styles / "labels.csv").write_text("image,attribute,object\nimages/1.jpg,blue,hat")
    assert custom.read(styles).rows == [LabelRow("images/1.jpg", "blue", "hat")]


def test_another_table_beside_folders_of_pairs_changes_nothing(tmp_path):
    for path in ("red shoe/a.jpg", "red hat/a.jpg"):
        (tmp_path / path).parent.mkdir()
        (tmp_path / path).touch()
    (tmp_path / "metadata.csv").write_text("file,photographer\na.jpg,x")
    assert [row.object for row in custom.read(tmp_path).rows] == ["hat", "shoe"]


@pytest.mark.parametrize("name", ["sku", "product_id", "Style", "Variant SKU", "Item No."])
def test_a_product_id_is_the_group(styles, name, capsys):
    (styles / "labels.csv").write_text(f"image,attribute,object,{name}\n1,a,o,X\n2,a,o,X\n3,a,o,Y")
    assert [row.group for row in custom.read(styles).rows] == ["X", "X", "Y"]
    assert f"{name!r} is the group" in capsys.readouterr().err
    assert custom.read(styles, Columns(group=name)).rows[0].group == "X"
    assert capsys.readouterr().err == ""


def test_a_column_of_a_few_styles_is_no_product_id(styles):
    (styles / "labels.csv").write_text("image,attribute,object,style\n1,a,o,smart\n2,a,o,smart")
    assert [row.group for row in custom.read(styles).rows] == ["", ""]


@pytest.mark.parametrize(
    ("name", "cells", "groups"),
    [
        ("id", "7,7,8,9", "7,7,8,9"),
        ("id", "6,7,8,9", ",,,"),
        ("EAN", "7,N/A,-,9", "7,,,9"),
        ("product_code", "H,H,S,S", ",,,"),
    ],
    ids=["products", "rows", "gaps", "objects"],
)
def test_a_columns_cells_say_whether_it_names_products(styles, name, cells, groups):
    rows = {"image": [1, 2, 3, 3], "attribute": "red", "object": ["hat", "hat", "shoe", "shoe"]}
    pd.DataFrame(rows | {name: cells.split(",")}).to_csv(styles / "labels.csv", index=False)
    assert [row.group for row in custom.read(styles).rows] == groups.split(",")


def test_several_product_ids_are_a_question(styles):
    (styles / "labels.csv").write_text("image,attribute,object,product_id,sku\n1,a,o,X,X-1")
    with pytest.raises(CzslError, match="'product_id' and 'sku' could each") as refusal:
        custom.read(styles)
    assert commands(str(refusal.value))[0][-2:] == ["--column", "group=product_id"]


def test_the_command_and_the_stage_take_a_mapping(photos, own_photos, toy_params, tmp_path):
    table = pd.read_csv(photos / "labels.csv").rename(columns={"attribute": "2024"})
    table.to_csv(own_photos / "labels.csv", index=False)
    counts = json.loads(run("czsl", "check", own_photos, "--column", "attribute=2024", "--json"))
    assert counts["images"] == {"train": 96, "val": 80, "test": 80}
    own = {"datasets.custom.source": str(own_photos), "datasets.custom.columns.attribute": 2024}
    project = Project(tmp_path / "project").set(toy_params | own).stages("download", "split")
    assert project.json("data/split/vocabulary.json")["attributes"][0] == "blue"


def test_split_csv_stands_in_for_a_table_whose_columns_were_mapped(styles):
    (styles / "labels.csv").write_text("image,attribute,object,split,group\n1,red,hat,val,X")
    found = custom.read(styles, MAPPING.model_copy(update={"group": "sku"})).rows
    assert found == [LabelRow("images/1.jpg", "red", "hat", "val", "X")]


@pytest.mark.parametrize("cell", ["https://shop.example/p/1.jpg?v=2", r"C:\shop\1.jpg"])
def test_an_address_elsewhere_stands_for_the_file_of_its_name(styles, cell):
    (styles / "labels.csv").write_text(f"image,attribute,object\n{cell},red,hat")
    assert custom.read(styles).rows[0].image == "images/1.jpg"


def test_a_shops_state_and_set_are_not_taken_in_silence(styles):
    (styles / "labels.csv").write_text("image,colour,object,state\n1,red,hat,draft")
    with pytest.raises(CzslError) as error:
        custom.read(styles)
    assert commands(str(error.value))[0][-1] == "attribute=colour"
    (styles / "labels.csv").write_text("image,attribute,object,Set\n1,red,hat,2-piece")
    with pytest.raises(CzslError, match="rename the column 'Set'"):
        custom.read(styles)


def test_a_placeholder_that_makes_one_huge_group_is_named(own_photos, capsys):
    table = pd.read_csv(own_photos / "labels.csv").drop(columns="split")
    table["group"] = ["misc"] * 32 + list(range(224))
    table.to_csv(own_photos / "labels.csv")
    checks.build_manifest("custom", own_photos, custom.read(own_photos), params.Splitting())
    assert "The group 'misc' has 32 of the 256 photos" in capsys.readouterr().err
