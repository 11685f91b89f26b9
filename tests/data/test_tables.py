"""A table as people save it reads as a clean one does, or fails with the cause."""

import csv
import io
import unicodedata

import openpyxl
import pytest

from czsl.data import listing
from czsl.data.labels import custom
from czsl.data.listing import LabelRow
from czsl.errors import CzslError

HEADER = ["image", "attribute", "object", "split"]
ROWS = [
    ["images/a.png", "crème", "None", "train"],
    ["images/b, c.png", "007", "NA", "val"],
    ["images/é.png", "navy blue", "shoe", "test"],
]


def text(rows=(HEADER, *ROWS), **dialect):
    file = io.StringIO()
    csv.writer(file, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return file.getvalue()


def read(folder, content, name="labels.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return custom.read(folder).rows


SAVED = {
    "clean": text(),
    "bom": text(quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "windows-1252": text().encode("cp1252"),
    "old mac": text(lineterminator="\r").encode("macroman"),
    "utf-16": text(delimiter="\t").encode("utf-16"),
    "semicolons": "sep=;\n" + text(delimiter=";"),
    "crlf": text(lineterminator="\r\n"),
    "blank rows": text([[], HEADER, ["", "", "", ""], *ROWS, [" "]]),
    "title": text([["Spring catalogue, 2024"], [], HEADER, *ROWS]),
    "synonyms": text([["Path", "ATTR", "Obj", "Set"], *ROWS]).replace(",val", ",Validation"),
    "spaces": text([[f" {cell}\xa0" for cell in row] for row in (HEADER, *ROWS)]),
    "backslashes": text().replace("images/", ".\\images\\"),
    "extra columns": text([["id", *HEADER, "file"], *(["1", *row, "x"] for row in ROWS)]),
    "two files joined": text([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
}


@pytest.mark.parametrize("variant", SAVED)
def test_a_variant_reads_as_the_clean_table(variant, tmp_path):
    assert read(tmp_path, SAVED[variant]) == [LabelRow(*row) for row in ROWS]


def test_tsv_and_other_scripts(tmp_path):
    rows = [["a.png", "красный", "靴", "train"]]
    assert read(tmp_path, text([HEADER, *rows], delimiter="\t"), "Labels.TSV") == [
        LabelRow(*rows[0])
    ]


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["Title"], [], HEADER, *ROWS, ["d.png", 42, "shoe", "test"]):
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert custom.read(tmp_path).rows == [
        *(LabelRow(*row) for row in ROWS),
        LabelRow("d.png", "42", "shoe", "test"),
    ]


def test_paths_are_found_as_on_the_disk_they_were_typed_for(tmp_path):
    (tmp_path / "images").mkdir()
    names = ["A.PNG", unicodedata.normalize("NFD", "é.png"), "bare.png", "full.png"]
    for name in names:
        (tmp_path / "images" / name).touch()
    typed = ["images/a.png", "images/é.png", "bare.png", tmp_path / "images/full.png"]
    rows = read(tmp_path, text([HEADER[:3], *([path, "a", "o"] for path in typed)]))
    assert [row.image for row in rows] == [f"images/{name}" for name in names]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no header"),
        ("image,colour,object\na,b,c", "no header with the columns image, attribute and object"),
        ("path,file,attribute,object\na,a,b,c", "'path' and 'file' could each be the image column"),
        ("image,attribute,object\na.png,,shoe", "line 2: no attribute"),
        ("image,attribute,object\na.png,red, white,shoe", "line 2: more cells"),
        ('image,attribute,object\na.png,red,"shoe\nb.png,red,hat', "line 2: .*quote left open"),
        ('image,attribute,object,note\na.png,red,shoe,"open\nb.png,red,hat,', "quote"),
        (text() + "d.png,a,b,tset", "line 5: the split is 'tset'"),
        (text() + "d.png,#N/A,b,test", "line 5: #N/A is a spreadsheet's error"),
        (text().encode("utf-16-le"), "no byte-order mark"),
        (text() + "d.png,a,\0\0\0,test", "line 5, has zero bytes"),
        (text() + "../d.png,a,b,test", "outside the folder"),
    ],
)
def test_an_unclear_table_names_the_cause(content, message, tmp_path):
    with pytest.raises(CzslError, match=message):
        read(tmp_path, content)


def test_a_damaged_workbook_and_two_tables(tmp_path):
    with pytest.raises(CzslError, match="cannot be read as a table"):
        read(tmp_path, text(), "labels.xlsx")
    with pytest.raises(CzslError, match=r"both labels\.csv and labels\.xlsx"):
        read(tmp_path, text())


def test_too_many_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(listing, "MAX_ROWS", 2)
    with pytest.raises(CzslError, match="limit of 2 rows"):
        read(tmp_path, text())
