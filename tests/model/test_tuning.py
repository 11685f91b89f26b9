"""Soft prompts and adapters."""

import open_clip
import pytest
import torch
import toy
from samples import CPU, SOME_PAIRS, WORDS, close, some_pixels

from czsl.backbones import loading
from czsl.backbones.causal import SharedPrefixTower
from czsl.backbones.text import PromptBatch, TextTower
from czsl.config.params import Adapters
from czsl.config.tuning import MODES
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError
from czsl.features import text_features
from czsl.model import adapters
from czsl.model.prompts import SoftPrompts

BRANCHES = ("attributes", "objects", "pairs")


def test_untrained_prompts_give_the_backbones_own_features(backbone):
    found = SoftPrompts(backbone.text, WORDS, CPU, BRANCHES, dropout=0.3).eval()(SOME_PAIRS)
    sentences = [
        "red",
        "green",
        "blue",
        "ball",
        "bar",
        "blue bar",
        "red ball",
        "blue ball",
        "green bar",
    ]
    expected = backbone.text.encode([f"a photo of {sentence}" for sentence in sentences])
    close(torch.cat(list(found.values())), expected / expected.norm(dim=1, keepdim=True))


def test_a_token_starts_as_the_mean_of_its_pieces_and_coop_keeps_them_all(tiny_clip):
    tower, names = (
        loading.load(tiny_clip).text,
        Vocabulary(["red", "Blue.Green", "a b c"], ["ball", "x y"], {}),
    )
    tokens = SoftPrompts(tower, names, CPU, BRANCHES, 0).tokens
    close(tokens[1], (tower.pieces("blue") + tower.pieces("green"))[0] / 2)
    coop = SoftPrompts(tower, names, CPU, ("pairs",), 0, MODES["prefix"])
    close(
        coop(SOME_PAIRS)["pairs"], text_features.PromptEncoder(tower, CPU).pairs(names, SOME_PAIRS)
    )
    short = SoftPrompts(tower, names, CPU, ("pairs",), 0.5, MODES["prefix"], one_token_names=True)
    close(short(SOME_PAIRS), SoftPrompts(tower, names, CPU, ("pairs",), 0)(SOME_PAIRS))
    assert list(short.state_dict()) == ["prefixes.pairs"]


@pytest.mark.parametrize("lengths", [(3, 1, 1), (3, 0, 1), (1, 3, 2)])
def test_the_causal_short_cuts_are_exact_forward_and_backward(tiny_clip, lengths):
    tower, middle_of = loading.load(tiny_clip).text.double(), torch.tensor([2, 0, 0, 1, 2])
    assert type(tower) is SharedPrefixTower
    shapes = [(lengths[0], 32), (3, lengths[1], 32), (5, lengths[2], 32)]
    prefix, middles, endings = parts = [
        torch.randn(shape).double().requires_grad_() for shape in shapes
    ]
    tokenizer = open_clip.get_tokenizer(tiny_clip)
    full = TextTower(tower.model, tower.embedding, tokenizer, tower.model.encode_text)
    prompts, outcomes = PromptBatch(prefix, middles, middle_of, endings), []
    for features in (
        full.encode_prompts(prompts),
        TextTower.encode_prompts(tower, prompts),
        tower.encode_prompts(prompts),
    ):
        outcomes.append([features, *torch.autograd.grad(features.sin().sum(), parts)])
    torch.testing.assert_close(outcomes[1], outcomes[0])
    torch.testing.assert_close(outcomes[2], outcomes[0])


def test_chunks_change_nothing():
    features = torch.randn(2500, 4)
    with torch.no_grad():
        close(
            text_features.encode_in_chunks(features.__getitem__, 2500, CPU, 4),
            features / features.norm(dim=1, keepdim=True),
        )


@pytest.mark.parametrize("blocks", ["all", 1])
def test_adapters_start_at_the_frozen_features_with_no_gradient_work_below(backbone, blocks):
    tower, recorded = backbone.image, []
    pixels = some_pixels(tower)
    frozen = tower(pixels)
    adapters.insert(tower, Adapters(blocks=blocks), "toy")
    for block in tower.blocks:
        block.register_forward_hook(lambda _b, _i, output: recorded.append(output.requires_grad))
    close(tower(pixels), frozen)
    assert recorded == [blocks == "all"] * (len(recorded) - 1) + [True]


def test_a_bottleneck_is_in_parallel_and_reads_before_the_norm(tiny_clip):
    tower = loading.load(tiny_clip).image
    block, x = tower.blocks[-1], torch.randn(2, 5, 32)
    [(first, second)] = adapters.insert(tower, Adapters(blocks=1), "toy").eval()
    for bottleneck in (first, second):
        torch.nn.init.normal_(bottleneck.up.weight)
    y = x + block.attention(block.ln_1(x)) + 0.1 * first.up(first.down(x).relu())
    close(
        tower.blocks[-1](x), y + block.mlp(block.ln_2(y)) + 0.1 * second.up(second.down(y).relu())
    )


def test_towers_that_cannot_take_adapters_are_refused_by_name(tiny_clip, tmp_path):
    resnet = loading.load(toy.write_towers(tmp_path, "resnet"))
    with pytest.raises(CzslError, match=r"my-resnet \(ResNetStage\) cannot take adapters"):
        adapters.insert(resnet.image, Adapters(), "my-resnet")
    with pytest.raises(CzslError, match=r"adapters\.blocks is 9, but toy has 4"):
        adapters.insert(loading.load(tiny_clip).image, Adapters(blocks=9), "toy")


def test_running_out_of_memory_names_the_parameter(project, monkeypatch):
    monkeypatch.setattr(
        adapters.Bottleneck, "forward", lambda *_: torch.empty(2**60, dtype=torch.uint8)
    )
    with pytest.raises(
        CzslError, match=r"Out of memory\..*checkpointing.* lower cofad\.train\.micro_batch"
    ):
        project.set({"tuning": "adapters"}).fit("cofad")


@pytest.mark.parametrize(
    ("method", "mode", "learned"),
    [("coop", "prefix", "text.prefixes.pairs"), ("csp", "tokens", "text.tokens")],
)
def test_a_yardstick_learns_one_thing_whatever_the_tuning(project, method, mode, learned):
    project.set({"tuning": "adapters"}).fit(method)
    result = project.json(f"data/results/{method}/results.json")
    assert (result["settings"]["tuning"], list(project.weights(method))) == (mode, [learned])
    start, _ = project.model(method)
    assert not torch.equal(start.state_dict()[learned], project.weights(method)[learned])


def test_the_model_holds_only_what_was_trained_and_pairs_are_encoded_once(project, monkeypatch):
    project.set({"tuning": "adapters", "adapters.blocks": 1}).stages("train dpjl")
    names = [name for name in project.weights("dpjl") if not name.startswith("method.")]
    assert len(names) == 1 + 3 + 8  # tokens, three prefixes, and two bottlenecks' two layers
    counts, encode = [], SharedPrefixTower.encode_prompts
    monkeypatch.setattr(
        SharedPrefixTower,
        "encode_prompts",
        lambda self, p: counts.append(len(p.endings)) or encode(self, p),
    )
    project.stages("evaluate dpjl")
    assert counts == [4, 4, 16]
