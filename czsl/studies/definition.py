"""A study's YAML file."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, field_validator, model_validator

from czsl.config.schema import Block, Seed, read_yaml, validate
from czsl.errors import CzslError
from czsl.report import published, tables

BUILT_IN = Path(__file__).parent
Metric = Literal["closed.hm", "closed.auc", "open.hm", "open.auc"]
Name = Annotated[str, BeforeValidator(str), Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]


class Study(Block):
    """Variants of the params, each to be run with several seeds."""

    format_version: Literal[1] = 1
    name: Name  # by default, the file's
    seeds: list[Seed] = Field(default=[0, 1, 2], min_length=1)
    datasets: list[Name] = Field(default_factory=list)  # to run on; none: the current one
    defaults: StrictBool = False  # start from czsl's own params, and not from the project's
    params: dict[str, Any] = Field(default_factory=dict)  # for every variant
    dataset_params: dict[Name, dict[str, Any]] = Field(default_factory=dict)  # on one data set
    variants: dict[Name, dict[str, Any]] = Field(default_factory=dict)
    grid: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    choose: Metric | None = None  # on val
    plot: Literal["photos_per_pair"] | None = None  # the param to draw the AUC against
    published: str | None = None  # the paper's table to print beside the results

    @field_validator("published")
    @classmethod
    def _check_source(cls, source: str | None) -> str | None:
        """Return `source`. Raise if it is set, but names no paper's result table that czsl has."""
        if source and source not in published.sources():
            raise ValueError(f"should be one of: {', '.join(published.sources())}")
        return source

    @model_validator(mode="after")
    def _check_variants(self) -> Self:
        """Return the study. Raise if it varies nothing, or sets a key that it would override."""
        if not (self.variants or self.grid):
            raise ValueError("should have `variants`, a `grid`, or both")
        variant_keys = {
            key for changes in self.variants.values() for key in tables.flatten(changes)
        }
        if "seed" in {*self.grid, *variant_keys, *self.params}:
            raise ValueError("should give its seeds in `seeds`, and not as a param")
        if twice := sorted(variant_keys & self.grid.keys()):
            raise ValueError(f"should set {twice[0]} in `variants` or in `grid`, and not in both")
        return self

    def all_variants(self) -> dict[str, dict[str, Any]]:
        """Return the changed params of each variant at each point of the grid, by a name.

        The name has each key's last word and its value, as in eta-2_fuzziness-1p5.
        """
        expanded: dict[str, dict[str, Any]] = {}
        variants = (self.variants or {"": {}}).items()
        for (name, changes), *values in itertools.product(variants, *self.grid.values()):
            point = dict(zip(self.grid, values, strict=True))
            words = [f"{key.rpartition('.')[2]}-{value}" for key, value in point.items()]
            title = "_".join(filter(None, [name, *words])).replace(".", "p")
            title = re.sub(r"[^A-Za-z0-9_-]+", "-", title).strip("-")
            expanded[f"{title}-{len(expanded)}" if title in expanded else title] = changes | point
        return expanded

    def rows(self, results: list[dict[str, Any]]) -> list[tables.ResultRow]:
        """Group the results of the study's experiments into rows, named after their variants."""
        named = [
            x | {"experiment": x["experiment"].split(".")[1], "changed": None} for x in results
        ]
        return tables.group(named)

    def table(self, rows: list[tables.ResultRow], split: str) -> list[dict[str, Any]]:
        """Return the lines of a results table, with each metric's mean and std over seeds.

        If the study names a paper's table and `split` is "test", the paper's results are added.
        """
        table = tables.summary(rows, split, self.choose)
        if self.published and split == "test":
            return tables.beside_published(table, rows, self.published)
        return table

    def experiment(self, variant: str, seed: int, fingerprint: str) -> str:
        """Return a DVC experiment's name: <study>.<variant>.<seed>.<first 6 digits of the hash>."""
        return f"{self.name}.{variant}.{seed}.{fingerprint[:6]}"

    def owns(self, experiment: str) -> bool:
        """Return whether a DVC experiment's name starts with this study's name and a dot."""
        return experiment.startswith(f"{self.name}.")


def load(name: str) -> Study:
    """Read a study, a set of experiments to run, by its built-in name or from a YAML file."""
    path = Path(name) if name.endswith((".yaml", ".yml")) else BUILT_IN / f"{name}.yaml"
    path = path if path.is_file() else Path(f"{name}.yaml")
    if not path.is_file():
        built_in = ", ".join(sorted(file.stem for file in BUILT_IN.glob("*.yaml")))
        raise CzslError(f"There is no study {name}. Give a YAML file, or one of: {built_in}.")
    content = read_yaml(path)
    if isinstance(content, dict):
        content = {"name": re.sub(r"[^A-Za-z0-9_]+", "-", path.stem).strip("-_"), **content}
    return validate(Study, content, path)
