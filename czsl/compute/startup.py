"""Settings for a process of czsl's own. A program that imports czsl keeps its own."""

import atexit
import gc
import os


def defer_garbage_collection() -> None:
    """To be called before any large import.

    Importing torch makes a million objects that never die, and searching them for garbage takes a
    quarter of a short run, again at its end. OpenBLAS's idle threads spin for 2**28 cycles.
    """
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def resume_garbage_collection() -> None:
    """For long work, in which garbage may hold tensors."""
    gc.freeze()
    gc.set_threshold(700)
