"""The migration of params.yaml: the user's values and comments, in today's layout."""

import io
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from czsl.errors import CzslError
from czsl.formats.artifacts import FORMAT_VERSION, fingerprint

Keys = tuple[str, ...]
# What earlier releases took for a key that the file lacked, where today's file has another value.
EXPERTS = ["words", "layers", "gaussian"]
PRESET = {"backbone": "clip-vit-l-14", "image_size": "auto", "eta": 4, "lr": 5e-4, "batch_size": 32}


def is_earlier(content: Mapping[str, Any], path: Path) -> bool:
    version = content.get("format_version", 1)
    if type(version) is not int or version > FORMAT_VERSION:
        raise CzslError(
            f"{path}: format_version is {version!r}, and this czsl reads up to {FORMAT_VERSION}. "
            "Install a later czsl."
        )
    return version < FORMAT_VERSION


def draws_at_random(content: Mapping[str, Any]) -> bool:
    """Whether an earlier file splits the user's photos by a rule that is gone."""
    split = content["datasets"]["custom"].get("split") or {}
    return content["dataset"] == "custom" and split.get("rule", "random") == "random"


def migrate(text: str, template: str, shipped: Collection[str], counts: Mapping[str, Any]) -> str:
    """`shipped` has the hashes of czsl's own comments, and `counts` each benchmark's."""
    from ruamel.yaml import YAML  # which keeps comments, and writes the file as DVC does

    (editor := YAML()).preserve_quotes, editor.width = True, 4096
    old, new = _plain(editor.load(text)), editor.load(template)
    old.pop("format_version", None)
    old["fusion"] = {"experts": EXPERTS} | (old.get("fusion") or {})
    for name, preset in old["datasets"].items():
        old["datasets"][name] = preset = PRESET | preset
        if name not in counts:
            (preset.get("split") or {}).pop("rule", None)
        elif fingerprint(preset.pop("split", counts[name])) != fingerprint(counts[name]):
            raise CzslError(
                f"params.yaml has other counts in datasets.{name}.split than the published ones, "
                "which are no longer params. Delete that block, and use your data as "
                "datasets.custom.source."
            )
    used = {old.get("backbone"), *(preset["backbone"] for preset in old["datasets"].values())}
    for name in used.difference(old.get("backbones") or ()):  # which has had the preset's values
        new["backbones"].pop(name, None)
    _overlay(new, old)
    editor.dump(new, written := io.StringIO())
    known = {keys for keys, _ in _keys(yaml.compose(template))}
    own = [
        (keys, comment, beside)
        for keys, comment, beside in comments(text)
        if fingerprint(comment) not in shipped or keys[:1] not in known
    ]
    return _with_comments(written.getvalue(), own)


def _plain(node: Any) -> Any:
    """Without the comments that ruamel has attached."""
    if isinstance(node, dict):
        return {key: _plain(value) for key, value in node.items()}
    return list(map(_plain, node)) if isinstance(node, list) else node


def _overlay(new: Any, old: dict[str, Any]) -> None:
    for key, value in old.items():
        if isinstance(new.get(key), dict) and isinstance(value, dict | None):
            _overlay(new[key], value or {})
        elif key not in new or new[key] != value:
            new[key] = value


def _keys(node: Any, above: Keys = ()) -> Iterator[tuple[Keys, int]]:
    """Each key with those above it, and its line."""
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        yield (keys := (*above, str(key.value))), key.start_mark.line
        if value.start_mark.index > key.start_mark.index:  # and so is no alias
            yield from _keys(value, keys)


def comments(text: str) -> Iterator[tuple[Keys, str, bool]]:
    """Each with its key, and whether it stands beside that. A line of its own is the next key's."""
    code = [0] * (text.count("\n") + 2)  # the column at which each line's YAML ends
    for token in yaml.scan(text):
        start, end = token.start_mark, token.end_mark
        if end.index > start.index:
            code[start.line : end.line + 1] = [len(text)] * (end.line - start.line) + [end.column]
    starts = {line: keys for keys, line in reversed(list(_keys(yaml.compose(text))))}
    for number, line in enumerate(text.split("\n")):
        if (at := line.find("#", code[number])) >= 0:
            earlier, later = [n for n in starts if n <= number], [n for n in starts if n > number]
            nearest = max(earlier, default=None) if code[number] else min(later, default=None)
            yield starts.get(nearest, ()), line[at:].rstrip(), nearest == number  # type: ignore[arg-type]


def _with_comments(text: str, own: list[tuple[Keys, str, bool]]) -> str:
    """One whose key is gone goes above the nearest block that is left."""
    lines, places = text.rstrip("\n").split("\n"), dict(_keys(yaml.compose(text)))
    shipped = {keys: comment for keys, comment, beside in comments(text) if beside}
    above: list[list[str]] = [[] for _ in range(len(lines) + 1)]
    for keys, comment, beside in own:
        if beside and keys in places:
            code = lines[places[keys]].removesuffix(shipped.get(keys, "")).rstrip()
            lines[places[keys]] = f"{code}  {comment}"
            continue
        while keys and keys not in places:
            keys = keys[:-1]
        above[places.get(keys, -1)].append("  " * len(keys[1:]) + comment)
    return "\n".join(x for own, line in zip(above, [*lines, ""], strict=True) for x in (*own, line))
