"""CLIP and its kin, through open_clip."""

import logging
from typing import Any

import open_clip
from open_clip.transformer import ResidualAttentionBlock
from torchvision.transforms import Compose

from czsl.backbones.causal import CausalTower, SharedPrefixTower
from czsl.backbones.image import ImageTower
from czsl.backbones.text import TextTower
from czsl.errors import CzslError


def load(name: str, image_size: int | None) -> tuple[ImageTower, TextTower, float]:
    logging.getLogger("open_clip").setLevel(logging.CRITICAL)  # its errors are raised too
    architecture, tag = (name, None) if name.startswith(("hf-hub:", "local-dir:")) else _split(name)
    model, preprocess = open_clip.create_model_from_pretrained(
        architecture, tag, force_image_size=image_size
    )
    return wrap(model, preprocess, open_clip.get_tokenizer(architecture))


def _split(name: str) -> tuple[str, str]:
    architecture, _, tag = name.partition("/")
    if architecture not in open_clip.list_models() or not tag:
        raise CzslError("it is neither a known name nor one of open_clip's NAME/TAG")
    weights = open_clip.get_pretrained_cfg(architecture, tag)
    quick = open_clip.get_model_config(architecture).get("quick_gelu", False)
    if weights and weights.get("quick_gelu", False) != quick:
        right = architecture.removesuffix("-quickgelu") if quick else f"{architecture}-quickgelu"
        raise CzslError(f"these weights were trained with another activation; use {right}/{tag}")
    return architecture, tag


def wrap(model: Any, preprocess: Any, tokenizer: Any) -> tuple[ImageTower, TextTower, float]:
    *geometry, _to_tensor, normalise = preprocess.transforms
    visual, size = model.visual, model.visual.image_size
    image = ImageTower(
        visual,
        model.encode_image,
        Compose(geometry),
        size if isinstance(size, int) else size[0],
        (normalise.mean, normalise.std),
        getattr(getattr(visual, "trunk", None), "num_prefix_tokens", 1),
    )
    return image, _text_tower(model, tokenizer), model.logit_scale.exp().item()


def _text_tower(model: Any, tokenizer: Any) -> TextTower:
    text = getattr(model, "text", model)
    causal = (
        isinstance(tokenizer, open_clip.SimpleTokenizer)
        and getattr(text, "attn_mask", None) is not None
        and getattr(text, "cls_emb", None) is None
        and not getattr(text, "use_pad_mask", False)
        and getattr(text, "text_pool_type", getattr(text, "pool_type", None)) == "argmax"
    )
    if not causal:
        embedding = (
            getattr(text, "token_embedding", None) or text.transformer.get_input_embeddings()
        )
        return TextTower(text, embedding, tokenizer, model.encode_text)
    plain = all(type(block) is ResidualAttentionBlock for block in text.transformer.resblocks)
    return (SharedPrefixTower if plain else CausalTower)(text, tokenizer)
