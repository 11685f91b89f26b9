"""Defines the error for mistakes that a user can mend, and functions for wording messages.

An exported bundle's script contains this source, so it may import only the standard library.
"""

import sys
from collections.abc import Iterable, Iterator

EXAMPLES = 8  # how many items a message lists before it only counts the rest


class CzslError(ValueError):
    """Reports bad input, with a message that names the cause and the remedy."""


def chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, then the error that caused it, and so on back to the first."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def warn(message: str) -> None:
    """Print a note for the user on standard error, without stopping."""
    print(f"note: {message}", file=sys.stderr)


def bullets(items: Iterable[str], most: int | None = EXAMPLES) -> str:
    """Return the items as indented lines, to follow a colon in a message.

    So that it fits on a screen, items after the first `most` are only counted, and a very long
    item loses its middle. With `most=None`, all are listed.
    """
    lines = list(items)
    if most and len(lines) > most:
        lines[most:] = [f"and {len(lines) - most:,} more"]
    shortened = [line if len(line) < 400 else f"{line[:200]} … {line[-200:]}" for line in lines]
    return "".join(f"\n  {line}" for line in shortened)


def join_words(items: Iterable[str], last: str = "and") -> str:
    """Join one or more items as in "a, b and c", with the word `last` before the final one."""
    *first, final = items
    return f"{', '.join(first)} {last} {final}" if first else final


def pluralize(number: int, one: str, many: str = "") -> str:
    """Return a count with its noun, as in "1 photo" or "2 photos".

    `one` is the singular. Give `many` if the plural is not that with an s.
    """
    plural = many or f"{one}s"
    return f"{number:,} {one if number == 1 else plural}"


def first_line(error: BaseException) -> str:
    """Return the first line of an exception's message, or its type's name if it has no message.

    The gist of a library's exception is usually in that line. It is cut at 300 characters.
    """
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
