"""Data that could be read as wrong products or wrong labels, or be refused for no good reason."""

import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
import toy

from czsl.config.params import Columns, Splitting
from czsl.data import checks, listing
from czsl.data.labels import benchmark_layout, custom, random_sample
from czsl.errors import CzslError
from czsl.pipeline import external_inputs

NUMBERS = np.arange(96)


@pytest.fixture
def table():
    """Return the labels of six photos of each pair, which follow each other."""
    labels = np.repeat(toy.PAIRS, 6, 0)
    images = [f"p{number}.jpg" for number in NUMBERS]
    return pd.DataFrame({"image": images, "attribute": labels[:, 0], "object": labels[:, 1]})


@pytest.fixture
def read(tmp_path):
    def read(table, name="labels.csv", **columns):
        for image in table.image:
            (tmp_path / image).parent.mkdir(exist_ok=True, parents=True)
            (tmp_path / image).touch()
        if name:
            table.to_csv(tmp_path / name, index=False)
        return pd.DataFrame(custom.read(tmp_path, Columns(**columns)).rows)

    return read


def same_partition(first, second):
    return len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


@pytest.mark.parametrize("products", [NUMBERS // 2, NUMBERS % 24], ids=["shots", "colours"])
@pytest.mark.parametrize("place", ["Bezeichnung", "beside a sku", "long text", "folder", "name"])
def test_a_product_is_found_whatever_marks_it(read, table, products, place):
    table["price"] = np.random.default_rng(0).integers(40, size=96)
    if place in ("folder", "name"):
        separator = "/" if place == "folder" else "_"
        table["image"] = [f"x{p}{separator}{n}.jpg" for n, p in enumerate(products)]
    else:
        table[place] = [f"No. {p}" + "\nsoft" * 50 * (place == "long text") for p in products]
    if place == "beside a sku":
        table["sku"] = NUMBERS
    assert same_partition(read(table).group, products)


@pytest.mark.parametrize("within_objects", [False, True])
def test_broad_styles_and_other_columns_are_no_products(read, table, within_objects):
    rng = np.random.default_rng(0)
    styles = rng.integers(15, size=96)
    table["Line"] = table.object + (styles % 4).astype(str) if within_objects else styles
    table["price"] = rng.integers(40, size=96)
    table["pair"] = table.attribute + table.object
    table["image"] = table.pair + "/" + table.image
    assert set(read(table).group) == {""}


@pytest.mark.parametrize(
    "form", ["coat{p} ({n}).jpg", "x{p}/c{n}/0.jpg", "side{n}/10{p}.jpg", "10{p}_shot{n}_large.jpg"]
)
def test_a_product_is_found_in_any_part_of_the_path(read, table, form):
    names = [form.format(p=n // 3, n=n % 3).replace(" (0)", "") for n in NUMBERS]
    assert same_partition(read(table.assign(image=names)).group, NUMBERS // 3)


def test_a_column_that_says_product_needs_less_evidence_and_a_few_groups_hide_nothing(read, table):
    table["Product Name"] = table.object + (NUMBERS % 3).astype(str)
    table.loc[:1, "group"] = "a"
    table.loc[1, "Product Name"] = table["Product Name"][0]
    assert same_partition(read(table).group, table["Product Name"])


def test_a_price_is_no_product_where_most_photos_show_one_object(read, table):
    table["price"] = np.random.default_rng(0).integers(40, size=96)
    assert set(read(table.assign(object=np.where(NUMBERS % 9, "boot", "hat"))).group) == {""}


def test_corrections_do_not_make_the_folders_of_pairs_into_products(read, table):
    table["image"] = table.attribute + " " + table.object + "/" + table.image
    table.loc[::7, "attribute"] = "pink"
    assert set(read(table).group) == {""}


def test_a_named_group_is_taken_as_it_is(read, table):
    assert read(table.assign(group=NUMBERS, Title=NUMBERS // 2)).group.nunique() == 96


def test_an_id_that_pandas_saved_with_a_point_is_the_same_id(read, table):
    whole, pointed = (read(table.assign(sku=NUMBERS // 2 + zero)) for zero in (1000, 1000.0))
    assert whole.equals(pointed)


def test_the_rows_of_an_evaluation_table_are_held_out(own_photos):
    table = pd.read_csv(own_photos / "labels.csv").drop(columns="split")
    (own_photos / "labels.csv").unlink()
    table[table.index % 3 > 0].to_csv(own_photos / "train.csv", index=False)
    table[::3].to_csv(own_photos / "eval.csv", index=False)
    manifest = checks.build_manifest("custom", own_photos, custom.read(own_photos), Splitting())
    val, test = (manifest.splits[name].images for name in ("val", "test"))
    assert {*val, *test} == set(table.image[::3]) and min(len(val), len(test)) > 30


def test_it_asks_whether_state_is_the_attribute(read, table):
    assert read(table.rename(columns={"attribute": "state"}).assign(price=NUMBERS % 3)).size
    table = table.rename(columns={"attribute": "Farbe"}).assign(state=["CA", "NY", "TX"] * 32)
    with pytest.raises(CzslError, match="'state' and 'Farbe' could each be"):
        read(table)
    assert set(read(table, attribute="state").attribute) == {"CA", "NY", "TX"}


@pytest.mark.parametrize("form", ["color={},size={}", "Colour: {}; Size: {}", "{} / {}", "{} - {}"])
def test_cells_with_values_of_several_kinds_are_refused(read, table, form):
    with pytest.raises(CzslError, match="hold several values"):
        read(table.assign(attribute=list(map(form.format, table.attribute, "SM" * 48))))


def test_two_tone_colours_and_paths_of_categories_are_names(read, table):
    table["attribute"] += "/" + np.roll(table.attribute, 12)
    table["object"] = ["Men/", "Women/"] * 48 + table.object
    assert read(table).attribute.equals(table.attribute)


def test_a_column_of_values_of_two_kinds_is_refused(read, table):
    table = table.rename(columns={"attribute": "Option1 Value"})
    table["Option1 Name"] = ["Color", "Colour"] * 48
    assert len(read(table, attribute="Option1 Value")) == 96
    table.loc[::5, ["Option1 Name", "Option1 Value"]] = "Size", "Small"
    with pytest.raises(CzslError, match=r"mixes 'Colou?r' and 'Size'"):
        read(table, attribute="Option1 Value")


@pytest.mark.parametrize("group", [None, "SKU"])
def test_parent_and_variation_rows_are_refused(read, table, group):
    parents = table[:24].assign(SKU=NUMBERS[:24] + 500, attribute="red, green, blue, yellow")
    variations = table.assign(SKU=NUMBERS, Parent=NUMBERS % 24 + 500, object="")
    with pytest.raises(CzslError, match="a parent row and its variations"):
        read(pd.concat([parents, variations]).astype({"Parent": "Int64"}), group=group)


def test_a_condition_in_a_folders_name_is_a_label(read, table):
    conditions = table.attribute.replace({"red": "new without tags", "blue": "unchecked"})
    table["image"] = conditions + "/" + table.object + "/" + table.image
    others = pd.DataFrame(
        {"image": ["to check/1.jpg", "unlabelled/ball/1.jpg", "untagged/ball/1.jpg"]}
    )
    rows = read(pd.concat([table, others]), name=None)
    assert len(rows) == 96 and set(rows.attribute) == set(conditions)


def test_a_long_cell_is_no_fault(read, table):
    assert len(read(table.assign(body=np.where(NUMBERS == 5, "<p>soft</p>" * 20_000, "")))) == 96


@pytest.mark.parametrize("separator", ["+", "\t"])
def test_a_pair_list_may_have_another_separator(separator, tmp_path):
    (tmp_path / "pairs.txt").write_text(f"dark red{separator}hat\n\nred{separator}top hat\n")
    pairs = benchmark_layout._read_pair_list(tmp_path / "pairs.txt")
    assert pairs == [("dark red", "hat"), ("red", "top hat")]


def test_an_image_formula_gives_its_address_and_another_is_named(tmp_path):
    (tmp_path / "a&b.jpg").touch()
    book = openpyxl.Workbook()
    book.active.append(["image", "attribute", "object"])
    book.active.append(['=IMAGE("https://shop.example/a&b.jpg")', "red", "hat"])
    book.save(tmp_path / "labels.xlsx")
    assert [row.image for row in custom.read(tmp_path).rows] == ["a&b.jpg"]
    book.active.append(["=LOWER(A2)", "red", "hat"])
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(CzslError, match="line 3: a formula with no saved result"):
        custom.read(tmp_path)


@pytest.mark.parametrize("name", ["annotations/instances.json", "notes.xml", "metadata.parquet"])
def test_a_format_that_czsl_cannot_read_is_named(read, table, name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"images": [], "annotations": []}')
    with pytest.raises(CzslError, match=f"cannot read labels from .*{name}.* make labels.csv"):
        read(table.assign(image="images/" + table.image), name=None)


def test_too_many_json_lines_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_ROWS", 3)
    (tmp_path / "labels.jsonl").write_text(
        "{ not parsed\n" + (json.dumps({"image": "a"}) + "\n") * 3
    )
    with pytest.raises(CzslError, match="more than the limit"):
        custom.read(tmp_path)


@pytest.mark.parametrize("image", [".1.jpg", ".cache/1.jpg"])
def test_a_change_to_a_hidden_image_is_noticed(read, table, image, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    read(table[:1].assign(image=image))
    before = external_inputs.hash_photos(tmp_path).content
    (tmp_path / image).write_text("another picture")
    assert external_inputs.hash_photos(tmp_path).content != before


def test_the_random_sample_is_the_labelled_start_of_the_random_order(tmp_path):
    images = [f"images/{number}.jpg" for number in range(1000)]
    ordered = [images[i] for i in np.argsort(random_sample.random_keys(tmp_path, images))]
    start = [image for number, image in enumerate(ordered[:100]) if number % 30 != 20]
    assert random_sample.labelled_sample(tmp_path, images, {*start, *ordered[110::9]}) == sorted(
        start
    )
    assert random_sample.labelled_sample(tmp_path, images, ordered[::2]) is None
    assert random_sample.labelled_sample(tmp_path, images, images) is None
