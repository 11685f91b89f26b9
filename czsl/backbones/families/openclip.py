"""This family loads CLIP and related models through open_clip."""

import logging
import warnings
from pathlib import Path
from typing import Any

import open_clip
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from open_clip.hf_model import HFTextEncoder
from open_clip.modified_resnet import ModifiedResNet
from open_clip.timm_model import TimmModel
from open_clip.transform import CenterCropOrPad
from open_clip.transformer import (
    CustomResidualAttentionBlock,
    ResidualAttentionBlock,
    TextTransformer,
    VisionTransformer,
)
from timm import models as timm
from timm.models.vision_transformer import Block as TimmBlock
from torch import Tensor, nn
from torchvision.transforms import CenterCrop, Compose
from torchvision.transforms.functional import pil_modes_mapping

from czsl.backbones import hub
from czsl.backbones.anatomy import Anatomy, Geometry, Sublayers
from czsl.backbones.causal import CausalBlock, CausalParts, SharedPrefixTower
from czsl.backbones.families import Towers, openai_archive
from czsl.backbones.image import ImageTower
from czsl.backbones.text import Ending, TextTower
from czsl.errors import CzslError

PREFIXES = ("hf-hub:", "local-dir:")


def is_named(name: str) -> bool:
    """Return whether the name is hf-hub:REPO, local-dir:FOLDER or open_clip's ARCHITECTURE/TAG."""
    return name.startswith(PREFIXES) or name.partition("/")[0] in open_clip.list_models()


def load(name: str, image_size: int | None, _first_token: bool) -> Towers:
    """Load both towers of a model that open_clip names, or of one of OpenAI's .pt files."""
    architecture, model, preprocess = _load_model(name, image_size)
    if architecture:
        return wrap(model, preprocess, open_clip.get_tokenizer(architecture))
    return wrap(model, preprocess, open_clip.SimpleTokenizer(context_length=model.context_length))


def load_image(name: str, image_size: int | None, _first_token: bool) -> ImageTower:
    """Load an open_clip model or one of OpenAI's .pt files, and return only its image tower.

    open_clip reads a checkpoint whole, but the text tower is not checked, moved or run.
    """
    _, model, preprocess = _load_model(name, image_size)
    return _image_tower(model, preprocess)


def _load_model(name: str, image_size: int | None) -> tuple[str | None, Any, Any]:
    """Load a backbone with open_clip, and return (architecture name, model, image transform).

    The architecture's name is None for one of OpenAI's .pt files.
    """
    if not is_named(name):
        model = openai_archive.load_model(Path(name).expanduser(), image_size)
        return None, model, open_clip.image_transform(model.visual.image_size, is_train=False)
    logging.getLogger("open_clip").setLevel(logging.CRITICAL)  # its errors are raised too
    prefix = ""
    if name.startswith(PREFIXES):
        prefix, _, name = name.partition(":")
    name, revision = hub.split(name)
    architecture, tag = (f"{prefix}:{name}", None) if prefix else _architecture_and_tag(name)
    options = {}
    if revision:  # open_clip knows nothing of revisions, so it is handed the downloaded files
        repo = repository(name)
        config = {} if prefix else open_clip.get_pretrained_cfg(architecture, tag)
        file = config.get("hf_hub", "").removeprefix(repo).strip("/") or None
        weights = open_clip.pretrained.download_pretrained_from_hf(repo, file, revision)
        if prefix:
            _fetch_config_and_tokenizer(repo, revision)
            architecture = f"local-dir:{Path(weights).parent}"
        else:
            keys = "mean", "std", "interpolation", "resize_mode"
            tag = weights
            options = {f"image_{key}": config.get(key) for key in keys}
    with warnings.catch_warnings():
        # `_architecture_and_tag` has already checked the activation.
        warnings.filterwarnings("ignore", "QuickGELU mismatch")
        model, preprocess = open_clip.create_model_from_pretrained(
            architecture, tag, force_image_size=image_size, **options
        )
    return architecture, model, preprocess


def _fetch_config_and_tokenizer(repo: str, revision: str) -> None:
    """Download a hub repository's open_clip_config.json, and its tokenizer if that names one."""
    config = Path(hf_hub_download(repo, "open_clip_config.json", revision=revision))
    if "hf_tokenizer_name" in config.read_text("utf-8"):
        from czsl.backbones.families import pretrained  # late, since it imports transformers

        pretrained.tokenizer(f"{repo}@{revision}")


def repository(name: str) -> str:
    """Return the Hugging Face repository of open_clip's ARCHITECTURE/TAG, or else `name` itself."""
    architecture, _, tag = name.partition("/")
    hub_path = open_clip.get_pretrained_cfg(architecture, tag).get("hf_hub", name)
    return "/".join(hub_path.split("/")[:2]) if hub_path != name else name


def _architecture_and_tag(name: str) -> tuple[str, str]:
    """Split open_clip's ARCHITECTURE/TAG in two, where the tag names the pretrained weights.

    It raises a CzslError if the tag is missing, or if the weights and the architecture disagree on
    whether the activation is QuickGELU.
    """
    architecture, _, tag = name.partition("/")
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if not tag:
        raise CzslError(f"it lacks the /TAG of its weights, such as: {', '.join(tags)}")
    weights_config = open_clip.get_pretrained_cfg(architecture, tag)
    has_quick_gelu = open_clip.get_model_config(architecture).get("quick_gelu", False)
    other_architecture = (
        architecture.removesuffix("-quickgelu") if has_quick_gelu else f"{architecture}-quickgelu"
    )
    # Weights state their activation only where there are two architectures to choose from.
    if (
        weights_config
        and weights_config.get("quick_gelu", False) != has_quick_gelu
        and other_architecture != architecture
    ):
        raise CzslError(
            f"these weights were trained with another activation; use {other_architecture}/{tag}"
        )
    return architecture, tag


def wrap(model: Any, preprocess: Any, tokenizer: Any) -> Towers:
    """Return the Towers of an open_clip model, given its preprocessing and its tokenizer."""
    image = _image_tower(model, preprocess)
    text = _text_tower(model, tokenizer)
    return Towers(image, text, model.logit_scale.exp().item(), shared_space=True)


def _image_tower(model: Any, preprocess: Any) -> ImageTower:
    """Return an ImageTower for an open_clip model, given its preprocessing."""
    *steps, _to_tensor, normalise = preprocess.transforms
    visual = model.visual
    size = visual.image_size
    sides = (size, size) if isinstance(size, int) else tuple(size)
    geometry = Geometry("shortest", sides, sides, pil_modes_mapping[steps[0].interpolation])
    if isinstance(steps[1], CenterCropOrPad):
        geometry = geometry._replace(fit="longest", fill=steps[1].fill)
    elif not isinstance(steps[1], CenterCrop):
        geometry = geometry._replace(fit="squash")
    normalisation = (normalise.mean, normalise.std)
    anatomy = _anatomy(visual)
    tower = ImageTower(visual, model.encode_image, Compose(steps), geometry, normalisation, anatomy)
    match visual:
        case VisionTransformer(pool_type="tok", attn_pool=None, proj=Tensor()):
            tower.project = lambda tokens: visual.ln_post(tokens) @ visual.proj
    return tower


def _anatomy(visual: Any) -> Anatomy:
    """Return where the blocks of an open_clip image model are, or raise if it is unknown."""
    match visual:
        case VisionTransformer(transformer=transformer):
            sublayers = _sublayers(transformer.resblocks)
            is_first = visual.pool_type == "tok" and visual.attn_pool is None
            return Anatomy("transformer.resblocks", 1, sublayers, reads_first_token=is_first)
        case TimmModel(
            trunk=timm.VisionTransformer() | timm.Eva() | timm.NaFlexVit() | timm.Beit() as trunk
        ):
            return Anatomy("trunk.blocks", trunk.num_prefix_tokens, _sublayers(trunk.blocks))
        case TimmModel(trunk=timm.EfficientNet() | timm.MobileNetV3()):
            return Anatomy("trunk.blocks")
        case TimmModel() | ModifiedResNet():  # open_clip pools these, and only that is read
            return Anatomy()
    raise CzslError(f"czsl does not know the architecture {type(visual).__name__}")


def _sublayers(blocks: Any) -> Sublayers | None:
    """Return the names of the attention and MLP layers inside these transformer blocks.

    The result is None unless all blocks are of one known class from open_clip or timm.
    """
    kinds = set(map(type, blocks))  # a subclass may have another forward pass
    if kinds == {ResidualAttentionBlock}:
        inside = "mlp.c_fc", "mlp.gelu", "mlp.c_proj"
        return Sublayers(("ln_1", "attn", "ls_1"), ("ln_2", "mlp", "ls_2"), inside)
    if kinds == {CustomResidualAttentionBlock}:
        return Sublayers(("ln_1", "attn", "ln_attn", "ls_1"), ("ln_2", "mlp", "ls_2"))
    if kinds == {TimmBlock}:
        return Sublayers(("norm1", "attn", "ls1"), ("norm2", "mlp", "ls2"))
    return None


def _text_tower(model: Any, tokenizer: Any) -> TextTower:
    """Return the text encoder of an open_clip model as a TextTower.

    A causal encoder with CLIP's own tokenizer gets a faster tower, which skips the padding.
    """
    text = model if isinstance(model, open_clip.CLIP) else model.text
    match text:
        case HFTextEncoder():
            embedding = text.transformer.get_input_embeddings()
            return TextTower(text, embedding, tokenizer, model.encode_text)
        case (
            open_clip.CLIP(text_pool_type="argmax", attn_mask=Tensor())
            | TextTransformer(pool_type="argmax", attn_mask=Tensor(), cls_emb=None)
        ) if isinstance(tokenizer, open_clip.SimpleTokenizer):
            return _causal_tower(text, tokenizer)
    return TextTower(text, text.token_embedding, tokenizer, model.encode_text)


def _causal_tower(text: Any, tokenizer: Any) -> TextTower:
    """Wrap open_clip's causal text model as a TextTower that pads only to the longest prompt.

    open_clip itself always runs all 77 positions. If the blocks are of open_clip's standard class,
    the tower also computes the tokens that begin many prompts only once.
    """

    def tokenize(texts: list[str]) -> Tensor:
        """Return the texts' token ids [P, L], without the padding beyond the longest text.

        A text's end is found by its end token, which has the highest id.
        """
        ids = tokenizer(texts)
        return ids[:, : int(ids.argmax(1).max()) + 1]

    def project(states: Tensor) -> Tensor:
        """Turn end tokens' hidden states into text features, by the final norm and projection."""
        x = text.ln_final(states)
        projection = text.text_projection
        if projection is None:
            return x
        return projection(x) if isinstance(projection, nn.Linear) else x @ projection

    def encode_ids(ids: Tensor) -> Tensor:
        """Return the features [P, d] of token ids [P, L], read at each text's end token."""
        length = ids.shape[1]
        x = text.token_embedding(ids) + text.positional_embedding[:length]
        states = text.transformer(x, attn_mask=text.attn_mask[:length, :length])
        return project(states[torch.arange(len(ids), device=ids.device), ids.argmax(1)])

    blocks = text.transformer.resblocks
    anatomy = Anatomy("transformer.resblocks", sublayers=_sublayers(blocks))
    tower_arguments = text, text.token_embedding, tokenize, encode_ids, anatomy
    if set(map(type, blocks)) != {ResidualAttentionBlock}:
        return TextTower(
            *tower_arguments, Ending(blocks[-1], lambda states: project(states[:, -1]))
        )
    boundary_ids = tokenizer.sot_token_id, tokenizer.eot_token_id
    parts = CausalParts(
        boundary_ids, text.positional_embedding, list(map(_causal_block, blocks)), project
    )
    return SharedPrefixTower(*tower_arguments, parts)


def _causal_block(block: Any) -> CausalBlock:
    """Return the layers of one of open_clip's blocks as a CausalBlock."""
    return CausalBlock(
        lambda x: F.linear(block.ln_1(x), block.attn.in_proj_weight, block.attn.in_proj_bias),
        block.attn.num_heads,
        lambda attended: block.ls_1(block.attn.out_proj(attended)),
        lambda x: block.ls_2(block.mlp(block.ln_2(x))),
    )
