import numpy as np
import pytest
from PIL import Image

from czsl import images
from czsl.errors import CzslError

RED = Image.new("RGB", (4, 2), (200, 30, 30))


@pytest.mark.parametrize(
    ("name", "image", "colour"),
    [
        ("grey.png", Image.new("L", (4, 2), 90), (90, 90, 90)),
        ("cmyk.JPG", RED.convert("CMYK"), (200, 30, 30)),
        ("palette.gif", RED.quantize(), (200, 30, 30)),
        ("clear.png", Image.new("RGBA", (4, 2), (0, 0, 0, 0)), (255, 255, 255)),
        ("half.png", Image.new("LA", (4, 2), (0, 128)), (127, 127, 127)),
        ("deep.png", Image.fromarray(np.full((2, 4), 90 * 257, np.uint16)), (90, 90, 90)),
        ("photo.WEBP", RED, (200, 30, 30)),
    ],
)
def test_any_mode_becomes_the_colour_that_a_person_sees(name, image, colour, tmp_path):
    image.save(tmp_path / name)
    [path] = images.walk(tmp_path)
    assert images.open_image(path).getpixel((0, 0)) == pytest.approx(colour, abs=4)


def test_exif_rotation(tmp_path):
    image, exif = RED.copy(), Image.Exif()
    image.putpixel((0, 0), (0, 0, 0))
    exif[0x0112] = 6  # to be turned clockwise
    image.save(tmp_path / "a.png", exif=exif)
    upright = images.open_image(tmp_path / "a.png")
    assert (upright.size, upright.getpixel((1, 0))) == ((2, 4), (0, 0, 0))


def test_clutter_and_link_loops_are_passed_over(tmp_path):
    for name in (".DS_Store", "._a.jpg", "Thumbs.db", "a.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(images.walk(tmp_path)) == [tmp_path / "a.jpg"]


@pytest.mark.parametrize(
    ("size", "message"),
    [((13_000, 13_000), "pixels"), ((20_000, 20_000), "pixels"), ((1, 600), "one side")],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_limits(size, message, tmp_path):
    (tmp_path / "big.pgm").write_text("P5 {} {} 255 ".format(*size))  # refused before decoding
    with pytest.raises(CzslError, match=rf"big\.pgm: .*{message}"):
        images.open_image(tmp_path / "big.pgm")
