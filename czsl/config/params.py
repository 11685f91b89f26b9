"""params.yaml as typed models. Each method's own block is defined in the method's file."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from packaging.version import Version
from pydantic import Field, StrictBool, ValidationInfo, field_validator

import czsl
from czsl.config import method_files, paths, schema
from czsl.config.schema import Auto, Block, Count, Dropout, Number, Positive, Seed, Share
from czsl.errors import CzslError
from czsl.formats import params_file

Precision = Literal["auto", "float32", "bfloat16", "float16"]
# Names that czsl's own tables have for other things than a tag.
RESERVED: tuple[str, ...] = (
    "image",
    "attribute",
    "object",
    "pair",
    "split",
    "group",
    "seen",
    "error",
    "score",
    "images",
    "unfamiliar",
    "agreed",
    "disputed",
)


class Features(Block):
    """The keys under `features`, which decide the cached image features."""

    image_size: Auto | Annotated[Count, Field(ge=16, le=2048)] = "auto"


class Prompts(Block):
    """The keys under `prompts`, for the tuning modes that learn tokens."""

    dropout: Dropout = 0.3


class Adapters(Block):
    """The keys under `adapters`, for the bottlenecks in the image tower."""

    blocks: Literal["all"] | Count = "all"
    width: Count = 64
    dropout: Dropout = 0.1
    scale: Positive = 0.1
    augment: StrictBool = True


class Evaluation(Block):
    """The keys under `evaluation`, which hold for every method."""

    filter: StrictBool = True
    filter_may_drop: Share = 0.0
    feasibility: str | None = None
    top_k: Count = 5
    adapt: StrictBool = False


class Report(Block):
    """The keys under `report`."""

    compare: str | None = None


class Compute(Block):
    """The keys under `compute`, which say how and where the work runs."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Precision = "auto"
    deterministic: StrictBool = False
    processes: Count = 1
    cluster: (
        dict[Annotated[str, Field(pattern=r"^[a-z][\w-]*$")], StrictBool | int | str | None] | None
    ) = None
    workers: Auto | Annotated[int, Field(strict=True, ge=0)] = "auto"
    batch_size: Auto | Count = "auto"
    checkpointing: StrictBool = False
    compile: Literal["never", "auto", "always"] = "never"
    cuda_graphs: StrictBool = False


class Columns(Block, coerce_numbers_to_str=True):
    """The table's own name for each column. None stands for the usual names."""

    roles: ClassVar[tuple[str, ...]] = ("image", "attribute", "object", "split", "group")
    required: ClassVar[tuple[str, ...]] = roles[:3]

    image: str | None = None
    attribute: str | None = None
    object: str | None = None
    split: str | None = None
    group: str | None = None
    tags: list[str] = Field(default_factory=list)

    @field_validator("tags")
    @classmethod
    def distinct(cls, tags: list[str]) -> list[str]:
        """Validate the names of the extra label columns (tags), and return them unchanged.

        Raise if one is repeated, ignoring case, or is a reserved name such as "image".
        """
        if len({*map(str.lower, tags), *RESERVED}) < len(tags) + len(RESERVED):
            raise ValueError(f"should name columns once each, and none of: {', '.join(RESERVED)}")
        return tags

    def named(self) -> dict[str, str]:
        """Return {role: column name} for the label table's columns that the user has named.

        A role is "image", "attribute" and so on. An extra label column (a tag) maps to itself.
        """
        given = {role: name for role in self.roles if (name := getattr(self, role))}
        return given | {name: name for name in self.tags}


class UnlabelledColumns(Columns):
    """The columns of a table that only lists photos, and perhaps their products."""

    roles, required = ("image", "group"), ("image",)


class PartialColumns(Columns):
    """The columns of a table beside reviewed.csv, which may lack the tags."""

    @staticmethod
    def of(columns: Columns, only_images: bool = False) -> "PartialColumns":
        """Return a copy of a label table's column names that lets the table lack some columns.

        The extra label columns (tags) become optional. With `only_images`, so do the attribute and
        the object.
        """
        return (_ImagesOnly if only_images else PartialColumns)(**columns.model_dump())


class _ImagesOnly(PartialColumns):
    """The columns of a table beside reviewed.csv that need have no labels at all."""

    required = ("image",)


class Splitting(Block):
    """How czsl draws a split for a data set that has none."""

    seed: Seed = 0
    unseen: Annotated[Number, Field(ge=0, lt=0.5)] = 0.15
    held_out: Annotated[Number, Field(gt=0, lt=0.5)] = 0.12
    skip_unreadable: StrictBool = False


class ShapesSource(Block):
    """How the demonstration's shapes are generated."""

    seed: Seed = 0
    images_per_pair: Count = 20


class BenchmarkDownloads(Block):
    """Where a benchmark comes from."""

    folder: str | None = None
    urls: dict[Literal["images", "splits", "feasibility"], list[str]]


class OptimizerPreset(Block):
    """Values tuned for one backbone or tuning mode, which take the place of the data set's."""

    epochs: Auto | Count = "auto"
    lr: Auto | Positive = "auto"
    batch_size: Auto | Count = "auto"


class Preset(Block, extra="allow"):
    """What `auto` means on one data set. Any further keys belong to methods."""

    epochs: ClassVar[int] = 20  # the papers have the same for every data set

    backbone: str = "clip-vit-l-14"
    image_size: Auto | Count = "auto"
    lr: Positive = 5e-4
    batch_size: Count = 32
    heads: OptimizerPreset = OptimizerPreset()


class Shapes(Preset):
    """The preset of the generated demonstration."""

    source: ShapesSource = ShapesSource()
    split: Splitting = Splitting()


class Benchmark(Preset):
    """The preset of a published data set, which has an official split."""

    source: BenchmarkDownloads


class Custom(Preset):
    """The preset of the user's own photos."""

    source: str = "data/custom"
    columns: Columns = Columns()
    split: Splitting = Splitting()


class Datasets(Block):
    """The preset of each data set."""

    shapes: Shapes
    ut_zappos: Benchmark = Field(alias="ut-zappos")
    mit_states: Benchmark = Field(alias="mit-states")
    cgqa: Benchmark
    custom: Custom


class Params(Block):
    """All of params.yaml but the methods' blocks."""

    format_version: int
    needs_czsl: Annotated[str, Field(pattern=r"^\d+(\.\d+)*$")]
    dataset: Literal["shapes", "ut-zappos", "mit-states", "cgqa", "custom"]
    backbone: str = "auto"
    tuning: Literal["heads", "prompts", "adapters"] = "heads"
    methods: list[str] = Field(min_length=1)
    refit: list[str] = Field(default_factory=list)
    seed: Seed = 0
    photos_per_pair: Literal["all"] | Count = "all"
    features: Features = Features()
    prompts: Prompts = Prompts()
    adapters: Adapters = Adapters()
    evaluation: Evaluation = Evaluation()
    report: Report = Report()
    compute: Compute = Compute()
    backbones: dict[str, OptimizerPreset] = Field(default_factory=dict)
    datasets: Datasets

    @field_validator("needs_czsl")
    @classmethod
    def _check_installed(cls, version: str) -> str:
        """Return `version`, the least that the project needs. Raise if this czsl is older."""
        if Version(version) > Version(czsl.__version__):
            raise ValueError(f"this is czsl {czsl.__version__}; install a later one")
        return version

    @field_validator("methods")
    @classmethod
    def _check_methods(cls, methods: list[str]) -> list[str]:
        """Return the method names. Raise if one is repeated, or no Python file defines it."""
        available = method_files.names()
        if not set(methods) <= set(available) or len(set(methods)) < len(methods):
            raise ValueError(f"should list, once each, some of: {', '.join(available)}")
        return methods

    @field_validator("refit")
    @classmethod
    def _check_refit(cls, refit: list[str], info: ValidationInfo) -> list[str]:
        """Return the names in `refit`. Raise if one is repeated, or is not also in `methods`."""
        if not set(refit) <= set(info.data.get("methods", refit)) or len(set(refit)) < len(refit):
            raise ValueError("should list, once each, only methods that are in `methods`")
        return refit

    @property
    def preset(self) -> Shapes | Benchmark | Custom:
        """Return the chosen data set's section of params.yaml, with its source and defaults."""
        return getattr(self.datasets, self.dataset.replace("-", "_"))

    @property
    def split_params(self) -> dict[str, Any]:
        """Return the params that decide the train/val/test split.

        They are the data set's name and, where it has them, its `split` and `columns` keys.
        """
        keys = self.preset.model_dump(mode="json", include={"split", "columns"})
        return {"dataset": self.dataset, **keys}

    @property
    def backbone_name(self) -> str:
        """Return the pretrained model's name, with `auto` replaced by the data set's default."""
        return self.preset.backbone if self.backbone == "auto" else self.backbone

    @property
    def crops(self) -> bool:
        """Return whether images are cropped for the backbone, as in the papers.

        That holds for every data set except `custom`, the user's own photos.
        """
        return self.dataset != "custom"

    @property
    def image_size(self) -> int | None:
        """Return the input images' side length in pixels, or None for the backbone's own size.

        `auto` means the data set's default size, but only with that data set's default backbone.
        """
        size = self.features.image_size
        if size == "auto" and self.backbone_name == self.preset.backbone:
            size = self.preset.image_size
        return None if size == "auto" else size


def load(path: Path = paths.PARAMS) -> Params:
    """Read params.yaml and return its validated params, without each method's own section."""
    blocks = method_files.names()
    general = {key: value for key, value in _read(path).items() if key not in blocks}
    return schema.validate(Params, general, path)


def method_block(method: str, path: Path = paths.PARAMS) -> dict[str, Any]:
    """Read a method's block of params.yaml, without checking its keys."""
    block = _read(path).get(method) or {}
    if not isinstance(block, dict):
        raise CzslError(f"{method} in {path} is {block!r}, but should be a block of keys.")
    return block


def _read(path: Path) -> dict[str, Any]:
    """Return params.yaml as a dict. Raise if it is absent, malformed or of another release."""
    if not path.is_file():
        raise CzslError(f"There is no {path} here. Change to the project's root folder.")
    content = schema.read_yaml(path)
    if not isinstance(content, dict):
        raise CzslError(f"{path} should hold keys and values, such as `dataset: shapes`.")
    if params_file.is_earlier(content, path):
        raise CzslError(
            f"{path} is of an earlier release. Run `czsl upgrade`, which keeps your values."
        )
    return content
