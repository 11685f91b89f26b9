"""OpenAI's own CLIP files, such as ViT-L-14.pt: TorchScript, which open_clip cannot read."""

import math
import re
import warnings
from pathlib import Path
from typing import Any

import open_clip
import torch
from open_clip.model import resize_pos_embed
from torch import Tensor

from czsl.errors import CzslError

HEAD_WIDTH = 64  # the one size that the weights' shapes do not show
RESNET_STRIDE = 32
NO_WEIGHTS = ("input_resolution", "context_length", "vocab_size")


def model_of(path: Path, image_size: int | None) -> Any:
    """open_clip's CLIP in float32, with the file's weights and the architecture that they show."""
    if not path.is_file():
        raise CzslError("there is no such file. Give its absolute path")
    try:
        with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
            found = torch.jit.load(path, map_location="cpu").state_dict()
    except RuntimeError:
        raise CzslError(
            "it is cut off, or is not a TorchScript archive as OpenAI's are. "
            f"Name a checkpoint of open_clip's as ARCHITECTURE/{path}"
        ) from None
    if "text_projection" not in found:
        raise CzslError("it is a TorchScript archive, but not of OpenAI's CLIP")
    weights = {name: array for name, array in found.items() if name not in NO_WEIGHTS}
    length, width = weights["positional_embedding"].shape
    text = {
        "context_length": length,
        "vocab_size": len(weights["token_embedding.weight"]),
        "width": width,
        "heads": width // HEAD_WIDTH,
        "layers": _count(weights, "transformer.resblocks"),
    }
    vision = _vision(weights) | ({"image_size": image_size} if image_size else {})
    model = open_clip.CLIP(weights["text_projection"].shape[1], vision, text, quick_gelu=True)
    resize_pos_embed(weights, model)
    model.load_state_dict(weights)
    return model


def _vision(weights: dict[str, Tensor]) -> dict[str, Any]:
    if "visual.proj" in weights:
        width, *_, patch = weights["visual.conv1.weight"].shape
        return {
            "layers": _count(weights, "visual.transformer.resblocks"),
            "width": width,
            "patch_size": patch,
            "image_size": patch * math.isqrt(len(weights["visual.positional_embedding"])),
        }
    side = math.isqrt(len(weights["visual.attnpool.positional_embedding"]))
    return {
        "layers": [_count(weights, f"visual.layer{stage}") for stage in (1, 2, 3, 4)],
        "width": len(weights["visual.layer1.0.conv1.weight"]),
        "image_size": RESNET_STRIDE * side,
    }


def _count(weights: dict[str, Tensor], blocks: str) -> int:
    return len({found[1] for name in weights if (found := re.match(rf"{blocks}\.(\d+)\.", name))})
