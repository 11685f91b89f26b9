"""What cached features and models record about the backbone that made them."""

from czsl.errors import CzslError
from czsl.schema import Block

# Raise this when the same file and weights would give other features: another way to decode,
# resize or pool. Families must go on serving each earlier version to the models that name it.
VERSION = 2

STALE_FEATURES = (
    "Restore the weights, or compute the features again: "
    "`dvc repro --force --single-item image_features text_features`."
)


class Record(Block):
    name: str
    weights: str  # hash
    image_size: int
    logit_scale: float
    fitted_map: bool  # the towers share no space, so one is fitted: that is not zero-shot
    # Format 1 recorded none of the following, and the defaults stand for it.
    version: int = 1
    precision: str | None = None  # of the image tower, resolved
    parts: dict[str, int] | None = None  # each part's width, in order
    image_tower: str | None = None  # hash of its weights alone, for loading it alone
    crop: bool = True  # whether a picture is cut to the centre, where the backbone's makers do so

    def expect(self, weights: str, remedy: str, image_only: bool = False) -> None:
        if weights != (known := self.image_tower if image_only else self.weights):
            raise CzslError(
                f"The weights of {self.name} have changed: their hash was {known} and is "
                f"now {weights}. {remedy}"
            )
