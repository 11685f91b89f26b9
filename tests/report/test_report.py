"""Test the report in a real browser, and that users' names stay text in every output."""

import base64
import copy
import csv
import io
import itertools
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import toy
from PIL import Image
from project import FEATURES, ROOT, Project

from czsl.config import method_files
from czsl.data.vocabulary import WORLDS, Vocabulary
from czsl.formats import migrations
from czsl.formats.artifacts import read_json
from czsl.graph.clustering import cluster
from czsl.report import figures, page, seen_unseen

AWKWARD = {
    "red": "</script><b>x",
    "green": "=1+1",
    "blue": "深蓝\x07",
    "ball": "50%_off<!--",
    "bar": "$5 $6",
    "pole": "__proto__",
}
METHODS = ("baseline", "cofad", "dpjl")
SCREENS = list(itertools.product([320, 1280], ["light", "dark"]))
# The distinct colours in which some elements are drawn.
TEXT_COLOURS = """all => [...new Set(all.map(e =>
    getComputedStyle(e)[e.ownerSVGElement ? 'fill' : 'color']))]"""
# Elements that stick out of the window, or out of the dialog that holds them.
OVERFLOWING = """[...document.querySelectorAll('body *')].filter(e => {
    const limit = e.parentElement.closest('dialog')?.getBoundingClientRect().right ?? innerWidth;
    return e.getBoundingClientRect().right > limit + 0.5;
}).map(e => e.outerHTML.slice(0, 80))"""


@pytest.fixture(scope="module")
def awkward(once, photos, toy_params):
    """Return a project with three methods and a report, whose names look like markup or code."""
    folder = once("awkward", lambda folder: build_awkward(folder, photos, toy_params))
    return Project(folder / "project")


def build_awkward(folder, photos, toy_params):
    """Copy the photos under awkward labels and file names, and run the pipeline on them."""
    source = shutil.copytree(photos, folder / "photos")
    table = pd.read_csv(source / "labels.csv").replace(AWKWARD)
    table["image"] = [
        (source / i).rename(source / f'="><b>{n}.png').name for n, i in enumerate(table.image)
    ]
    table.to_csv(source / "labels.csv", index=False)
    backbone = toy.write_clip(folder / "clip", text={"context_length": 32})
    project = Project(folder / "project").set(
        {**toy_params, "datasets.custom.source": str(source), "backbone": backbone}
    )
    project.stages(*FEATURES).fit(*METHODS).stages("report")


@pytest.fixture(scope="module")
def large(once, awkward):
    """Return the path of the report that `build_large` writes."""
    return once("large-report", lambda folder: build_large(folder, awkward)) / "index.html"


def build_large(folder, awkward):
    """Write a report of C-GQA's size, with ten methods, a comparison, long names and big photos."""
    rng = np.random.default_rng(0)
    source = read_json(awkward / "data/reported/dpjl.json")
    chosen = np.stack(np.divmod(rng.choice(413 * 674, 7555, replace=False), 674), 1)
    pairs = dict(zip(("train", "val", "test"), np.split(chosen, [5592, 6632]), strict=True))
    pairs["test"] = np.concatenate([pairs["test"], pairs["train"][:888]])
    attributes = [f"{'Überlang' * 9 * (i % 3 == 0)}attribute {i}" for i in range(413)]
    vocabulary = Vocabulary(attributes, [f"حذاء 物体 {i}" for i in range(674)], pairs)
    labels = rng.choice(vocabulary.index(pairs["test"]), 5098)
    images = [f"images/{i:08}.jpg" for i in range(5098)]
    reported = {}
    for index, method in enumerate(method_files.names()[:10]):
        file = reported[method] = copy.deepcopy(source)
        file["results"]["dataset"] = "cgqa"
        file["training_images"] = [4] * 5592
        file["all_images"] = [[pair, 4] for pair in vocabulary.index(vocabulary.seen).tolist()]
        answers = np.where(rng.random(5098) < 0.3 + index / 50, labels, rng.permutation(labels))
        file["predictions"] |= dict.fromkeys(("open", "closed"), answers[:, None].tolist())
        file["predictions"] |= {"images": images, "labels": labels.tolist()}
    noise = Image.fromarray(rng.integers(256, size=(96, 96, 3), dtype=np.uint8))
    photo = io.BytesIO()
    noise.save(photo, "WEBP")
    thumbnails = dict.fromkeys(images, base64.b64encode(photo.getvalue()).decode())
    clusters = vars(cluster(vocabulary.grid("train"), 8, 2.0, 0))
    there = {m: copy.deepcopy(file["results"]) for m, file in reported.items()}
    there["dpjl"]["settings"] |= {"seed": 7, "tuning": "prompts", "prompts": {"dropout": 0.1}}
    there["dpjl"]["settings"]["params"]["train"]["epochs"] = 99
    there["dpjl"]["evaluation"]["feasibility"] = f"<b>{'long' * 20}.pt"
    predictions = {m: file["predictions"] for m, file in reported.items()}
    other = page.OtherExperiment("an-experiment" * 5, predictions, there)
    html = page.render(reported, vocabulary, thumbnails, clusters, other)
    folder.mkdir()
    (folder / "index.html").write_text(html, "utf-8")


@pytest.fixture
def opened(browser, awkward):
    """Give a function that opens a report offline. A request or a script error fails the test."""
    faults = []
    contexts = []

    def open_report(path=awkward / "data/report/index.html"):
        size = {"width": 1280, "height": 800}
        contexts.append(browser.new_context(offline=True, viewport=size, color_scheme="light"))
        tab = contexts[-1].new_page()
        tab.on("pageerror", faults.append)
        tab.on("request", lambda r: r.url.startswith(("data:", path.as_uri())) or faults.append(r))
        tab.goto(path.as_uri())
        return tab

    yield open_report
    for context in contexts:
        context.close()
    assert faults == []


def cells(tab, table):
    """Return the leading text of each cell in the body of the tables that a selector matches."""
    script = (
        "rows => rows.map(row => [...row.cells].map(cell => cell.firstChild.textContent.trim()))"
    )
    return tab.locator(f"{table} tbody tr").evaluate_all(script)


def answers(project, method, world):
    """Return a method's top-1 rows of predictions.csv, with the names as the page shows them."""
    path = project / f"data/results/{method}/predictions.csv"
    table = pd.read_csv(path).query("rank == 1 and world == @world")
    table = table.replace({"^'=": "=", "\x07": r"\\x07"}, regex=True)
    table["pair"] = table.attribute + " " + table.object
    table["predicted_pair"] = table.predicted_attribute + " " + table.predicted_object
    return table


def test_it_opens_with_the_method_chosen_on_validation_and_its_test_accuracy(awkward, opened):
    best = max(METHODS, key=lambda m: awkward.metrics(m)["val"]["open"]["accuracy"])
    table = answers(awkward, best, "open")
    tab = opened()
    kinds = "pair", "attribute", "object"
    expected = [f"{100 * (table[k] == table[f'predicted_{k}']).mean():.1f}%" for k in kinds]
    assert tab.locator("p").first.locator("strong").all_inner_texts() == [best, *expected]
    assert re.search("cannot tell|clearly", tab.inner_text("#differences"))
    assert not re.search(r"seen|world|AUC|HM", tab.inner_text("#answer"))


def test_maxima_stand_apart_from_the_saved_model_whose_point_is_marked(awkward, opened):
    tab = opened()
    table = answers(awkward, "dpjl", "closed")
    seen, unseen = (table.pair == table.predicted_pair).groupby(~table.seen).mean() * 100
    figures = awkward.metrics("dpjl")["test"]["closed"]
    [saved] = (row for row in cells(tab, ".saved[data-world=closed]") if row[0] == "dpjl")
    assert list(map(float, saved[1:])) == pytest.approx(
        [figures["accuracy"], seen, unseen], abs=0.06
    )
    protocol = ".protocol[data-split=test][data-world=closed]"
    [maxima] = (row for row in cells(tab, protocol) if row[0] == "dpjl")
    assert list(map(float, maxima[1:])) == pytest.approx(list(figures.values())[:4], abs=0.06)
    assert "Seen, maximum" in tab.inner_text(protocol) and "published" not in tab.inner_text("main")

    chart = tab.locator("#numbers .chart > svg").last
    ticks = chart.locator("text[x][text-anchor=middle]").evaluate_all(
        "ticks => ticks.slice(0, -1).map(t => [+t.getAttribute('x'), +t.textContent])"
    )
    mark = chart.locator("g:has(title:text-is('dpjl')) .chosen").get_attribute("transform")
    x = float(re.search(r"[\d.]+", mark)[0])
    assert np.interp(x, *np.transpose(ticks)) == pytest.approx(unseen, abs=0.1)


@pytest.mark.parametrize("world", ["open", "closed"])
def test_a_pair_leads_to_what_it_is_mistaken_for_and_to_the_photos(awkward, opened, world):
    tab = opened()
    table = answers(awkward, "baseline", world)
    tab.select_option("#model", "baseline")
    tab.select_option("#world", world)
    wrong = table[table.pair != table.predicted_pair]
    listed = {row[0]: row[1:] for row in cells(tab, "#pairs")}
    assert len(listed) == 16 and listed["=1+1 $5 $6"] == ["0", "0", "–", "–"]
    for pair, rows in table.groupby("pair"):
        count = (wrong.pair == pair).sum()
        assert listed[pair][1:3] == [str(len(rows)), str(count)]
        assert listed[pair][3].endswith("†") == (len(rows) < 10)

    pair = tab.locator("#pairs tbody button").first
    mistakes = wrong[wrong.pair == pair.inner_text()]
    pair.click()
    counts = mistakes.predicted_pair.value_counts().to_dict()
    assert dict(row[:2] for row in cells(tab, "dialog")).items() <= {
        (name, str(count)) for name, count in counts.items()
    }
    answer = tab.locator("dialog tbody button").first
    answer.click()
    expected = mistakes[mistakes.predicted_pair == answer.inner_text()].image
    assert sorted(tab.locator("dialog figure small").all_inner_texts()) == sorted(expected)
    widths = "all => Promise.all(all.map(i => i.decode().then(() => i.naturalWidth)))"
    assert tab.locator("dialog img").evaluate_all(widths) == [32] * len(expected)

    for kind in ("attribute", "object"):
        predicted = table[f"predicted_{kind}"]
        confused = (table[kind] + " taken for " + predicted)[
            table[kind] != predicted
        ].value_counts()
        rows = cells(tab, f"#{kind}s")
        assert [int(row[1]) for row in rows] == list(confused)[:8]
        assert all(confused[name] == int(count) for name, count, _ in rows)


def test_pairs_are_sorted_searched_and_opened_by_the_keyboard(opened):
    tab = opened()
    tab.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    controls = tab.locator("a, button, input, select, summary").filter(visible=True)
    tab.evaluate("reached = new Set(); addEventListener('focusin', e => reached.add(e.target))")
    for _ in range(controls.count()):
        tab.keyboard.press("Tab")
    assert controls.evaluate_all("all => all.length > 50 && all.every(e => reached.has(e))")

    tab.get_by_role("button", name="Test photos").press("Enter")
    assert [row[2] for row in cells(tab, "#pairs")] == ["16"] * 2 + ["4"] * 12 + ["0"] * 2
    tab.get_by_role("button", name="Test photos").press("Enter")
    assert cells(tab, "#pairs")[0][2] == "0"
    tab.fill("#search", " FRAME  深 ")
    assert [row[0] for row in cells(tab, "#pairs")] == [r"深蓝\x07 frame"]
    tab.locator("#pairs tbody button").press("Enter")
    assert tab.inner_text("#dialog-title") == r"深蓝\x07 frame"
    tab.keyboard.press("Escape")
    assert tab.evaluate("document.activeElement.matches('#pairs tbody button')")
    assert all(row[0].startswith("frame taken for") for row in cells(tab, "#objects"))
    tab.goto("about:blank")
    tab.go_back()
    assert len(cells(tab, "#pairs")) == (1 if tab.input_value("#search") else 16)
    tab.locator(".legend input").first.press("Space")
    assert tab.locator("#numbers .chart").first.locator(".chosen").filter(visible=True).count() == 2


def test_names_stay_text(opened):
    tab = opened()
    for part in ("#pairs", "#clusters"):
        assert all(
            name.replace("\x07", r"\x07") in tab.inner_text(part) for name in AWKWARD.values()
        )
    tab.locator("#pairs tbody button").first.click()
    assert tab.locator("dialog figure small").first.inner_text().startswith('="><b>')
    assert (tab.locator("b").count(), tab.locator("script").count()) == (0, 3)


def test_the_chosen_epoch_and_the_settings(awkward, opened):
    tab = opened()
    results = awkward.json("data/results/cofad/results.json")
    aucs = [epoch["val_auc"] for epoch in results["training"]]
    auc = results["metrics"]["val"]["closed"]["auc"]
    expected = ["cofad", f"{np.argmax(aucs) + 1} of 3", f"{max(aucs):.1f}", f"{auc:.1f}"]
    assert expected in [[cell.strip() for cell in row] for row in cells(tab, "#epochs")]
    tab.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    assert ("cofad" in tab.inner_text("#went")) == (np.argmax(aucs) != 1)
    assert ["cofad.train.lr", "0.003"] in cells(tab, ".facts")
    assert cells(tab, "#counts")[2] == ["Test", "80", "32", "2"]


def luminance(colour):
    """Return the relative luminance of a CSS colour such as "rgb(1, 2, 3)"."""
    channels = np.array(re.findall(r"[\d.]+", colour)[:3], float) / 255
    return ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]


def assert_fits_and_is_legible(tab):
    """Check on each of SCREENS that nothing overflows, and that text is large and has contrast."""
    font_sizes = """all => all.map(t => parseFloat(getComputedStyle(t).fontSize)
        * Math.hypot(t.getScreenCTM().a, t.getScreenCTM().b))"""
    tab.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
    for width, theme in SCREENS:
        tab.set_viewport_size({"width": width, "height": 800})
        tab.emulate_media(color_scheme=theme)
        assert tab.evaluate("document.documentElement.scrollWidth") == width, theme
        tab.locator("#pairs tbody button").first.click()
        assert tab.evaluate(OVERFLOWING) == [], (width, theme)
        assert min(tab.locator("svg text").evaluate_all(font_sizes)) >= 12, (width, theme)
        background = luminance(tab.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (background < 0.1) == (theme == "dark"), (width, theme)
        texts = tab.locator("p, small, a, button, .wrong, svg text, .mark")
        for colour in texts.evaluate_all(TEXT_COLOURS):
            dark, light = sorted([background, luminance(colour)])
            assert (light + 0.05) / (dark + 0.05) >= 4, (colour, width, theme)
        tab.keyboard.press("Escape")


def test_it_fits_and_can_be_read_on_every_screen(opened):
    assert_fits_and_is_legible(opened())


def test_a_large_report_fits_and_can_be_read_on_every_screen(opened, large):
    assert_fits_and_is_legible(opened(large))


def test_at_cgqas_size_ten_methods_are_shown_and_whole_words_are_searched(opened, large):
    assert 9e6 < large.stat().st_size < 10e6
    tab = opened(large)
    shapes = tab.locator(".legend").first.locator(".mark")
    assert len(set(shapes.evaluate_all("all => all.map(e => e.getAttribute('d'))"))) == 10
    row = tab.locator("[data-world=closed] tr.published", has_text="dpjl, ").inner_text()
    assert "dpjl, published" in row and "16.3" in row and "clip-vit-l-14, adapters" in row
    rows = tab.locator(".protocol[data-world=closed][data-split=test] tr").all_inner_texts()
    split = next(i for i, row in enumerate(rows) if row.startswith("Published, and not"))
    assert all("published" in row for row in rows[split + 1 :]) and "PLID" in "".join(rows)
    assert not any("published" in row for row in rows[:split])
    assert "not on CLIP" in tab.locator("[data-world=open] tr", has_text="SymNet").inner_text()
    assert "No row here does" in tab.inner_text("#comparable")
    assert re.search(
        r"is above \d+ of the 15 published", tab.locator(".standing").last.inner_text()
    )
    assert tab.inner_text("#pairs .more span") == "16 of 278,362"
    assert len(cells(tab, "#elsewhere")) == 10 and len(cells(tab, "#disputes")) == 19
    tab.locator("#pairs tbody button").first.click()
    assert tab.locator("dialog img").count() > 0
    tab.keyboard.press("Escape")
    tab.fill("#search", "Attribute 12")  # and not Überlangattribute, or 120
    assert tab.inner_text("#pairs .more span") == "16 of 275"


def test_a_comparison_lists_the_settings_that_differ(opened, large):
    tab = opened(large)
    tab.click("#changed summary")
    assert {key: there for key, _, there in cells(tab, "#changed")} == {
        "tuning": "prompts",
        "dpjl.train.epochs": "99",
        "evaluation.feasibility": f"<b>{'long' * 20}.pt",
        "seed": "7",
        "prompts.dropout": "0.1",
    }
    assert ["tuning", "heads", "prompts"] in cells(tab, "#changed")
    for width in (1280, 390):
        tab.set_viewport_size({"width": width, "height": 800})
        assert tab.inner_text("#changed").count("has the same settings in both") == 9
        here, there = (
            cell.bounding_box()["width"] for cell in tab.locator("#changed td").all()[:2]
        )
        assert here == pytest.approx(there, abs=1) and there > 90, width
        assert tab.inner_text("#elsewhere").count("the same answers") == 10


def test_the_csv_and_the_png_show_the_curves_of_the_results(awkward):
    results = {method: awkward.json(f"data/results/{method}/results.json") for method in METHODS}
    figure = seen_unseen.as_figure(seen_unseen.from_results(results), "photos", "backbone")
    for world, axes in zip(WORLDS, figure.axes, strict=True):
        table = pd.read_csv(awkward / f"plots/{world}.csv")
        for method, line in zip(METHODS, axes.lines, strict=True):
            curve = results[method]["curves"]["test"][world]
            points = np.column_stack([curve["unseen"], curve["seen"]])
            rows = table[table.method == method]
            assert rows[["unseen", "seen"]].to_numpy() == pytest.approx(points, abs=0.006)
            assert line.get_xydata() == pytest.approx(points)
            assert line.get_label().startswith(method)


def test_one_method_that_takes_no_steps(awkward, opened, tmp_path):
    reported = {"baseline": read_json(awkward / "data/reported/baseline.json")}
    html = page.render(reported, Vocabulary.read(awkward / "data/split/vocabulary.json"), {})
    (tmp_path / "index.html").write_text(html, "utf-8")
    tab = opened(tmp_path / "index.html")
    assert tab.inner_text(".verdict").startswith("baseline is the only method")
    tab.locator("#pairs tbody button").first.click()
    assert "Not in this report" in tab.inner_text("dialog") and not tab.inner_text("#disputes")


@pytest.mark.parametrize("name", ["predictions.csv", "pairs.csv"])
def test_no_csv_cell_is_a_formula(awkward, name):
    lines = (awkward / "data/results/cofad" / name).read_text("utf-8-sig").splitlines()
    values = {cell for row in csv.reader(lines) for cell in row}
    assert {"'=1+1", AWKWARD["red"]} <= values and not any(cell.startswith("=") for cell in values)


@pytest.mark.parametrize(("method", "reason"), [("cofad", "on other data"), ("x", "none of cofad")])
def test_an_experiment_that_cannot_be_compared_is_left_out(awkward, method, reason, capsys):
    reported = {"cofad": read_json(awkward / "data/reported/cofad.json")}
    other = page.OtherExperiment("two", {method: {"dataset_fingerprint": "other"}}, {})
    vocabulary = Vocabulary.read(awkward / "data/split/vocabulary.json")
    html = page.render(reported, vocabulary, {}, other=other)
    note = f"two ran {reason}, so it"
    assert note in html and note in capsys.readouterr().err and 'id="elsewhere"' not in html


def test_an_experiment_of_format_1_can_be_compared(awkward):
    file = read_json(awkward / "data/reported/cofad.json")
    old = read_json(ROOT / "tests/fixtures/format-1/models/cofad/model.json")
    old["evaluation"] = {"filter": False, "filter_may_drop": 0.0, "top_k": 5, "adapt": False}
    other = page.OtherExperiment(
        "old", {"cofad": file["predictions"]}, {"cofad": migrations.results(1, old)}
    )
    vocabulary = Vocabulary.read(awkward / "data/split/vocabulary.json")
    html = page.render({"cofad": file}, vocabulary, {}, other=other)
    assert ">evaluation.filter</th><td>true</td><td>false</td>" in html


def test_both_worlds_have_one_scale_and_a_point_shows_its_value(awkward, opened):
    tab = opened()
    first, second = (
        svg.locator("text").all_text_contents()
        for svg in tab.locator("#numbers .chart > svg").all()
    )
    assert first == second
    chart = tab.locator("#numbers .chart").first
    curve = awkward.json("data/results/dpjl/results.json")["curves"]["test"]["open"]
    text = f"dpjl. Right on unseen pairs, %: {round(curve['unseen'][0], 1):g}. "
    text += f"Right on seen pairs, %: {round(curve['seen'][0], 1):g}"
    assert text in chart.locator("circle").all_text_contents()
    chart.locator("circle").last.hover()
    assert chart.locator(".value").inner_text() == chart.locator("circle").last.text_content()


def test_it_says_what_really_ran_and_on_which_photos(toy_params, tmp_path):
    changes = {"backbone": toy.write_towers(tmp_path), "methods": ["fusion", "baseline"]}
    project = Project(tmp_path / "project").set(toy_params | changes).stages(*FEATURES)
    project.fit("fusion", "baseline").stages("report")
    html = (project / "data/report/index.html").read_text()
    assert "<td>words, layers, gaussian, support</td>" in html and "frozen" not in html
    assert "<title>czsl: photos on" in html


def test_a_scoring_rule_that_changes_the_order_is_named(awkward):
    results = {m: awkward.json(f"data/results/{m}/results.json") for m in METHODS}
    for result, auc in zip(results.values(), (30, 20, 50), strict=True):
        result["metrics"]["val"]["closed"]["auc"] = auc
    results["cofad"]["training"] = [{"val_auc": 40}]
    assert page._held_back_by_their_rule(results) == {}
    results["cofad"]["scoring"]["scoring"] = "paper"
    assert page._held_back_by_their_rule(results) == {"cofad": {"auc": 40, "passes": ["baseline"]}}


def test_the_gap_is_set_against_that_of_the_plain_graph():
    seen = np.kron(np.eye(2), np.ones((3, 3))) > 0
    vocabulary = Vocabulary(list("abcdef"), list("uvwxyz"), {"train": np.argwhere(seen)})
    text = figures.describe_gap(vars(cluster(np.where(seen, 1, 0.9), 2, 2.0, 0)), vocabulary)
    assert "between 0.90 and 0.90" in text and "0.0526, against 1.0000" in text and "narrow" in text


def test_with_a_refitted_model_the_answer_and_the_acceptance_are_its_own(tagged, browser):
    tab = browser.new_page()
    tab.goto((tagged / "data/report/index.html").as_uri())
    accuracy = tagged.json("metrics/final/fusion.json")["accuracy"]["pair"]
    [verdict] = tab.locator(".verdict").all_inner_texts()
    assert "czsl predict data/final/fusion" in verdict and f"{accuracy:.1f}%" in verdict
    assert "predict data/models" not in tab.inner_text("main")
    columns = tab.locator("#accept tbody th").all_inner_texts()
    assert columns == ["attribute", "object", "pair", "Tone", "batch"]
    assert "%" in tab.locator("#accept tr", has_text="Tone").inner_text()
    tab.close()


def test_pairs_with_no_photo_are_listed_alone_and_a_hyphen_parts_words(awkward, browser, tmp_path):
    reported = {m: awkward.json(f"data/reported/{m}.json") for m in METHODS}
    for content in reported.values():
        del content["all_images"][0]
    vocabulary = Vocabulary.read(awkward / "data/split/vocabulary.json")
    vocabulary.objects[0] = "Boots.Mid-Calf"
    (tmp_path / "r.html").write_text(page.render(reported, vocabulary, {}))
    tab = browser.new_page(viewport={"width": 600, "height": 400})
    tab.goto((tmp_path / "r.html").as_uri())
    tab.fill("#search", "mid calf")
    assert tab.locator("#pairs tbody tr").count() == 4
    for _ in range(2):
        tab.locator("#pairs tbody button").first.click()
        assert tab.eval_on_selector("dialog", "d => [d.scrollTop, d.scrollTop = 99]") == [0, 99]
        tab.keyboard.press("Escape")
    tab.select_option("#kind", "with no photo")
    assert tab.locator("#pairs tbody tr").count() == 1
    tab.close()
