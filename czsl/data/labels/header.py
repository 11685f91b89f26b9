"""Which column of a table holds what, and what to type when its names do not say."""

import re
import shlex
from pathlib import Path

from czsl.config.params import Columns, Incomplete
from czsl.data.labels.locator import Locator
from czsl.errors import CzslError, join_words, warn

SYNONYMS = {
    "image": "img path file filename filepath imagepath imagefile imagename photo "
    "imageurl imagelink imagesrc image1",
    "attribute": "attr state",
    "object": "obj",
    "split": "set subset partition",
    "group": "groupid",
}
# Parts of names, the likeliest first. They only fill in the mapping that a refusal suggests.
HINTS = {
    "attribute": "colour color material pattern fabric finish condition brand",
    "object": "type subcategory category class kind article product item label",
}
PRODUCT = re.compile(
    "(parent|variant|product|item)?(sku|asin|handle)(id|code|no|number)?|mpn|ean|gtin|upc|barcode|"
    "p?id|parent|style|product|model|"
    "(prod|product|style|item|article|model|parent|listing)(group)?(id|code|no|nr|number|ref)"
)
VAGUE = ("style", "handle", "product", "model")  # which may hold kinds, such as casual and formal


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower()).removesuffix("s")


def candidates(cells: list[str], columns: Columns) -> dict[str, list[int]]:
    """Where each column may be. A mapped name wins over its own, and its own over a synonym."""
    keys = list(map(_key, cells))
    mapped = {
        role: [i for i, cell in enumerate(cells) if cell == name]
        or [i for i, key in enumerate(keys) if key and key == _key(name)]
        for role, name in columns.named().items()
    }
    if cells[: len(SYNONYMS)] == list(SYNONYMS):  # split.csv, in place of the table that was mapped
        mapped = {role: at for role, at in mapped.items() if at or role in columns.tags}
    free = [(i, key) for i, key in enumerate(keys) if not any(i in at for at in mapped.values())]
    return {
        role: [i for i, key in free if key == role]
        or [i for i, key in free if key in SYNONYMS[role].split()]
        for role in columns.roles
    } | mapped


def lacking(cells: list[str], columns: Columns) -> list[str]:
    found = candidates(cells, columns)
    optional = columns.tags if isinstance(columns, Incomplete) else []
    needed = dict.fromkeys([*columns.required, *columns.named()])
    return [role for role in needed if not (found.get(role) or role in optional)]


def more_images(header: list[str], places: dict[str, int]) -> list[int]:
    """The columns of a product's other shots, such as `Image 2` or `additional_image_link`."""
    first = re.escape(_key(header[places["image"]]).removesuffix("1").removeprefix("main"))
    others = re.compile(rf"(additional|other|extra){first}\d*|{first}\d+")
    return [
        i
        for i, name in enumerate(header)
        if others.fullmatch(_key(name)) and i not in places.values()
    ]


def ids(header: list[str], places: dict[str, int]) -> list[int]:
    """The columns by which a user may know a row."""
    found = [i for i, name in enumerate(header) if PRODUCT.fullmatch(_key(name))]
    return [i for i in found if i == places.get("group") or _key(header[i]) not in VAGUE]


def places(
    table: Path, header: list[str], columns: Columns, rows: list[list[str]], folder: Path
) -> dict[str, int]:
    """The index of each column that the table has. `rows` are its first."""
    found = candidates(header, columns)
    for role, at in found.items():
        if len(at) > 1:
            rivals = " and ".join(repr(header[i]) for i in at)
            raise CzslError(
                f"{table}: {rivals} could each be the {role} column. Rename one, or choose it:"
                + _to_type(folder, columns, {role: header[at[0]]})
            )
    chosen = {role: at[0] for role, at in found.items() if at}
    own = [chosen[role] for role in (*Columns.required, *columns.tags) if role in chosen]
    if len(set(own)) < len(own):
        raise CzslError(
            "The image, the attribute, the object and each tag need a column of their own."
        )
    if "object" not in columns.roles:
        return chosen
    unread = [name for i, name in enumerate(header) if i not in chosen.values()]
    if (
        _key(taken := header[chosen.get("attribute", chosen["image"])]) == "state"
        and not columns.attribute
    ):
        for name in [name for name in unread if _key(name) in HINTS["attribute"].split()][:1]:
            warn(
                f"The column {taken!r} is read as the attribute. If {name!r} is meant, say so:"
                + _to_type(folder, columns, {"attribute": name})
            )
    if "group" not in chosen:
        free = (i for i in range(len(header)) if i not in chosen.values())
        objects = _column(rows, chosen.get("object", len(header)))
        ids = [i for i in free if _names_products(header[i], _column(rows, i), objects)]
        if len(ids) > 1:
            raise CzslError(
                f"{table}: {join_words(repr(header[i]) for i in ids)} could each name the product, "
                "whose photos must stay in one split. Choose the one that all of them share:"
                + _to_type(folder, columns, {"group": header[ids[0]]})
            )
        if ids:
            chosen["group"] = ids[0]
            warn(
                f"The column {header[ids[0]]!r} is the group, so rows that share its value stay in "
                "one split. If it names no product, rename it."
            )
    return chosen


def _column(rows: list[list[str]], index: int) -> list[str]:
    return ["".join(row[index : index + 1]) for row in rows]


def _names_products(name: str, cells: list[str], objects: list[str]) -> bool:
    key, filled = _key(name), [cell for cell in cells if cell]
    if not (filled and PRODUCT.fullmatch(key)):
        return False
    kinds = len(set(filled))
    if key == "id" and kinds == len(filled):  # a row's own number
        return False
    codes_for_objects = kinds == len(set(objects)) == len(set(zip(cells, objects, strict=True))) > 1
    return kinds**2 > len(filled) or not (codes_for_objects or key in (*VAGUE, "id"))


def refusal(table: Path, rows: list[list[str]], columns: Columns, locate: Locator) -> str:
    """For a table whose first `rows` have no header that fits."""
    wanted = f"column{'s' * bool(columns.required[1:])} {join_words(columns.required)}"
    start = f"{table} has no header with the {wanted}"
    filled = [sum(map(bool, row)) for row in rows]
    if max(filled, default=0) < 2:
        return f"{start}. It needs a first line such as `image,attribute,object,split`."
    # Titles above the header have few cells, and a row below it may have a stray one.
    first = next(i for i, count in enumerate(filled) if count >= min(3, max(filled)))
    header, body = rows[first], rows[first + 1 :]
    missing, guesses = lacking(header, columns), dict[str, str]()
    names = f"Its columns are {', '.join(repr(name) for name in header if name)}."
    if absent_tags := [repr(role) for role in missing if role in columns.tags]:
        return f"{table} has no column for the tag {join_words(absent_tags, 'or')}. {names}"
    read = {i for at in candidates(header, columns).values() for i in at}
    for role in missing:
        free = [(i, n) for i, n in enumerate(header) if n and i not in read]
        if role == "image":
            fits = [
                i for i, _ in free if any(locate.exists(row[i]) for row in body if i < len(row))
            ]
        else:
            fits = [i for hint in HINTS.get(role, "").split() for i, n in free if hint in _key(n)]
            fits = [i for i in fits if not PRODUCT.fullmatch(_key(header[i]))]
        guesses[role] = header[fits[0]] if fits else "COLUMN"
        read.update(fits[:1])
    absent = (f"{r} ({name!r})" if (name := getattr(columns, r)) else r for r in missing)
    return (
        f"{start if set(missing) & set(columns.required) else f'{table} lacks a column'}. "
        f"{names} Say which one holds the {' and the '.join(absent)}, for example:"
        + _to_type(locate.folder, columns, guesses)
    )


def _to_type(folder: Path, columns: Columns, changes: dict[str, str]) -> str:
    mapping = (columns.model_dump(exclude_none=True, exclude={"tags"}) | changes).items()
    check = ["czsl", "check", str(folder)]
    run = ["dvc", "exp", "run", "-S", "dataset=custom"]
    run += ["-S", f"datasets.custom.source={_for_dvc(str(folder.absolute()))}"]
    for role, name in mapping:
        check += ["--column", f"{role}={name}"]
        run += ["-S", f"datasets.custom.columns.{role}={_for_dvc(name)}"]
    if columns.tags:
        check += ["--column", f"tags={','.join(columns.tags)}"]
        run += ["-S", f"datasets.custom.columns.tags=[{','.join(map(_for_dvc, columns.tags))}]"]
    if "object" not in columns.roles:
        return f" {shlex.join(check[3:])}"
    return f"\n  {shlex.join(check)}\n  {shlex.join(run)}"


def _for_dvc(text: str) -> str:
    """`-S` has a syntax of its own, inside the shell's."""
    keyword = text.lower() in ("null", "true", "false", "nan", "inf")
    plain = re.fullmatch(r"[A-Za-z/][\w/.-]*", text, re.ASCII) and not keyword
    return text if plain else '"{}"'.format(text.replace('"', r"\""))
