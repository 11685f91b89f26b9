"""What must hold for every file in czsl/methods, a new one too, in every tuning mode."""

import shutil

import pandas as pd
import pytest
import torch
import toy
from project import EVERY, TUNINGS, takes_steps
from samples import CPU, some_pixels

import czsl
from czsl.backbones.parts import Parts
from czsl.model import saved
from czsl.pipeline import method_checks

ABLATIONS = [
    ("cofad", {"cofad.clusters": False, "cofad.pair_loss": "masking"}),
    ("dpjl", {"dpjl.prototypes": "text", "dpjl.text_decomposition": "mlp"}),
    ("dpjl", {"dpjl.prototypes": "visual", "dpjl.visual_decomposition": "attention"}),
]


@pytest.mark.parametrize(
    ("method", "tuning", "changes"),
    [(method, tuning, {}) for method, tuning in EVERY if takes_steps(method)]
    + [(method, tuning, changes) for method, changes in ABLATIONS for tuning in TUNINGS],
)
def test_all_that_is_trainable_learns_and_nothing_else_changes(project, method, changes, tuning):
    model, batch = project.set({**changes, "tuning": tuning}).model(method)
    backbone, trained = model.backbone, set(model.parameters())
    towers = [*backbone.image.parameters(), *backbone.text.parameters()] if backbone else []
    frozen = {p: p.clone() for p in towers if p not in trained}
    assert list(method_checks.training_faults(model, batch)) == []
    assert all(p.grad is None and torch.equal(p, before) for p, before in frozen.items())
    assert bool(frozen) == model.settings.runs_towers


@pytest.mark.parametrize(("method", "tuning"), EVERY)
def test_a_copied_model_agrees_with_the_evaluation(
    trained, photos, method, tuning, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)  # in no project, so there is no store
    project = trained(method, tuning)
    table = pd.read_csv(project / f"data/results/{method}/predictions.csv")
    shutil.copytree(project / f"data/models/{method}", tmp_path / "elsewhere")
    model = czsl.load(tmp_path / "elsewhere")
    closed = [pair for pair in toy.PAIRS if toy.UNSEEN.get(pair) != "val"]
    for world, pairs in (("open", None), ("closed", closed)):
        expected = table[table.world == world]
        found = model.predict([photos / image for image in expected.image.unique()], pairs=pairs)
        assert [p.score for best in found for p in best] == pytest.approx(
            list(expected.score), abs=1e-3
        )
        first = expected[expected["rank"] == 1]
        assert [best[0][:2] for best in found] == list(
            zip(first.predicted_attribute, first.predicted_object, strict=True)
        )


@pytest.mark.parametrize(("method", "tuning"), EVERY)
def test_an_images_scores_do_not_depend_on_its_batch(trained, method, tuning):
    model, policy, *_ = saved.load(trained(method, tuning) / f"data/models/{method}", CPU)
    images = Parts(pixels=some_pixels(model.towers.image, 12))
    prototypes = model.prototypes(toy.PAIRS, None, policy.scoring.logarithmic())
    with torch.no_grad():
        alone = torch.cat([model(image, prototypes) for image in images.split(1)])
        torch.testing.assert_close(model(images, prototypes), alone, atol=1e-4, rtol=1e-4)
    assert alone.std(0).min() > 0
