"""The report in a real browser, and users' text in every output."""

import base64
import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from playwright.sync_api import sync_playwright
from project import FEATURES, Project

from czsl.artifacts import read_json
from czsl.errors import CzslError
from czsl.graph.clusters import cluster
from czsl.report import figures, page
from czsl.vocabulary import Vocabulary

AWKWARD = {"red": "<b>x</b>", "green": "=1+1", "ball": "50%_off", "bar": "$5 $6"}
QUIET = [
    "--disable-background-modeling",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@pytest.fixture(scope="module")
def awkward(tmp_path_factory, photos, toy_params):
    folder = tmp_path_factory.mktemp("awkward")
    own = shutil.copytree(photos, folder / "photos")
    table = pd.read_csv(own / "labels.csv").replace(AWKWARD)
    table["image"] = [
        (own / i).rename(own / f'="><b>{n}.png').name for n, i in enumerate(table.image)
    ]
    table.to_csv(own / "labels.csv", index=False)
    backbone = toy.write_clip(folder / "clip", text={"context_length": 32})
    project = Project(folder / "project").set(
        {**toy_params, "datasets.custom.source": str(own), "backbone": backbone}
    )
    return project.stages(*FEATURES).fit("baseline", "cofad", "dpjl").stages("report")


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def opened(browser, path):
    tab, requests = browser.new_context(offline=True).new_page(), []
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert tab.evaluate(
        "document.images.length > 10 && [...document.images].every(i => i.naturalWidth > 0)"
    )
    assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return tab


def test_the_report_opens_offline_and_shows_labels_literally(awkward, browser):
    tab = opened(browser, awkward / "data/report/index.html")
    text = tab.inner_text("body")
    assert (
        all(label in text for label in AWKWARD.values()) and tab.locator("b, script").count() == 0
    )
    assert tab.locator("figure img").first.get_attribute("title").startswith('="><b>')
    assert "Where the methods disagree" in text and "published" not in text
    auc = read_json(awkward / "data/results/dpjl/results.json")["metrics"]["test"]["closed"]["auc"]
    assert tab.locator("tr:has(th:text-is('dpjl')) .auc").first.inner_text() == f"{auc:.1f}"
    for alt in ("Which attribute", "Cluster members"):
        svg = base64.b64decode(tab.locator(f"img[alt^='{alt}']").get_attribute("src").split(",")[1])
        assert b">$5 $6<" in svg and b">&lt;b&gt;x&lt;/b&gt;<" in svg


@pytest.mark.parametrize("name", ["predictions.csv", "pairs.csv"])
def test_no_csv_cell_is_a_formula(awkward, name):
    lines = (awkward / "data/results/cofad" / name).read_text("utf-8-sig").splitlines()
    cells = {cell for row in csv.reader(lines) for cell in row}
    assert {"'=1+1", "<b>x</b>", "50%_off"} <= cells and not any(
        cell.startswith("=") for cell in cells
    )


def inputs(project):
    return [
        {m: read_json(project / "data/results" / m / name) for m in ("cofad", "dpjl")}
        for name in ("results.json", "predictions.json")
    ]


def test_a_second_experiment_must_be_of_the_same_data(awkward):
    results, predictions = inputs(awkward)
    rivals = {"cofad": {**predictions["cofad"], "dataset_fingerprint": "other"}}
    with pytest.raises(CzslError, match="ran on other data"):
        page.render(results, predictions, rivals, "two", None, {}, {})


def test_the_report_at_cgqas_size(awkward, browser, tmp_path):
    rng, (results, predictions) = np.random.default_rng(0), inputs(awkward)
    pairs = np.split(
        np.stack(np.divmod(rng.choice(413 * 674, 7555, replace=False), 674), 1), [5592, 6632]
    )
    vocabulary = Vocabulary(
        [f"attribute {i}" for i in range(413)],
        [f"object {i}" for i in range(674)],
        dict(zip(("train", "val", "test"), pairs, strict=True)),
    )
    labels, images = rng.choice(vocabulary.index(pairs[2]), 5098), [f"{i}.jpg" for i in range(5098)]
    for method in results:
        results[method]["dataset"] = "cgqa"
        answers = np.where(rng.random(5098) < 0.4, labels, 0)[:, None]
        predictions[method] |= {
            "images": images,
            "labels": labels.tolist(),
            "closed": answers.tolist(),
        }
    some = read_json(awkward / "data/split/thumbnails.json")["images"].values()
    found = cluster(vocabulary.grid("train"), 8, 2.0, 0)
    drawn = {
        "curves": figures.seen_unseen(results),
        "clusters": figures.clusters(vars(found), found.eigen_gap, vocabulary),
    }
    html = page.render(
        results, predictions, {}, None, vocabulary, dict(zip(images, some, strict=False)), drawn
    )
    (tmp_path / "index.html").write_text(html)
    assert len(html.encode()) < 10e6
    row = opened(browser, tmp_path / "index.html").locator("tr.published").last.inner_text()
    assert "dpjl, published" in row and "16.3" in row
