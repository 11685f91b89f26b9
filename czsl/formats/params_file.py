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
    """Return whether params.yaml's `content` has an older `format_version` than this czsl's.

    Raise if the version is newer, or is not an integer. `path` names the file in the error.
    """
    version = content.get("format_version", 1)
    if type(version) is not int or version > FORMAT_VERSION:
        raise CzslError(
            f"{path}: format_version is {version!r}, and this czsl reads up to {FORMAT_VERSION}. "
            "Install a later czsl."
        )
    return version < FORMAT_VERSION


def lacks_keys(text: str, template: str) -> bool:
    """Return whether the YAML `text` lacks any key, at any depth, that the YAML `template` has.

    Keys inside the `backbones` section do not count.
    """
    present, expected = ({keys for keys, _ in _keys(yaml.compose(x))} for x in (text, template))
    return any(keys[0] != "backbones" or len(keys) == 1 for keys in expected - present)


def migrate(text: str, template: str, shipped: Collection[str], counts: Mapping[str, Any]) -> str:
    """Return the user's old params.yaml, `text`, rewritten in the layout of the new `template`.

    The user's values and comments are kept. `shipped` has the hashes of the comments that earlier
    releases wrote, which are dropped. `counts` has each benchmark's published split sizes, which
    were params in formats 1 and 2. Raise if the user has changed those.
    """
    from ruamel.yaml import YAML  # which keeps comments, and writes the file as DVC does

    editor = YAML()
    editor.preserve_quotes = True
    editor.width = 4096
    old = _plain(editor.load(text))
    new = editor.load(template)
    old.pop("needs_czsl", None)
    if old.pop("format_version", 1) < 3:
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
    for method in old["methods"]:  # DVC needs a block for each, even an empty one
        new.setdefault(method, {})
    written = io.StringIO()
    editor.dump(new, written)
    template_keys = {keys for keys, _ in _keys(yaml.compose(template))}
    shipped = {*shipped, *(fingerprint(comment) for _, comment, _ in comments(template))}
    users_comments = [
        (keys, comment, beside)
        for keys, comment, beside in comments(text)
        if fingerprint(comment) not in shipped or keys[:1] not in template_keys
    ]
    return _with_comments(written.getvalue(), users_comments)


def _plain(node: Any) -> Any:
    """Return ruamel's content as plain dicts and lists, without the comments attached to it."""
    if isinstance(node, dict):
        return {key: _plain(value) for key, value in node.items()}
    return list(map(_plain, node)) if isinstance(node, list) else node


def _overlay(new: Any, old: dict[str, Any]) -> None:
    """Merge the nested dict `old` into `new` in place. Where both have a value, `old`'s wins."""
    for key, value in old.items():
        if isinstance(new.get(key), dict) and isinstance(value, dict | None):
            _overlay(new[key], value or {})
        elif key not in new or new[key] != value:
            new[key] = value


def _keys(node: Any, above: Keys = ()) -> Iterator[tuple[Keys, int]]:
    """Yield the path of each key of a YAML document, with its line number."""
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        keys = (*above, str(key.value))
        yield keys, key.start_mark.line
        if value.start_mark.index > key.start_mark.index:  # and so is no alias
            yield from _keys(value, keys)


def comments(text: str) -> Iterator[tuple[Keys, str, bool]]:
    """Yield each comment of a YAML text, with its key and whether it stands on that key's line.

    A comment on a line of its own belongs to the next key.
    """
    code = [0] * (text.count("\n") + 2)  # the column at which each line's YAML ends
    for token in yaml.scan(text):
        start, end = token.start_mark, token.end_mark
        if end.index > start.index:
            code[start.line : end.line + 1] = [len(text)] * (end.line - start.line) + [end.column]
    starts = {line: keys for keys, line in reversed(list(_keys(yaml.compose(text))))}
    for number, line in enumerate(text.split("\n")):
        if (column := line.find("#", code[number])) >= 0:
            earlier, later = [n for n in starts if n <= number], [n for n in starts if n > number]
            nearest = max(earlier, default=None) if code[number] else min(later, default=None)
            yield starts.get(nearest, ()), line[column:].rstrip(), nearest == number  # type: ignore[arg-type]


def _with_comments(text: str, added: list[tuple[Keys, str, bool]]) -> str:
    """Return the YAML text with the `added` comments inserted.

    Each is (key path, comment, whether it goes on the key's line and not above it). If the key no
    longer exists, the comment goes above its nearest remaining parent, or else at the end.
    """
    lines = text.rstrip("\n").split("\n")
    places = dict(_keys(yaml.compose(text)))
    shipped = {keys: comment for keys, comment, beside in comments(text) if beside}
    above: list[list[str]] = [[] for _ in range(len(lines) + 1)]
    for keys, comment, beside in added:
        if beside and keys in places:
            code = lines[places[keys]].removesuffix(shipped.get(keys, "")).rstrip()
            lines[places[keys]] = f"{code}  {comment}"
            continue
        while keys and keys not in places:
            keys = keys[:-1]
        above[places.get(keys, -1)].append("  " * len(keys[1:]) + comment)
    rows = zip(above, [*lines, ""], strict=True)
    return "\n".join(x for before, line in rows for x in (*before, line))
