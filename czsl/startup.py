"""Settings for a process of czsl's own. A program that imports czsl keeps its own."""

import atexit
import ctypes
import gc
import os
import platform


def start_quickly() -> None:
    """To be called before any large import.

    Importing torch makes a million objects that never die, and searching them for garbage takes a
    quarter of a short run, again at its end. OpenBLAS's idle threads spin for 2**28 cycles.
    """
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


def collect_as_usual() -> None:
    """For long work, in which garbage may hold tensors."""
    gc.freeze()
    gc.set_threshold(700)


def keep_freed_memory() -> None:
    """glibc hands large tensors back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for size in (2**25, 2**27):  # before version 2.35, it ignores any above the first
            mallopt(-3, size)  # M_MMAP_THRESHOLD
        mallopt(-1, 2**30)  # M_TRIM_THRESHOLD
        mallopt(-8, 1)  # M_ARENA_MAX, since a thread's own heap heeds neither
