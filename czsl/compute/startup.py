"""These settings are for czsl's own processes. A program that imports czsl keeps its own."""

import atexit
import gc
import io
import os
import sys


def write_utf8() -> None:
    """Make redirected output UTF-8. On Windows it would be a code page, which lacks many signs."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)


def defer_garbage_collection() -> None:
    """Make garbage collection rare and skip it at exit. Call this before any large import.

    Importing torch creates a million long-lived objects, and scanning them takes a quarter of a
    short run, and more time at exit. This function also sets OPENBLAS_THREAD_TIMEOUT, so that
    OpenBLAS's idle threads busy-wait for less than their default of 2**28 cycles.
    """
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def resume_garbage_collection() -> None:
    """Restore Python's usual rate of garbage collection, which was lowered at start-up.

    Call this before long work, in which uncollected garbage could keep tensors in memory. Objects
    that already exist are excluded from all later collections.
    """
    gc.freeze()
    gc.set_threshold(700)
