"""Each module here loads the pretrained models of one family, such as CLIP or SigLIP.

Only these modules know how a family names and arranges its layers.

A family has `load(name, image_size, first_token)`, which returns `Towers`, and `load_image`, which
takes the same and returns the image tower alone. Its `repository` gives the hub's name for a model.
"""

from typing import NamedTuple

from czsl.backbones.image import ImageTower
from czsl.backbones.text import TextTower


class Towers(NamedTuple):
    """Towers holds a backbone's two towers as its family loads them, before they are frozen."""

    image: ImageTower
    text: TextTower
    logit_scale: float
    shared_space: bool  # whether the two were trained together
