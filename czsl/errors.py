"""Mistakes that a user can mend, and how they reach the terminal."""

import sys
from collections.abc import Callable, Iterable

OWN_COPY = "If you added or edited the method, run `python -m czsl` in that project."


class CzslError(ValueError):
    """Bad input. The message names the cause and the remedy."""


def run(main: Callable[[], object]) -> None:
    """Run a program, ending a user's mistake in one message and no traceback."""
    try:
        main()
    except (CzslError, OSError) as error:
        sys.exit(f"error: {error}")


def run_for_method(main: Callable[[str], object]) -> None:
    """Run a stage whose one argument is a method's name."""
    if len(sys.argv) != 2:
        sys.exit("error: This stage takes the name of one method, such as fusion.")
    run(lambda: main(sys.argv[1]))


def warn(message: str) -> None:
    """Tell the user something without stopping."""
    print(f"note: {message}", file=sys.stderr)


def bullets(items: Iterable[str], most: int | None = None) -> str:
    """One indented line an item, to follow a colon."""
    lines = list(items)
    if most and len(lines) > most:
        lines[most:] = [f"and {len(lines) - most:,} more"]
    return "".join(f"\n  {line}" for line in lines)


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"


def first_line(error: BaseException) -> str:
    """The gist of a library's exception."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]
