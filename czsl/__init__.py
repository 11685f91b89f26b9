"""Compositional zero-shot learning.

The names in `__all__` are the Python interface. Methods are written against `czsl.methods`, and
every other module of this package is internal.
"""

import importlib
from typing import Any

__version__ = "0.4.0"
__all__ = ["Evaluator", "evaluate", "load", "load_data", "train"]

_MODULES = {
    "Evaluator": "czsl.evaluation.evaluator",
    "evaluate": "czsl.api",
    "load": "czsl.serving.loaded",
    "load_data": "czsl.api",
    "train": "czsl.api",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use, so that `czsl --help` does not wait for torch."""
    if name not in _MODULES:
        raise AttributeError(f"module 'czsl' has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name]), name)
