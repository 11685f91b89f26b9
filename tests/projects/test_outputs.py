"""Commands replace only what czsl wrote, and write nothing that the pipeline would delete."""

from functools import partial

import openpyxl
import pandas as pd
import pytest
from project import Project

from czsl.errors import CzslError
from czsl.formats import spreadsheets
from czsl.projects import outputs
from czsl.serving import bundle, commands
from czsl.serving.predictor import PredictOptions, Predictor


@pytest.fixture
def predict(shop):
    def run(place, output):
        opened = partial(Predictor.open, shop / "data/models/fusion", "cpu", "--device")
        commands.predict(opened, [place], PredictOptions(), None, output, as_json=False)

    return run


@pytest.mark.parametrize("name", ["tags.csv", "tags.xlsx"])
def test_only_an_untouched_table_is_replaced(predict, photos, name, tmp_path):
    output, read = tmp_path / name, pd.read_csv if name.endswith("csv") else pd.read_excel
    predict(photos / "images/001.png", output)
    predict(photos, output)
    with pytest.raises(CzslError, match="is kept, because there is no such file"):
        predict(photos / "imgaes", output)
    assert len(read(output)) == 256
    if name.endswith("csv"):
        output.write_bytes(output.read_bytes().replace(b"red", b"tan"))
    else:
        book = openpyxl.load_workbook(output)
        book.create_sheet("mine")
        book.save(output)
    edited = output.read_bytes()
    with pytest.raises(CzslError, match="has changed since czsl wrote it"):
        predict(photos, output)
    assert output.read_bytes() == edited


def test_a_file_that_is_saved_during_the_run_is_kept(tmp_path):
    path = tmp_path / "tags.csv"
    with pytest.raises(CzslError, match="not overwritten"), outputs.writing(path) as partial:
        partial.write_text("tags")
        path.write_text("mine")
    assert path.read_text() == "mine"


@pytest.mark.parametrize("folder", ["data/final", "data/results/fusion", "data/report"])
def test_the_pipelines_folders_take_no_output(shop, predict, photos, folder):
    with pytest.raises(CzslError, match=r"would be lost.*such as .*shop/tags\.csv"):
        predict(photos, shop / folder / "tags.csv")
    with pytest.raises(CzslError, match="would be lost"):
        bundle.create(shop / "data/models/fusion", shop / folder / "bundle")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("labels.csv", "is not overwritten"),
        ("tags.txt", "ends in .csv or .xlsx"),
        ("labels.csv/tags.csv", "cannot be written"),
    ],
)
def test_an_output_that_would_fail_or_destroy_is_refused_first(own_photos, name, message):
    with pytest.raises(CzslError, match=message):
        outputs.check_file(own_photos / name, (".csv", ".xlsx"))


def test_a_workbook_has_a_last_row(tmp_path):
    with pytest.raises(CzslError, match="holds only 1,048,575 rows"):
        spreadsheets.check_rows(tmp_path / "tags.xlsx", 2**20)


def test_git_leaves_an_output_alone_or_a_note_says_how_to_make_it(tmp_path, capsys):
    project = Project(tmp_path).with_dvc()
    for name in ("my tags.csv", "tracked.csv"):
        with outputs.writing(project / name) as partial:
            partial.write_text("tags")
    project.run("git", "add", "--force", "tracked.csv")
    assert project.commit().run("git", "ls-files", "*.csv") == "tracked.csv\n"
    outputs.keep_from_experiments(project / "tracked.csv")
    assert "git tracks tracked.csv" in capsys.readouterr().err
