"""The kernels that training uses on a CPU give torch's own results, up to rounding."""

import pytest
import torch
import torch.nn.functional as F

from czsl.compute import cpu_kernels


def outcome(function, *inputs):
    """The function's result, and the gradient of each input."""
    result = function(*inputs).float()
    weights = torch.randn(result.shape, generator=torch.Generator().manual_seed(1))
    return result, *torch.autograd.grad(result, inputs, weights)


def errors(found, expected):
    return [((x - y).norm() / y.norm()).item() for x, y in zip(found, expected, strict=True)]


@pytest.mark.parametrize(("bfloat16", "low", "high"), [(False, 0, 1e-6), (True, 1e-4, 1e-2)])
def test_a_large_linear_layer(bfloat16, low, high):
    torch.manual_seed(0)
    inputs = [torch.randn(s, requires_grad=True) for s in ((4, 64, 256), (256, 256), (256,))]
    with cpu_kernels.FastKernels(bfloat16):
        found = outcome(F.linear, *inputs)
    assert low <= max(errors(found, outcome(F.linear, *inputs))) < high


def test_a_small_linear_layer_is_left_alone():
    inputs = torch.randn(4, 8), torch.randn(8, 8)
    with cpu_kernels.FastKernels(bfloat16=True):
        found = F.linear(*inputs)
    assert torch.equal(found, F.linear(*inputs))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": 0.05},
        {"is_causal": True},
        {"attn_mask": torch.eye(9, dtype=torch.bool).logical_not()},
        {"attn_mask": 3 * torch.eye(9, dtype=torch.bfloat16)},
    ],
)
def test_attention_under_autocast(options):
    torch.manual_seed(0)
    inputs = [torch.randn(2, 3, 9, 16, requires_grad=True) for _ in range(3)]

    def attend(*inputs):
        with torch.autocast("cpu"):
            return F.scaled_dot_product_attention(*inputs, **options)

    with cpu_kernels.FastKernels(bfloat16=True):
        found = outcome(attend, *inputs)
    assert 0 < max(errors(found, outcome(attend, *inputs))) < 2e-2
