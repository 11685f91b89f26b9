"""DPJL, Troika and DFSP against the numbers that their authors' released programs gave.

Those ran on a tiny random CLIP, in float32, with every dropout off, and with their settings for
UT-Zappos but for adapters of width 8: codefish12-09/VP_CMJL@74d7b22, bighuang624/Troika@1f3c546 and
Forest-art/DFSP@4f935ea. The three share one backbone. Each method's file holds the inputs, the
initial and the trained weights, and for each case the losses, gradients and scores.
"""

import json

import open_clip
import pytest
import torch
from project import ROOT
from safetensors import safe_open
from safetensors.torch import load_file
from samples import CPU

from czsl.backbones import loading
from czsl.backbones.families import openclip
from czsl.backbones.parts import Parts
from czsl.config import params
from czsl.data.vocabulary import Vocabulary
from czsl.model.builder import TrainingData, build_model
from czsl.model.text_prototypes import FrozenText
from czsl.pipeline.settings import resolve

FIXTURES = ROOT / "tests/fixtures/golden"
BLOCKS = {
    "dpjl": {"follow": "authors", "dropout": 0},
    "troika": {"scoring": "released", "dropout": 0},
    "dfsp": {"dropout": 0},
}
CGQA_TOKEN = 343  # which DPJL's code puts between the prefix and a primitive on C-GQA


class Golden:
    def __init__(self, method, dataset="ut-zappos"):
        with safe_open(FIXTURES / f"{method}.safetensors", "pt") as file:
            about = {key: json.loads(value) for key, value in file.metadata().items()}
            self.arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        self.arrays |= load_file(FIXTURES / "backbone.safetensors")
        clip = open_clip.CLIP(**about["open_clip_config"])
        self.token_table = torch.zeros_like(clip.token_embedding.weight)
        rows = self.group("token_rows")
        self.token_table[rows["ids"].long()] = rows["values"]
        clip.load_state_dict(self.group("backbone") | {"token_embedding.weight": self.token_table})
        preprocess = open_clip.image_transform(16, is_train=False)
        backbone = loading.freeze(
            "golden", openclip.wrap(clip, preprocess, open_clip.SimpleTokenizer())
        )

        self.inputs = self.group("input")
        self.images = Parts(pixels=self.inputs["pixels"])
        pairs = dict.fromkeys(("train", "val", "test"), self.inputs["seen_pairs"].numpy())
        names = Vocabulary(about["attributes"], about["objects"], pairs)
        changes = {
            "dataset": dataset,
            "tuning": "adapters",
            "prompts": params.Prompts(dropout=0),
            "adapters": params.Adapters(width=8, dropout=0),
        }
        config = params.load(ROOT / "params.yaml").model_copy(update=changes)
        settings, self.scoring = resolve(config, method, BLOCKS[method])
        text = FrozenText.encode(backbone.text, names, CPU)
        data = TrainingData(vocabulary=names, backbone=backbone.record, text=text)
        self.model = build_model(settings, data, CPU, backbone=backbone)

    def group(self, prefix):
        return {
            name.removeprefix(f"{prefix}/"): x.float() if x.is_floating_point() else x
            for name, x in self.arrays.items()
            if name.startswith(f"{prefix}/")
        }

    def load_weights(self):
        weights, state = self.group("weights"), self.model.state_dict()
        for name in weights.keys() - state.keys() - {"method.mix.bias"}:
            # BatchNorm cancels a disentangler's bias, so czsl has none. This is exact.
            mean = name.replace(".0.bias", ".1.running_mean")
            weights[mean] = weights[mean] - weights[name]
        if "method.mix.weight" in weights:  # without the eighth position, which is padding
            weights["method.mix.weight"] = (
                weights["method.mix.weight"].view(5, 7, 8)[..., :7].flatten(1)
            )
        counters = {name: x for name, x in state.items() if name.endswith("num_batches_tracked")}
        self.model.load_state_dict({name: (weights | counters)[name] for name in state})
        return self

    def assert_scores(self, case, tolerance):
        for world, expected in self.group(f"{case}/scores").items():
            pairs = self.inputs[f"{world}_pairs"].numpy()
            found = self.model(self.images, self.model.prototypes(pairs, None, self.scoring))
            torch.testing.assert_close(found, expected, atol=tolerance, rtol=0)
        assert world == "open"

    def assert_training(self, case, tolerance):
        losses = self.model.train().losses(self.images, self.inputs["labels"])
        losses["total"] = sum(losses.values())
        torch.testing.assert_close(losses, self.group(f"{case}/losses"), atol=0, rtol=tolerance)
        losses["total"].backward()
        parameters, expected = dict(self.model.named_parameters()), self.group(f"{case}/gradients")
        names = [name for name in expected if name in parameters]
        assert len(names) > len(parameters) / 3
        lacking = [name for name in expected if name not in parameters]
        assert all(name.endswith((".0.bias", "mix.bias")) for name in lacking)  # see load_weights
        # Without the rows that a test has appended to a prefix.
        found = [parameters[name].grad.flatten()[: expected[name].numel()] for name in names]
        expected = torch.cat([expected[name].flatten() for name in names])
        assert (torch.cat(found) - expected).norm() < tolerance * expected.norm()


def with_smaller_epsilon(golden):
    """The authors' LayerNorm gets text features about ten times as long as czsl's unit ones."""
    for name, module in golden.model.named_modules():
        if name.endswith("key_norm"):
            module.eps = 1e-7
    return golden


@pytest.mark.parametrize("method", BLOCKS)
def test_golden_initial_prompts_and_prototypes(method):
    golden = Golden(method)
    expected, state = golden.group("initial"), golden.model.state_dict()
    assert "text.tokens" in expected
    torch.testing.assert_close(
        {name: state[name] for name in expected}, expected, atol=2e-5, rtol=0
    )


@pytest.mark.parametrize(
    ("method", "case", "tolerance"),
    [
        ("dpjl", "released", 5e-4),
        ("troika", "normalised_once", 5e-5),
        ("dfsp", "seven_positions", 5e-5),
    ],
)
def test_golden_scores_losses_and_gradients(method, case, tolerance):
    golden = Golden(method).load_weights()
    golden.assert_scores(case, tolerance)
    golden.assert_training(case, tolerance)


def test_golden_dpjl_differs_only_by_the_epsilon_of_one_layer_norm():
    golden = with_smaller_epsilon(Golden("dpjl").load_weights())
    golden.assert_scores("released", 5e-5)
    golden.assert_training("released", 5e-5)


def test_golden_dpjl_on_mit_states():
    Golden("dpjl", "mit-states").load_weights().assert_scores("mit_states", 5e-4)


def test_golden_dpjl_on_cgqa_once_its_prompts_have_the_authors_extra_token():
    golden = with_smaller_epsilon(Golden("dpjl", "cgqa").load_weights())
    prefixes = golden.model.text.prefixes
    for branch in ("attributes", "objects"):
        prefixes[branch].data = torch.cat([prefixes[branch], golden.token_table[[CGQA_TOKEN]]])
    golden.assert_scores("cgqa", 1e-4)
    golden.assert_training("cgqa", 5e-5)
