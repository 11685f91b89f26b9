"""Test `czsl review` in a real browser, and once as a real process."""

import http.client
import json
import re
import shutil
import subprocess
import sys
import threading
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
import toy
import waitress
from project import FEATURES, environment, run

from czsl.config.params import Columns
from czsl.curation.review import sampling, server, suggestions
from czsl.curation.review.session import ReviewSession
from czsl.data.labels import custom
from czsl.serving.predictor import Predictor
from czsl.serving.zero_shot import ZeroShotNames

NAMES = {"attribute": list(toy.COLOURS), "object": list(toy.SHAPES)}
# Waits for the page and its photos, and makes it believe that they have been shown long enough.
LOOKED = """actionQueue.then(() => Promise.allSettled([...document.images].map(i => i.decode())))
    .then(() => { drawnAt -= MIN_VIEWING_MS; lastClick = null; })"""
OFFERED_NAMES = """actionQueue.then(() =>
    [...document.querySelectorAll('#names bdi')].map(name => name.innerText))"""
CARDS = """actionQueue.then(() => [...document.querySelectorAll('figure')].map(card => ({
    image: card.querySelector('img').alt,
    key: card.querySelector('kbd').textContent,
    name: card.closest('section').querySelector('h2').textContent,
})))"""


@pytest.fixture
def folder(photos, tmp_path):
    """Return a folder of 200 photos with no labels."""
    shutil.copytree(photos / "images", tmp_path / "new/images")
    for file in sorted((tmp_path / "new/images").iterdir())[1::4][:56]:
        file.unlink()
    return tmp_path / "new"


@pytest.fixture
def truth(photos):
    """Return the toy photos' true labels, by image."""
    return pd.read_csv(photos / "labels.csv", index_col="image")


@pytest.fixture(scope="module")
def zero_shot(tiny_clip):
    """Return a zero-shot predictor of the toy names."""
    return Predictor.open(tiny_clip, "cpu", "", ZeroShotNames(**NAMES))


@pytest.fixture
def serve(zero_shot):
    """Give a function that serves a folder in this process, and returns the address.

    It returns once the model has scored every photo.
    """
    running = []

    def start(folder, predictor=zero_shot):
        session = ReviewSession(predictor, folder, Columns())
        with session.suggestions.changed:
            session.suggestions.changed.wait_for(lambda: session.suggestions.finished)
        running.append(waitress.create_server(server.create_app(session), host="127.0.0.1", port=0))
        threading.Thread(target=running[-1].run, daemon=True).start()
        return f"http://127.0.0.1:{running[-1].effective_port}/"

    yield start
    for web_server in running:
        web_server.task_dispatcher.shutdown()


@pytest.fixture
def visit(browser):
    """Give a function that opens the page. A script error or an outside request fails the test."""
    faults = []
    contexts = []

    def opened(address, **options):
        contexts.append(browser.new_context(**options))
        tab = contexts[-1].new_page()
        tab.on("pageerror", faults.append)
        tab.on("request", lambda r: r.url.startswith(address) or faults.append(r))
        tab.goto(address)
        tab.wait_for_selector("figure")
        return tab

    yield opened
    for context in contexts:
        context.close()
    assert faults == []


def cards(tab):
    """Wait for the page's actions, and return the image, key and suggested name of each card."""
    return tab.evaluate(CARDS)


def press(tab, *keys):
    """Press the keys one after another, and return the cards that are then shown."""
    for key in keys:
        tab.keyboard.press(key)
    return cards(tab)


def confirm(tab, how=None):
    """Confirm the screen, as often as it takes to see every photo, and return the next cards.

    `how` is a function that confirms once. By default Enter is pressed.
    """
    for _ in range(30):
        tab.evaluate(LOOKED)
        if how:
            how()
        else:
            tab.keyboard.press("Enter")
        shown = cards(tab)
        if tab.inner_text("#status") != "Look at these too.":
            return shown
    raise AssertionError


def column(tab):
    """Return the name of the column that the page is asking about."""
    return tab.inner_text("h1 bdi")


def saved(folder):
    """Return the folder's reviewed.csv, by image."""
    table = pd.read_csv(folder / "reviewed.csv", index_col="image", keep_default_na=False)
    return table.drop(columns=table.filter(like="picture (version"))


@pytest.mark.parametrize("hand", ["keyboard", "mouse"])
def test_200_photos_take_at_most_300_presses_and_then_train(
    serve, visit, folder, truth, project, hand, monkeypatch
):
    store_ranking = suggestions.Suggestions._store_ranking
    rng = np.random.default_rng(0)

    def three_in_four(self, photos, side, scores, out_of_fold):
        """Rank the true name first for three photos in four, and last for the fourth."""
        names = list(NAMES.values())[side]
        true_names = truth.iloc[:, side]
        right = [names.index(true_names[f"images/{self.files[i].name}"]) for i in photos]
        scores = rng.random(scores.shape)
        scores[np.arange(len(photos)), right] = np.where((photos + side) % 4, 2, scores.min(1) - 1)
        store_ranking(self, photos, side, scores, out_of_fold)

    monkeypatch.setattr(suggestions.Suggestions, "_store_ranking", three_in_four)
    tab = visit(serve(folder))
    wrong = 0
    tab.evaluate(
        "count = 0; for (const e of ['keydown', 'mousedown']) addEventListener(e, () => count++)"
    )
    while shown := cards(tab):
        labels = truth[column(tab)]
        for card in (card for card in shown if card["name"] != labels[card["image"]]):
            wrong += 1
            if hand == "keyboard":
                tab.keyboard.press(card["key"])
                offered = tab.evaluate(OFFERED_NAMES)
                tab.keyboard.press(str(1 + offered.index(labels[card["image"]])))
            else:
                tab.get_by_alt_text(card["image"]).click()
                tab.evaluate(LOOKED)
                tab.locator("#names button", has_text=labels[card["image"]]).click()
                tab.evaluate(LOOKED)
        confirm(tab, None if hand == "keyboard" else lambda: tab.click("#confirm"))
    print(hand, "presses and clicks:", tab.evaluate("count"))
    assert wrong == 100 and 200 < tab.evaluate("count") <= 300
    assert "Nothing is left" in tab.inner_text("h1") and "200 of 200" in tab.inner_text("#progress")
    assert saved(folder).equals(truth.loc[saved(folder).index, ["attribute", "object"]])
    if hand == "keyboard":  # both hands have saved the same labels, so one training does
        project.set({"datasets.custom.source": str(folder)}).stages(*FEATURES).fit("probe")
        counts = project.json("data/results/probe/results.json")["counts"]
        assert sum(counts["images"].values()) == 200


def test_a_new_name_a_skip_a_tag_and_undo(serve, visit, folder, tiny_clip):
    names = ZeroShotNames(**NAMES, tags={"Tone": ["red", "blue"]})
    tab = visit(
        serve(folder, Predictor.open(tiny_clip, "cpu", "", names)),
        viewport={"width": 320, "height": 640},
        color_scheme="dark",
    )
    first = press(tab, "a", "/")
    title = column(tab)
    name = '=<img src=x onerror="alert(1)">, é'
    assert tab.evaluate("document.documentElement.scrollWidth") == 320
    assert tab.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"
    tab.keyboard.type(name)
    press(tab, "Enter", "b", "0")
    assert saved(folder)[title].to_dict() == {first[0]["image"]: f"'{name}"}
    assert tab.inner_text(".saved figcaption") == f"✓ {name}" and tab.locator("img").count() == 24
    tab.evaluate(LOOKED)
    assert press(tab, "Enter") == first and len(saved(folder)) == 1  # most are still below the edge
    confirm(tab)
    assert len(saved(folder)) == 23 and first[1]["image"] not in saved(folder).index
    assert press(tab, "z") == first and len(saved(folder)) == 1
    for _ in range(3):
        confirm(tab)
    assert list(saved(folder)) == ["attribute", "object", "Tone"]
    assert (saved(folder) != "").all(axis=None)
    rows = custom.read(folder, Columns(tags=["tone"])).rows
    assert len(rows) == 23 and name in {cell for row in rows for cell in row.names}
    tab.select_option("#only", "Tone")
    assert cards(tab) and column(tab) == "Tone"
    press(tab, *"zzzzz")
    assert saved(folder).empty


def test_two_tabs_and_a_spreadsheet_lose_nothing(serve, visit, folder):
    first, second = visit(serve(folder)), visit(serve(folder))
    shown = press(first, "a", "1")
    title = column(first)
    corrected = saved(folder)[title].iloc[0]
    table = pd.read_csv(folder / "reviewed.csv", index_col="image").assign(note="mine")
    table.to_csv(folder / "reviewed.csv", sep=";", encoding="utf-16")
    assert confirm(second) == shown and "another window" in second.inner_text("#problem")
    assert saved(folder).loc[shown[0]["image"], [title, "note"]].tolist() == [corrected, "mine"]
    press(first, "b", "1")
    assert "another window" in first.inner_text("#problem") and len(saved(folder)) == 24
    first.reload()
    assert {card["image"] for card in cards(first)} == set(saved(folder).index)
    assert column(first) != title


def test_a_failure_to_save_is_shown_and_can_be_tried_again(serve, visit, folder):
    tab = visit(serve(folder))
    shown = cards(tab)
    (folder / ".reviewed.csv.partial").mkdir()
    assert confirm(tab) == shown and tab.inner_text("#problem").startswith("Not saved.")
    assert not tab.inner_text("#status") and "0 of 200" in tab.inner_text("#progress")
    (folder / ".reviewed.csv.partial").rmdir()
    confirm(tab)
    assert len(saved(folder)) == 24 and not tab.is_visible("#problem")


def test_disputed_labels_come_first_and_the_users_table_is_not_written(
    serve, visit, project, own_photos, truth
):
    table = truth.copy()
    planted = truth.index[[3, 70, 140]]
    table.loc[planted, "attribute"] = "yellow"
    table.to_csv(own_photos / "labels.csv")
    before = (own_photos / "labels.csv").read_bytes()
    project.set(
        {"datasets.custom.source": str(own_photos), "methods": ["fusion"], "refit": ["fusion"]}
    )
    model = project.stages(*FEATURES, "refit fusion") / "data/final/fusion"
    tab = visit(serve(own_photos, Predictor.open(model, "cpu", "", None)))
    tab.select_option("#only", "attribute")
    shown = {card["image"]: card["name"] for card in cards(tab)}
    assert truth.attribute[planted].to_dict().items() <= shown.items()
    assert all(table.attribute[image] != name for image, name in shown.items())
    tab.locator("figure", has=tab.get_by_alt_text(planted[0])).get_by_text("Keep").click()
    confirm(tab)
    rows = {row.image: row for row in custom.read(own_photos).rows}
    assert [rows[image].attribute for image in planted] == [
        "yellow",
        *truth.attribute[planted[1:]],
    ]
    assert len(rows) == 256 and (own_photos / "labels.csv").read_bytes() == before


def test_doubtful_answers_come_first_and_every_name_gets_its_turn():
    suggested = np.repeat([0, 1, 2, 3], [900, 90, 8, 2])[:, None]
    margins = np.random.default_rng(0).random((1000, 1)) + suggested
    none = np.full((1000, 1), -1)
    states = sampling.cell_states(suggested, none, none)
    keys = np.abs(np.arange(1000) - 949.7)

    def chosen(*counts):
        return sampling.choose_round(states, suggested, margins, [np.array(counts)], keys)[0]

    assert sorted(chosen(0, 50, 0, 0)[8:]) == list(range(942, 958))  # by their random keys
    assert chosen(0, 50, 0, 0)[:8].tolist() == np.argsort(margins[:, 0])[:8].tolist()
    assert np.bincount(suggested[chosen(8, 50, 1, 0)[:8], 0]).tolist() == [0, 0, 6, 2]


def test_it_answers_only_its_own_page_and_only_with_the_folders_photos(serve, folder, photos):
    address = urlsplit(serve(folder))

    def status(path, body=None, **headers):
        connection = http.client.HTTPConnection(address.netloc)
        headers = {"Content-Type": "application/json"} | {
            k.replace("_", "-"): v for k, v in headers.items()
        }
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse().status

    shutil.copy(photos / "images/001.png", folder.parent)
    change = {"changes": [["images/001.png", "object", "", "bar"]]}
    photo = "/photo?name=images/001.png"
    assert status(photo) == 200 and status(photo, Host="shop.example") == 400
    assert status(photo, Sec_Fetch_Site="cross-site") == 403
    assert {
        status(p)
        for p in ("/photo?name=../001.png", f"/photo?name={folder.parent}/001.png", "/../server.py")
    } == {404}
    assert {
        status("/save", change, Origin=o)
        for o in ("http://shop.example", "null", "http://127.0.0.1:1")
    } == {403}
    assert status("/save", change, Content_Type="text/plain") == 415
    for bad in (
        ["../001.png", "object", "", "bar"],
        ["images/001.png", "image", "", "x"],
        ["images/001.png", "object", "", "#N/A"],
    ):
        assert status("/save", {"changes": [bad]}) == 400
    assert not (folder / "reviewed.csv").exists() and status("/save", change) == 200


@pytest.mark.slow
def test_a_kill_loses_nothing_that_the_page_has_called_saved(visit, folder, tiny_clip, tmp_path):
    (tmp_path / "names.yaml").write_text(json.dumps(NAMES))
    command = "czsl", "review", tiny_clip, folder, "--names", tmp_path / "names.yaml"
    with subprocess.Popen(
        [sys.executable, "-m", *command],
        env=environment(),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            address = re.search(r"http://127.0.0.1:\d+/", process.stdout.readline())[0]
            tab = visit(address)
            assert "cannot be used" in run(*command, "--port", urlsplit(address).port, ok=False)
            shown = cards(tab)
            confirm(tab)
            assert tab.inner_text("#status") == "Saved."
        finally:
            process.kill()
    assert set(saved(folder).index) == {card["image"] for card in shown}
    confirm(tab)
    assert "Not saved. The program behind this page does not answer" in tab.inner_text("#problem")


def test_undo_takes_back_only_this_tabs_decisions(serve, visit, folder):
    address = serve(folder)
    first, second = visit(address), visit(address)
    confirm(first)
    confirm(second)
    press(second, "z")
    assert len(saved(folder)) == 24


def test_nothing_is_confirmed_unseen_or_by_typing_a_name(serve, visit, folder):
    tab = visit(serve(folder), viewport={"width": 1600, "height": 1200})
    tab.evaluate(LOOKED)
    tab.evaluate(
        "enqueue(() => confirmScreen(drawnScreen, false)); "
        "actionQueue.then(() => requestConfirm(false))"
    )
    shown = cards(tab)
    title = column(tab)
    assert (saved(folder)[title] == "").all()
    tab.get_by_alt_text(shown[0]["image"]).click()
    cards(tab)
    tab.keyboard.type("blazer 2\n")
    assert cards(tab) and saved(folder)[title].replace("", None).dropna().tolist() == ["blazer 2"]
    tab.evaluate("document.images[1].src = 'photo?name=none'")
    confirm(tab)
    assert "1 of the photos are not shown" in tab.inner_text("#problem")


def test_a_saved_mistake_is_mended_after_a_reload(serve, visit, folder):
    tab = visit(serve(folder))
    image = press(tab, "a", "/", "l", "o", "w", "Enter")[0]["image"]
    title = column(tab)
    assert saved(folder)[title].to_dict() == {image: "low"}  # and not yellow
    tab.reload()
    cards(tab)
    tab.select_option("#only", "checked photos")
    assert [card["name"] for card in cards(tab)] == ["low"]
    tab.locator("#groups").focus()
    press(tab, "a", "1")
    assert saved(folder)[title][image] in NAMES[title]


def test_a_users_labels_are_kept_with_one_key(serve, visit, own_photos, truth):
    table = truth.replace({"blue": "navy", "ball": "bar"})
    table.to_csv(own_photos / "labels.csv")
    tab = visit(serve(own_photos))
    assert column(tab) == "object" and "change 24 of my labels" in tab.inner_text("#confirm")
    confirm(tab, lambda: tab.keyboard.press("y"))
    assert saved(own_photos).object.equals(table.object[saved(own_photos).index])


@pytest.mark.parametrize("width", [390, 1280])
def test_a_double_click_on_a_name_is_one_decision(serve, visit, folder, width):
    tab = visit(serve(folder), viewport={"width": width, "height": 800})
    tab.evaluate(LOOKED)
    shown = press(tab, "a")
    box = tab.locator("#names button").first.bounding_box()
    for _ in range(2):
        tab.mouse.click(box["x"] + 9, box["y"] + 9)
        assert cards(tab) == shown
    assert len(saved(folder)) == 1 and not tab.is_visible("#picker")


@pytest.mark.parametrize("height", [500, 1400])
def test_a_slow_double_click_confirms_one_screen_and_only_what_was_seen(
    serve, visit, folder, height
):
    tab = visit(serve(folder), viewport={"width": 1280, "height": height})
    tab.evaluate(LOOKED)
    tab.click("#confirm")
    cards(tab)
    position = tab.evaluate("drawnAt = Math.min(drawnAt, performance.now() - 500); scrollY")
    tab.evaluate("drawnAt = Math.max(drawnAt, performance.now() - 500); $('confirm').click()")
    cards(tab)
    assert tab.evaluate("scrollY") == position
    decided = (saved(folder) != "").sum().sum() if (folder / "reviewed.csv").exists() else 0
    assert decided == (24 if height == 1400 else 0)


@pytest.mark.parametrize("width", [390, 1280])
def test_a_double_click_on_a_photo_saves_nothing(serve, visit, folder, width):
    tab = visit(serve(folder), viewport={"width": width, "height": 500})
    press(tab, "a")
    box = tab.locator("#aside").bounding_box()
    press(tab, "Escape")
    x = box["x"] + 9
    under = "([x, y]) => Boolean(document.elementFromPoint(x, y).closest('.photo'))"
    while not tab.evaluate(under, [x, box["y"] + 9]):
        x += 5
        tab.evaluate("scrollBy(0, 5)")
    for _ in range(2):
        tab.mouse.click(x, box["y"] + 9)
        cards(tab)
    assert tab.is_visible("#picker") and not (folder / "reviewed.csv").exists()


def test_a_second_confirmation_during_a_slow_save_confirms_nothing_unseen(serve, visit, folder):
    tab = visit(serve(folder), viewport={"width": 1280, "height": 700})
    tab.evaluate(LOOKED)
    tab.evaluate("enqueue(() => new Promise(done => window.finishSaving = done))")
    for _ in range(5):
        tab.keyboard.press("Enter")
    tab.evaluate("finishSaving()")
    assert cards(tab) and not (folder / "reviewed.csv").exists()


def test_a_name_that_starts_like_a_shortcut_or_a_held_key_saves_nothing_else(serve, visit, folder):
    tab = visit(serve(folder), viewport={"width": 1600, "height": 1200})
    for card, name in zip(cards(tab), ("007", "-20%"), strict=False):
        tab.get_by_alt_text(card["image"]).click()
        tab.evaluate(LOOKED)
        tab.keyboard.type(f"{name}\n")
        cards(tab)
    assert saved(folder).drop(columns=column(tab)).isin([""]).all(axis=None)
    assert len(saved(folder)) == 1 and saved(folder)[column(tab)].iloc[0].endswith("-20%")
    press(tab, "c")
    for _ in range(4):
        tab.keyboard.down("z")
    assert cards(tab) and len(saved(folder)) == 1


def test_the_footer_stays_above_the_headings(serve, visit, folder):
    tab = visit(serve(folder), viewport={"width": 390, "height": 600})
    is_covered = """() => {
        const heading = [...document.querySelectorAll('h2')].at(-1);
        scrollBy(0, heading.getBoundingClientRect().top - innerHeight + 30);
        const { x, y } = heading.getBoundingClientRect();
        return !document.elementFromPoint(x + 5, y + 5).closest('footer');
    }"""
    assert not tab.evaluate(is_covered)


@pytest.mark.parametrize("where", ["the same server", "another server", "the checked photos"])
def test_undo_leaves_what_another_tab_has_confirmed_too(serve, visit, folder, where):
    address, window = serve(folder), {"viewport": {"width": 1600, "height": 1200}}
    first = visit(address, **window)
    second = visit(serve(folder) if where == "another server" else address, **window)
    confirm(first)
    if where == "the checked photos":
        second.select_option("#only", "checked photos")
    confirm(second)
    press(first, "z")
    assert len(saved(folder)) == 24 and first.locator(".conflict").count() == 24
    confirm(first)
    assert not first.is_visible("#problem")


def test_an_undecided_photo_is_found_by_its_file_and_brought_back(serve, visit, folder):
    tab = visit(serve(folder))
    aside, other = (card["image"] for card in press(tab, "a", "-")[:2])
    tab.select_option("#only", "checked photos")
    tab.fill("#file", "no such file")
    assert not cards(tab) and tab.inner_text("h1") == "No photo matches this search."
    tab.fill("#file", other)
    assert [card["image"] for card in cards(tab)] == [other]
    tab.fill("#file", "")
    tab.select_option("#column", "excluded")
    tab.get_by_text("Bring it back").click()
    confirm(tab, lambda: tab.click("#confirm"))
    assert not tab.is_visible("#problem") and saved(folder).attribute[aside] in toy.COLOURS


def test_undo_deselects_and_0_skips_after_a_click(serve, visit, folder):
    tab = visit(serve(folder))
    image = confirm(tab)[0]["image"]
    tab.get_by_alt_text(image).click()
    tab.click("#undo")
    assert cards(tab) and not tab.is_visible("#picker") and len(saved(folder)) == 24
    tab.get_by_alt_text(image).click()
    cards(tab)
    press(tab, "0")
    assert tab.locator(".skipped").count() == 1


def test_a_photo_is_set_aside_for_good_and_brought_back(serve, visit, folder):
    tab = visit(serve(folder))
    confirm(tab)
    image = press(tab, "a", "-")[0]["image"]
    confirm(tab)
    assert saved(folder).excluded[image] == "yes" and len(custom.read(folder).rows) == 23
    tab = visit(serve(folder))
    assert image not in [card["image"] for card in cards(tab)]
    tab.select_option("#only", "checked photos")
    tab.select_option("#column", "excluded")
    assert [card["image"] for card in cards(tab)] == [image]
    tab.get_by_text("Bring it back").click()
    assert cards(tab) and saved(folder).excluded[image] == ""
    press(tab, "z")
    assert saved(folder).excluded[image] == "yes"


def test_a_decision_is_found_by_its_file_or_its_name_and_enlarged(serve, visit, folder):
    tab = visit(serve(folder))
    tab.select_option("#only", "checked photos")
    assert not cards(tab) and tab.inner_text("h1") == "This list is finished."
    tab.get_by_text("Go on with the 200 photos").click()
    cards(tab)
    confirm(tab)
    confirm(tab)
    table = saved(folder)
    tab.select_option("#only", "checked photos")
    tab.select_option("#column", "object")
    tab.select_option("#name", table.object.iloc[0])
    assert {x["image"] for x in cards(tab)} == set(
        table.index[table.object == table.object.iloc[0]]
    )
    name = table.index[0].removeprefix("images/")
    tab.fill("#file", name.upper())
    assert len(cards(tab)) == 1 and tab.inner_text(".file") == name
    tab.click(".enlarge")
    assert tab.locator("dialog img").bounding_box()["width"] > 500


def test_it_uses_the_users_titles_and_counts_the_work_that_is_left(serve, visit, own_photos, truth):
    truth.rename(columns={"attribute": "attr", "object": "obj"}).to_csv(own_photos / "labels.csv")
    (own_photos / "broken.png").touch()
    tab = visit(serve(own_photos), viewport={"width": 390, "height": 600})
    assert column(tab) in ("attr", "obj") and "broken.png" in tab.text_content("#unreadable")
    confirm(tab)
    left = 2 * 256 - len(saved(own_photos))
    assert f": 0 of 256 photos checked. Labels left: {left}." in tab.inner_text("#progress")
    section = max(tab.locator("main section").all(), key=lambda x: x.bounding_box()["height"])
    section.evaluate("element => scrollBy(0, element.getBoundingClientRect().top + 100)")
    assert section.locator("h2").bounding_box()["y"] == pytest.approx(0, abs=1)
