"""This module makes models with random weights, and random inputs, at real data sets' sizes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import open_clip
import torch
import torch.nn.functional as F
import transformers
from open_clip.transform import image_transform
from PIL.Image import Resampling
from torch import Tensor
from torchvision.transforms import InterpolationMode, Resize

from czsl.backbones import acceleration, loading
from czsl.backbones.anatomy import Geometry
from czsl.backbones.families import Towers, dual_encoders, openclip
from czsl.backbones.part_names import CLASS_TOKEN, MEAN_PATCH, OUTPUT, PIXELS
from czsl.backbones.parts import Parts
from czsl.backbones.record import BackboneRecord
from czsl.backbones.text import TextTower
from czsl.compute.runtime import Runtime
from czsl.config import params
from czsl.data.sources.benchmarks import COUNTS
from czsl.data.vocabulary import Vocabulary
from czsl.methods import Scoring
from czsl.model.builder import TrainingData, build_model
from czsl.model.description import Settings
from czsl.model.model import FixedArrays, Model
from czsl.model.text_prototypes import FrozenText
from czsl.pipeline import settings
from czsl.training import loop

PARAMS = params.load(Path(__file__).parent.parent / "params.yaml")
DATASETS = ("ut-zappos", "mit-states", "cgqa")
DIM = 768
TOWERS: dict[str, dict[str, Any]] = {
    "ViT-L/14": open_clip.get_model_config("ViT-L-14-quickgelu"),
    "ViT-B/32": open_clip.get_model_config("ViT-B-32-quickgelu"),
    "small": {
        "embed_dim": DIM,
        "quick_gelu": True,
        "vision_cfg": {"image_size": 112, "patch_size": 14, "width": 256, "layers": 4},
        "text_cfg": {"width": 128, "heads": 2, "layers": 12},
    },
}
SIGLIPS: dict[str, dict[str, int]] = {  # what differs from transformers' defaults
    "SigLIP B/16": {},
    "small SigLIP": {"num_hidden_layers": 1, "image_size": 64, "max_position_embeddings": 16},
}


@dataclass(frozen=True)
class Size:
    """A Size holds the backbones, data sizes and repeat counts that the benchmarks run with."""

    towers: str
    siglip: str
    extraction_towers: str
    prompted_worlds: tuple[str, ...]  # data sets whose open world goes through the text tower
    test_share: float  # of a data set's test images
    epoch_batch: int
    jpegs: int
    rows: int
    repeats: int


SIZES = {
    "full": Size("ViT-L/14", "SigLIP B/16", "ViT-L/14", DATASETS, 1, 64, 16_384, 400_000, 10),
    "small": Size("small", "small SigLIP", "ViT-B/32", DATASETS[:2], 0.05, 1024, 64, 50_000, 3),
}


def plain(run: Runtime) -> Runtime:
    """Return a runtime on the same device as `run`, in float32 and with default compute params.

    The benchmarks run their unoptimised baselines with it.
    """
    return Runtime(params.Compute(precision="float32"), run.device)


def vocabulary(dataset: str, times: int = 1) -> Vocabulary:
    """Return made-up attributes, objects and random pairs, as many as the named data set has.

    `times` multiplies the numbers of attributes, objects and training pairs. Val and test each get
    the published number of unseen pairs, and up to as many of the training pairs.
    """
    real = COUNTS[dataset]
    a, o, seen = (times * n for n in (real.attributes, real.objects, real.train_pairs))
    val, test = real.val_pairs[1], real.test_pairs[1]
    chosen = np.random.default_rng(0).choice(a * o, seen + val + test, replace=False)
    parts = np.split(chosen, [seen, seen + val])
    parts[1:] = [np.concatenate([parts[0][: len(part)], part]) for part in parts[1:]]
    pairs = [np.stack(np.divmod(np.sort(part), o), 1) for part in parts]
    names = [f"a{i}" for i in range(a)], [f"o{i}" for i in range(o)]
    return Vocabulary(*names, dict(zip(("train", "val", "test"), pairs, strict=True)))


def labels(names: Vocabulary, split: str, count: int) -> np.ndarray:
    """Return `count` (attribute, object) index pairs [count, 2], drawn from those of `split`.

    They are drawn with replacement, from a fixed seed.
    """
    return np.random.default_rng(0).choice(names.pairs[split], count)


def clip(name: str) -> Towers:
    """Return the image and text towers of a CLIP with random weights, sized as `TOWERS[name]`."""
    model, tokenizer = open_clip.CLIP(**TOWERS[name]), open_clip.SimpleTokenizer()
    return openclip.wrap(model, image_transform(model.visual.image_size, False), tokenizer)


def siglip(name: str) -> Towers:
    """Return the image and text towers of a SigLIP with random weights, sized as `SIGLIPS[name]`.

    It uses open_clip's tokenizer in place of SigLIP's, because that needs no download.
    """
    vision = transformers.SiglipVisionModel(transformers.SiglipVisionConfig(**SIGLIPS[name]))
    config = transformers.SiglipTextConfig(vocab_size=49408, **SIGLIPS[name])
    tokenizer = open_clip.SimpleTokenizer(context_length=config.max_position_embeddings)
    text = dual_encoders.wrap_siglip_text(transformers.SiglipTextModel(config), tokenizer)
    size = vision.config.image_size
    resize = Resize((size, size), InterpolationMode.BICUBIC)
    geometry = Geometry("squash", (size, size), (size, size), Resampling.BICUBIC)
    image = dual_encoders.wrap_image(vision, None, resize, geometry, ([0.5] * 3, [0.5] * 3))
    return Towers(image, text, 100, shared_space=True)


def backbone(towers: str, run: Runtime, dense: bool = False) -> loading.Backbone:
    """Return a frozen CLIP or SigLIP with seeded random weights, on the runtime's device.

    `towers` names the architecture, such as "ViT-L/14". With `dense`, the text tower encodes every
    prompt in full, and does not compute the prompts' shared beginnings only once.
    """
    torch.manual_seed(0)
    pair = (siglip if towers in SIGLIPS else clip)(towers)
    if dense:
        text = pair.text
        pair = pair._replace(
            text=TextTower(text.model, text.embedding, text.tokenize, text.encode_ids)
        )
    frozen = loading.freeze(towers, pair)
    acceleration.move_to_device(frozen.image, run)
    acceleration.move_to_device(frozen.text, run)
    return frozen


def resolved(method: str, tuning: str, batch: int = 64) -> tuple[Settings, Scoring]:
    """Return a method's settings and scoring rule from params.yaml, for one epoch on C-GQA.

    `tuning` says what is trained ("heads", "prompts" or "adapters"), and `batch` is the batch size.
    """
    p = PARAMS.model_copy(update={"tuning": tuning, "dataset": "cgqa"})
    return settings.resolve(p, method, {"train": {"epochs": 1, "batch_size": batch}})


def model(
    method: str,
    tuning: str,
    names: Vocabulary,
    towers: str,
    run: Runtime,
    dense: bool = False,
    batch: int = 64,
) -> Model:
    """Return an untrained model of `method`, built as in training but from random arrays.

    `tuning` says what is trained, `names` holds the attributes, objects and pairs, and `towers`
    names the backbone's architecture. With `dense`, the text tower encodes every prompt in full,
    without sharing the work on common beginnings.
    """
    chosen, _ = resolved(method, tuning, batch)
    dim = TOWERS[towers]["embed_dim"] if towers in TOWERS else DIM
    kinds = (MEAN_PATCH,) if towers in SIGLIPS else (MEAN_PATCH, CLASS_TOKEN)
    primitives, width = (
        sum(names.shape),
        DIM if towers in SIGLIPS else TOWERS[towers]["vision_cfg"]["width"],
    )
    parts = {OUTPUT: dim} | {f"{n}_{i}": width for n in kinds for i in range(4)}

    def unit(count: int) -> Tensor:
        """Return `count` random vectors of unit length [count, dim], to stand for text features."""
        return F.normalize(torch.randn(count, dim, device=run.device), dim=1)

    reads_pairs = method == "dpjl" and tuning == "heads"
    pairs = torch.empty(
        names.shape[0] * names.shape[1] if reads_pairs else 0, dim, device=run.device
    ).normal_(0, dim**-0.5)
    record = BackboneRecord(
        name=towers,
        weights="random",
        image_size=224,
        logit_scale=100,
        fitted_map=False,
        parts=parts,
    )
    fixed = FixedArrays(
        {f"mean/{name}": torch.zeros(w) for name, w in parts.items()}
        | {f"std/{name}": torch.ones(w) for name, w in parts.items()},
        {
            "memberships": torch.rand(primitives, 8).softmax(1),
            "assignment": torch.arange(primitives) % 8,
        },
    )

    def pair_prompts(wanted: Tensor) -> Tensor:
        """Return random text features [P, dim] for the (attribute, object) indices `wanted`.

        For DPJL with frozen towers they are looked up in a fixed table, and otherwise drawn afresh.
        """
        return pairs.index_select(0, names.index(wanted)) if reads_pairs else unit(len(wanted))

    text = FrozenText(unit(primitives), unit(primitives), pair_prompts)
    data = TrainingData(vocabulary=names, backbone=record, text=text)
    live = backbone(towers, run, dense) if chosen.runs_towers else None
    return build_model(chosen, data, run, backbone=live, fixed=fixed)


def features(model: Model, count: int) -> Parts:
    """Return random features of `count` images, as a named tensor for each that `model` reads."""
    widths, device = model.alignment.widths, model.runtime.device
    return Parts(
        (n, torch.randn(count, widths[n], device=device)) for n in model.alignment.reads or widths
    )


def batch(model: Model, count: int) -> tuple[Parts, Tensor]:
    """Return a random training batch of `count` images, as inputs and labels on the model's device.

    The inputs are uint8 pixels if the model runs its image tower, and otherwise image features.
    """
    names, device, inputs = model.vocabulary, model.runtime.device, features(model, count)
    if model.settings.reads_pixels:
        size = model.towers.image.size
        pixels = torch.randint(256, (count, 3, size, size), dtype=torch.uint8, device=device)
        inputs = Parts({PIXELS: pixels})
    return inputs, loop.training_labels(names, labels(names, "train", count)).to(device)
