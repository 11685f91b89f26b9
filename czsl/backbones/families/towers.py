"""This family pairs a Hugging Face image model and text model that were never trained together."""

from typing import Any, Literal, NamedTuple

import transformers
from PIL.Image import Resampling
from torch import Tensor
from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Resize

from czsl.backbones.anatomy import Anatomy, Geometry, Sublayers
from czsl.backbones.families import Towers, pretrained
from czsl.backbones.families.pretrained import CLIP_SUBLAYERS
from czsl.backbones.image import ImageTower
from czsl.backbones.text import Ending, TextTower
from czsl.errors import CzslError

LOGIT_SCALE = 20.0


class Architecture(NamedTuple):
    """An Architecture says how to read the features of one kind of Hugging Face image model."""

    blocks: str | None  # the path of the list of blocks; None if only the output is read
    pooling: Literal["first token", "mean token", "pooler"]
    special_tokens: int = 0  # besides the registers that its config counts
    interpolates: bool = False  # whether it must be told to fit its positions to another size
    sublayers: Sublayers | None = None


def _vit(blocks: str, **rest: Any) -> Architecture:
    """Return a description of a vision transformer whose output is its one class token.

    `blocks` is the path of the model's list of blocks, and `rest` sets other fields of the
    Architecture.
    """
    return Architecture(blocks, "first token", 1, **rest)


VIT_SUBLAYERS = Sublayers(("layernorm_before", "attention"), ("layernorm_after", "mlp"))
DINOV2_SUBLAYERS = Sublayers(
    ("norm1", "attention", "layer_scale1"), ("norm2", "mlp", "layer_scale2")
)
# The supported image models, by the `model_type` of their config.json.
ARCHITECTURES = {
    "beit": _vit("layers", interpolates=True),
    "clip_vision_model": _vit("encoder.layers", interpolates=True, sublayers=CLIP_SUBLAYERS),
    "data2vec-vision": _vit("encoder.layer", interpolates=True),
    "deit": Architecture("layers", "first token", 2, interpolates=True, sublayers=VIT_SUBLAYERS),
    "dinov2": _vit("encoder.layer", sublayers=DINOV2_SUBLAYERS),
    "dinov2_with_registers": _vit("encoder.layer", sublayers=DINOV2_SUBLAYERS),
    "dinov3_vit": _vit("model.layer"),
    "vit": _vit("layers", interpolates=True, sublayers=VIT_SUBLAYERS),
    "vit_mae": _vit("layers", interpolates=True, sublayers=VIT_SUBLAYERS),
    "vit_msn": _vit("layers", interpolates=True, sublayers=VIT_SUBLAYERS),
    "focalnet": Architecture("encoder.stages", "mean token"),
    "ijepa": Architecture("layers", "mean token", interpolates=True, sublayers=VIT_SUBLAYERS),
    "siglip_vision_model": Architecture("encoder.layers", "pooler", 0, True, CLIP_SUBLAYERS),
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
# These apply to a record with `first_token`, from a release that took the first token of any
# sequence for a class token.
FIRST_TOKEN_ARCHITECTURES = {
    **{
        kind: architecture._replace(pooling="first token", special_tokens=1)
        for kind, architecture in ARCHITECTURES.items()
        if architecture.pooling != "pooler" or kind == "siglip_vision_model"
    },
    **dict.fromkeys(["dinov3_vit", "pixtral", "sapiens2"], Architecture(None, "first token")),
    **dict.fromkeys(["pixio", "qianfan_ocr_vision"], _vit("layers")),
    **dict.fromkeys(["radio", "yolos"], _vit("encoder.layer")),
    "maskformer-swin": _vit("encoder.layers", interpolates=True),
    **dict.fromkeys(["mobilevit", "mobilevitv2"], Architecture("encoder.layer", "pooler")),
    "textnet": Architecture("encoder.stages", "pooler"),
}


def load(name: str, image_size: int | None, first_token: bool) -> Towers:
    """Load the two models that a name of the form towers:IMAGE+TEXT refers to.

    They are a Hugging Face image model and text model that share no embedding space. `first_token`
    pools the image by its first token even if that is a patch, as older releases did.
    """
    image = load_image(name, image_size, first_token)
    _, text_name = _split_name(name)
    return Towers(image, _text_tower(text_name), LOGIT_SCALE, shared_space=False)


def load_image(name: str, image_size: int | None, first_token: bool) -> ImageTower:
    """Load only the Hugging Face image model that a name of the form towers:IMAGE+TEXT gives.

    `first_token` pools the image by its first token even if that is a patch, as older releases did.
    """
    image_name, _ = _split_name(name)
    return _image_tower(image_name, image_size, first_token)


def repository(name: str) -> str:
    """Return `name` unchanged, since a Hugging Face model's name is its hub repository."""
    return name


def _split_name(name: str) -> list[str]:
    """Return the two names in towers:IMAGE+TEXT, or raise if there are not two."""
    names = name.removeprefix("towers:").split("+")
    if len(names) != 2:
        raise CzslError("it should have the form towers:IMAGE+TEXT")
    return names


def _model_type(name: str) -> str:
    """Return the `model_type` in a Hugging Face model's config, such as "dinov2".

    It raises a CzslError for a whole CLIP or SigLIP, which has two towers and cannot serve as one.
    """
    kind = pretrained.model_type(name)
    if kind in ("clip", "siglip"):
        raise CzslError(f"{name} is a whole {kind} model; use transformers:{name}")
    return kind


def _image_tower(name: str, size: int | None, first_token: bool) -> ImageTower:
    """Load an image model as an ImageTower, or raise if its architecture is not supported.

    `size` is the image's side in pixels, or None for the model's own. `first_token` pools by the
    first token even if that is a patch, as older releases did.
    """
    kind = _model_type(name)
    architecture = (ARCHITECTURES | (FIRST_TOKEN_ARCHITECTURES if first_token else {})).get(kind)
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
    native_size = getattr(processor, "crop_size", None) or processor.size
    size = size or native_size.get("height") or native_size["shortest_edge"]
    options = {"interpolate_pos_encoding": True} if architecture.interpolates else {}

    def embed(pixels: Tensor) -> Tensor:
        """Return the embeddings [B, e] of normalised pixels, pooled as the model was trained."""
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
    special_tokens = architecture.special_tokens + model.config.to_dict().get(
        "num_register_tokens", 0
    )
    anatomy = Anatomy(architecture.blocks, special_tokens, architecture.sublayers)
    normalisation = processor.image_mean, processor.image_std
    return ImageTower(model, embed, resize, geometry, normalisation, anatomy)


def _text_tower(name: str) -> TextTower:
    """Load a text encoder as a TextTower whose features are the mean of its token states."""
    kind = _model_type(name)
    if kind not in transformers.CONFIG_MAPPING:
        raise CzslError(f"transformers does not know the architecture {kind} of {name}")
    model = pretrained.model(name, unread=("pooler",))
    if model.main_input_name != "input_ids" or model.config.is_encoder_decoder:
        raise CzslError(f"{name} is no text encoder, and the form is towers:IMAGE+TEXT")
    tokenizer = pretrained.tokenizer(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    limit = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))

    def tokenize(texts: list[str]) -> Tensor:
        """Return token ids, padded to the longest text and cut to the model's limit."""
        return tokenizer(
            texts, padding=True, truncation=True, max_length=limit, return_tensors="pt"
        ).input_ids

    def encode_ids(ids: Tensor) -> Tensor:
        """Return the mean [P, d] of each text's last token states, leaving out the padding."""
        mask = ids != tokenizer.pad_token_id
        states = model(ids, attention_mask=mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    ending = Ending(model, lambda states: states.mean(1))  # learned prompts have no padding
    return TextTower(model, model.get_input_embeddings(), tokenize, encode_ids, ending=ending)
