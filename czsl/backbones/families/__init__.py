"""One file for each library's kind of backbone. Only these know what is where inside a model.

Each has `load(name, image_size, first_token)`, which returns `Towers`, and `load_image`, which
takes the same and returns the image tower alone. Its `repository` gives the hub's name for a model.
"""

from typing import NamedTuple

from czsl.backbones.image import ImageTower
from czsl.backbones.text import TextTower


class Towers(NamedTuple):
    image: ImageTower
    text: TextTower
    logit_scale: float
    shared_space: bool  # whether the two were trained together
