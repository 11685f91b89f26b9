"""A GPU's results against the CPU's."""

import pytest
import torch

import czsl
from czsl.artifacts import read_arrays

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

NO_DROPOUT = {f"{block}.dropout": 0 for block in ("cofad", "dpjl", "fusion", "prompts", "adapters")}
ON_GPU = {"compute.device": "cuda", "compute.precision": "float32"}


def losses(project, method):
    return project.fit(method).json(f"data/results/{method}/results.json")["training"][-1]["losses"]


@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("tuning", ["heads", "prompts", "adapters"])
@pytest.mark.parametrize("method", ["cofad", "dpjl", "fusion", "coop", "csp"])
def test_training_and_metrics(project, method, tuning, graphs, tmp_path):
    project.set({**NO_DROPOUT, "tuning": tuning, f"{method}.train.lr": 1e-4})
    gpu = project.copy(tmp_path / "gpu").set({**ON_GPU, "compute.cuda_graphs": graphs})
    assert losses(gpu, method) == pytest.approx(losses(project, method), rel=0.02)
    assert gpu.metrics(method)["test"]["closed"] == pytest.approx(
        project.metrics(method)["test"]["closed"], abs=5
    )


@pytest.mark.parametrize("tuning", ["prompts", "adapters"])
def test_checkpointing_with_graphs(project, tuning, tmp_path):
    project.set({**NO_DROPOUT, "tuning": tuning, "dpjl.train.lr": 1e-4})
    options = {"compute.cuda_graphs": True, "compute.checkpointing": True}
    gpu = project.copy(tmp_path / "gpu").set(ON_GPU | options)
    assert losses(gpu, "dpjl") == pytest.approx(losses(project, "dpjl"), rel=0.02)


def test_features_in_the_default_precision(project, tmp_path):
    gpu = (
        project.copy(tmp_path / "gpu")
        .set({"compute.device": "cuda", "compute.precision": "auto"})
        .stages("image_features", "text_features")
    )
    for file in ("data/features/images.safetensors", "data/features/text.safetensors"):
        found, expected = (read_arrays(each / file, framework="pt") for each in (gpu, project))
        assert all(
            torch.cosine_similarity(found[name], expected[name]).min() > 0.99 for name in expected
        )


def test_the_evaluator():
    pairs = torch.cartesian_prod(torch.arange(80), torch.arange(80))
    scores = torch.randn(64, 6400, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(64)
    scores[labels, labels] = 3.8
    results = []
    for device in ("cpu", "cuda"):
        evaluator = czsl.Evaluator(pairs, torch.arange(6400) % 2 == 0)
        evaluator.update(scores.to(device), labels.to(device))
        results.append(evaluator.compute())
    assert results[0] == results[1]
