"""Compositional zero-shot learning.

`Evaluator` and `load` are the Python interface. Every module of this package is internal.
"""

import importlib
from typing import Any

__version__ = "0.3.0"
__all__ = ["Evaluator", "load"]

_HOMES = {"Evaluator": "czsl.evaluation.evaluator", "load": "czsl.serving.loaded"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that light stages and `czsl --help` do not wait for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'czsl' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
