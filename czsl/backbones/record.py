"""What cached features and models record about the backbone that made them."""

from pydantic import Field

from czsl.config.schema import Block
from czsl.errors import CzslError

STALE_FEATURES_ADVICE = (
    "Restore the weights, or compute the features again: "
    "`dvc repro --force --single-item image_features text_features`."
)


class BackboneRecord(Block):
    name: str
    weights: str  # hash
    image_size: int
    logit_scale: float
    fitted_map: bool  # the towers share no space, so one is fitted: that is not zero-shot
    crop: bool = True  # whether a picture is cut to the centre, where the backbone's makers do so
    first_token: bool = False  # a separate tower's first token is read, even if it is a patch
    image_tower: str | None = None  # hash of its weights alone, for loading it alone
    revisions: dict[str, str] = Field(
        default_factory=dict
    )  # the hub's commit, of each model in its name
    # These two are known once an image is encoded.
    precision: str | None = None
    parts: dict[str, int] | None = None  # the widths into which the tower's features are divided

    def check_weights(self, weights: str, remedy: str, image_only: bool = False) -> None:
        if weights != (known := self.image_tower if image_only else self.weights):
            raise CzslError(
                f"The weights of {self.name} have changed: their hash was {known} and is "
                f"now {weights}. {remedy}"
            )
