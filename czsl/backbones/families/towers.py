"""A Hugging Face image model and text model that were never trained together."""

from typing import Any, Literal, NamedTuple

import transformers
from PIL.Image import Resampling
from torch import Tensor
from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Resize

from czsl.backbones.anatomy import Anatomy, Geometry, Sublayers
from czsl.backbones.families import Towers, pretrained
from czsl.backbones.families.pretrained import CLIP
from czsl.backbones.image import ImageTower
from czsl.backbones.text import Ending, TextTower
from czsl.errors import CzslError

LOGIT_SCALE = 20.0


class Architecture(NamedTuple):
    blocks: str | None
    pooling: Literal["first token", "mean token", "pooler"]
    special_tokens: int = 0  # besides the registers that its config counts
    interpolates: bool = False  # whether it must be told to fit its positions to another size
    sublayers: Sublayers | None = None


def _vit(blocks: str, **rest: Any) -> Architecture:
    return Architecture(blocks, "first token", 1, **rest)


VIT = Sublayers(("layernorm_before", "attention"), ("layernorm_after", "mlp"))
DINOV2 = Sublayers(("norm1", "attention", "layer_scale1"), ("norm2", "mlp", "layer_scale2"))
# By the `model_type` of config.json.
ARCHITECTURES = {
    "beit": _vit("layers", interpolates=True),
    "clip_vision_model": _vit("encoder.layers", interpolates=True, sublayers=CLIP),
    "data2vec-vision": _vit("encoder.layer", interpolates=True),
    "deit": Architecture("layers", "first token", 2, interpolates=True, sublayers=VIT),
    "dinov2": _vit("encoder.layer", sublayers=DINOV2),
    "dinov2_with_registers": _vit("encoder.layer", sublayers=DINOV2),
    "dinov3_vit": _vit("model.layer"),
    "vit": _vit("layers", interpolates=True, sublayers=VIT),
    "vit_mae": _vit("layers", interpolates=True, sublayers=VIT),
    "vit_msn": _vit("layers", interpolates=True, sublayers=VIT),
    "focalnet": Architecture("encoder.stages", "mean token"),
    "ijepa": Architecture("layers", "mean token", interpolates=True, sublayers=VIT),
    "siglip_vision_model": Architecture("encoder.layers", "pooler", 0, True, CLIP),
    "swin": Architecture("encoder.layers", "mean token", interpolates=True),
    "swinv2": Architecture("encoder.layers", "mean token", interpolates=True),
    "bit": Architecture("encoder.stages", "pooler"),
    "convnext": Architecture("encoder.stages", "pooler"),
    "convnextv2": Architecture("encoder.stages", "pooler"),
    "efficientnet": Architecture(None, "pooler"),
    "mobilenet_v1": Architecture(None, "pooler"),
    "mobilenet_v2": Architecture(None, "pooler"),
    "regnet": Architecture("encoder.stages", "pooler"),
    "resnet": Architecture("encoder.stages", "pooler"),
    "aimv2_vision_model": Architecture("encoder.layers", "mean token"),
    "chinese_clip_vision_model": _vit("encoder.layers", interpolates=True),
    "dinov3_convnext": Architecture(None, "pooler"),
    "donut-swin": Architecture("encoder.layers", "mean token", interpolates=True),
    "dpt": _vit("encoder.layer"),
    "hiera": Architecture("encoder.stages", "mean token", interpolates=True),
    "internvl_vision": _vit("encoder.layer"),
    "levit": Architecture("encoder.stages", "mean token"),
    "mlcd": _vit("encoder.layers"),
    "mlcd_vision_model": _vit("encoder.layers"),
    "pvt": Architecture(None, "first token"),
    "tipsv2_vision_model": _vit("encoder.layer"),
}
# For a record with `first_token`, which takes the first token of any sequence for a class token.
FIRST_TOKEN = {
    **{
        kind: known._replace(pooling="first token", special_tokens=1)
        for kind, known in ARCHITECTURES.items()
        if known.pooling != "pooler" or kind == "siglip_vision_model"
    },
    **dict.fromkeys(["dinov3_vit", "pixtral", "sapiens2"], Architecture(None, "first token")),
    **dict.fromkeys(["pixio", "qianfan_ocr_vision"], _vit("layers")),
    **dict.fromkeys(["radio", "yolos"], _vit("encoder.layer")),
    "maskformer-swin": _vit("encoder.layers", interpolates=True),
    **dict.fromkeys(["mobilevit", "mobilevitv2"], Architecture("encoder.layer", "pooler")),
    "textnet": Architecture("encoder.stages", "pooler"),
}


def load(name: str, image_size: int | None, first_token: bool) -> Towers:
    image = load_image(name, image_size, first_token)
    return Towers(image, _text_tower(_names(name)[1]), LOGIT_SCALE, shared_space=False)


def load_image(name: str, image_size: int | None, first_token: bool) -> ImageTower:
    return _image_tower(_names(name)[0], image_size, first_token)


def repository(name: str) -> str:
    return name


def _names(name: str) -> list[str]:
    if len(names := name.removeprefix("towers:").split("+")) != 2:
        raise CzslError("it should have the form towers:IMAGE+TEXT")
    return names


def _model_type(name: str) -> str:
    if (kind := pretrained.model_type(name)) in ("clip", "siglip"):
        raise CzslError(f"{name} is a whole {kind} model; use transformers:{name}")
    return kind


def _image_tower(name: str, size: int | None, first_token: bool) -> ImageTower:
    kind = _model_type(name)
    architecture = (ARCHITECTURES | (FIRST_TOKEN if first_token else {})).get(kind)
    if architecture is None:
        raise CzslError(
            f"czsl does not know the architecture {kind} of {name} as the IMAGE of "
            f"towers:IMAGE+TEXT, only {', '.join(sorted(ARCHITECTURES))}"
        )
    unread = () if architecture.pooling == "pooler" else ("pooler",)
    model = pretrained.model(name, unread)
    if kind == "vit_mae":  # which hides most patches and shuffles the rest, even in eval mode
        model.embeddings.random_masking = lambda patches, _noise: (patches, None, None)
    processor = pretrained.processor(name)
    native = getattr(processor, "crop_size", None) or processor.size
    size = size or native.get("height") or native["shortest_edge"]
    options = {"interpolate_pos_encoding": True} if architecture.interpolates else {}

    def embed(pixels: Tensor) -> Tensor:
        output = model(pixels, **options)
        match architecture.pooling:
            case "first token":
                return output.last_hidden_state[:, 0]
            case "mean token":
                return output.last_hidden_state.mean(1)
            case "pooler":
                return output.pooler_output.flatten(1)

    resize = Compose([Resize(size, InterpolationMode.BICUBIC), CenterCrop(size)])
    geometry = Geometry("shortest", (size, size), (size, size), Resampling.BICUBIC)
    special = architecture.special_tokens + model.config.to_dict().get("num_register_tokens", 0)
    anatomy = Anatomy(architecture.blocks, special, architecture.sublayers)
    normalisation = processor.image_mean, processor.image_std
    return ImageTower(model, embed, resize, geometry, normalisation, anatomy)


def _text_tower(name: str) -> TextTower:
    if (kind := _model_type(name)) not in transformers.CONFIG_MAPPING:
        raise CzslError(f"transformers does not know the architecture {kind} of {name}")
    model = pretrained.model(name, unread=("pooler",))
    if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
        raise CzslError(f"{name} is no text encoder, and the form is towers:IMAGE+TEXT")
    tokenizer = pretrained.tokenizer(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    limit = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))

    def tokenize(texts: list[str]) -> Tensor:
        return tokenizer(
            texts, padding=True, truncation=True, max_length=limit, return_tensors="pt"
        ).input_ids

    def encode_ids(ids: Tensor) -> Tensor:
        mask = ids != tokenizer.pad_token_id
        states = model(ids, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    ending = Ending(model, lambda states: states.mean(1))  # learned prompts have no padding
    return TextTower(model, model.get_input_embeddings(), tokenize, encode_ids, ending=ending)
