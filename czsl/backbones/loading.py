"""This module loads a backbone by its name, freezes its two towers and hashes their weights."""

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
    """An ImageBackbone is a frozen image tower, with the record of the backbone that it is from."""

    image: ImageTower
    # It lacks the precision and the parts, which are known only once an image is encoded.
    record: BackboneRecord
    image_weights: str  # the hash of the image tower as it is at this image size


@dataclass(frozen=True)
class Backbone(ImageBackbone):
    """A Backbone is a frozen image tower together with its frozen text tower."""

    text: TextTower


def load(
    name: str,
    image_size: int | None = None,
    crop: bool = True,
    first_token: bool = False,
    revisions: Mapping[str, str] | None = None,
) -> Backbone:
    """Load the named backbone on the CPU and freeze it, or raise an error that says why not.

    There is no fallback to another model or to random weights. An `image_size` of None means the
    backbone's own. Without `crop`, pictures are squeezed to size and not centre-cropped.
    `first_token` pools by the first token even if that is a patch, as older releases did for
    towers:IMAGE+TEXT. `revisions` pins models, by name, to commits on the Hugging Face hub.
    """
    with _explaining_errors(name, image_size):
        full_name = _full_name(name, revisions or {})
        family = _family(full_name)
        towers = hub.cached_first(lambda: family.load(full_name, image_size, first_token))
        _, models = _split_name(full_name)
        commits = {}
        for model, revision in map(hub.split, models):
            commit = hub.commit(family.repository(model), revision)
            if commit:
                commits[model] = commit
    return freeze(name, towers, crop, first_token, commits)


def restore(record: BackboneRecord, runtime: Runtime, remedy: str) -> Backbone:
    """Load the backbone that the record describes, on the runtime's device.

    If its weights have changed since, it raises an error that ends with `remedy`.
    """
    backbone = load(
        record.name, record.image_size, record.crop, record.first_token, record.revisions
    )
    record.check_weights(backbone.record.weights, remedy)
    acceleration.move_to_device(backbone.image, runtime)
    acceleration.move_to_device(backbone.text, runtime)
    return backbone


def restore_image(record: BackboneRecord, runtime: Runtime, remedy: str) -> ImageBackbone:
    """Load only the image tower of the recorded backbone, on the runtime's device.

    `record.image_tower`, the hash of that tower's weights, must be set. If the loaded weights have
    another hash, it raises an error that ends with the advice `remedy`.
    """
    with _explaining_errors(record.name, record.image_size):
        name = _full_name(record.name, record.revisions)
        family = _family(name)
        image = hub.cached_first(
            lambda: family.load_image(name, record.image_size, record.first_token)
        )
    if not record.crop:
        image.stop_cropping()
    at_this_size, at_any_size = _image_weight_hashes(image.eval().requires_grad_(False))
    record.check_weights(_combine_hashes(at_any_size), remedy, image_only=True)
    acceleration.move_to_device(image, runtime)
    return ImageBackbone(image, record, _combine_hashes(at_this_size))


def _full_name(name: str, revisions: Mapping[str, str]) -> str:
    """Return a backbone's name with any alias expanded, and its models pinned as MODEL@REVISION.

    `revisions` maps model names to commits on the Hugging Face hub. A revision that is already in
    the name is kept, but one on an alias for two separate models raises a CzslError.
    """
    alias, revision = hub.split(name)
    if revision and ALIASES.get(alias, "").startswith("towers:"):
        raise CzslError(f"each of its towers needs a revision of its own, in {ALIASES[alias]}")
    if alias in ALIASES:
        name = ALIASES[alias] + name.removeprefix(alias)
    prefix, models = _split_name(name)
    pinned = [f"{model}@{revisions[model]}" if model in revisions else model for model in models]
    return prefix + "+".join(pinned)


@contextmanager
def _explaining_errors(name: str, image_size: int | None) -> Iterator[None]:
    """Turn any error from loading this backbone into a CzslError with its cause and remedy."""
    try:
        yield
    except Exception as error:  # hubs and loaders raise many types
        cause, advice = explain(error)
        if image_size and not advice and isinstance(error, RuntimeError):
            advice = (
                f"It may not take images of {image_size} pixels. "
                f"{IMAGE_SIZE_ADVICE} {BACKBONE_ADVICE}"
            )
        raise CzslError(
            f"The backbone {name} cannot be loaded: {cause}.\n{advice or BACKBONE_ADVICE}"
        ) from None


def _split_name(name: str) -> tuple[str, list[str]]:
    """Split a backbone's name into its prefix, such as "towers:", and the models that it names."""
    if name.startswith("towers:"):
        return "towers:", name.removeprefix("towers:").split("+")
    for prefix in ("transformers:", "hf-hub:", "local-dir:"):
        if name.startswith(prefix):
            return prefix, [name.removeprefix(prefix)]
    return "", [name]


def is_backbone_name(name: str) -> bool:
    """Return whether a name has the form of a pretrained backbone's name.

    That is an alias, a name with a prefix such as "transformers:", a .pt file, or OWNER/MODEL where
    OWNER is not a local path. The caller should first rule out that it is a saved model's folder.
    """
    is_alias = name.partition("@")[0] in ALIASES
    has_prefix_or_is_archive = re.match(r"[\w-]{2,}:|.*\.pt$", name)
    on_hub = re.fullmatch(r"[\w.-]+/[\w.@-]+", name) and not Path(name.partition("/")[0]).exists()
    return bool(is_alias or has_prefix_or_is_archive or on_hub)


def _family(name: str) -> ModuleType:
    """Import and return the module of `families` that loads backbones with this name.

    Each library takes seconds to import, so only the one in use is imported.
    """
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
    """Put the towers in eval mode without gradients, and return them as a Backbone.

    Its record holds hashes of the weights and the other arguments, so that the same backbone can be
    loaded again. Without `crop`, the image tower is set to squeeze pictures to size and not crop
    them.
    """
    if not crop:
        towers.image.stop_cropping()
    image = towers.image.eval().requires_grad_(False)
    text = towers.text.eval().requires_grad_(False)
    at_this_size, at_any_size = _image_weight_hashes(image)
    # open_clip's text tower is the whole model, so it holds the image tower's weights too.
    text_hashes = {
        weight.data_ptr(): _hash_tensor(weight)
        for weight in text.parameters()
        if weight.data_ptr() not in at_this_size
    }
    record = BackboneRecord(
        name=name,
        weights=_combine_hashes(at_any_size | text_hashes),
        image_size=towers.image.size,
        logit_scale=towers.logit_scale,
        fitted_map=not towers.shared_space,
        first_token=first_token,
        image_tower=_combine_hashes(at_any_size),
        crop=crop,
        revisions=revisions or {},
    )
    return Backbone(image, record, _combine_hashes(at_this_size), text)


def _image_weight_hashes(image: ImageTower) -> tuple[dict[int, str], dict[int, str]]:
    """Return the hashes of the tower's weights by memory address, in two dicts.

    The first has all weights. The second leaves out the position embeddings, which open_clip
    resizes on loading, so it is the same at any image size. Saved models are checked against hashes
    made in this way, so changing what is hashed would stop them from loading.
    """
    hashes = {weight.data_ptr(): _hash_tensor(weight) for weight in image.parameters()}
    resized = {
        parameter.data_ptr()
        for key, parameter in image.named_parameters()
        if key.endswith(("positional_embedding", "pos_embed"))
    }
    return hashes, {address: hashes[address] for address in hashes.keys() - resized}


def _hash_tensor(weight: torch.Tensor) -> str:
    """Return the SHA-256 of the tensor's bytes, in hexadecimal."""
    return hashlib.sha256(weight.flatten().view(torch.uint8).numpy().data).hexdigest()


def _combine_hashes(hashes: dict[int, str]) -> str:
    """Return one hash of the dict's values, which are weights' hashes, ignoring keys and order.

    The weights' names are left out, since libraries rename their layers between releases.
    """
    return fingerprint(sorted(hashes.values()))
