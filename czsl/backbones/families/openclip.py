"""CLIP and its kin, through open_clip."""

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
    """Whether it is in one of open_clip's own forms."""
    return name.startswith(PREFIXES) or name.partition("/")[0] in open_clip.list_models()


def load(name: str, image_size: int | None, _first_token: bool) -> Towers:
    architecture, model, preprocess = _open(name, image_size)
    if architecture:
        return wrap(model, preprocess, open_clip.get_tokenizer(architecture))
    return wrap(model, preprocess, open_clip.SimpleTokenizer(context_length=model.context_length))


def load_image(name: str, image_size: int | None, _first_token: bool) -> ImageTower:
    """open_clip reads a checkpoint whole. Its text tower is not checked, moved or run."""
    return _image_tower(*_open(name, image_size)[1:])


def _open(name: str, image_size: int | None) -> tuple[str | None, Any, Any]:
    if not is_named(name):
        model = openai_archive.model_of(Path(name).expanduser(), image_size)
        return None, model, open_clip.image_transform(model.visual.image_size, is_train=False)
    logging.getLogger("open_clip").setLevel(logging.CRITICAL)  # its errors are raised too
    (prefix, _, bare), options = (
        name.partition(":") if name.startswith(PREFIXES) else ("", "", name),
        {},
    )
    bare, revision = hub.split(bare)
    architecture, tag = (f"{prefix}:{bare}", None) if prefix else _split(bare)
    if revision:  # of which open_clip knows nothing, so it is handed the files
        repo, config = (
            repository(bare),
            {} if prefix else open_clip.get_pretrained_cfg(architecture, tag),
        )
        file = config.get("hf_hub", "").removeprefix(repo).strip("/") or None
        weights = open_clip.pretrained.download_pretrained_from_hf(repo, file, revision)
        if prefix:
            _fetch_small_files(repo, revision)
            architecture = f"local-dir:{Path(weights).parent}"
        else:
            keys = "mean", "std", "interpolation", "resize_mode"
            tag, options = weights, {f"image_{key}": config.get(key) for key in keys}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "QuickGELU mismatch")  # `_split` has judged that
        model, preprocess = open_clip.create_model_from_pretrained(
            architecture, tag, force_image_size=image_size, **options
        )
    return architecture, model, preprocess


def _fetch_small_files(repo: str, revision: str) -> None:
    """Its config and, where that names a tokenizer, the tokenizer's."""
    config = Path(hf_hub_download(repo, "open_clip_config.json", revision=revision))
    if "hf_tokenizer_name" in config.read_text("utf-8"):
        from czsl.backbones.families import pretrained  # with transformers

        pretrained.tokenizer(f"{repo}@{revision}")


def repository(name: str) -> str:
    architecture, _, tag = name.partition("/")
    own = open_clip.get_pretrained_cfg(architecture, tag).get("hf_hub", name)
    return "/".join(own.split("/")[:2]) if own != name else name


def _split(name: str) -> tuple[str, str]:
    architecture, _, tag = name.partition("/")
    tags = open_clip.list_pretrained_tags_by_model(architecture)
    if not tag:
        raise CzslError(f"it lacks the /TAG of its weights, such as: {', '.join(tags)}")
    weights = open_clip.get_pretrained_cfg(architecture, tag)
    quick = open_clip.get_model_config(architecture).get("quick_gelu", False)
    twin = architecture.removesuffix("-quickgelu") if quick else f"{architecture}-quickgelu"
    # Weights state their activation only where there are two architectures to choose from.
    if weights and weights.get("quick_gelu", False) != quick and twin != architecture:
        raise CzslError(f"these weights were trained with another activation; use {twin}/{tag}")
    return architecture, tag


def wrap(model: Any, preprocess: Any, tokenizer: Any) -> Towers:
    image, text = _image_tower(model, preprocess), _text_tower(model, tokenizer)
    return Towers(image, text, model.logit_scale.exp().item(), shared_space=True)


def _image_tower(model: Any, preprocess: Any) -> ImageTower:
    *steps, _to_tensor, normalise = preprocess.transforms
    visual, size = model.visual, model.visual.image_size
    sides = (size, size) if isinstance(size, int) else tuple(size)
    geometry = Geometry("shortest", sides, sides, pil_modes_mapping[steps[0].interpolation])
    if isinstance(steps[1], CenterCropOrPad):
        geometry = geometry._replace(fit="longest", fill=steps[1].fill)
    elif not isinstance(steps[1], CenterCrop):
        geometry = geometry._replace(fit="squash")
    normalisation, anatomy = (normalise.mean, normalise.std), _anatomy(visual)
    tower = ImageTower(visual, model.encode_image, Compose(steps), geometry, normalisation, anatomy)
    match visual:
        case VisionTransformer(pool_type="tok", attn_pool=None, proj=Tensor()):
            tower.project = lambda tokens: visual.ln_post(tokens) @ visual.proj
    return tower


def _anatomy(visual: Any) -> Anatomy:
    match visual:
        case VisionTransformer(transformer=transformer):
            return Anatomy("transformer.resblocks", 1, _sublayers(transformer.resblocks))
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
    """Runs as many positions as the longest prompt has, where open_clip runs all 77."""

    def tokenize(texts: list[str]) -> Tensor:
        ids = tokenizer(texts)
        return ids[:, : int(ids.argmax(1).max()) + 1]

    def project(states: Tensor) -> Tensor:
        x, projection = text.ln_final(states), text.text_projection
        if projection is None:
            return x
        return projection(x) if isinstance(projection, nn.Linear) else x @ projection

    def encode_ids(ids: Tensor) -> Tensor:
        length = ids.shape[1]
        x = text.token_embedding(ids) + text.positional_embedding[:length]
        states = text.transformer(x, attn_mask=text.attn_mask[:length, :length])
        return project(states[torch.arange(len(ids), device=ids.device), ids.argmax(1)])

    blocks = text.transformer.resblocks
    anatomy = Anatomy("transformer.resblocks", sublayers=_sublayers(blocks))
    tower = text, text.token_embedding, tokenize, encode_ids, anatomy
    if set(map(type, blocks)) != {ResidualAttentionBlock}:
        return TextTower(*tower, Ending(blocks[-1], lambda states: project(states[:, -1])))
    marks = tokenizer.sot_token_id, tokenizer.eot_token_id
    parts = CausalParts(marks, text.positional_embedding, list(map(_causal_block, blocks)), project)
    return SharedPrefixTower(*tower, parts)


def _causal_block(block: Any) -> CausalBlock:
    return CausalBlock(
        lambda x: F.linear(block.ln_1(x), block.attn.in_proj_weight, block.attn.in_proj_bias),
        block.attn.num_heads,
        lambda mixed: block.ls_1(block.attn.out_proj(mixed)),
        lambda x: block.ls_2(block.mlp(block.ln_2(x))),
    )
