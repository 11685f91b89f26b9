"""A process that is interrupted or runs out of something ends in one message, not a traceback."""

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

NO_SPACE_PATTERN = re.compile("No space left on device|Disk quota exceeded")
NO_MEMORY_PATTERN = re.compile(
    "allocate memory|out of memory|bad_alloc|failed to map segment|can't start new thread", re.I
)
SHARED_MEMORY_PATTERN = re.compile("/dev/shm|shared memory", re.I)
DISK_ADVICE = (
    "Free some space, and run the same command again. You can delete data/scratch, which holds "
    "unfinished work, and data/store/features, from which photos are spared a second encoding. "
    "`dvc gc --all-commits --all-experiments` deletes the outputs of earlier runs that no commit "
    "and no experiment records."
)
SHARED_MEMORY_ADVICE = (
    "The shared memory in /dev/shm is full, and not the disk. Enlarge it, as with Docker's "
    "`--shm-size=8g`, or set NCCL_SHM_DISABLE=1. Then run the same command again."
)
MEMORY_ADVICE = (
    "Close other programs, lower compute.batch_size or a method's train.micro_batch, or use a "
    "smaller backbone. Then run the same command again."
)
KILLED_ADVICE = f"killed, most likely for want of memory. {MEMORY_ADVICE}"

# The files that mark this process as running, each with the lock that it holds on them.
_markers: dict[Path, BaseFileLock] = {}


def install_handlers(go_on: str, afterword: str = "", speaks: bool = True) -> None:
    """Make Ctrl-C and expected errors end this process with one message and no traceback.

    `go_on` is printed after Ctrl-C, to say how to resume, and `afterword` after every failure. If
    `speaks` is false, Ctrl-C ends the process silently. Workers use that, so that only the process
    that launched them reports the interruption.
    """
    interrupted = False

    def say(message: str) -> None:
        """Print `message` to standard error, followed by the note that ends every failure."""
        separator = "\n" if "\n" in message else " "
        print(separator.join(filter(None, [message, afterword])), file=sys.stderr, flush=True)

    def end_interrupted() -> None:
        """Exit at once with the status 130 after Ctrl-C, first printing how to resume.

        Nothing is printed if `speaks` is false. The files that mark this process as running are
        deleted.
        """
        if speaks:
            advice = f"{go_on} {afterword}".strip()
            os.write(2, f"\nInterrupted. {advice}\n".encode())
        _remove_markers()
        os._exit(130)  # without waiting for threads

    def interrupt(_signal: int, frame: FrameType | None) -> None:
        """Handle Ctrl-C by raising KeyboardInterrupt or, during an import, by exiting."""
        nonlocal interrupted
        interrupted = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that a second Ctrl-C ends it at once
        files = (caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame))
        if any("importlib._bootstrap" in file for file in files):
            end_interrupted()  # a library that is being imported may abort, or lose the exception
        raise KeyboardInterrupt

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        """Report an uncaught exception, with a traceback only if it is unexpected."""
        if interrupted or kind is KeyboardInterrupt:  # a library may have made another error of it
            end_interrupted()
        message = _user_message(error)
        if message:
            say(f"error: {message}")
        else:
            sys.__excepthook__(kind, error, trace)
            if afterword:
                say("")

    def unraisable(event: Any) -> None:
        """Handle an exception that Python cannot raise, as in a destructor.

        If Ctrl-C has been pressed, the process exits. Otherwise Python's default hook reports it.
        """
        if interrupted:
            end_interrupted()
        sys.__unraisablehook__(event)

    sys.excepthook, sys.unraisablehook = hook, unraisable
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)


def track_kills(folder: Path, name: str) -> None:
    """Warn of earlier processes that were killed, and mark this one as running under `name`.

    A killed process cannot report its own death. So each process keeps a locked marker file in
    `folder`, and deletes it on exit. A marker that nobody has locked is from a killed process, and
    is reported and deleted.
    """
    with suppress(OSError):  # as in a project that is read-only
        for other_marker in folder.glob("*.running"):
            with suppress(Timeout), FileLock(other_marker.with_suffix(".lock"), timeout=0):
                other_name = other_marker.read_text("utf-8")
                warn(f"{other_name} ended with no message. It was {KILLED_ADVICE}")
                other_marker.unlink()
                other_marker.with_suffix(".lock").unlink()
        marker = folder / f"{uuid.uuid4().hex}.running"
        lock = FileLock(marker.with_suffix(".lock"))
        lock.acquire()
        marker.write_text(name, "utf-8")
        _markers[marker] = lock
        atexit.register(_remove_markers)


def _remove_markers() -> None:
    """Delete the files that mark this process as running, and release their locks.

    If they were left behind, a later process would report that this one had been killed.
    """
    for marker, lock in _markers.items():
        marker.unlink(missing_ok=True)
        lock.release()
        marker.with_suffix(".lock").unlink(missing_ok=True)


def out_of_memory(error: BaseException) -> bool:
    """Return whether the error's type or text says that memory has run out."""
    return isinstance(error, MemoryError) or bool(NO_MEMORY_PATTERN.search(str(error)))


def _user_message(error: BaseException) -> str | None:
    """Return what to tell the user about an error, or None for a bug that needs its traceback."""
    if isinstance(error, CzslError) and str(error).startswith("Out of memory"):
        return str(error)  # it has a remedy for the place where it happened
    for cause in chain(error):
        if isinstance(cause, CzslError):  # it may quote a user's text, which must not match
            continue
        text = str(cause)
        if re.match(r"DataLoader worker .* (exited unexpectedly|is killed)", text):
            return (
                f"A process that decodes images was {KILLED_ADVICE} Fewer compute.workers help too."
            )
        if NO_SPACE_PATTERN.search(text) and SHARED_MEMORY_PATTERN.search(text):
            return SHARED_MEMORY_ADVICE
        if NO_SPACE_PATTERN.search(text):
            return f"The disk is full ({text.splitlines()[0]}). {DISK_ADVICE}"
        if out_of_memory(cause):
            return f"Out of memory. {MEMORY_ADVICE}"
    return str(error) if isinstance(error, CzslError | OSError) else None
