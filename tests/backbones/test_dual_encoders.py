"""CLIP and SigLIP in transformers' format, against that library."""

import functools

import pandas as pd
import pytest
import torch
import torch.nn.functional as F
import toy
import transformers
from project import FEATURES, Project
from samples import CPU, NAMES, PAIRS, PHOTO, close

import czsl
from czsl.backbones import loading
from czsl.config.tuning import MODES
from czsl.data.vocabulary import Vocabulary, prompt
from czsl.features import pixels
from czsl.features.text_features import PromptEncoder
from czsl.model.prompts import SoftPrompts

SIGLIP = "google/siglip-base-patch16-224"


@pytest.fixture(scope="module", params=["clip", "siglip", "siglip2"])
def folder(request, once):
    return once(f"dual-{request.param}", lambda at: toy.write_dual_encoder(at, request.param))


@functools.cache
def library_model(name):
    """Return transformers' own model and tokenizer, which no test changes."""
    model = transformers.AutoModel.from_pretrained(name)
    return model, transformers.AutoTokenizer.from_pretrained(name)


@torch.no_grad()
def library(name, texts, size=None):
    """The library's own answer on PHOTO, and the bias in its logits."""
    model, tokenizer = library_model(name)
    clip = model.config.model_type == "clip"
    geometry = {}
    if size:
        square = {"height": size, "width": size}
        geometry = (
            {"size": {"shortest_edge": size}, "crop_size": square} if clip else {"size": square}
        )
    # Its other backend resizes with torchvision, which rounds some pixels differently.
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **geometry)
    length = model.config.text_config.max_position_embeddings
    tokens = tokenizer(texts, padding="max_length", max_length=length, return_tensors="pt")
    output = model(
        tokens.input_ids,
        processor(PHOTO, return_tensors="pt").pixel_values,
        interpolate_pos_encoding=bool(size),
        output_hidden_states=True,
    )
    return output, 0 if clip else model.logit_bias


@torch.no_grad()
def assert_equals_transformers(backbone, name, size=None):
    expected, bias = library(name, [prompt(*NAMES.names(pair)) for pair in PAIRS], size)
    parts = backbone.image(pixels.to_pixels(PHOTO, backbone.image.resize)[None], patches=True)
    image = F.normalize(parts["output"], dim=1)
    text = PromptEncoder(backbone.text, CPU).pairs(NAMES, PAIRS)
    close(image, expected.image_embeds)
    close(text, expected.text_embeds)
    logits = backbone.record.logit_scale * image @ text.T + bias
    torch.testing.assert_close(logits, expected.logits_per_image, atol=1e-3, rtol=0)
    assert not backbone.record.fitted_map

    states = expected.vision_model_output.hidden_states
    class_tokens = states[-1].shape[1] - int(states[-1].shape[1] ** 0.5) ** 2
    close(parts["patches"], states[-1][:, class_tokens:])
    close(
        parts[f"mean_patch_{len(states) // 2}"], states[len(states) // 2][:, class_tokens:].mean(1)
    )
    assert sum(name.startswith("class_token") for name in parts) == 4 * class_tokens

    names = Vocabulary(["red", "blue"], ["ball"], {})
    soft = SoftPrompts(backbone.text, names, CPU, ("attributes", "objects", "pairs"), 0)
    texts = [f"a photo of {words}" for words in ("red", "blue", "ball", "blue ball")]
    found = torch.cat(list(soft(torch.tensor([[1, 0]])).values()))
    close(found, library(name, texts)[0].text_embeds)
    coop = SoftPrompts(backbone.text, NAMES, CPU, ("pairs",), 0, MODES["prefix"])
    close(coop(PAIRS)["pairs"], expected.text_embeds)


@pytest.mark.parametrize("size", [None, 48])
def test_embeddings_logits_and_soft_prompts_are_the_librarys(folder, size):
    backbone = loading.load(f"transformers:{folder}", size)
    assert backbone.text.shares_prefixes == (folder.name == "dual-clip")
    assert_equals_transformers(backbone, folder, size)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "size"), [("siglip-b-16", None), (SIGLIP, 144)])
def test_the_real_siglip(name, size):
    backbone = loading.load(name, size)
    assert backbone.record.image_size == (size or 224)
    assert_equals_transformers(backbone, SIGLIP, size)


def test_every_mode_trains_and_its_model_predicts(folder, toy_params, photos, tmp_path):
    changes = {
        "backbone": f"transformers:{folder}",
        "features.image_size": 24,
        "prompts.dropout": 0,
    }
    changes |= {key: 2 for key in toy_params if key.endswith("epochs")}
    project = Project(tmp_path).set(toy_params | changes).stages(*FEATURES)
    for method, tuning in [
        *(("coop", "heads"), ("csp", "heads"), ("fusion", "heads")),
        *(("cofad", "prompts"), ("dpjl", "adapters")),
    ]:
        project.set({"tuning": tuning}).fit(method)
        curve = project.json(f"data/results/{method}/results.json")["training"]
        assert sum(curve[1]["losses"].values()) < sum(curve[0]["losses"].values())
        table = pd.read_csv(project / f"data/results/{method}/predictions.csv")
        row = table.query("world == 'open'").iloc[0]
        [[best]] = czsl.load(project / f"data/models/{method}").predict(photos / row.image, 1)
        assert best.score == pytest.approx(row.score, abs=1e-3)
