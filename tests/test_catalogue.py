"""The commands of docs/catalogue.md, as they stand there, on generated photos."""

import json
import re
import shutil
import subprocess

import pandas as pd
import pytest
from project import ROOT, Project, environment

CARDS = "all => all.map(card => [card.querySelector('img').alt, "
CARDS += "card.closest('section').querySelector('h2').textContent])"


def review(project, command, browser, truth, screens):
    """As a person who knows the right names."""
    env = environment() | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        ["sh", "-c", f"exec {command}"],
        cwd=project.folder,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            (tab := browser.new_page(viewport={"width": 1800, "height": 1600})).goto(
                re.search(r"http://\S+", server.stdout.readline())[0]
            )
            for _ in range(screens):
                tab.wait_for_selector("figure")
                labels = truth[tab.inner_text("h1 bdi")]
                for key, (image, name) in zip(
                    "abcdefghijklmnopqrstuvwx",
                    tab.locator("figure").evaluate_all(CARDS),
                    strict=False,
                ):
                    if name != labels[image]:
                        tab.keyboard.type(f"{key}/{labels[image]}\n")
                        tab.evaluate("actionQueue")
                tab.evaluate("Promise.all([...document.images].map(image => image.decode()))")
                tab.evaluate("drawnAt -= MIN_VIEWING_MS")
                tab.keyboard.press("Enter")
                tab.evaluate("actionQueue")
        finally:
            server.kill()
    return ""


@pytest.mark.slow
def test_the_walk_from_photos_to_a_bundle(toy_params, photos, new_photos, browser, tmp_path):
    shop, truth = tmp_path / "shop", pd.read_csv(photos / "labels.csv", index_col="image")
    truth["tone"] = truth.attribute.isin(["red", "yellow"]).map({True: "warm", False: "cool"})
    shutil.copytree(photos / "images", shop / "photos/images")
    shutil.copytree(new_photos / "images", shop / "new")
    tiny = {key: value for key, value in toy_params.items() if key.startswith(("backbone", "comp"))}
    project, page = (
        Project(tmp_path / "project").set(tiny).with_dvc(),
        (ROOT / "docs/catalogue.md").read_text(),
    )
    page = page.replace("/shop", str(shop)).replace("siglip2-b-16", tiny["backbone"])
    (project / "names.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.S)[1])

    blocks = "".join(re.findall(r"```sh\n(.*?)```", page, re.S)).replace("\\\n", "").splitlines()
    printed = {
        line: review(project, line, browser, truth, 15)
        if " review " in line
        else project.run("sh", "-ec", line)
        for line in blocks
    }

    assert len(pd.read_excel(project / "first.xlsx")) == 256
    reviewed = pd.read_csv(shop / "photos/reviewed.csv", index_col="image").dropna()
    reviewed = reviewed.drop(columns=reviewed.filter(like="picture (version"))
    assert len(reviewed) > 200 and reviewed.equals(truth.loc[reviewed.index, list(reviewed)])
    assert "have a label in doubt" in (project / "audit.html").read_text()
    [verdicts] = (text for line, text in printed.items() if "--against" in line)
    assert re.search("\ntone .*(better|too close to tell)", verdicts)
    tags = pd.read_excel(project / "tags.xlsx")
    assert all(
        (tags[c] == truth[c].to_numpy()).mean() > 0.8 for c in ("attribute", "object", "tone")
    )
    shipped = json.loads(printed[blocks[-1]])
    assert [own["pair"]["name"] for own in shipped] == list(tags.pair)
