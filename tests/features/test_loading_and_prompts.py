"""Training and prediction share one image loader and one prompt encoder."""

import pytest
import torch
from PIL import Image
from samples import CPU, PHOTO, SOME_PAIRS, WORDS, close

from czsl.backbones import loading
from czsl.data.photos.image_file import ImageFile
from czsl.errors import CzslError
from czsl.features import pixels
from czsl.features.store import PromptCache
from czsl.features.text_features import PromptEncoder
from czsl.formats.artifacts import fingerprint


@pytest.fixture(scope="module")
def clip(tiny_clip):
    return loading.load(tiny_clip)


def test_every_form_of_a_picture_gives_the_same_pixels(clip, tmp_path):
    path = tmp_path / "photo.png"
    PHOTO.save(path)
    file = ImageFile(path, fingerprint(path))
    forms = [file, path, str(path), PHOTO, path.read_bytes(), memoryview(path.read_bytes())]
    [expected] = pixels.load([[file] * len(forms)], clip.image.resize, CPU)
    assert torch.equal(pixels.stack(pixels.decode_batch(forms, clip.image.resize)), expected)


def test_a_bad_picture_gives_its_error_in_its_place(clip, tmp_path):
    PHOTO.save(tmp_path / "photo.png")
    swapped = ImageFile(tmp_path / "photo.png", "another hash")
    *errors, image = pixels.decode_batch([b"junk", 7, swapped, PHOTO], clip.image.resize)
    assert isinstance(image, Image.Image)
    for error, cause in zip(errors, ["not an image", "not int", "changed"], strict=True):
        assert isinstance(error, CzslError) and cause in str(error)


def test_prompts_are_kept_only_by_a_cache_which_changes_no_feature(clip):
    pairs = SOME_PAIRS.repeat(2, 1)
    uncached = PromptEncoder(clip.text, CPU)
    cached = PromptEncoder(clip.text, CPU, PromptCache(None))
    for _ in range(2):
        features = cached.pairs(WORDS, pairs)
        close(features, uncached.pairs(WORDS, pairs))
        close(cached.primitives(WORDS), uncached.primitives(WORDS))
        features.zero_()  # callers may change their result in place
    assert cached.encoded == 4 + 2 * 5  # each pair once, and each name as a prompt and as a word
    assert uncached.encoded == 2 * (8 + 2 * 5)
