"""Typed blocks of YAML, whose errors name the key and what is allowed."""

from collections import defaultdict
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from czsl.errors import CzslError, bullets


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Auto = Literal["auto"]
Count = Annotated[int, Field(strict=True, ge=1)]
Seed = Annotated[int, Field(strict=True, ge=0, lt=2**32)]
# Not strict: DVC writes 1e-05, which PyYAML reads as a string.
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Positive = Annotated[Number, Field(gt=0)]
Weight = Annotated[Number, Field(ge=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Dropout = Annotated[Number, Field(ge=0, lt=1)]


class Block(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


B = TypeVar("B", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """As for DVC, 4:00:00 is a text, and no number in base 60."""

    def construct_whole(self, node: Any) -> Any:
        return node.value if ":" in node.value else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_whole)


def read_yaml(path: Path, loader: type[yaml.SafeLoader | yaml.BaseLoader] = _Loader) -> Any:
    try:
        return yaml.load(path.read_bytes(), loader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise CzslError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def validate(block: type[B], content: Any, origin: Path | str, *prefix: str) -> B:
    """Check `content`, which stands at the key `prefix` of the file `origin`."""
    try:
        return block.model_validate(content)
    except ValidationError as failure:
        problems: dict[str, list[str]] = defaultdict(list)
        for error in failure.errors():
            keys = _keys(content, error["loc"])
            name = ".".join([*prefix, *map(str, keys)]) or "the file"
            if error["type"] == "extra_forbidden":
                allowed = ", ".join(_allowed(block, keys[:-1]))
                problems[f"{name} is not a known key; use one of:"].append(allowed or "(none)")
            elif error["type"] == "missing":
                missing = ".".join([*prefix, *map(str, error["loc"])])
                problems[missing].append("is missing")
            else:
                rule = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
                rule = rule.partition(", unable to")[0].partition(" or instance of")[0]
                shown = "" if isinstance(error["input"], dict) else f" is {error['input']!r}, but"
                problems[name + shown].append(rule)
        lines = (
            f"{subject} {' or '.join([first, *(r.removeprefix('should be ') for r in rest)])}"
            for subject, (first, *rest) in problems.items()
        )
        raise CzslError(f"{origin} needs mending:{bullets(lines)}") from None


def _keys(content: Any, location: tuple[int | str, ...]) -> list[int | str]:
    """A location without the names that pydantic adds for the members of a union."""
    keys = []
    for key in location:
        if not (isinstance(content, dict) and key in content):
            break
        keys.append(key)
        content = content[key]
    return keys


def _allowed(block: Any, keys: list[int | str]) -> list[str]:
    for key in keys:
        if hasattr(block, "model_fields"):
            block = {f.alias or n: f for n, f in block.model_fields.items()}[key].annotation
        else:
            block = get_args(block)[-1]
        if isinstance(block, UnionType):  # a block that may be absent
            block = get_args(block)[0]
    return [field.alias or name for name, field in block.model_fields.items()]
