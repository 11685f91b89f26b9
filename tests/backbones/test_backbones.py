"""open_clip's backbones, against that library."""

import shutil

import numpy as np
import open_clip
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import toy
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from PIL import Image
from project import FEATURES, Project
from samples import CPU, NAMES, PAIRS, PHOTO, close

import czsl
from czsl.backbones import loading
from czsl.backbones.families import openclip
from czsl.data.vocabulary import Vocabulary, prompt
from czsl.errors import CzslError
from czsl.features import alignment, pixels
from czsl.features.text_features import NameTokens, PromptEncoder
from czsl.formats.artifacts import read_arrays


@torch.no_grad()
def assert_equals_open_clip(backbone, model, preprocess, tokenizer):
    expected = model.eval().encode_image(preprocess(PHOTO)[None])
    close(
        backbone.image(pixels.to_pixels(PHOTO, backbone.image.resize)[None])["output"],
        expected,
    )
    sentences = tokenizer([prompt(*NAMES.names(pair)) for pair in PAIRS])
    close(PromptEncoder(backbone.text, CPU).pairs(NAMES, PAIRS), model.encode_text(sentences, True))
    found = PromptEncoder(backbone.text, CPU).primitives(NAMES)
    close(found["prompts"][:1], model.encode_text(tokenizer(["a photo of faux leather"]), True))
    close(found["words"][-1:], model.encode_text(tokenizer(["007"]), True))


def test_features_are_open_clips_own_on_a_real_architecture():
    model, _, preprocess = open_clip.create_model_and_transforms("ViT-B-32-quickgelu")
    parts = model, preprocess, open_clip.get_tokenizer("ViT-B-32-quickgelu")
    backbone = loading.freeze("random", openclip.wrap(*parts))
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
def test_openais_vit_b_32_gives_open_clips_own_logits(toy_params, photos, tmp_path):
    try:
        hf_hub_download("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
    except (HfHubHTTPError, LocalEntryNotFoundError):
        pytest.skip("OpenAI's ViT-B/32 cannot be downloaded")
    model, preprocess = open_clip.create_model_from_pretrained("ViT-B-32-quickgelu", "openai")
    tokenizer, table = open_clip.get_tokenizer("ViT-B-32"), pd.read_csv(photos / "labels.csv")[::3]
    assert_equals_open_clip(loading.load("clip-vit-b-32"), model, preprocess, tokenizer)

    (tmp_path / "images").symlink_to(photos / "images")
    table.to_csv(tmp_path / "labels.csv")
    own = {"backbone": "clip-vit-b-32", "datasets.custom.source": str(tmp_path)}
    project = Project(tmp_path / ".project").set(toy_params | own | {"methods": ["baseline"]})
    found = czsl.load(project.stages(*FEATURES).fit("baseline") / "data/models/baseline")
    [ranked] = found.predict(photos / "images/001.png", 16)
    bias = project.json("data/models/baseline/model.json")["bias"]["open"]
    with torch.no_grad():
        picture = preprocess(Image.open(photos / "images/001.png"))[None]
        prompts = tokenizer([f"a photo of {p.attribute} {p.object}" for p in ranked])
        logits = model.get_logits(picture, prompts)[0][0]
    assert len(ranked) == 16 and (ranked[0].attribute, logits.std() > 1) == ("red", True)
    assert [p.score - bias * (not p.seen) for p in ranked] == pytest.approx(logits, abs=2e-3)


def test_a_text_tower_of_transformers_inside_open_clip(tmp_path):
    toy.write_towers(tmp_path)
    bert = str(tmp_path / "text")
    text = {"hf_model_name": bert, "hf_tokenizer_name": bert, "hf_pooler_type": "mean_pooler"}
    shutil.copytree(bert, tmp_path / "clip", ignore=shutil.ignore_patterns("*.safetensors"))
    name = toy.write_clip(tmp_path / "clip", text=text)
    parts = *open_clip.create_model_from_pretrained(name), open_clip.get_tokenizer(name)
    assert_equals_open_clip(loading.load(name), *parts)


def test_advice_on_the_activation_names_a_model_that_is_then_accepted():
    advised = 0
    for architecture, tag in open_clip.list_pretrained():
        try:
            openclip._architecture_and_tag(name := f"{architecture}/{tag}")
        except CzslError as error:
            assert "roberta" not in name
            better = openclip._architecture_and_tag(str(error).rpartition("use ")[2])
            assert better != (architecture, tag) and open_clip.get_pretrained_cfg(*better)
            advised += 1
    assert advised


def test_the_map_is_a_ridge_regression_with_an_intercept():
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 2, (50, 6)), rng.normal(1, 1, (50, 4))
    z = (x - x.mean(0)) / x.std(0)
    found = alignment.fit(
        lambda: [{"output": x[:, :4], "mean_patch_1": x[:, 4:], "class_token_1": y}], [y]
    )
    weight = np.hstack([found["weight/output"], found["weight/mean_patch_1"]])
    expected = np.linalg.solve(z.T @ z + 1000 * np.eye(6), z.T @ y).T
    assert weight == pytest.approx(expected, abs=1e-6)
    assert found["bias"] == pytest.approx(y.mean(0), abs=1e-6)
    assert found["std/class_token_1"] == pytest.approx(y.std(0))


def test_the_pipeline_runs_on_towers(toy_params, tmp_path):
    project = Project(tmp_path / "project").set(
        {**toy_params, "backbone": toy.write_towers(tmp_path)}
    )
    project.stages(*FEATURES).fit("baseline")
    assert project.json("data/results/baseline/results.json")["backbone"]["fitted_map"]
    pairs = read_arrays(project / "data/features/text.safetensors", framework="pt")["pairs"]
    close(pairs, F.normalize(pairs, dim=1))


def test_there_is_no_fallback_to_random_weights(tmp_path):
    name = toy.write_clip(tmp_path)
    (tmp_path / "open_clip_model.safetensors").unlink()
    with pytest.raises(CzslError, match="could not be loaded"):
        loading.load(name)


def test_a_prompt_is_never_cut(tiny_clip):
    with pytest.raises(CzslError, match="too long"):
        NameTokens(loading.load(tiny_clip).text, Vocabulary(["red " * 6], ["ball " * 6], {}))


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
