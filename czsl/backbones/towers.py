"""A Hugging Face image model and text model that were never trained together."""

import inspect
from typing import Any

import torch
import transformers
from torch import Tensor
from torchvision.transforms import CenterCrop, Compose, InterpolationMode, Resize

from czsl.backbones.image import ImageTower
from czsl.backbones.text import TextTower
from czsl.errors import CzslError

LOGIT_SCALE = 20.0


def load(name: str, image_size: int | None) -> tuple[ImageTower, TextTower, float]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    match name.removeprefix("towers:").split("+"):
        case [image, text]:
            return _image_tower(image, image_size), _text_tower(text), LOGIT_SCALE
    raise CzslError("it should have the form towers:IMAGE+TEXT")


def _model(name: str, reads: str) -> Any:
    model, report = transformers.AutoModel.from_pretrained(
        name, dtype=torch.float32, output_loading_info=True
    )
    if model.main_input_name != reads or model.config.is_encoder_decoder:
        kind = "image" if reads == "pixel_values" else "text"
        raise CzslError(f"{name} is no {kind} encoder, and the form is towers:IMAGE+TEXT")
    if missing := sorted(report["missing_keys"]):  # transformers fills them with random numbers
        if not all(key.startswith("pooler.") for key in missing):
            raise CzslError(f"{name} lacks some of its weights, such as {missing[0]}")
        model.pooler = None
    return model


def _image_tower(name: str, size: int | None) -> ImageTower:
    model = _model(name, "pixel_values")
    processor = transformers.AutoImageProcessor.from_pretrained(name)
    native = getattr(processor, "crop_size", None) or processor.size
    size = size or native.get("height") or native["shortest_edge"]
    resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if resizable else {}

    def embed(pixels: Tensor) -> Tensor:
        output = model(pixels, **options)
        states = output.last_hidden_state
        return states[:, 0] if states.ndim == 3 else output.pooler_output.flatten(1)

    resize = Compose([Resize(size, InterpolationMode.BICUBIC), CenterCrop(size)])
    special = 1 + getattr(model.config, "num_register_tokens", 0)
    return ImageTower(
        model, embed, resize, size, (processor.image_mean, processor.image_std), special
    )


def _text_tower(name: str) -> TextTower:
    model = _model(name, "input_ids")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="right")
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

    return TextTower(model, model.get_input_embeddings(), tokenize, encode_ids)
