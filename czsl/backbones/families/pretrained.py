"""Opening a model in transformers' format, for the two families that are made of them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from czsl.backbones import hub
from czsl.backbones.anatomy import Sublayers
from czsl.errors import CzslError

# Of the blocks of CLIP and SigLIP.
CLIP = Sublayers(
    ("layer_norm1", "self_attn"),
    ("layer_norm2", "mlp"),
    ("mlp.fc1", "mlp.activation_fn", "mlp.fc2"),
)


def opened(load: Callable[..., Any], name: str, **options: Any) -> Any:
    repo, revision = hub.split(name)
    return load(repo, revision=revision, **options)


def processor(name: str) -> Any:
    return opened(transformers.AutoImageProcessor.from_pretrained, name)


def model_type(name: str) -> str:
    """The name of its architecture, for which no weights are downloaded."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not Path(name).is_dir() and (
        name.startswith(("/", ".", "~")) or hub.split(name)[0].count("/") > 1
    ):
        raise CzslError(f"there is no folder {name}")
    config, _ = opened(transformers.PreTrainedConfig.get_config_dict, name)
    if "model_type" not in config:
        raise CzslError(
            f"{name} has no config.json in transformers' format (a checkpoint of open_clip's "
            "needs hf-hub: or local-dir: before its name)"
        )
    return config["model_type"]


def model(name: str, unread: tuple[str, ...] = (), kind: Any = None, **options: Any) -> Any:
    """`unread` names sub-modules whose output is not used. One that lacks weights is removed."""
    loaded, report = opened(
        (kind or transformers.AutoModel).from_pretrained,
        name,
        dtype=torch.float32,
        output_loading_info=True,
        trust_remote_code=False,
        **options,
    )
    for key in sorted(report["missing_keys"]):  # transformers fills them with random numbers
        module = key.partition(".")[0]
        if module not in unread:
            raise CzslError(f"{name} lacks some of its weights, such as {key}")
        setattr(loaded, module, None)
    return loaded


def tokenizer(name: str) -> Any:
    try:
        loaded = opened(transformers.AutoTokenizer.from_pretrained, name, padding_side="right")
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"its tokenizer's files are missing or damaged ({error})") from error
    # Without its files, transformers makes a tokenizer that knows only the special tokens.
    if len(loaded) <= len(loaded.all_special_ids):
        raise CzslError(f"{name} lacks its tokenizer's files")
    return loaded
