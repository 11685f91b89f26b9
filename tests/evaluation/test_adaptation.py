import numpy as np
import torch

from czsl.data.vocabulary import Vocabulary
from czsl.evaluation import adaptation, candidates
from czsl.formats.artifacts import read_json
from czsl.report import tables


def test_adaptation_favours_the_unseen_pair_that_other_images_show():
    names = Vocabulary(["a"], list("xyz"), {"train": np.array([(0, 0)])})
    world = candidates.open_world(names, np.ones((1, 3)), [])
    scores = torch.tensor([[0.1, 0.88, 0.02]] * 20 + [[0.1, 0.4, 0.5]])
    stream = adaptation.with_adapted_prior(lambda *_: iter(scores.log().split(8)), world)
    adapted = torch.cat(list(stream(world, "test")))
    assert adapted[-1].argmax() == 1
    torch.testing.assert_close(adapted[:, 0], scores[:, 0].log())


def test_adapted_figures_are_marked_and_change_no_other(project):
    plain = (
        project.set({"methods": ["cofad"], "evaluation.filter": False})
        .fit("cofad")
        .metrics("cofad")
    )
    model = project.json("data/models/cofad/model.json")
    both = (
        project.set({"evaluation.adapt": True}).stages("evaluate cofad", "report").metrics("cofad")
    )
    adapted = both.pop("transductive")
    assert (both, project.json("data/models/cofad/model.json")) == (plain, model)
    assert "cofad (transductive)" in (project / "data/report/index.html").read_text()
    project.set({"cofad.scoring": "log"}).stages("evaluate cofad")
    log = project.metrics("cofad")
    assert log["transductive"] == adapted and adapted["test"]["closed"] == log["test"]["closed"]
    assert adapted["test"]["open"] != log["test"]["open"]
    rows = tables.group([read_json(project / "data/results/cofad/results.json")])
    assert [row.setting["method"] for row in rows] == ["cofad", "cofad (transductive)"]
