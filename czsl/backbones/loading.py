"""From a backbone's name to its two frozen towers."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

import torch

from czsl.backbones import acceleration, hub
from czsl.backbones.families import Towers
from czsl.backbones.image import ImageTower
from czsl.backbones.load_errors import explain
from czsl.backbones.record import BackboneRecord
from czsl.backbones.text import TextTower
from czsl.compute.runtime import Runtime
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint

ALIASES = {
    "siglip-b-16": "transformers:google/siglip-base-patch16-224",
    "siglip2-b-16": "transformers:google/siglip2-base-patch16-224",
    "clip-vit-l-14": "ViT-L-14-quickgelu/openai",
    "clip-vit-b-32": "ViT-B-32-quickgelu/openai",
    "dinov2-minilm": "towers:facebook/dinov2-small+sentence-transformers/all-MiniLM-L6-v2",
}
BACKBONE_ADVICE = (
    f"You can set `backbone` to {', '.join(ALIASES)}, transformers:NAME, open_clip's NAME/TAG, "
    "hf-hub:REPO, local-dir:FOLDER, towers:IMAGE+TEXT or the path of OpenAI's .pt file."
)
IMAGE_SIZE_ADVICE = "Set features.image_size to a size that it takes, or to auto."


@dataclass(frozen=True)
class ImageBackbone:
    image: ImageTower
    record: (
        BackboneRecord  # without the precision and parts, which are known once an image is encoded
    )
    image_weights: str  # hash of that tower as it is at this image size


@dataclass(frozen=True)
class Backbone(ImageBackbone):
    text: TextTower


def load(
    name: str,
    image_size: int | None = None,
    crop: bool = True,
    first_token: bool = False,
    revisions: Mapping[str, str] | None = None,
) -> Backbone:
    """On the CPU. There is no fallback to another model or to random weights."""
    with _explained(name, image_size, revisions or {}) as full_name:
        family = _family(full_name)
        towers = hub.cached_first(lambda: family.load(full_name, image_size, first_token))
        named = map(hub.split, _parts(full_name)[1])
        commits = {part: hub.commit(family.repository(part), revision) for part, revision in named}
    return freeze(name, towers, crop, first_token, {k: v for k, v in commits.items() if v})


def restore(record: BackboneRecord, runtime: Runtime, remedy: str) -> Backbone:
    """The backbone of the record, on the device. `remedy` is said if its weights have changed."""
    backbone = load(
        record.name, record.image_size, record.crop, record.first_token, record.revisions
    )
    record.check_weights(backbone.record.weights, remedy)
    acceleration.move_to_device(backbone.image, runtime)
    acceleration.move_to_device(backbone.text, runtime)
    return backbone


def restore_image(record: BackboneRecord, runtime: Runtime, remedy: str) -> ImageBackbone:
    """As `restore`, without the text tower. The record must have an `image_tower`."""
    with _explained(record.name, record.image_size, record.revisions) as name:
        family = _family(name)
        image = hub.cached_first(
            lambda: family.load_image(name, record.image_size, record.first_token)
        )
    if not record.crop:
        image.stop_cropping()
    at_this_size, at_any_size = _hashes(image.eval().requires_grad_(False))
    record.check_weights(_joined(at_any_size), remedy, image_only=True)
    acceleration.move_to_device(image, runtime)
    return ImageBackbone(image, record, _joined(at_this_size))


@contextmanager
def _explained(name: str, image_size: int | None, revisions: Mapping[str, str]) -> Iterator[str]:
    """Yields the name that an alias stands for, with the revisions that it does not give itself."""
    try:
        alias, revision = hub.split(name)
        if revision and ALIASES.get(alias, "").startswith("towers:"):
            raise CzslError(f"each of its towers needs a revision of its own, in {ALIASES[alias]}")
        prefix, parts = _parts(ALIASES[alias] + name[len(alias) :] if alias in ALIASES else name)
        yield prefix + "+".join(f"{p}@{revisions[p]}" if p in revisions else p for p in parts)
    except Exception as error:  # hubs and loaders raise many types
        cause, remedy = explain(error)
        if image_size and not remedy and isinstance(error, RuntimeError):
            remedy = f"It may not take images of {image_size} pixels. {IMAGE_SIZE_ADVICE} {BACKBONE_ADVICE}"
        raise CzslError(
            f"The backbone {name} cannot be loaded: {cause}.\n{remedy or BACKBONE_ADVICE}"
        ) from None


def _parts(name: str) -> tuple[str, list[str]]:
    """Its prefix, and the models that it names."""
    prefix = re.match("(transformers:|towers:|hf-hub:|local-dir:)?", name)[0]  # type: ignore[index]
    return prefix, name.removeprefix(prefix).split("+", -1 if prefix == "towers:" else 0)


def looks_like_one(name: str) -> bool:
    """Whether the name of what is no model's folder is meant as a backbone's."""
    on_hub = re.fullmatch(r"[\w.-]+/[\w.@-]+", name) and not Path(name.partition("/")[0]).exists()
    return bool(
        name.partition("@")[0] in ALIASES or re.match(r"[\w-]{2,}:|.*\.pt$", name) or on_hub
    )


def _family(name: str) -> ModuleType:
    """Each library takes seconds to import, so only the one in use is."""
    if name.startswith("towers:"):
        from czsl.backbones.families import towers

        return towers
    if not name.startswith("transformers:"):
        from czsl.backbones.families import openclip

        if openclip.is_named(name) or name.endswith(".pt"):
            return openclip
    if re.fullmatch("transformers:.*|[^/:]+/[^/:]+", name):
        from czsl.backbones.families import dual_encoders

        return dual_encoders
    if Path(name).is_dir():
        raise CzslError("a folder needs transformers: or local-dir: before its path")
    raise CzslError("it is neither a known name nor in one of the known forms")


def freeze(
    name: str,
    towers: Towers,
    crop: bool = True,
    first_token: bool = False,
    revisions: dict[str, str] | None = None,
) -> Backbone:
    if not crop:
        towers.image.stop_cropping()
    image, text = (
        towers.image.eval().requires_grad_(False),
        towers.text.eval().requires_grad_(False),
    )
    at_this_size, at_any_size = _hashes(image)
    # open_clip's text tower is the whole model, so it holds the image tower's weights too.
    others = {p.data_ptr(): _hash(p) for p in text.parameters() if p.data_ptr() not in at_this_size}
    record = BackboneRecord(
        name=name,
        weights=_joined(at_any_size | others),
        image_size=towers.image.size,
        logit_scale=towers.logit_scale,
        fitted_map=not towers.shared_space,
        first_token=first_token,
        image_tower=_joined(at_any_size),
        crop=crop,
        revisions=revisions or {},
    )
    return Backbone(image, record, _joined(at_this_size), text)


def _hashes(image: ImageTower) -> tuple[dict[int, str], dict[int, str]]:
    """By address: of all its weights, and of all but those that open_clip resizes on loading.

    Stored models hold hashes made by this rule, so it cannot change.
    """
    hashes = {p.data_ptr(): _hash(p) for p in image.parameters()}
    resized = {
        parameter.data_ptr()
        for key, parameter in image.named_parameters()
        if key.endswith(("positional_embedding", "pos_embed"))
    }
    return hashes, {at: hashes[at] for at in hashes.keys() - resized}


def _hash(weight: torch.Tensor) -> str:
    return hashlib.sha256(weight.flatten().view(torch.uint8).numpy().data).hexdigest()


def _joined(hashes: dict[int, str]) -> str:
    """Of the values alone, since libraries rename their layers between releases."""
    return fingerprint(sorted(hashes.values()))
