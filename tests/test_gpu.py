"""A GPU's results against the CPU's."""

import pytest
import torch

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


def test_features_in_the_default_precision(project, tmp_path):
    gpu = (
        project.copy(tmp_path / "gpu")
        .set({"compute.device": "cuda"})
        .stages("image_features", "text_features")
    )
    for file in ("data/features/images.safetensors", "data/features/text.safetensors"):
        found, expected = (read_arrays(each / file, framework="pt") for each in (gpu, project))
        assert all(
            torch.cosine_similarity(found[name], expected[name]).min() > 0.99 for name in expected
        )
