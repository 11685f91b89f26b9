"""Batches of resized images, decoded beside the model's work."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms
from torchvision.transforms.functional import pil_to_tensor

from czsl.errors import CzslError
from czsl.images import ImageFile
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
        batches: Sequence[Sequence[ImageFile]],
        resize: Resize,
        seeds: Sequence[Sequence[int]] | None,
    ) -> None:
        self.batches, self.resize, self.seeds = batches, resize, seeds

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> Tensor | CzslError:
        try:
            # On the CPU, the model's threads would wait for one decoder. A worker has one thread.
            with ThreadPoolExecutor(torch.get_num_threads()) as pool:
                images = list(pool.map(lambda file: self.resize(file.open()), self.batches[index]))
        except CzslError as error:
            return error  # raised in a worker, it would arrive wrapped in a traceback
        if self.seeds:
            images = list(map(_augment, images, self.seeds[index]))
        return torch.stack(list(map(pil_to_tensor, images)))


def _augment(image: Image.Image, seed: int) -> Image.Image:
    """Seeded by image, so that neither the workers nor a resumed run change the result."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return AUGMENT(image)


def load(
    batches: Sequence[Sequence[ImageFile]],
    resize: Resize,
    runtime: Runtime,
    seeds: Sequence[Sequence[int]] | None = None,
) -> Iterator[Tensor]:
    """uint8 [B, 3, H, W] on the device, for each batch. With a seed each, images are augmented."""
    loader = DataLoader(
        _Batches(batches, resize, seeds),
        batch_size=None,
        num_workers=min(runtime.workers, len(batches)),
        pin_memory=runtime.on_gpu,
        generator=torch.Generator(),  # or it would draw from the generator that dropout uses
    )
    for batch in loader:
        if isinstance(batch, CzslError):
            raise batch
        yield batch.to(runtime.device, non_blocking=True)
