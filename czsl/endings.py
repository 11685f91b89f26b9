"""One message, and no traceback, for a process that is interrupted or runs out of something."""

import ctypes
import os
import re
import signal
import sys
import traceback
from types import FrameType, TracebackType
from typing import Any

from czsl.errors import CzslError, chain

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
PR_SET_PDEATHSIG = 1


def explain(go_on: str, afterword: str = "") -> None:
    """For the rest of this process. `go_on` follows Ctrl-C, and `afterword` every failure."""
    interrupted = False

    def say(message: str) -> None:
        between = "\n" if "\n" in message else " "
        print(between.join(filter(None, [message, afterword])), file=sys.stderr, flush=True)

    def end_interrupted() -> None:
        if "RANK" not in os.environ:  # under torchrun, the launcher speaks for all
            os.write(2, f"\nInterrupted. {f'{go_on} {afterword}'.strip()}\n".encode())
        os._exit(130)  # without waiting for threads

    def interrupt(_signal: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        if interrupted:  # the watcher passes on a Ctrl-C that the terminal has sent here too
            return
        interrupted = True
        if sys.platform != "linux":  # where no watcher answers a second one
            signal.signal(signal.SIGINT, signal.SIG_DFL)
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
    if sys.platform == "linux" and "RANK" not in os.environ and (status := _watched()) is not None:
        if status == -signal.SIGKILL:
            say(f"error: {killed()}")
        os._exit(128 - status if status < 0 else status)


def killed() -> str:
    return f"The process was killed, most likely for want of memory. {MEMORY}"


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(EXHAUSTED.search(str(error)))


def _message(error: BaseException) -> str | None:
    """None for a fault of czsl's own, which deserves its traceback."""
    if isinstance(error, CzslError) and str(error).startswith("Out of memory"):
        return str(error)  # with a remedy for the place where it happened
    for link in chain(error):
        if not isinstance(link, CzslError):  # which may quote a user's text
            if FULL.search(str(link)) and SHARED.search(str(link)):
                return SHARED_MEMORY
            if FULL.search(str(link)):
                return f"The disk is full ({str(link).splitlines()[0]}). {DISK}"
            if out_of_memory(link):
                return f"Out of memory. {MEMORY}"
    return str(error) if isinstance(error, CzslError | OSError) else None


def _watched() -> int | None:
    """Go on in a child, which gets None. This process gets its exit code, or minus its signal.

    Linux kills a process that exhausts the memory, which then cannot say so itself.
    """
    watcher = os.getpid()
    if (child := os.fork()) == 0:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != watcher:
            os._exit(1)
        return None

    def pass_on(_signal: int, _frame: FrameType | None) -> None:
        os.kill(child, signal.SIGINT)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that a second Ctrl-C ends both at once

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, pass_on)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
