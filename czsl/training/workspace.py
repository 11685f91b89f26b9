"""The earlier stages' outputs, read for training or evaluation."""

from functools import cache

from torch import Tensor

from czsl import paths
from czsl.artifacts import read_arrays, read_facts
from czsl.backbones import acceleration, loading
from czsl.backbones.record import STALE_FEATURES, Record
from czsl.datasets.location import Location
from czsl.datasets.manifest import Manifest
from czsl.images import check_unchanged
from czsl.runtime import Runtime
from czsl.training.cached_text import FrozenText
from czsl.training.data import Files
from czsl.training.network import Fixed, Network
from czsl.training.settings import TrainingSettings
from czsl.vocabulary import Vocabulary


def read_fixed(settings: TrainingSettings, vocabulary: Vocabulary, runtime: Runtime) -> Fixed:
    record = Record(**read_facts(paths.ALIGNMENT)["backbone"])
    backbone = load_backbone(record, runtime, STALE_FEATURES) if settings.runs_towers else None
    inputs: dict[str, Tensor] = {}
    for path in sorted((paths.INPUTS / settings.method).glob("*.safetensors")):
        inputs |= read_arrays(path, framework="pt")

    mapped = read_arrays(paths.TEXT_FEATURES, framework="pt")

    @cache  # not every method reads the pairs, which can be near a gigabyte
    def text(name: str) -> Tensor:
        return mapped[name].to(runtime.device)

    frozen = FrozenText(
        text("prompts"),
        text("words"),
        lambda pairs: text("pairs").index_select(0, vocabulary.index(pairs)),
    )
    return Fixed(
        vocabulary, record, read_arrays(paths.ALIGNMENT, framework="pt"), inputs, frozen, backbone
    )


def read_files(settings: TrainingSettings, manifest: Manifest, network: Network) -> Files:
    """The images themselves, for a network whose tower runs."""
    assert network.fixed.backbone
    files = manifest.files(Location.read(paths.SOURCE).folder())
    check_unchanged([file for split in files.values() for file in split])
    augment = bool(settings.adapters and settings.adapters.augment)
    return Files(files, network.fixed.backbone.image, network.runtime, augment, network.patches)


def load_backbone(record: Record, runtime: Runtime, remedy: str) -> loading.Backbone:
    """The backbone of the record, on the device. `remedy` is said if its weights have changed."""
    backbone = loading.load(record.name, record.image_size, record.version)
    record.expect(backbone.record.weights, remedy)
    acceleration.place(backbone.image, runtime)
    acceleration.place(backbone.text, runtime)
    return backbone
