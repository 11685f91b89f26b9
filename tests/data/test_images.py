import warnings

import numpy as np
import pytest
import toy
from PIL import ExifTags, Image, ImageOps

import czsl
from czsl.backbones import loading
from czsl.config import params
from czsl.data.photos import finding, opening
from czsl.errors import CzslError

RED = Image.new("RGB", (4, 2), (200, 30, 30))


def opened(path):
    return opening.decode(opening.read_bytes(path), path)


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
    [path] = finding.walk(tmp_path)
    assert opened(path).getpixel((0, 0)) == pytest.approx(colour, abs=4)


@pytest.mark.parametrize(
    ("mode", "name"), [("RGB", "a.jpg"), ("RGB", "a.tif"), ("RGB", "a.webp"), ("RGBA", "a.png")]
)
def test_a_colour_profile_is_followed(mode, name, tmp_path):
    path = toy.save_wide(RED.convert(mode), tmp_path / name)
    with Image.open(path) as stored:
        assert stored.getpixel((0, 0))[1] > 45
    assert opened(path).getpixel((0, 0)) == pytest.approx((200, 30, 30), abs=3)


def test_a_profile_that_is_broken_or_for_other_channels_means_srgb(tmp_path):
    with Image.open(toy.save_wide(RED, path := tmp_path / "a.tif")) as wide:
        profile = wide.info["icc_profile"]
    for picture, own in ((RED, profile[:200]), (RED, b"junk"), (RED.convert("CMYK"), profile)):
        picture.save(path, icc_profile=own)
        assert opened(path).getpixel((0, 0)) == (200, 30, 30)


def test_nothing_is_cut_off_the_users_own_photos(project, tiny_clip):
    tall = Image.new("RGB", (32, 96), "grey")
    tall.paste(marked := toy.draw("red", "ball", np.random.default_rng(0)), (0, 64))
    model = czsl.load(project.fit("baseline") / "data/models/baseline")
    first, second = model.embed([tall, tall.resize(marked.size, Image.Resampling.BICUBIC)])
    assert first @ second == pytest.approx(1, abs=1e-5)
    assert loading.load(tiny_clip).image.resize(tall).getcolors() == [(32 * 32, (128, 128, 128))]
    assert not params.load(project / "params.yaml").crops
    assert params.load(project.set({"dataset": "ut-zappos"}) / "params.yaml").crops


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation(orientation, name, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.arange(0, 240, 10, np.uint8).reshape(2, 4, 3)).save(
        tmp_path / name, exif=exif
    )
    found = opened(tmp_path / name)
    assert found.size == ((2, 4) if orientation > 4 else (4, 2))
    with Image.open(tmp_path / name) as stored:
        assert found.tobytes() == ImageOps.exif_transpose(stored).tobytes()


@pytest.mark.parametrize("name", ["a.avif", "a.tif", "a.webp", "a.jpg"])
def test_damage_anywhere_in_a_file_names_the_file(name, tmp_path):
    path, failures = tmp_path / name, []
    RED.save(path)
    whole = path.read_bytes()
    for place in range(0, len(whole), 3):
        path.write_bytes(whole[:place] + b"\x02" + whole[place + 1 :])
        try:
            with warnings.catch_warnings(action="ignore"):
                opened(path)
        except CzslError as error:
            failures.append(str(error))
    assert failures and all(name in failure for failure in failures)


def test_clutter_and_link_loops_are_passed_over(tmp_path):
    for name in (".DS_Store", "._a.jpg", "Thumbs.db", "a.jpg"):
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert list(finding.walk(tmp_path)) == [tmp_path / "a.jpg"]


@pytest.mark.parametrize(
    ("size", "message"),
    [((13_000, 13_000), "pixels"), ((20_000, 20_000), "pixels"), ((1, 600), "one side")],
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_limits(size, message, tmp_path):
    (tmp_path / "big.pgm").write_text("P5 {} {} 255 ".format(*size))  # refused before decoding
    with pytest.raises(CzslError, match=rf"big\.pgm: .*{message}"):
        opened(tmp_path / "big.pgm")
