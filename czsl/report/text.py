"""Users' text, as a reader can see it."""

import re

# Control characters, those that turn the direction of writing, and bytes that are no Unicode.
UNSEEN = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def visible(text: str) -> str:
    return UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def tenths(figure: float | None) -> str:
    return "–" if figure is None else f"{figure:.1f}"
