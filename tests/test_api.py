"""`czsl.load_data`, `czsl.train` and `czsl.evaluate`, against the pipeline's own results."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
import toy
from project import FEATURES, ROOT
from samples import alike, same

import czsl
from czsl.errors import CzslError
from czsl.methods.cofad import CoFAD


@pytest.fixture
def data(prepared):
    return czsl.load_data(prepared.folder)


def test_the_data_is_the_projects_split_and_features(data, prepared, photos):
    assert (data.attributes, data.objects) == (sorted(toy.COLOURS), sorted(toy.SHAPES))
    seen = {(data.attributes[a], data.objects[o]) for a, o in data.seen_pairs}
    assert seen == set(toy.PAIRS) - toy.UNSEEN.keys()
    table = pd.read_csv(photos / "labels.csv").set_index("image")
    for name in ("train", "val", "test"):
        split = getattr(data, name)
        rows = table.loc[[path.relative_to(photos).as_posix() for path in split.images]]
        assert list(rows.split) == [name] * (table.split == name).sum()
        assert list(rows.object) == [data.objects[index] for index in split.labels[:, 1]]
        assert np.array_equal(split.embeddings, prepared.features()[f"{name}/output"])
        assert {len(part) for part in split.features.values()} == {len(split)}


@pytest.mark.parametrize(
    ("method", "tuning"), [("cofad", "heads"), ("fusion", "heads"), ("dpjl", "adapters")]
)
def test_training_gives_the_pipelines_model_and_figures(data, trained, method, tuning, tmp_path):
    project, state = trained(method, tuning), torch.get_rng_state()
    model = czsl.train(method, data, {"tuning": tuning})
    assert torch.equal(torch.get_rng_state(), state)
    assert same(model.module.state_dict(), project.weights(method))
    assert czsl.evaluate(model, data) == project.metrics(method)
    stored = czsl.load(project / f"data/models/{method}")
    assert type(stored) is type(model) and czsl.evaluate(stored, data) == project.metrics(method)
    model.save(tmp_path / "model")
    photo = data.test.images[0]
    assert alike(model.tag(photo), stored.tag(photo))
    assert alike(czsl.load(tmp_path / "model").tag(photo), stored.tag(photo))


def test_the_scores_are_those_of_the_open_worlds_figures(data):
    model = czsl.train("cofad", data, {"train": {"epochs": 1}, "cofad.eta": 2, "seed": np.int64(3)})
    assert (model.module.settings.train.epochs, model.module.method.members.shape[0]) == (1, 2)
    scores = model.scores(data.test)
    assert scores.shape == (80, 4, 4)
    pairs = np.argwhere(np.ones((4, 4)))
    evaluator = czsl.Evaluator(pairs, (pairs[:, None] == data.seen_pairs).all(2).any(1))
    evaluator.update(scores.reshape(80, 16), data.test.labels @ [4, 1])
    expected = czsl.evaluate(model, data)["test"]["open"]["auc"]
    assert evaluator.compute()["auc"] == pytest.approx(expected, abs=0.01) and expected > 0


def test_a_subclass_in_a_script_takes_the_block_of_its_base(data, trained):
    class Mine(CoFAD):
        pass

    data.train.embeddings[:] = data.train.features["output"][:] = 0  # which are the caller's own
    assert czsl.evaluate(czsl.train(Mine, data), data) == trained("cofad").metrics("cofad")


def test_the_manuals_example(project, monkeypatch):
    [example] = re.findall("```python\n(.*?)```", (ROOT / "docs/notebooks.md").read_text(), re.S)
    monkeypatch.chdir(project.folder)
    names = {"__name__": "__main__"}
    exec(example, names)
    assert names["metrics"]["val"]["closed"]["auc"] > 20
    assert czsl.evaluate(czsl.load("my-model"), names["data"]) == names["metrics"]


@pytest.mark.parametrize(
    ("method", "params", "message"),
    [
        ("cofda", {}, "There is no method 'cofda'"),
        (dict, {}, "subclass of Method"),
        ("cofad", {"epochs": 1}, "epochs is not a param of training cofad"),
        ("cofad", {"backbone": "clip-vit-b-32"}, "backbone is not a param"),
        ("cofad", {"train.epochs": 0}, "cofad.train.epochs is 0"),
        ("cofad", {"seed": -1}, "seed is -1"),
    ],
)
def test_a_mistake_is_named(data, method, params, message):
    with pytest.raises(CzslError, match=message):
        czsl.train(method, data, params)


def test_a_refitted_model_is_not_measured_on_photos_that_it_learned_from(data, shop):
    with pytest.raises(CzslError, match="learned from the test photos"):
        czsl.evaluate(czsl.load(shop / "data/final/fusion"), data)


def test_data_and_features_that_do_not_belong_together_are_refused(project, data, tmp_path):
    before = czsl.load_data(project.folder)
    with pytest.raises(CzslError, match="backbone's params"):
        czsl.load_data(project.set({"backbone": toy.write_clip(tmp_path / "other")}).folder)
    after = czsl.load_data(project.stages(*FEATURES).folder)
    with pytest.raises(CzslError, match=r"Call czsl\.load_data\(\) again"):
        czsl.train("baseline", before)
    with pytest.raises(CzslError, match="trained on other features"):
        czsl.train("baseline", data).scores(after.test)


def test_saving_overwrites_nothing_but_a_model(data, tmp_path):
    (tmp_path / "model.json").write_text("{}")
    with pytest.raises(CzslError, match="something other than a model"):
        czsl.train("baseline", data).save(tmp_path)
