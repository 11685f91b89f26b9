"""This module reads OpenAI's TorchScript files, such as ViT-L-14.pt, which open_clip cannot."""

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
METADATA_KEYS = ("input_resolution", "context_length", "vocab_size")


def load_model(path: Path, image_size: int | None) -> Any:
    """Load one of OpenAI's TorchScript CLIP files as an open_clip model in float32.

    The architecture is inferred from the weights' shapes. Given an `image_size`, the position
    embeddings are resized for it. A missing file, or one of another kind, raises a CzslError.
    """
    if not path.is_file():
        raise CzslError("there is no such file. Give its absolute path")
    try:
        with warnings.catch_warnings(action="ignore"):  # torch warns that TorchScript is deprecated
            state = torch.jit.load(path, map_location="cpu").state_dict()
    except RuntimeError:
        raise CzslError(
            "it is cut off, or is not a TorchScript archive as OpenAI's are. "
            f"Name a checkpoint of open_clip's as ARCHITECTURE/{path}"
        ) from None
    if "text_projection" not in state:
        raise CzslError("it is a TorchScript archive, but not of OpenAI's CLIP")
    weights = {name: array for name, array in state.items() if name not in METADATA_KEYS}
    length, width = weights["positional_embedding"].shape
    text_config = {
        "context_length": length,
        "vocab_size": len(weights["token_embedding.weight"]),
        "width": width,
        "heads": width // HEAD_WIDTH,
        "layers": _count_blocks(weights, "transformer.resblocks"),
    }
    vision_config = _vision_config(weights) | ({"image_size": image_size} if image_size else {})
    model = open_clip.CLIP(
        weights["text_projection"].shape[1], vision_config, text_config, quick_gelu=True
    )
    resize_pos_embed(weights, model)
    model.load_state_dict(weights)
    return model


def _vision_config(weights: dict[str, Tensor]) -> dict[str, Any]:
    """Return open_clip's config of the ViT or ResNet that has weights of these shapes."""
    if "visual.proj" in weights:
        width, *_, patch = weights["visual.conv1.weight"].shape
        return {
            "layers": _count_blocks(weights, "visual.transformer.resblocks"),
            "width": width,
            "patch_size": patch,
            "image_size": patch * math.isqrt(len(weights["visual.positional_embedding"])),
        }
    side = math.isqrt(len(weights["visual.attnpool.positional_embedding"]))
    return {
        "layers": [_count_blocks(weights, f"visual.layer{stage}") for stage in (1, 2, 3, 4)],
        "width": len(weights["visual.layer1.0.conv1.weight"]),
        "image_size": RESNET_STRIDE * side,
    }


def _count_blocks(weights: dict[str, Tensor], prefix: str) -> int:
    """Return how many numbered blocks have weights named `<prefix>.<number>.*`."""
    matches = (re.match(rf"{prefix}\.(\d+)\.", name) for name in weights)
    return len({match[1] for match in matches if match})
