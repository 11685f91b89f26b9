"""What a method is. Each file beside this one defines one, and names its class `METHOD`."""

import importlib
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from czsl.backbones.parts import Parts
from czsl.config import method_files
from czsl.config.schema import Auto, Block, Count, Positive, Weight
from czsl.config.tuning import Mode
from czsl.data.vocabulary import Vocabulary
from czsl.errors import CzslError, join_words
from czsl.layers.similarity import cosine_to_unit

Feature = Literal["embedding", "layers", "patches"]
Batch = Annotated[Count, Field(ge=2)]  # BatchNorm needs two images
ADD_TRAIN_ADVICE = "To train it, give the class that is its `Params` a field `train: Training`."
_SCRIPT_METHODS: dict[str, type["Method"]] = {}  # the latest class of each name


class Images(NamedTuple):
    """The features of a batch of images, as a method is handed them."""

    embedding: Tensor  # [B, d], in the text space
    # The following are there for a method that names them in `features`.
    layers: Parts  # [B, w] each: the tower's output and its pooled blocks, standardised
    patches: Tensor | None = None  # [B, T, w], after the last block
    # With "patches" too: [B, S, w] after each of its `token_blocks`, with any class token first.
    tokens: tuple[Tensor, ...] = ()


class Tokens(NamedTuple):
    """The number and width of the tokens that a tower's last block gives."""

    length: int
    width: int
    # The frozen layers after that block. For an image [B, S, w] → [B, S', d], with the embedding
    # first; None if they lead elsewhere. For prompts [P, L, w] → [P, d].
    project: Callable[[Tensor], Tensor] | None


class PromptStates(NamedTuple):
    """What the text tower gives for some pairs' learned prompts."""

    output: Tensor  # [P, d], not scaled to unit length
    states: Tensor  # [P, L, w]: every position, after the last block


class Labels(NamedTuple):
    """The true indices of a batch of training images."""

    attribute: Tensor  # [B]
    object: Tensor  # [B]
    pair: Tensor  # [B], an index into the seen pairs


# Unit-length text prototypes, for the branches that the method asks for: "attributes" [A, d],
# "objects" [O, d] and "pairs" [P, d]. The pairs are the seen ones, or a scorer's candidates.
Text = dict[str, Tensor]
Scorer = Callable[[Images], Tensor]  # → [B, P]
Batches = Callable[[], Iterable[tuple[Images, Labels]]]  # one more pass over the training images


@dataclass(frozen=True)
class Task:
    """What a method is built from."""

    vocabulary: Vocabulary
    logit_scale: float
    words: Tensor  # [A+O, d]: frozen text features of the bare names, attributes first
    layers: dict[str, int]  # the width of each part of `Images.layers`
    inputs: dict[str, Tensor]  # arrays that a stage made for this method, such as clusters
    shared_space: bool  # whether the towers were trained together, so that zero-shot works
    # Pairs [P, 2] → the frozen features of their prompts [P, d]. It may be called until training.
    pair_prompts: Callable[[Tensor], Tensor]
    word_lengths: Callable[[], Tensor]  # → [A+O]: of `words`, before they were scaled to 1
    image_tokens: Callable[..., Tokens]  # given a number of blocks, or none; needs "patches"
    text_tokens: Callable[[], Tokens]  # needs `reads_states`

    @property
    def dim(self) -> int:
        """Return d, the width of the backbone's text embeddings."""
        return self.words.shape[1]

    @property
    def layers_dim(self) -> int:
        """Return the total width of an image's output and pooled layer features, concatenated."""
        return sum(self.layers.values())


class Training(Block):
    """The keys under a method's `train`, for Adam and its schedule."""

    epochs: Auto | Count = 20
    lr: Auto | Positive = "auto"
    halve_every: Count = 3
    weight_decay: Weight = 1e-5
    batch_size: Auto | Batch = "auto"
    micro_batch: Auto | Batch = "auto"

    def filled(self, *presets: Block) -> Self:
        """Return a copy of the training settings with each `auto` replaced by a number.

        The epochs, learning rate and batch size come from the first of `presets` that sets them. An
        `auto` micro-batch is the whole batch.
        """
        epochs, lr, batch = (
            next(getattr(x, key) for x in (self, *presets) if getattr(x, key) != "auto")
            for key in ("epochs", "lr", "batch_size")
        )
        micro = batch if self.micro_batch == "auto" else self.micro_batch
        values = {"epochs": epochs, "lr": lr, "batch_size": batch, "micro_batch": micro}
        return self.model_copy(update=values)


class MethodParams(Block):
    """The keys of a method's block that training reads. Gradient steps need `train: Training`."""

    Preset: ClassVar[type[Block]] = Block  # its keys in a data set's preset, for those left `auto`

    @classmethod
    def automatic(cls, values: dict[str, Any], dataset: str) -> dict[str, Any]:
        """Return the values that replace `auto` in a method's params, by key; none by default.

        A subclass may also give keys of its `train` settings, such as `lr`. `values` has the
        method's params as the user wrote them, and the tuning mode under "tuning". `dataset` is the
        data set's name.
        """
        return {}

    def fitted(self, vocabulary: Vocabulary, automatic: Collection[str]) -> Self:
        """Return the params, unchanged unless a subclass caps some to suit the `vocabulary`.

        Only the keys in `automatic` may change. Those were set by the data set's preset, and not by
        the user.
        """
        return self

    def make_inputs(
        self, vocabulary: Vocabulary, prompts: np.ndarray, seed: int
    ) -> dict[str, np.ndarray]:
        """Return named arrays to precompute for the method, such as clusters; none by default.

        `prompts` [A+O, d] are the frozen text features of the attributes and objects. The method
        gets the result as `Task.inputs`.
        """
        return {}

    def adapter_overrides(self) -> dict[str, Any]:
        """Return the adapter settings that this method overrides, by key; none by default."""
        return {}


class Scoring(Block):
    """The keys of a method's block that only scoring reads. Changing one reruns no training."""

    def logarithmic(self) -> Self:
        """Return the variant of this scoring rule that gives log-scale scores.

        A log prior can be added to those. By default, the rule itself is returned.
        """
        return self


class Method(nn.Module):
    """The base of every method: losses for training, and a scorer for candidate pairs."""

    # A model records it, and loads under no other. Raise it if saved weights change their meaning.
    version: ClassVar[int] = 1
    Params: ClassVar[type[MethodParams]] = MethodParams
    ScoringParams: ClassVar[type[Scoring]] = Scoring
    mode: ClassVar[Mode | None] = None  # for a method that is defined by what it tunes
    branches: tuple[str, ...] = ()  # the text prototypes that it is handed
    validated: tuple[str, ...] = ()  # the buffers that `fit_on_validation` sets, for a refit
    # False: it keeps the epoch that is best on val, where a few unseen pairs decide.
    keeps_last_epoch: ClassVar[bool] = False
    features: ClassVar[tuple[Feature, ...]] = ("embedding",)  # what it reads of `Images`
    token_blocks: int = 1  # with "patches": how many of the last blocks it reads, at most
    reads_text: ClassVar[bool] = True  # False: it works whatever the text tower makes of the names
    reads_states: ClassVar[bool] = False  # whether `read_states` makes its `Text`
    one_token_names: bool = False  # whether each name is one token even where those are not learned

    def __init_subclass__(cls) -> None:
        """Register by name each subclass that is defined outside the `methods` package.

        A saved model of a method that a user's script defines can then find its class when loaded.
        """
        super().__init_subclass__()
        if not cls.__module__.startswith(__name__):
            _SCRIPT_METHODS[cls.__name__] = cls

    def __init__(self, params: Any, task: Task) -> None:
        super().__init__()
        self.params = params
        self.scale = task.logit_scale
        self.scoring: Any = self.ScoringParams().logarithmic()  # the rule that chooses the epoch

    @classmethod
    def check(cls, params: Any, vocabulary: Vocabulary, dim: int) -> None:
        """Raise if `params` cannot work with this vocabulary and the embedding width `dim`.

        This hook lets a method fail before any image is encoded. By default it does nothing.
        """

    def in_effect(self) -> dict[str, Any]:
        """Return the params whose effective value differs on this backbone; none by default.

        They are recorded for the report. Fusion, for example, gives the experts that it really
        uses.
        """
        return {}

    def prepare(self, images: Images, labels: Labels) -> None:
        """Fit anything that needs no gradient steps, before training; by default, nothing.

        `images` has the frozen features of all training images at once.
        """

    def prepare_in_batches(self, batches: Batches) -> None:
        """Concatenate all training batches and pass them to `prepare`, if the method has one.

        `prepare` fits whatever needs no gradient steps. Each call of `batches` starts a pass over
        the training images. Override this to avoid holding all features in memory.
        """
        if type(self).prepare is not Method.prepare:
            images, labels = zip(*batches(), strict=True)
            layers = Parts.cat([batch.layers for batch in images])
            whole = Images(torch.cat([batch.embedding for batch in images]), layers)
            del images
            self.prepare(whole, Labels(*map(torch.cat, zip(*labels, strict=True))))

    def fit_on_validation(
        self, batches: Iterable[tuple[Images, Tensor]], text: Text, pairs: Tensor
    ) -> None:
        """Fit a few non-gradient weights on held-out images; by default, do nothing.

        This hook runs before each epoch's validation AUC is computed. `pairs` [P, 2] are the
        candidates: all attribute-object pairs, or a sample if they are many, with the training
        pairs first. `batches` yields images with the row of each one's true pair in `pairs`.
        """

    def read_states(self, chunks: Iterable[PromptStates], pairs: Tensor) -> Text:
        """Build the method's text embeddings from the text tower's token states.

        `chunks` yields the tower's outputs and states for the prompts of `pairs` [P, 2], in order.
        A method that sets `reads_states` must implement this.
        """
        raise NotImplementedError

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Return named losses, each a mean over the batch. Their sum is minimised."""
        raise NotImplementedError

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function from a batch of images to the scores [B, P] of `pairs` [P, 2]."""
        raise CzslError(f"{type(self).__name__} needs a `scorer(self, text, pairs)`.")


def get(name: str, *near: Path) -> type[Method]:
    """Return the class of the method with this name.

    It looks among the built-in methods, and in the `methods` folder of the current project and of
    any project that contains one of the paths `near`. A class that a script has defined is found by
    its class name. Raise if there is no such method, or two different files have the name.
    """
    for folder in method_files.project_folders(*near):
        if str(folder) not in __path__ and folder.is_dir():
            __path__.append(str(folder))
            sys.path.append(str(folder.parent))  # so that `import methods._layers` works there too
    files = [f for folder in __path__ for f in Path(folder).glob("[!_.]*.py") if f.stem == name]
    if not files and name in _SCRIPT_METHODS:
        return _SCRIPT_METHODS[name]
    if not files:
        raise CzslError(
            f"There is no method {name!r}. The methods are {', '.join(method_files.names(*near))}. "
            f"If it is your own, work in the project that has methods/{name}.py or, if a script "
            "defined it, define that class first."
        )
    if len({file.read_bytes() for file in files}) > 1:
        raise CzslError(f"{join_words(map(str, files))} are methods of one name. Rename yours.")
    method = getattr(importlib.import_module(f"{__name__}.{name}"), "METHOD", None)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise CzslError(
            f"{files[0]} should end with `METHOD = ` and its subclass of Method. "
            "If the file holds no method, start its name with an underscore."
        )
    return method


def register(method: type[Method]) -> str:
    """Make a method class findable by `methods.get`, and return the name to look it up by.

    That is the name of its method file or, for a class that a script defines, the class's name.
    """
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise CzslError(f"A method should be a name or a subclass of Method, and not {method!r}.")
    file = _file_of(method)
    if file:
        return file
    if method.__name__ in method_files.names():
        raise CzslError(f"A method's file is called {method.__name__} too. Rename your class.")
    _SCRIPT_METHODS[method.__name__] = method
    return method.__name__


def nearest_file(method: type[Method]) -> str | None:
    """Return the name of the method file, such as "fusion", that defines this class.

    If none does, the nearest base class that has one is used. Return None if there is none.
    """
    return next(filter(None, map(_file_of, method.__mro__)), None)


def _file_of(method: type) -> str | None:
    """Return the name of the method file whose `METHOD` is this class, if there is one."""
    package, _, name = method.__module__.rpartition(".")
    is_its_method = getattr(sys.modules.get(method.__module__), "METHOD", None) is method
    return name if package in (__name__, "methods") and is_its_method else None


class PairPrompts(Method):
    """Classifies by the nearest pair prompt: the base of methods that have no head."""

    branches = ("pairs",)

    def forward(self, images: Images, text: Text, labels: Labels) -> dict[str, Tensor]:
        """Return the cross-entropy over the seen pairs."""
        return {"pair": F.cross_entropy(self._logits(images, text), labels.pair)}

    def scorer(self, text: Text, pairs: Tensor) -> Scorer:
        """Return a function that scores each pair by its prompt's cosine to the image."""
        return lambda images: self._logits(images, text)

    def _logits(self, images: Images, text: Text) -> Tensor:
        """Return the scaled cosines [B, P] between the images and the pairs' text embeddings."""
        return self.scale * cosine_to_unit(images.embedding, text["pairs"])
