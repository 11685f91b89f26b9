"""One message, and no traceback, for a process that is interrupted or runs out of something."""

import atexit
import os
import re
import signal
import sys
import traceback
import uuid
from contextlib import suppress
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from czsl.errors import CzslError, chain, warn

FULL = re.compile("No space left on device|Disk quota exceeded")
EXHAUSTED = re.compile(
    "allocate memory|out of memory|bad_alloc|failed to map segment|can't start new thread", re.I
)
SHARED = re.compile("/dev/shm|shared memory", re.I)
DISK = (
    "Free some space, and run the same command again. You can delete data/scratch, which holds "
    "unfinished work, and data/store/features, from which photos are spared a second encoding. "
    "`dvc gc --all-commits --all-experiments` deletes the outputs of earlier runs that no commit "
    "and no experiment records."
)
SHARED_MEMORY = (
    "The shared memory in /dev/shm is full, and not the disk. Enlarge it, as with Docker's "
    "`--shm-size=8g`, or set NCCL_SHM_DISABLE=1. Then run the same command again."
)
MEMORY = (
    "Close other programs, lower compute.batch_size or a method's train.micro_batch, or use a "
    "smaller backbone. Then run the same command again."
)
_running: dict[Path, BaseFileLock] = {}  # the file that says that this process is at work
KILLED = f"killed, most likely for want of memory. {MEMORY}"


def install_handlers(go_on: str, afterword: str = "", speaks: bool = True) -> None:
    """For the rest of this process. `go_on` follows Ctrl-C, and `afterword` every failure.

    Of several processes, only their launcher `speaks` of Ctrl-C.
    """
    interrupted = False

    def say(message: str) -> None:
        between = "\n" if "\n" in message else " "
        print(between.join(filter(None, [message, afterword])), file=sys.stderr, flush=True)

    def end_interrupted() -> None:
        if speaks:
            os.write(2, f"\nInterrupted. {f'{go_on} {afterword}'.strip()}\n".encode())
        _leave()
        os._exit(130)  # without waiting for threads

    def interrupt(_signal: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that a second Ctrl-C ends it at once
        files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if any("importlib._bootstrap" in file for file in files):
            end_interrupted()  # a library that is being imported may abort, or lose the exception
        raise KeyboardInterrupt

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if interrupted or kind is KeyboardInterrupt:  # a library may have made another error of it
            end_interrupted()
        elif message := _message(error):
            say(f"error: {message}")
        else:
            sys.__excepthook__(kind, error, trace)
            if afterword:
                say("")

    def unraisable(event: Any) -> None:
        if interrupted:
            end_interrupted()
        sys.__unraisablehook__(event)

    sys.excepthook, sys.unraisablehook = hook, unraisable
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)


def track_kills(folder: Path, name: str) -> None:
    """A process that the system kills cannot say so. The next one does, by the file it has left."""
    with suppress(OSError):  # as in a project that is read-only
        for left in folder.glob("*.running"):
            with suppress(Timeout), FileLock(left.with_suffix(".lock"), timeout=0):
                warn(f"{left.read_text('utf-8')} ended with no message. It was {KILLED}")
                left.unlink()
                left.with_suffix(".lock").unlink()
        own = folder / f"{uuid.uuid4().hex}.running"
        (lock := FileLock(own.with_suffix(".lock"))).acquire()
        own.write_text(name, "utf-8")
        _running[own] = lock
        atexit.register(_leave)


def _leave() -> None:
    for own, lock in _running.items():
        own.unlink(missing_ok=True)
        lock.release()
        own.with_suffix(".lock").unlink(missing_ok=True)


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(EXHAUSTED.search(str(error)))


def _message(error: BaseException) -> str | None:
    """None for a fault of czsl's own, which deserves its traceback."""
    if isinstance(error, CzslError) and str(error).startswith("Out of memory"):
        return str(error)  # with a remedy for the place where it happened
    for link in chain(error):
        if not isinstance(link, CzslError):  # which may quote a user's text
            if re.match(r"DataLoader worker .* (exited unexpectedly|is killed)", str(link)):
                return f"A process that decodes images was {KILLED} Fewer compute.workers help too."
            if FULL.search(str(link)) and SHARED.search(str(link)):
                return SHARED_MEMORY
            if FULL.search(str(link)):
                return f"The disk is full ({str(link).splitlines()[0]}). {DISK}"
            if out_of_memory(link):
                return f"Out of memory. {MEMORY}"
    return str(error) if isinstance(error, CzslError | OSError) else None
