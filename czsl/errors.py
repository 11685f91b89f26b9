"""Mistakes that a user can mend. A bundle's script holds this very source."""

import sys
from collections.abc import Iterable, Iterator

EXAMPLES = 8


class CzslError(ValueError):
    """Bad input. The message names the cause and the remedy."""


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def warn(message: str) -> None:
    """Tell the user something without stopping."""
    print(f"note: {message}", file=sys.stderr)


def bullets(items: Iterable[str], most: int | None = EXAMPLES) -> str:
    """One indented line an item, to follow a colon. By default it fits on a screen."""
    lines = list(items)
    if most and len(lines) > most:
        lines[most:] = [f"and {len(lines) - most:,} more"]
    return "".join(
        f"\n  {line if len(line) < 400 else f'{line[:200]} … {line[-200:]}'}" for line in lines
    )


def join_words(items: Iterable[str], last: str = "and") -> str:
    """As in "a, b and c"."""
    *first, final = items
    return f"{', '.join(first)} {last} {final}" if first else final


def pluralize(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"


def first_line(error: BaseException) -> str:
    """The gist of a library's exception."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
