"""The commands of docs/catalogue.md, as they stand there, on generated photos."""

import json
import re
import shutil

import pandas as pd
import pytest
from project import ROOT, Project


@pytest.mark.slow
def test_the_walk_from_a_table_to_a_bundle(toy_params, own_photos, new_photos, tmp_path):
    shop, truth = tmp_path / "shop", pd.read_csv(new_photos / "labels.csv")
    table = pd.read_csv(own_photos / "labels.csv").replace({"ball": "shoe"})
    (own_photos / "labels.csv").unlink()
    products = {"id": table.image.str[7:10], "sku": table.index // 2, "colour": table.attribute}
    products |= {"type": table.object, "description": "Plain, and new"}
    pd.DataFrame(products).to_csv(own_photos / "products.csv", index=False)
    shutil.copytree(own_photos, shop / "labelled")
    shutil.copytree(new_photos / "images", shop / "new")
    tiny = {key: value for key, value in toy_params.items() if key.startswith(("backbone", "comp"))}
    project = Project(tmp_path / "project").set(tiny).with_dvc()

    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/catalogue.md").read_text(), re.S)
    printed = [project.run("sh", "-ec", block.replace("/shop", str(shop))) for block in blocks]

    assert len(printed) == 7 and "trained on" in printed[1]
    assert (project / "audit.html").read_text().count("data:image/jpeg") >= 200
    tags = pd.read_excel(project / "tags.xlsx")
    assert (tags.attribute == truth.attribute).mean() > 0.8
    assert (tags.object == truth.object.replace({"ball": "shoe"})).mean() > 0.8
    shipped = json.loads(printed[-1].partition("\n")[2])
    assert [own["pair"]["name"] for own in shipped] == list(tags.pair)
