"""Separate image and text models, against transformers."""

import pytest
import torch
import toy
import transformers
from samples import PHOTO, close

from czsl.backbones import loading
from czsl.errors import CzslError
from czsl.features import pixels


@pytest.fixture
def folder(kind, once):
    """Return a shared folder with an image model of this kind, and a text model."""
    return once(f"towers-{kind}", lambda folder: toy.write_towers(folder, kind))


def backbone_in(folder):
    return f"towers:{folder / 'image'}+{folder / 'text'}"


@torch.no_grad()
def both(folder, **options):
    """Our parts, and the library's output for the same pixels."""
    tower = loading.load(backbone_in(folder)).image
    image = pixels.to_pixels(PHOTO, tower.resize)[None]
    model = transformers.AutoModel.from_pretrained(folder / "image", **options)
    return tower(image), model(image / 127.5 - 1, output_hidden_states=True)


@pytest.mark.parametrize(
    ("kind", "special", "options"),
    [("dinov2", 1, {}), ("vit", 1, {}), ("dinov3", 4, {}), ("mae", 1, {"mask_ratio": 0.0})],
)
def test_towers_with_a_class_token(kind, special, options, folder):
    parts, output = both(folder, **options)
    blocks = dict(enumerate(output.hidden_states[1:], 1))
    expected = {"output": output.last_hidden_state[:, 0]}
    expected |= {f"mean_patch_{i}": states[:, special:].mean(1) for i, states in blocks.items()}
    expected |= {f"class_token_{i}": states[:, 0] for i, states in blocks.items()}
    assert list(parts) == list(expected)
    close(parts, expected)


@pytest.mark.parametrize("kind", ["swin", "siglip", "resnet"])
def test_towers_without_one_are_pooled_as_they_were_trained(kind, folder):
    parts, output = both(folder)
    expected = {"output": output.pooler_output.flatten(1)}
    for i, states in enumerate(output.hidden_states[1:], 1):
        expected[f"mean_patch_{i}"] = states.mean((2, 3) if kind == "resnet" else 1)
    close(parts, expected)


def test_the_text_is_the_mean_of_its_tokens_whatever_the_padding(tmp_path):
    backbone, text = loading.load(toy.write_towers(tmp_path)), tmp_path / "text"
    ids = transformers.AutoTokenizer.from_pretrained(text)("red", return_tensors="pt")
    expected = transformers.AutoModel.from_pretrained(text)(**ids).last_hidden_state.mean(1)
    close(backbone.text.encode(["red", "a photo of red"])[:1], expected)


@pytest.mark.parametrize("kind", ["vit", "resnet", "swin", "siglip", "mae", "dinov3"])
def test_towers_give_the_same_each_time_and_at_other_sizes(kind, folder):
    name = backbone_in(folder)
    backbone = loading.load(name, 48)
    assert backbone.record.weights == loading.load(name).record.weights
    image = pixels.to_pixels(PHOTO, backbone.image.resize)[None]
    torch.testing.assert_close(backbone.image(image), backbone.image(image), atol=0, rtol=0)


def test_an_unknown_architecture_is_refused_by_name(tmp_path):
    with pytest.raises(CzslError, match="does not know the architecture yolos"):
        loading.load(toy.write_towers(tmp_path, "yolos"))
