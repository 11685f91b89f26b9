"""Format users' names and measured numbers for display."""

import re

# Control characters, those that change the direction of writing, and code points that are not
# valid text, such as the undecodable bytes of a file name.
INVISIBLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def escape_invisible(text: str) -> str:
    r"""Return the text with each invisible character replaced by its escape, such as `\x07`."""
    return INVISIBLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_decimal(value: float | None) -> str:
    """Return the number with one decimal place, or a dash if it is None."""
    return "–" if value is None else f"{value:.1f}"
