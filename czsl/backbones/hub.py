"""Models on huggingface.co: at one revision, and with no request if the cache has them."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def split(name: str) -> tuple[str, str | None]:
    """REPO@REVISION. A folder's name may have an @ of its own."""
    repo, at, revision = name.rpartition("@")
    is_path = Path(name).exists() or name.startswith(("/", ".", "~"))
    return (repo, revision) if at and not is_path else (name, None)


def cached_first(load: Callable[[], T]) -> T:
    """Libraries ask the hub whether each file is current, and may wait minutes for it."""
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
    """Of a model that has just been loaded. None for one that is not from the hub."""
    from huggingface_hub import constants

    if Path(repo).exists():
        return None
    folder = Path(constants.HF_HUB_CACHE, f"models--{repo.replace('/', '--')}")
    if (ref := folder / "refs" / (revision or "main")).is_file():
        return ref.read_text().strip()
    return revision
