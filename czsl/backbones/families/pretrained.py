"""This module opens models in transformers' format, for `dual_encoders` and `towers`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

from czsl.backbones import hub
from czsl.backbones.anatomy import Sublayers
from czsl.errors import CzslError

# The layers inside a block of CLIP or SigLIP.
CLIP_SUBLAYERS = Sublayers(
    ("layer_norm1", "self_attn"),
    ("layer_norm2", "mlp"),
    ("mlp.fc1", "mlp.activation_fn", "mlp.fc2"),
)


def at_revision(load: Callable[..., Any], name: str, **options: Any) -> Any:
    """Return `load(repo, revision=revision, **options)` for a `name` of the form REPO[@REVISION].

    `load` is one of transformers' loaders, such as `from_pretrained`.
    """
    repo, revision = hub.split(name)
    return load(repo, revision=revision, **options)


def processor(name: str) -> Any:
    """Load transformers' image processor, which holds the preprocessing, for the named model."""
    return at_revision(transformers.AutoImageProcessor.from_pretrained, name)


def model_type(name: str) -> str:
    """Return the architecture that the model's config.json names, without downloading weights."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    looks_like_path = name.startswith(("/", ".", "~")) or hub.split(name)[0].count("/") > 1
    if looks_like_path and not Path(name).is_dir():
        raise CzslError(f"there is no folder {name}")
    config, _ = at_revision(transformers.PreTrainedConfig.get_config_dict, name)
    if "model_type" not in config:
        raise CzslError(
            f"{name} has no config.json in transformers' format (a checkpoint of open_clip's "
            "needs hf-hub: or local-dir: before its name)"
        )
    return config["model_type"]


def model(name: str, unread: tuple[str, ...] = (), kind: Any = None, **options: Any) -> Any:
    """Load a model in float32 as the class `kind` or AutoModel, and raise if it lacks weights.

    `unread` names sub-modules whose output is not used. If one of those lacks weights, it is
    removed instead.
    """
    loaded, report = at_revision(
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
    """Return the model's tokenizer, padding on the right, or raise if its files are missing."""
    try:
        loaded = at_revision(transformers.AutoTokenizer.from_pretrained, name, padding_side="right")
    except (RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"its tokenizer's files are missing or damaged ({error})") from error
    # Without its files, transformers makes a tokenizer that knows only the special tokens.
    if len(loaded) <= len(loaded.all_special_ids):
        raise CzslError(f"{name} lacks its tokenizer's files")
    return loaded
