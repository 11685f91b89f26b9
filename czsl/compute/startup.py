"""These settings speed up czsl's own processes. A program that imports czsl keeps its own."""

import atexit
import gc
import os


def defer_garbage_collection() -> None:
    """Make garbage collection rare and skip it at exit. Call this before any large import.

    Importing torch makes a million objects that never die, and searching them for garbage takes a
    quarter of a short run, and again at its end. This also shortens the time for which OpenBLAS's
    idle threads spin, which is otherwise 2**28 cycles.
    """
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def resume_garbage_collection() -> None:
    """Collect garbage at the usual rate again, for long work in which it may hold tensors.

    Objects that exist by now are never searched.
    """
    gc.freeze()
    gc.set_threshold(700)
