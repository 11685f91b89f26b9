"""What is learned besides a method's own head."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["frozen", "heads", "prefix", "tokens", "prompts", "adapters"]


@dataclass(frozen=True)
class Tuning:
    """The things that one tuning mode learns."""

    residuals: bool = False  # added to the cached text features
    prefix: bool = False  # of the prompts
    tokens: bool = False  # one for each primitive, in the prompts
    adapters: bool = False  # inside the image tower

    @property
    def prompts(self) -> bool:
        """Return whether prompt tokens are learned, so that the text encoder runs at every step."""
        return self.prefix or self.tokens


MODES: dict[Mode, Tuning] = {
    "frozen": Tuning(),
    "heads": Tuning(residuals=True),
    "prefix": Tuning(prefix=True),
    "tokens": Tuning(tokens=True),
    "prompts": Tuning(prefix=True, tokens=True),
    "adapters": Tuning(prefix=True, tokens=True, adapters=True),
}
