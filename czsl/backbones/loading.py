"""From a backbone's name to its two frozen towers."""

import hashlib
from dataclasses import dataclass

import torch

from czsl.artifacts import fingerprint
from czsl.backbones.image import ImageTower
from czsl.backbones.record import Record
from czsl.backbones.text import TextTower
from czsl.errors import CzslError, first_line

ALIASES = {
    "clip-vit-l-14": "ViT-L-14-quickgelu/openai",
    "clip-vit-b-32": "ViT-B-32-quickgelu/openai",
    "dinov2-minilm": "towers:facebook/dinov2-small+sentence-transformers/all-MiniLM-L6-v2",
}


@dataclass(frozen=True)
class Backbone:
    image: ImageTower
    text: TextTower
    record: Record


def load(name: str, image_size: int | None = None) -> Backbone:
    """On the CPU. There is no fallback to another model or to random weights."""
    full_name = ALIASES.get(name, name)
    separate = full_name.startswith("towers:")
    # Each library takes seconds to import, so only the one in use is.
    if separate:
        from czsl.backbones.towers import load as load_towers
    else:
        from czsl.backbones.clip import load as load_towers
    try:
        image, text, logit_scale = load_towers(full_name, image_size)
    except Exception as error:  # hubs and loaders raise many types
        raise CzslError(
            f"The backbone {name} cannot be loaded: {first_line(error).rstrip('.')}.\n"
            f"Check the name and the connection to huggingface.co, or set `backbone` to one of "
            f"{', '.join(ALIASES)}, NAME/TAG, hf-hub:REPO, local-dir:FOLDER or towers:IMAGE+TEXT."
        ) from None
    return freeze(name, image, text, logit_scale, separate)


def freeze(
    name: str, image: ImageTower, text: TextTower, logit_scale: float, separate: bool
) -> Backbone:
    for tower in (image, text):
        tower.eval().requires_grad_(False)
    record = Record(
        name=name,
        weights=_hash(image, text),
        image_size=image.size,
        logit_scale=logit_scale,
        fitted_map=separate,
    )
    return Backbone(image, text, record)


def _hash(image: ImageTower, text: TextTower) -> str:
    """Of the values alone, since libraries rename their layers between releases."""
    tensors = {p.data_ptr(): p for tower in (image, text) for p in tower.parameters()}
    for name, parameter in image.named_parameters():
        if name.endswith(
            ("positional_embedding", "pos_embed")
        ):  # open_clip resizes these on loading
            del tensors[parameter.data_ptr()]
    digests = (
        hashlib.sha256(t.detach().flatten().view(torch.uint8).numpy().data)
        for t in tensors.values()
    )
    return fingerprint(sorted(digest.hexdigest() for digest in digests))
