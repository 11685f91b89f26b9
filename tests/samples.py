"""Small inputs and comparisons that several test files use."""

import numpy as np
import pytest
import torch
import toy

from czsl.compute import runtime
from czsl.config.params import Compute
from czsl.data.vocabulary import Vocabulary

CPU = runtime.local(Compute(device="cpu", precision="float32"))
NAMES = Vocabulary(["Faux.Leather", "red", "crème_brûlée"], ["Boots.Mid-Calf", "ball", "007"], {})
PAIRS = torch.cartesian_prod(torch.arange(3), torch.arange(3)).flip(0)
WORDS = Vocabulary(["red", "green", "blue"], ["ball", "bar"], {})
SOME_PAIRS = torch.tensor([(2, 1), (0, 0), (2, 0), (1, 1)])
PHOTO = toy.draw("red", "ball", np.random.default_rng(0)).resize((300, 230))


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def some_pixels(tower, count=2):
    return torch.randint(256, (count, 3, tower.size, tower.size), dtype=torch.uint8)


def alike(found, expected):
    match expected:
        case dict():
            return list(found) == list(expected) and all(
                alike(found[k], expected[k]) for k in found
            )
        case list():
            return len(found) == len(expected) and all(map(alike, found, expected))
        case float():
            return found == pytest.approx(expected, abs=2e-3)
    return found == expected
