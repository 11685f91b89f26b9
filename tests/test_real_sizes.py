"""Real backbones, real sizes, and the default run as a new user has it."""

import json

import numpy as np
import pytest
import torch
from project import ROOT, Project, stages_run
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks import synthetic
from czsl.compute import runtime
from czsl.config.params import Compute
from czsl.model import dataset
from czsl.training import loop

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("tuning", ["heads", "prompts", "adapters"])
@pytest.mark.parametrize("method", ["cofad", "dpjl"])
def test_a_step_at_the_size_of_vit_l_14(method, tuning):
    names, cpu = synthetic.vocabulary("ut-zappos"), runtime.local(Compute(device="cpu"))
    model = synthetic.model(method, tuning, names, "ViT-L/14", cpu)
    step, _ = loop.make_step(model.train(), 5e-4, 1e-5)
    assert all(loss.isfinite() for loss in step([synthetic.batch(model, 2)]).values())
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert len(model.adapters or []) == (24 if tuning == "adapters" else 0)


@pytest.mark.parametrize("backbone", ["tiny CLIP", "dinov2-minilm"])
def test_every_tuning_mode_through_dvc(backbone, toy_params, tmp_path):
    changes = {"methods": ["cofad", "dpjl"], "cofad.train.epochs": 1, "dpjl.train.epochs": 1}
    if backbone != "tiny CLIP":
        changes |= {"backbone": backbone, "features.image_size": 28}
    project = Project(tmp_path).set(toy_params | changes).with_dvc()
    for tuning in ("heads", "prompts", "adapters"):
        ran = stages_run(project.run("dvc", "exp", "run", "-S", f"tuning={tuning}"))
        assert ("image_features" in ran) == (tuning == "heads")
        for method in changes["methods"]:
            assert (
                project.json(f"data/results/{method}/results.json")["settings"]["tuning"] == tuning
            )
            assert any(name.startswith("adapters.") for name in project.weights(method)) == (
                tuning == "adapters"
            )


def test_the_default_run_gives_the_committed_metrics(tmp_path):
    """Within what another processor's rounding can do to a training run."""
    project = Project(tmp_path).with_dvc()
    # With a fixed number of threads, since that changes the rounding too.
    project.run("dvc", "repro", OMP_NUM_THREADS="2", OMP_WAIT_POLICY="PASSIVE")
    for path in (ROOT / "metrics").glob("*.json"):
        committed = json.loads(path.read_text())["test"]["closed"]["auc"]
        found = project.metrics(path.stem)["test"]["closed"]["auc"]
        if path.stem == "baseline":  # which is zero-shot; guessing would give about 0.01
            assert found == pytest.approx(committed, abs=0.5) and 1 < committed < 10
        else:
            assert found == pytest.approx(committed, abs=3) and 10 < committed < 90
    assert {"baseline", "cofad", "dpjl", "fusion"} <= {path.stem for path in ROOT.glob("metrics/*")}


class Largest(TorchDispatchMode):
    values = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        if isinstance(result, torch.Tensor):
            self.values = max(self.values, result.untyped_storage().nbytes() // result.itemsize)
        return result


@pytest.mark.parametrize("method", ["troika", "dfsp", "cams"])
def test_a_rival_holds_nothing_larger_than_cgqas_open_world_prototypes(method, monkeypatch):
    sizes = {"width": 16, "layers": 1}
    vision = sizes | {"image_size": 16, "patch_size": 8, "head_width": 16}
    towers = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": sizes | {"heads": 1}}
    monkeypatch.setitem(synthetic.TOWERS, "tiny", towers)
    names, cpu = synthetic.vocabulary("cgqa"), runtime.local(Compute(device="cpu"))
    model = synthetic.model(method, "prompts", names, "tiny", cpu)
    pairs, (images, _) = np.argwhere(np.ones(names.shape)), synthetic.batch(model, 4)
    with Largest() as largest:
        [scores] = dataset.scores(model, [images], model.prototypes(pairs))
    assert scores.shape == (4, 413 * 674) and scores.isfinite().all()
    assert largest.values == 16 * len(pairs)
