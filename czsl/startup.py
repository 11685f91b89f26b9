"""Settings for a process of czsl's own. A program that imports czsl keeps its own."""

import atexit
import ctypes
import gc
import platform


def collect_rarely() -> None:
    """Importing torch makes a million objects that never die. Searching them takes a quarter of
    a short run, and the search at exit finds nothing that the system would not free."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """glibc hands large tensors back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        for size in (2**25, 2**27):  # before version 2.35, it ignores any above the first
            mallopt(-3, size)  # M_MMAP_THRESHOLD
        mallopt(-1, 2**30)  # M_TRIM_THRESHOLD
