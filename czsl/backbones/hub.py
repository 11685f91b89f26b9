"""This module pins models from huggingface.co to a revision, and prefers the local cache."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def split(name: str) -> tuple[str, str | None]:
    """Split REPO@REVISION into the repository and the revision, which is None if absent.

    A local path is never split, because a folder's name may contain an @.
    """
    repo, separator, revision = name.rpartition("@")
    is_path = Path(name).exists() or name.startswith(("/", ".", "~"))
    return (repo, revision) if separator and not is_path else (name, None)


def cached_first(load: Callable[[], T]) -> T:
    """Return `load()` with the Hugging Face hub set offline, or retry online if that fails.

    Trying the local cache first keeps libraries from asking the hub whether each file is current,
    which can take minutes. There is no retry if the hub was already set offline, or after a
    MemoryError.
    """
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return load()
    try:
        constants.HF_HUB_OFFLINE = True  # the one switch that open_clip's loaders heed too
        return load()
    except MemoryError:
        raise
    except Exception:  # each library has its own way to say that a file is absent
        pass
    finally:
        constants.HF_HUB_OFFLINE = False
    return load()


def commit(repo: str, revision: str | None) -> str | None:
    """Return the commit of a downloaded Hugging Face model, as the local cache records it.

    A `revision` of None means "main". If the cache has no such branch or tag, `revision` itself is
    returned. If `repo` is a local path, the result is None.
    """
    from huggingface_hub import constants

    if Path(repo).exists():
        return None
    folder = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    ref = folder / "refs" / (revision or "main")
    if ref.is_file():
        return ref.read_text().strip()
    return revision
