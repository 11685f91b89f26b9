"""This module identifies a photo by its content, and finds it again after it has been renamed.

An id is the letter p and the hash of the file. It may go on with a dash and the hash of the pixels,
which stays the same if only the file's metadata is edited. The letter keeps a spreadsheet from
taking the id for a number.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from functools import cached_property
from pathlib import Path

from czsl.config import paths
from czsl.data.labels.locator import Locator
from czsl.data.photos import hash_cache, inspection
from czsl.errors import CzslError

PIXEL_DIGITS = 16
MAX_DECODED = 500  # photos that a person waits for
GONE = "gone"  # the id of a photo that was removed before it could be given one


def picture_id(file_hash: str, pixel_hash: bytes = b"") -> str:
    """Return the id of a photo from the hash of its file and, if known, that of its pixels."""
    return f"p{file_hash}-{pixel_hash.hex()[:PIXEL_DIGITS]}".removesuffix("-")


def pixel_digits(file: Path) -> str:
    """Return the part of a photo's id that comes from its pixels."""
    return inspection.inspect(file).pixel_hash.hex()[:PIXEL_DIGITS]


class PictureFinder:
    """Finds photos in a folder by their ids. It reads each file at most once."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._file_hashes: dict[str, str] = {}

    def ids(self, images: Iterable[str]) -> dict[str, str]:
        """Return the id, without the pixels' hash, of each of `images` that the folder has."""
        present = [image for image in images if image in self._locator.images]
        new = [image for image in present if image not in self._file_hashes]
        self._file_hashes.update(zip(new, self._each(hash_cache.file_hash, new), strict=True))
        return {image: picture_id(self._file_hashes[image]) for image in present}

    def full_ids(self, images: list[str]) -> dict[str, str]:
        """Return the id of each image, with the pixels' hash unless there are too many."""
        ids = self.ids(images)
        if len(images) > MAX_DECODED:
            return ids
        pixels = self._each(pixel_digits, images)
        return {
            image: f"{ids[image]}-{digits}".removesuffix(f"-{hash_cache.UNREADABLE}")
            for image, digits in zip(images, pixels, strict=True)
        }

    def locate(self, photos: list[tuple[str, str]]) -> list[str | None]:
        """Return the present path of each photo, or None if the folder no longer has it.

        `photos` has the path that each one had, and its id. One with no id is known by its path.
        """
        ids = self.ids(image for image, picture in photos if picture)
        places: list[str | None] = []
        for image, picture in photos:
            is_same = ids.get(image) == picture.partition("-")[0] or not picture
            places.append(image if is_same and image in self._locator.images else None)
        taken = set(places)
        for index, (image, picture) in enumerate(photos):
            if picture and places[index] is None:
                places[index] = self._search(image, picture, taken)
                taken.add(places[index])
        return places

    def _search(self, image: str, picture: str, taken: Container[str | None]) -> str | None:
        """Return the path of a photo that was moved, or whose file has changed but not its pixels.

        A photo that is `taken` by another row is not returned, since this one may be a mere copy of
        that row.
        """
        file_id, _, pixels = picture.partition("-")
        if copies := self._images_by_id.get(file_id):
            return next((copy for copy in copies if copy not in taken), None)
        if (
            pixels
            and image in self._locator.images
            and self._each(pixel_digits, [image]) == [pixels]
        ):
            return image
        return None

    @cached_property
    def _images_by_id(self) -> dict[str, list[str]]:
        """Return the paths of all photos in the folder, by their ids."""
        images = defaultdict(list)
        for image, picture in self.ids(self._locator.images).items():
            images[picture].append(image)
        return images

    def _each(self, work: Callable[[Path], str], images: list[str]) -> list[str]:
        """Return the result of `work` on each image's file. A project caches the results."""
        files = [f"{self._locator.folder}/{image}" for image in images]
        if files and (paths.project_root() / paths.PARAMS).is_file():
            return [result for _, result in hash_cache.cached_per_file(files, work)]
        results = []
        for file in files:
            try:
                results.append(work(Path(file)))
            except (OSError, CzslError):
                results.append(hash_cache.UNREADABLE)
        return results
