"""OpenAI's own files are TorchScript archives of weights in float16, with three further values."""

import warnings

import open_clip
import pytest
import torch
import toy
from PIL import Image
from safetensors.torch import save_file
from samples import close

from czsl.backbones import loading
from czsl.errors import CzslError
from czsl.features import pixels

VISION = {
    "ViT": {"width": 128, "head_width": 64, "layers": 3},
    "ResNet": {"width": 8, "head_width": 64, "layers": [1, 2, 1, 1], "image_size": 64},
}


def write_script(path, weights):
    root = torch.nn.Module()
    for name, array in weights.items():
        module = root
        *parents, key = name.split(".")
        for parent in parents:
            if not hasattr(module, parent):
                module.add_module(parent, torch.nn.Module())
            module = getattr(module, parent)
        module.register_buffer(key, array)
    with warnings.catch_warnings(action="ignore"):
        torch.jit.script(root).save(path)
    return str(path)


@pytest.mark.parametrize(("kind", "size"), [("ViT", None), ("ViT", 48), ("ResNet", None)])
@torch.no_grad()
def test_the_file_is_the_same_backbone_as_its_weights_in_open_clips_form(kind, size, tmp_path):
    name = toy.write_clip(tmp_path, {"width": 128}, VISION[kind], quick_gelu=True)
    weights = open_clip.create_model(name).half().state_dict()
    save_file(weights, tmp_path / "open_clip_model.safetensors")
    facts = dict.fromkeys(("input_resolution", "context_length", "vocab_size"), torch.tensor(1))
    path = write_script(tmp_path / "My CLIP.pt", weights | facts)

    found, expected = loading.load(path, size), loading.load(name, size)
    assert found.record.model_copy(update={"name": name}) == expected.record
    picture = Image.effect_noise((70, 50), 90).convert("RGB")
    close(
        *(
            b.image(pixels.to_pixels(picture, b.image.resize)[None])["output"]
            for b in (found, expected)
        )
    )
    close(found.text.encode(["a red ball"]), expected.text.encode(["a red ball"]))


def test_other_files_are_refused_with_the_cause(tmp_path):
    torch.save({"text_projection": torch.zeros(1)}, tmp_path / "plain.pt")
    write_script(tmp_path / "other.pt", {"weight": torch.zeros(1)})
    (tmp_path / "short.pt").write_bytes((tmp_path / "other.pt").read_bytes()[:-99])
    for name, cause in {
        "absent.pt": "no such file",
        "plain.pt": "ARCHITECTURE/",
        "short.pt": "cut off",
        "other.pt": "not of OpenAI's CLIP",
    }.items():
        with pytest.raises(CzslError, match=cause):
            loading.load(str(tmp_path / name))
