"""From a backbone's name to its two frozen towers."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch

from czsl.artifacts import fingerprint
from czsl.backbones import acceleration
from czsl.backbones.families import Towers
from czsl.backbones.image import ImageTower
from czsl.backbones.load_errors import explain
from czsl.backbones.record import VERSION, Record
from czsl.backbones.text import TextTower
from czsl.errors import CzslError
from czsl.runtime import Runtime

ALIASES = {
    "siglip-b-16": "transformers:google/siglip-base-patch16-224",
    "clip-vit-l-14": "ViT-L-14-quickgelu/openai",
    "clip-vit-b-32": "ViT-B-32-quickgelu/openai",
    "dinov2-minilm": "towers:facebook/dinov2-small+sentence-transformers/all-MiniLM-L6-v2",
}
CHOICES = (
    f"You can set `backbone` to {', '.join(ALIASES)}, transformers:NAME, open_clip's NAME/TAG, "
    "hf-hub:REPO, local-dir:FOLDER or towers:IMAGE+TEXT."
)
OWN_SIZE = "Set features.image_size to a size that it takes, or to auto."


@dataclass(frozen=True)
class Backbone:
    image: ImageTower
    text: TextTower
    record: Record  # without the precision and parts, which are known once an image is encoded
    image_weights: str  # hash of that tower alone


def load(name: str, image_size: int | None = None, version: int = VERSION) -> Backbone:
    """On the CPU. There is no fallback to another model or to random weights."""
    full_name = ALIASES.get(name, name)
    try:
        towers = _family(full_name).load(full_name, image_size, version)
    except Exception as error:  # hubs and loaders raise many types
        cause, remedy = explain(error)
        if image_size and not remedy and isinstance(error, RuntimeError):
            remedy = f"It may not take images of {image_size} pixels. {OWN_SIZE} {CHOICES}"
        raise CzslError(
            f"The backbone {name} cannot be loaded: {cause}.\n{remedy or CHOICES}"
        ) from None
    return freeze(name, towers, version)


def restore(record: Record, runtime: Runtime, remedy: str) -> Backbone:
    """The backbone of the record, on the device. `remedy` is said if its weights have changed."""
    backbone = load(record.name, record.image_size, record.version)
    record.expect(backbone.record.weights, remedy)
    acceleration.place(backbone.image, runtime)
    acceleration.place(backbone.text, runtime)
    return backbone


def _family(name: str) -> ModuleType:
    """Each library takes seconds to import, so only the one in use is."""
    if name.startswith("towers:"):
        from czsl.backbones.families import towers

        return towers
    if not name.startswith("transformers:"):
        from czsl.backbones.families import openclip

        organisation = name.partition("/")[0]
        if name.startswith(("hf-hub:", "local-dir:")) or openclip.is_architecture(organisation):
            return openclip
    if re.fullmatch("transformers:.*|[^/:]+/[^/:]+", name):
        from czsl.backbones.families import dual_encoders

        return dual_encoders
    if Path(name).is_dir():
        raise CzslError("a folder needs transformers: or local-dir: before its path")
    raise CzslError("it is neither a known name nor in one of the known forms")


def freeze(name: str, towers: Towers, version: int = VERSION) -> Backbone:
    image, text = (tower.eval().requires_grad_(False) for tower in (towers.image, towers.text))
    # Of the values alone, since libraries rename their layers between releases.
    tensors = {p.data_ptr(): p for tower in (image, text) for p in tower.parameters()}
    hashes = {
        at: hashlib.sha256(p.flatten().view(torch.uint8).numpy().data).hexdigest()
        for at, p in tensors.items()
    }
    image_weights = fingerprint(sorted(hashes[p.data_ptr()] for p in image.parameters()))
    # Stored models hold this hash, so the rule cannot change. open_clip resizes these on loading.
    for key, parameter in image.named_parameters():
        if key.endswith(("positional_embedding", "pos_embed")):
            del hashes[parameter.data_ptr()]
    record = Record(
        name=name,
        weights=fingerprint(sorted(hashes.values())),
        image_size=towers.image.size,
        logit_scale=towers.logit_scale,
        fitted_map=not towers.shared_space,
        version=version,
    )
    return Backbone(towers.image, towers.text, record, image_weights)
