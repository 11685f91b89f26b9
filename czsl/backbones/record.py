"""Cached features and saved models keep a record of the backbone that made them."""

from pydantic import Field

from czsl.config.schema import Block
from czsl.errors import CzslError

STALE_FEATURES_ADVICE = (
    "Restore the weights, or compute the features again: "
    "`dvc repro --force --single-item image_features text_features`."
)


class BackboneRecord(Block):
    """A BackboneRecord identifies a backbone well enough to load the very same one again."""

    name: str
    weights: str  # the hash of both towers' weights
    image_size: int
    logit_scale: float
    fitted_map: bool  # the towers share no space, so a map is fitted, which is not zero-shot
    crop: bool = True  # whether a picture is cut to the centre, where the backbone's makers do so
    first_token: bool = False  # in old towers: backbones, the first token is read even if a patch
    image_tower: str | None = None  # the hash of that tower's weights, for loading it alone
    # The hub's commit of each model that the backbone's name refers to.
    revisions: dict[str, str] = Field(default_factory=dict)
    # These two are known once an image is encoded.
    precision: str | None = None
    parts: dict[str, int] | None = None  # the width of each part of the image tower's features

    def check_weights(self, weights: str, remedy: str, image_only: bool = False) -> None:
        """Raise an error that ends with `remedy` if the hash `weights` is not the recorded one.

        With `image_only`, it is compared with the hash of the image tower alone.
        """
        recorded = self.image_tower if image_only else self.weights
        if weights != recorded:
            raise CzslError(
                f"The weights of {self.name} have changed: their hash was {recorded} and is "
                f"now {weights}. {remedy}"
            )
