"""Reads YAML and validates it against typed blocks, with errors that name the key at fault."""

import copy
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from czsl.errors import CzslError, bullets


def _not_boolean(value: Any) -> Any:
    """Return the value, but raise for a boolean, which pydantic would take for 0 or 1."""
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
    """A frozen group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)


B = TypeVar("B", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """A YAML loader that reads 4:00:00 as text, as DVC does, and not as a number in base 60."""

    def construct_int_or_text(self, node: Any) -> Any:
        """Return the integer that a node spells, or its text if that has a colon."""
        return node.value if ":" in node.value else self.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_int_or_text)


@lru_cache(8)  # a stage reads params.yaml several times, and PyYAML takes 50 ms for it
def _parse_yaml(text: bytes, loader: Any) -> Any:
    """Parse a YAML document. The result is cached and shared, so callers must not change it."""
    return yaml.load(text, loader)


def read_yaml(path: Path, loader: Any = _Loader) -> Any:
    """Return a YAML file's content, or raise `CzslError` if it is not valid YAML."""
    try:
        return copy.deepcopy(_parse_yaml(path.read_bytes(), loader))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise CzslError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def flatten(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of nested dicts in one dict, under dotted keys such as `cofad.train.lr`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def validate(block: type[B], content: Any, origin: Path | str, *prefix: str) -> B:
    """Return `content` as an instance of `block`, or raise an error that lists every bad key.

    For the message, `origin` names the file, and `prefix` the keys that lead to `content` in it.
    """
    try:
        return block.model_validate(content)
    except ValidationError as failure:
        problems = _describe_problems(failure, block, content, prefix)
        raise CzslError(f"{origin} needs mending:{bullets(problems)}") from None


def _describe_problems(
    failure: ValidationError, block: type[BaseModel], content: Any, prefix: tuple[str, ...]
) -> list[str]:
    """Return a line for each bad key of `content`, which says what that key should be."""
    # A key whose type is a union breaks one rule for each member. They share a line.
    rules_by_subject: dict[str, list[str]] = defaultdict(list)
    for error in failure.errors():
        keys = _keys_in_content(content, error["loc"])
        name = ".".join([*prefix, *map(str, keys)]) or "the file"
        if error["type"] == "extra_forbidden":
            subject_advice = f"{name} is not a known key; use one of:"
            rule_advice = ", ".join(_allowed_keys(block, keys[:-1])) or "(none)"
        elif error["type"] == "missing":
            subject_advice = ".".join([*prefix, *map(str, error["loc"])])
            rule_advice = "is missing"
        else:
            value = error["input"]
            subject_advice = name if isinstance(value, dict) else f"{name} is {value!r}, but"
            rule_advice = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
            rule_advice = rule_advice.partition(", unable to")[0].partition(" or instance of")[0]
        rules_by_subject[subject_advice].append(rule_advice)

    lines = []
    for subject, (first_rule, *other_rules) in rules_by_subject.items():
        alternatives = [rule.removeprefix("should be ") for rule in other_rules]
        lines.append(f"{subject} {' or '.join([first_rule, *alternatives])}")
    return lines


def _keys_in_content(content: Any, location: tuple[int | str, ...]) -> list[int | str]:
    """Return the leading keys of an error's location that really exist in `content`.

    That leaves out the names that pydantic adds for the members of a union.
    """
    keys = []
    for key in location:
        if not (isinstance(content, dict) and key in content):
            break
        keys.append(key)
        content = content[key]
    return keys


def _allowed_keys(block: Any, keys: list[int | str]) -> list[str]:
    """Return the field names of the pydantic model nested in `block` at the path `keys`."""
    for key in keys:
        if hasattr(block, "model_fields"):
            fields = {field.alias or name: field for name, field in block.model_fields.items()}
            block = fields[key].annotation
        else:  # a dict of blocks
            block = get_args(block)[-1]
        if isinstance(block, UnionType):  # an optional block
            block = get_args(block)[0]
    return [field.alias or name for name, field in block.model_fields.items()]
