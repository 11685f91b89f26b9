"""Batches of resized images, decoded beside the model's work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from czsl.errors import CzslError
from czsl.images import open_image
from czsl.runtime import Runtime

AUGMENT = transforms.Compose(
    [
        transforms.RandomHorizontalFlip(),
        transforms.RandomPerspective(distortion_scale=0.5, p=0.5),
        transforms.RandomRotation(5),
    ]
)

Resize = Callable[[Image.Image], Image.Image]


def to_pixels(image: Image.Image, resize: Resize) -> Tensor:
    """uint8 [3, H, W]: a quarter of the bytes of floats, on the way to a GPU."""
    return pil_to_tensor(resize(image))


class _Batches(Dataset):
    def __init__(
        self,
        files: Sequence[Path],
        batches: Sequence[Sequence[int]],
        resize: Resize,
        seed: int | None,
    ) -> None:
        self.files, self.batches, self.resize, self.seed = files, batches, resize, seed

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Tensor | CzslError:
        indices = self.batches[index]
        try:
            # On the CPU, the model's threads would wait for one decoder. A worker has one thread.
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                images = list(pool.map(lambda i: self.resize(open_image(self.files[i])), indices))
        except CzslError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback
        return torch.stack(list(map(pil_to_tensor, map(self._augment, images, indices))))

    def _augment(self, image: Image.Image, index: int) -> Image.Image:
        if self.seed is None:
            return image
        # Seeded by image, so that neither the workers nor a resumed run change the result.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed + index)
            return AUGMENT(image)


def load(
    files: Sequence[Path],
    batches: Sequence[Sequence[int]],
    resize: Resize,
    runtime: Runtime,
    augment_seed: int | None = None,
) -> Iterator[Tensor]:
    """uint8 [B, 3, H, W] on the device, for each batch of indices into `files`."""
    loader = DataLoader(
        _Batches(files, batches, resize, augment_seed),
        batch_size=None,
        num_workers=min(runtime.workers, len(batches)),
        pin_memory=runtime.on_gpu,
        generator=torch.Generator(),  # or it would draw from the generator that dropout uses
    )
    for batch in loader:
        if isinstance(batch, CzslError):
            raise batch
        yield batch.to(runtime.device, non_blocking=True)
