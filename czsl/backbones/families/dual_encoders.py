"""This family loads CLIP, SigLIP and fixed-size SigLIP 2 in transformers' format."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers
from PIL import Image
from torch import Tensor, nn
from torchvision.transforms import Resize

from czsl.backbones.anatomy import Anatomy, Geometry
from czsl.backbones.causal import CausalBlock, CausalParts, SharedPrefixTower
from czsl.backbones.families import Towers, pretrained
from czsl.backbones.families.pretrained import CLIP_SUBLAYERS
from czsl.backbones.image import ImageTower
from czsl.backbones.text import Ending, TextTower
from czsl.errors import CzslError


def load(name: str, image_size: int | None, _first_token: bool) -> Towers:
    """Load the image and text towers of a CLIP or SigLIP in transformers' format.

    `name` is a Hugging Face repository or a folder. An `image_size` of None means the model's own.
    """
    name = name.removeprefix("transformers:")
    is_clip = _is_clip(name)
    tokenizer = pretrained.tokenizer(name)
    model = pretrained.model(name)
    projection = model.visual_projection if is_clip else None
    image = _image_tower(name, model.vision_model, projection, image_size)
    text = _clip_text(model, tokenizer) if is_clip else _siglip_text(model, tokenizer)
    # SigLIP's logit bias is left out: it is the same for every pair.
    return Towers(image, text, model.logit_scale.exp().item(), shared_space=True)


def load_image(name: str, image_size: int | None, _first_token: bool) -> ImageTower:
    """Load only the image tower of a CLIP or SigLIP in transformers' format, by its name."""
    name = name.removeprefix("transformers:")
    if not _is_clip(name):
        vision = pretrained.model(name, kind=transformers.SiglipVisionModel)
        return _image_tower(name, vision, None, image_size)
    config = pretrained.at_revision(transformers.CLIPConfig.from_pretrained, name)
    width = config.projection_dim  # the vision config's own value may differ
    model = pretrained.model(
        name, kind=transformers.CLIPVisionModelWithProjection, projection_dim=width
    )
    return _image_tower(name, model.vision_model, model.visual_projection, image_size)


def repository(name: str) -> str:
    """Return `name` unchanged, since a transformers model's name is its hub repository."""
    return name


def _is_clip(name: str) -> bool:
    """Return True if the named model is a CLIP and False if a SigLIP, and raise for any other."""
    kind = pretrained.model_type(name)
    if kind == "siglip2":  # the fixed-size models have the type siglip
        raise CzslError("czsl does not know the architecture siglip2 (NaFlex); take a fixed size")
    if kind not in ("clip", "siglip"):
        raise CzslError(
            f"czsl does not know the architecture {kind} as a dual encoder, only clip and siglip "
            "(an image model on its own goes in towers:IMAGE+TEXT)"
        )
    return kind == "clip"


def _image_tower(
    name: str, vision: Any, projection: nn.Module | None, size: int | None
) -> ImageTower:
    """Return a CLIP or SigLIP vision model as an ImageTower, with model `name`'s preprocessing.

    `size`, if given, replaces the model's own image size in pixels. `projection` maps CLIP's output
    into the text space, and is None for SigLIP.
    """
    processor = pretrained.processor(name)
    native_size = vision.config.image_size
    size = size or native_size
    edge = processor.size.get("shortest_edge")
    sides = [edge] if edge else [processor.size["height"], processor.size["width"]]
    scale = Resize([round(side * size / native_size) for side in sides], int(processor.resample))
    normalisation = processor.image_mean, processor.image_std
    scaled = (scale.size[0], scale.size[-1])
    resample = int(processor.resample)
    geometry = Geometry("shortest" if edge else "squash", scaled, (size, size), resample, "down")
    return wrap_image(vision, projection, partial(_resize, scale, size), geometry, normalisation)


def wrap_image(
    vision: Any,
    projection: nn.Module | None,
    resize: Callable[[Image.Image], Image.Image],
    geometry: Geometry,
    normalisation: Any,
) -> ImageTower:
    """Return an ImageTower for transformers' CLIP or SigLIP vision model.

    `projection` is None for SigLIP, which has no class token either: it pools by attention.
    """
    anatomy = Anatomy("vision.encoder.layers", 1, CLIP_SUBLAYERS, reads_first_token=True)
    project = projection or nn.Identity()
    if projection is None:
        anatomy = Anatomy(anatomy.blocks, 0, CLIP_SUBLAYERS, pooling="vision.head.attention")

    def last_layers(tokens: Tensor) -> Tensor:
        """Map the last block's tokens into the text space, with the image's embedding first."""
        x = vision.post_layernorm(tokens)
        return project(x) if projection else torch.cat([vision.head(x)[:, None].to(x), x], 1)

    return ImageTower(
        nn.ModuleDict({"vision": vision, "projection": project}),
        lambda pixels: project(vision(pixels, interpolate_pos_encoding=True).pooler_output),
        resize,
        geometry,
        normalisation,
        anatomy,
        last_layers,
    )


def _resize(scale: Resize, size: int, image: Image.Image) -> Image.Image:
    """Scale the image and crop its centre to `size`, as the model's processor does.

    For SigLIP the crop changes nothing, because its `scale` has already squeezed the image.
    """
    image = scale(image)
    left, top = (image.width - size) // 2, (image.height - size) // 2
    return image.crop((left, top, left + size, top + size))


def _make_tokenize(model: Any, tokenizer: Any, padding: str) -> Callable[[list[str]], Tensor]:
    """Return a function from texts to token ids, padded and cut to the model's limit."""
    length = model.config.text_config.max_position_embeddings
    options = {"padding": padding, "truncation": True, "max_length": length}
    return lambda texts: tokenizer(texts, **options, return_tensors="pt").input_ids


def _siglip_text(model: Any, tokenizer: Any) -> TextTower:
    """Return SigLIP's text tower, with every text padded to the full length.

    This matches how SigLIP was trained: the padding is not masked, and the features are read at the
    last position.
    """
    return wrap_siglip_text(model.text_model, _make_tokenize(model, tokenizer, "max_length"))


def wrap_siglip_text(text: Any, tokenize: Callable[[list[str]], Tensor]) -> TextTower:
    """Return a TextTower for transformers' SigLIP text model."""
    embedding = text.embeddings.token_embedding
    anatomy = Anatomy("encoder.layers", sublayers=CLIP_SUBLAYERS)
    ending = Ending(text.encoder.layers[-1], lambda x: text.head(text.final_layer_norm(x[:, -1])))
    return TextTower(
        text, embedding, tokenize, lambda ids: text(ids).pooler_output, anatomy, ending
    )


def _clip_text(model: Any, tokenizer: Any) -> TextTower:
    """Return CLIP's text tower, with texts padded only to the longest of a batch.

    The tower is causal, so padding after the end token changes nothing.
    """
    text = model.text_model
    projection = model.text_projection
    return SharedPrefixTower(
        nn.ModuleList([text, projection]),
        text.embeddings.token_embedding,
        _make_tokenize(model, tokenizer, "longest"),
        lambda ids: projection(text(ids).pooler_output),
        Anatomy("0.encoder.layers", sublayers=CLIP_SUBLAYERS),
        CausalParts(
            (tokenizer.bos_token_id, tokenizer.eos_token_id),
            text.embeddings.position_embedding.weight,
            list(map(_causal_block, text.encoder.layers)),
            lambda states: projection(text.final_layer_norm(states)),
        ),
    )


def _causal_block(layer: Any) -> CausalBlock:
    """Return the layers of one of transformers' CLIP blocks as a CausalBlock."""
    attention = layer.self_attn

    def qkv(x: Tensor) -> Tensor:
        """Return the queries, keys and values of the tokens, side by side [tokens, 3w]."""
        x = layer.layer_norm1(x)
        return torch.cat([attention.q_proj(x), attention.k_proj(x), attention.v_proj(x)], 1)

    return CausalBlock(
        qkv, attention.num_heads, attention.out_proj, lambda x: layer.mlp(layer.layer_norm2(x))
    )
