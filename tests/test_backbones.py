import numpy as np
import open_clip
import pytest
import torch
import torch.nn.functional as F
import toy
import transformers
from project import FEATURES, Project

from czsl import runtime
from czsl.artifacts import read_arrays
from czsl.backbones import alignment, clip, loading, pixels, text_features
from czsl.errors import CzslError
from czsl.params import Compute
from czsl.vocabulary import Vocabulary, prompt

CPU = runtime.local(Compute(device="cpu"))
NAMES = Vocabulary(["Faux.Leather", "red", "crème_brûlée"], ["Boots.Mid-Calf", "ball", "007"], {})
PAIRS = torch.cartesian_prod(torch.arange(3), torch.arange(3)).flip(0)
PHOTO = toy.draw("red", "ball", np.random.default_rng(0)).resize((300, 230))


def close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-5, rtol=1e-4)


@torch.no_grad()
def assert_equals_open_clip(backbone, model, preprocess, tokenizer):
    expected = model.eval().encode_image(preprocess(PHOTO)[None])
    close(
        backbone.image(pixels.to_pixels(PHOTO, backbone.image.resize)[None])[
            :, : expected.shape[1]
        ],
        expected,
    )
    sentences = tokenizer([prompt(*NAMES.names(pair)) for pair in PAIRS])
    close(text_features.pairs(backbone.text, NAMES, PAIRS, CPU), model.encode_text(sentences, True))
    found = text_features.primitives(backbone.text, NAMES, CPU)
    close(found["prompts"][:1], model.encode_text(tokenizer(["a photo of faux leather"]), True))
    close(found["words"][-1:], model.encode_text(tokenizer(["007"]), True))


def test_features_are_open_clips_own_on_a_real_architecture():
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu")
    parts = model, preprocess, open_clip.get_tokenizer("ViT-B-32-quickgelu")
    backbone = loading.freeze("random", *clip.wrap(*parts), separate=False)
    assert backbone.text.shares_prefixes
    assert_equals_open_clip(backbone, *parts)


@pytest.mark.parametrize(
    "options",
    [
        {"custom_text": True},
        {"text": {"no_causal_mask": True, "pool_type": "last", "proj_bias": True}},
        {"text": {"qk_norm": True}},
        {"vision": {"layers": [1, 1, 1, 1], "width": 8, "patch_size": None}},
    ],
    ids=["custom text", "not causal", "other blocks", "resnet"],
)
def test_features_are_open_clips_own_on_other_towers(options, tmp_path):
    options = {**options, "text": {**options.get("text", {}), "context_length": 24}}
    name = toy.write_clip(tmp_path, **options)
    parts = *open_clip.create_model_from_pretrained(name), open_clip.get_tokenizer(name)
    assert_equals_open_clip(loading.load(name), *parts)


@pytest.mark.slow
def test_the_real_vit_b_32():
    try:
        parts = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    except RuntimeError:
        pytest.skip("the hub does not serve OpenAI's ViT-B/32")
    backbone = loading.load("clip-vit-b-32")
    assert backbone.record.logit_scale == pytest.approx(100, abs=0.1)
    assert_equals_open_clip(backbone, *parts, open_clip.get_tokenizer("ViT-B-32-quickgelu"))


@torch.no_grad()
def test_towers_features(tmp_path):
    backbone = loading.load(toy.write_towers(tmp_path))
    image = pixels.to_pixels(PHOTO, backbone.image.resize)[None]
    output = transformers.AutoModel.from_pretrained(tmp_path / "image")(
        image / 127.5 - 1, output_hidden_states=True
    )
    patches = [states[:, 1:].mean(1) for states in output.hidden_states[1:]]
    tokens = [states[:, 0] for states in output.hidden_states[1:]]
    close(backbone.image(image), torch.cat([output.last_hidden_state[:, 0], *patches, *tokens], 1))
    assert backbone.image.mapped_width() == 5 * 16
    ids = transformers.AutoTokenizer.from_pretrained(tmp_path / "text")("red", return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(tmp_path / "text")(
        **ids
    ).last_hidden_state.mean(1)
    close(backbone.text.encode(["red", "a photo of red"])[:1], expected)


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_towers_load_the_same_each_time_and_at_other_sizes(kind, tmp_path):
    name = toy.write_towers(tmp_path, kind)
    backbone = loading.load(name, 48)
    assert backbone.record.weights == loading.load(name).record.weights
    assert backbone.image(pixels.to_pixels(PHOTO, backbone.image.resize)[None]).isfinite().all()


def test_the_map_is_a_ridge_regression_with_an_intercept():
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 2, (50, 6)), rng.normal(1, 1, (50, 4))
    z = (x - x.mean(0)) / x.std(0)
    found = alignment.fit(np.hstack([x, y]), y, 6)
    assert (
        pytest.approx(np.linalg.solve(z.T @ z + 1000 * np.eye(6), z.T @ y), abs=1e-6)
        == found["weight"].T
    )
    assert found["bias"] == pytest.approx(y.mean(0), abs=1e-6)


def test_the_pipeline_runs_on_towers(toy_params, tmp_path):
    project = Project(tmp_path / "project").set(
        {**toy_params, "backbone": toy.write_towers(tmp_path)}
    )
    project.stages(*FEATURES).fit("baseline")
    assert project.json("data/results/baseline/results.json")["backbone"]["fitted_map"]
    pairs = read_arrays(project / "data/features/text.safetensors", framework="pt")["pairs"]
    close(pairs, F.normalize(pairs, dim=1))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("ViT-L-14/openai", "use ViT-L-14-quickgelu/openai"),
        ("clip-vit-l14", "neither a known name"),
        ("towers:only-one", "towers:IMAGE\\+TEXT"),
        ("local-dir:/nowhere", "not found"),
    ],
)
def test_a_backbone_that_cannot_be_loaded_says_how_to_choose_another(name, message):
    with pytest.raises(CzslError, match=f"(?s){message}.*set `backbone`"):
        loading.load(name)


def test_there_is_no_fallback_to_random_weights(tmp_path):
    name = toy.write_clip(tmp_path)
    (tmp_path / "open_clip_model.safetensors").unlink()
    with pytest.raises(CzslError, match="could not be loaded"):
        loading.load(name)


def test_a_prompt_is_never_cut(tiny_clip):
    with pytest.raises(CzslError, match="too long"):
        text_features.Spelling(
            loading.load(tiny_clip).text, Vocabulary(["red " * 6], ["ball " * 6], {})
        )


def test_weights_replaced_under_one_name_are_noticed(toy_params, tmp_path):
    project = Project(tmp_path / "project").set(
        {**toy_params, "backbone": toy.write_clip(tmp_path / "clip")}
    )
    project.stages(*FEATURES)
    toy.write_clip(tmp_path / "clip", seed=1)
    with pytest.raises(CzslError, match=r"weights of .* have changed"):
        project.set({"tuning": "prompts"}).fit("cofad")
    with pytest.raises(CzslError, match=r"weights of .* have changed"):
        project.stages("text_features", "align")
