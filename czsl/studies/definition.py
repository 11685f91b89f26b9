"""A study's YAML file."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from czsl.config.schema import Block, Seed, read_yaml, validate
from czsl.errors import CzslError
from czsl.report import published, tables

BUILT_IN = Path(__file__).parent
Name = Annotated[str, BeforeValidator(str), Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]


class Study(Block):
    format_version: Literal[1] = 1
    name: Name  # by default, the file's
    seeds: list[Seed] = Field(default=[0, 1, 2], min_length=1)
    datasets: list[Name] = Field(default_factory=list)  # to run on; none: the current one
    params: dict[str, Any] = Field(default_factory=dict)  # for every variant
    variants: dict[Name, dict[str, Any]] = Field(min_length=1)
    choose: Literal["closed.hm", "closed.auc", "open.hm", "open.auc"] | None = None  # on val
    plot: Literal["photos_per_pair"] | None = None  # the param to draw the AUC against
    published: str | None = None  # the paper's table to print beside the results

    @field_validator("published")
    @classmethod
    def _known(cls, source: str | None) -> str | None:
        if source and source not in (known := sorted({row.source for row in published.rows()})):
            raise ValueError(f"should be one of: {', '.join(known)}")
        return source

    def table(self, rows: list[tables.ResultRow], split: str) -> list[dict[str, Any]]:
        table = tables.summary(rows, split, self.choose)
        if self.published and split == "test":
            return tables.beside_published(table, self.published)
        return table

    def experiment(self, variant: str, seed: int, fingerprint: str) -> str:
        return f"{self.name}.{variant}.{seed}.{fingerprint[:6]}"

    def owns(self, experiment: str) -> bool:
        return experiment.startswith(f"{self.name}.")


def load(name: str) -> Study:
    path = Path(name) if name.endswith((".yaml", ".yml")) else BUILT_IN / f"{name}.yaml"
    path = path if path.is_file() else Path(f"{name}.yaml")
    if not path.is_file():
        known = ", ".join(sorted(file.stem for file in BUILT_IN.glob("*.yaml")))
        raise CzslError(f"There is no study {name}. Give a YAML file, or one of: {known}.")
    content = read_yaml(path)
    if isinstance(content, dict):
        content = {"name": re.sub(r"[^A-Za-z0-9_]+", "-", path.stem).strip("-_"), **content}
    return validate(Study, content, path)
