"""CLIP, SigLIP and fixed-size SigLIP 2, in transformers' format."""

from collections.abc import Callable
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import Resize

from czsl.backbones.causal import CausalBlock, CausalParts, SharedPrefixTower
from czsl.backbones.families import Towers, pretrained
from czsl.backbones.image import Anatomy, ImageTower, Sublayers
from czsl.backbones.text import TextTower
from czsl.errors import CzslError

SUBLAYERS = Sublayers(("layer_norm1", "self_attn"), ("layer_norm2", "mlp"))


def load(name: str, image_size: int | None, version: int) -> Towers:
    name = name.removeprefix("transformers:")
    kind = pretrained.model_type(name)
    if kind == "siglip2":  # the fixed-size models have the type siglip
        raise CzslError("czsl does not know the architecture siglip2 (NaFlex); take a fixed size")
    if kind not in ("clip", "siglip"):
        raise CzslError(
            f"czsl does not know the architecture {kind} as a dual encoder, only clip and siglip "
            "(an image model on its own goes in towers:IMAGE+TEXT)"
        )
    tokenizer = pretrained.tokenizer(name)
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    model = pretrained.model(name)
    if kind == "clip":
        projection, class_tokens, text = model.visual_projection, 1, _clip_text(model, tokenizer)
    else:  # SigLIP has no class token. Its last layer pools the patches by attention.
        projection, class_tokens, text = nn.Identity(), 0, _siglip_text(model, tokenizer)

    vision, native = model.vision_model, model.config.vision_config.image_size
    size = image_size or native
    image = ImageTower(
        nn.ModuleDict({"vision": vision, "projection": projection}),
        lambda pixels: projection(vision(pixels, interpolate_pos_encoding=True).pooler_output),
        _resize(processor, native, size),
        size,
        (processor.image_mean, processor.image_std),
        Anatomy("vision.encoder.layers", class_tokens, SUBLAYERS),
    )
    # SigLIP's logit bias is left out: it is the same for every pair.
    return Towers(image, text, model.logit_scale.exp().item(), shared_space=True)


def _resize(processor: Any, native: int, size: int) -> Callable[[Image.Image], Image.Image]:
    """The processor's geometry, scaled to `size`: CLIP crops the centre, and SigLIP squeezes."""
    edge = processor.size.get("shortest_edge")
    sides = [edge] if edge else [processor.size["height"], processor.size["width"]]
    scale = Resize([round(side * size / native) for side in sides], int(processor.resample))

    def resize(image: Image.Image) -> Image.Image:
        image = scale(image)
        left, top = (image.width - size) // 2, (image.height - size) // 2
        return image.crop((left, top, left + size, top + size))

    return resize


def _tokenize(model: Any, tokenizer: Any, padding: str) -> Callable[[list[str]], Tensor]:
    length = model.config.text_config.max_position_embeddings
    options = {"padding": padding, "truncation": True, "max_length": length}
    return lambda texts: tokenizer(texts, **options, return_tensors="pt").input_ids


def _siglip_text(model: Any, tokenizer: Any) -> TextTower:
    """Every token sees the padding, unmasked, and the last position is read, as in training."""
    text = model.text_model
    tokenize = _tokenize(model, tokenizer, "max_length")
    return TextTower(
        text, text.embeddings.token_embedding, tokenize, lambda ids: text(ids).pooler_output
    )


def _clip_text(model: Any, tokenizer: Any) -> TextTower:
    """Causal, so padding after the end token changes nothing."""
    text, projection = model.text_model, model.text_projection
    return SharedPrefixTower(
        nn.ModuleList([text, projection]),
        text.embeddings.token_embedding,
        _tokenize(model, tokenizer, "longest"),
        lambda ids: projection(text(ids).pooler_output),
        CausalParts(
            (tokenizer.bos_token_id, tokenizer.eos_token_id),
            text.embeddings.position_embedding.weight,
            list(map(_causal_block, text.encoder.layers)),
            lambda states: projection(text.final_layer_norm(states)),
        ),
    )


def _causal_block(layer: Any) -> CausalBlock:
    attention = layer.self_attn

    def qkv(x: Tensor) -> Tensor:
        x = layer.layer_norm1(x)
        return torch.cat([attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)], 1)

    return CausalBlock(
        qkv, attention.num_heads, attention.out_proj, lambda x: layer.mlp(layer.layer_norm2(x))
    )
