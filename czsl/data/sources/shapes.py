"""This module draws the demonstration data set: coloured and patterned shapes among clutter."""

import colorsys
import itertools
import shutil

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw, ImageFilter
from tqdm import tqdm

from czsl.config import paths
from czsl.config.params import ShapesSource
from czsl.data.sources.location import Location
from czsl.formats.artifacts import fingerprint

SIZE = 112
CANVAS = 2 * SIZE  # drawn large and reduced, for smooth edges
HUES = {
    "red": 0,
    "orange": 28,
    "yellow": 55,
    "green": 120,
    "cyan": 180,
    "blue": 222,
    "purple": 275,
    "pink": 325,
}
PATTERNS = ("striped", "dotted", "checkered", "hollow")

Colour = tuple[int, ...]


def _radial_polygon(*radii: float, corners: int) -> np.ndarray:
    """Return [corners, 2]: points evenly spaced around the origin, cycling through the `radii`."""
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.resize(radii, corners)[:, None] * np.stack([np.sin(angles), -np.cos(angles)], 1)


def _outlines() -> dict[str, np.ndarray]:
    """Return each shape's polygon [K, 2] by name, centred and with a radius of about 1."""
    t = np.linspace(0, 2 * np.pi, 60)
    heart = [16 * np.sin(t) ** 3, 5 * np.cos(2 * t) + 2 * np.cos(3 * t) - 13 * np.cos(t) - 2]
    arc = _radial_polygon(1, corners=60)[8:53]
    arm = np.array([1j + 0.3, 0.3 + 0.3j, 1 + 0.3j])
    cross = np.concatenate([arm * (-1j) ** turn for turn in range(4)])
    arrow = [(-1, -0.3), (0.1, -0.3), (0.1, -0.8), (1, 0), (0.1, 0.8), (0.1, 0.3), (-1, 0.3)]
    return {
        "circle": _radial_polygon(0.9, corners=60),
        "oval": _radial_polygon(1, corners=60) * (1, 0.65),
        "triangle": _radial_polygon(1.1, corners=3),
        "square": np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * 0.75,
        "diamond": _radial_polygon(1.1, 0.75, corners=4),
        "pentagon": _radial_polygon(1, corners=5),
        "hexagon": _radial_polygon(1, corners=6),
        "star": _radial_polygon(1.1, 0.5, corners=10),
        "cross": np.stack([cross.real, cross.imag], 1),
        "heart": np.stack(heart, 1) / 16,
        "crescent": np.concatenate([arc, arc[::-1] * (1, 0.45) - (0, 0.37)]),
        "arrow": np.array(arrow),
    }


OUTLINES = _outlines()
ATTRIBUTES = (*HUES, *PATTERNS)


def _hsv_to_rgb(hue: float, saturation: float, value: float) -> Colour:
    """Convert a hue in degrees, and a saturation and a value in [0, 1], to 8-bit RGB."""
    return tuple(round(255 * c) for c in colorsys.hsv_to_rgb(hue / 360 % 1, saturation, value))


def _texture(attribute: str, rng: np.random.Generator) -> Image.Image:
    """Return a square image filled with a colour or a pattern, to paint a synthetic shape with.

    A colour `attribute` such as "red" gives a random shade of it. Any other gives a random colour,
    which is striped, dotted or checkered if the attribute says so.
    """
    hue = rng.normal(HUES[attribute], 11) if attribute in HUES else rng.uniform(0, 360)
    colour = np.array(_hsv_to_rgb(hue, rng.uniform(0.45, 1), rng.uniform(0.6, 1)))
    y, x = np.mgrid[:CANVAS, :CANVAS] * (2 * np.pi / rng.uniform(14, 30))
    turn = rng.uniform(0, np.pi)
    u = np.sin(x * np.cos(turn) + y * np.sin(turn))
    v = np.sin(y * np.cos(turn) - x * np.sin(turn))
    marks = {"striped": u > 0, "dotted": u + v > 1.1, "checkered": u * v > 0}
    shade = 1 - rng.uniform(0.15, 0.6) * marks.get(attribute, np.zeros_like(u))
    return Image.fromarray((shade[..., None] * colour).astype(np.uint8))


def _place_randomly(outline: np.ndarray, radius: float, rng: np.random.Generator) -> list[float]:
    """Scale a polygon [K, 2] to about `radius` pixels, and stretch, rotate and move it at random.

    Return its corners on the canvas as a flat list [x0, y0, x1, y1, ...], for Pillow to draw.
    """
    turn = rng.normal(0, 0.3)
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    centre = rng.uniform(radius, CANVAS - radius, 2)
    return (outline * rng.uniform(0.85, 1.1, 2) @ rotation * radius + centre).ravel().tolist()


def draw(attribute: str, shape: str, rng: np.random.Generator) -> Image.Image:
    """Return a random picture of a shape with this attribute, among clutter, blur and noise."""

    def clutter_colour() -> Colour:
        """Return a random muted RGB colour for the distracting shapes and lines in a picture."""
        return _hsv_to_rgb(rng.uniform(0, 360), rng.uniform(0, 0.7), rng.uniform(0.3, 1))

    background = _hsv_to_rgb(rng.uniform(0, 360), rng.uniform(0, 0.25), rng.uniform(0.15, 0.95))
    image = Image.new("RGB", (CANVAS, CANVAS), background)
    pen = ImageDraw.Draw(image)
    for other in rng.choice(list(OUTLINES), rng.integers(2, 7)):
        pen.polygon(
            _place_randomly(OUTLINES[other], rng.uniform(10, 28), rng), fill=clutter_colour()
        )
    mask = Image.new("L", image.size)
    points = _place_randomly(OUTLINES[shape], rng.uniform(38, 80), rng)
    inside = 0 if attribute == "hollow" else 255
    ImageDraw.Draw(mask).polygon(points, inside, outline=255, width=int(rng.integers(5, 14)))
    image.paste(_texture(attribute, rng), mask=mask)
    for _ in range(rng.integers(1, 4)):
        pen.line(rng.uniform(0, CANVAS, 4).tolist(), clutter_colour(), int(rng.integers(2, 12)))
    image = image.filter(ImageFilter.GaussianBlur(rng.uniform(0, 2))).reduce(2)
    noisy = np.asarray(image) + rng.normal(0, rng.uniform(2, 14), (SIZE, SIZE, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def generate(drawing: ShapesSource, code: str) -> Location:
    """Draw the synthetic data set of coloured and patterned shapes, and return its location.

    It is saved in czsl's on-disk cache, and reused if it is there already. The folder is named by a
    hash of `drawing` and of `code`, a hash of this module's source, so that a change to either
    draws the images anew.
    """
    name = f"shapes-{fingerprint(drawing.model_dump(), code)}"
    folder = paths.store() / name
    partial = paths.store() / f".{name}.partial"
    paths.store().mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            shutil.rmtree(partial, ignore_errors=True)
            pairs = list(itertools.product(ATTRIBUTES, OUTLINES))
            for index, (attribute, shape) in enumerate(tqdm(pairs, desc="drawing", unit="pair")):
                (partial / attribute / shape).mkdir(parents=True)
                rng = np.random.default_rng([drawing.seed, index])
                for number in range(drawing.images_per_pair):
                    path = partial / attribute / shape / f"{number:03}.png"
                    draw(attribute, shape, rng).save(path, compress_level=1)
            partial.rename(folder)
    return Location(name, in_store=True)
