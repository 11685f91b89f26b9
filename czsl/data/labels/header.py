"""This module decides which column of a table has which role, and says what to type if unclear.

A role is the image, the attribute, the object, the split, the group or one of the tags.
"""

import re
import shlex
from pathlib import Path

from czsl.config.params import Columns, PartialColumns
from czsl.data.labels import unfit_labels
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
# Parts of names, the likeliest first. They are used only to suggest a mapping in a message.
HINTS = {
    "attribute": "colour color material pattern fabric finish condition brand",
    "object": "type subcategory category class kind article product item label",
}
PRODUCT_ID_NAME = re.compile(
    "(parent|variant|product|item)?(sku|asin|handle)(id|code|no|number)?|mpn|ean|gtin|upc|barcode|"
    "p?id|parent|style|product|model|"
    "(prod|product|style|item|article|model|parent|listing)(group)?(id|code|no|nr|number|ref)"
)
# A column with one of these names may hold kinds, such as casual and formal, instead of ids.
VAGUE_ID_NAMES = ("style", "handle", "product", "model")


def _normalize(name: str) -> str:
    """Return a column's name in lower case, without spaces, punctuation or a final s."""
    return re.sub(r"[\W_]", "", name.lower()).removesuffix("s")


def candidate_columns(header: list[str], columns: Columns) -> dict[str, list[int]]:
    """Return the indices of the columns in a table's header that could fill each role.

    A role is what a column holds: the image, attribute, object, split, group or an extra label. A
    column name that the user has set in `columns` wins over the role's own name, which wins over a
    synonym such as `img`.
    """
    keys = list(map(_normalize, header))
    mapped = {}
    for role, name in columns.named().items():
        exact = [i for i, cell in enumerate(header) if cell == name]
        mapped[role] = exact or [i for i, key in enumerate(keys) if key and key == _normalize(name)]
    # czsl's own split.csv may have replaced the table for which the mapping was made.
    if header[: len(SYNONYMS)] == list(SYNONYMS):
        mapped = {
            role: indices for role, indices in mapped.items() if indices or role in columns.tags
        }
    taken = {index for indices in mapped.values() for index in indices}
    unmapped = [(i, key) for i, key in enumerate(keys) if i not in taken]
    by_name = {}
    for role in columns.roles:
        exact = [i for i, key in unmapped if key == role]
        by_name[role] = exact or [i for i, key in unmapped if key in SYNONYMS[role].split()]
    return by_name | mapped


def missing_roles(header: list[str], columns: Columns) -> list[str]:
    """Return the kinds of column, such as "image" or "object", that a table's header lacks.

    Only those count that are required, or that the user has named in `columns`. With
    PartialColumns, extra label columns such as gender may be absent.
    """
    candidates = candidate_columns(header, columns)
    optional = columns.tags if isinstance(columns, PartialColumns) else []
    needed = dict.fromkeys([*columns.required, *columns.named()])
    return [role for role in needed if not (candidates.get(role) or role in optional)]


def extra_image_columns(header: list[str], role_columns: dict[str, int]) -> list[int]:
    """Return the indices of a table's columns for further photos, such as `Image 2`.

    They are recognised by names that extend the main image column's, as `additional_image` does.
    `role_columns` has the index of each column already in use, such as "image"; none is returned.
    """
    image_name = _normalize(header[role_columns["image"]])
    stem = re.escape(image_name.removesuffix("1").removeprefix("main"))
    extra_name = re.compile(rf"(additional|other|extra){stem}\d*|{stem}\d+")
    return [
        i
        for i, name in enumerate(header)
        if extra_name.fullmatch(_normalize(name)) and i not in role_columns.values()
    ]


def id_columns(header: list[str], role_columns: dict[str, int]) -> list[int]:
    """Return the indices of a table's columns whose names suggest an id, such as a SKU.

    A user may recognise a row by such an id. A vague name such as `style` counts only if
    `role_columns` has that column as the "group", the id shared by the photos of one item.
    """
    return [
        i
        for i, key in enumerate(map(_normalize, header))
        if PRODUCT_ID_NAME.fullmatch(key)
        and (i == role_columns.get("group") or key not in VAGUE_ID_NAMES)
    ]


def assign_roles(
    table: Path, header: list[str], columns: Columns, sample_rows: list[list[str]], folder: Path
) -> dict[str, int]:
    """Decide which column of a table holds the image, attribute, object, split, group and extras.

    Return the column index by role, for the roles that the table has, and raise if one is
    ambiguous. The group is an id shared by the photos of one item. If no column is named as the
    group, one that seems to hold such ids in `sample_rows` is taken, with a warning.
    """
    candidates = candidate_columns(header, columns)
    for role, indices in candidates.items():
        if len(indices) > 1:
            raise CzslError(
                f"{table}: {' and '.join(repr(header[i]) for i in indices)} could each be the "
                f"{role} column. Rename one, or choose it:"
                + example_commands(folder, columns, {role: header[indices[0]]})
            )
    chosen = {role: indices[0] for role, indices in candidates.items() if indices}
    exclusive = [chosen[role] for role in (*Columns.required, *columns.tags) if role in chosen]
    if len(set(exclusive)) < len(exclusive):
        raise CzslError(
            "The image, the attribute, the object and each tag need a column of their own."
        )
    if "object" not in columns.roles:
        return chosen
    unread = [i for i in range(len(header)) if i not in chosen.values()]

    values = {i: _column_values(sample_rows, i) for i in range(len(header))}
    ids = [i for i, key in enumerate(map(_normalize, header)) if PRODUCT_ID_NAME.fullmatch(key)]
    unfit_labels.check(table, header, values, chosen, ids)

    # In a shop's export, `state` often means a status or a place.
    attribute_name = header[chosen.get("attribute", chosen["image"])]
    if _normalize(attribute_name) == "state" and not columns.attribute:
        hints = HINTS["attribute"].split()
        hinted = [header[i] for i in unread if any(x in header[i].lower() for x in hints)]
        rivals = hinted or [header[i] for i in unread if unfit_labels.could_be_labels(values[i])]
        if rivals:
            raise CzslError(
                f"{table}: {join_words(map(repr, [attribute_name, *rivals]))} could each be the "
                "attribute column. Say which is meant, for example:"
                + example_commands(
                    folder, columns, {"attribute": hinted[0] if hinted else "COLUMN"}
                )
            )
    if "group" not in chosen:
        objects = _column_values(sample_rows, chosen.get("object", len(header)))
        ids = [i for i in unread if _holds_product_ids(header[i], values[i], objects)]
        if len(ids) > 1:
            raise CzslError(
                f"{table}: {join_words(repr(header[i]) for i in ids)} could each name the product, "
                "whose photos must stay in one split. Choose the one that all of them share:"
                + example_commands(folder, columns, {"group": header[ids[0]]})
            )
        if ids:
            chosen["group"] = ids[0]
        filled = list(filter(None, values[ids[0]])) if ids else []
        if len(set(filled)) < len(filled):
            warn(
                f"The column {header[ids[0]]!r} is the group, so rows that share its value stay in "
                "one split. If it names no product, rename it."
            )
    return chosen


def _column_values(rows: list[list[str]], index: int) -> list[str]:
    """Return one column's cells, with an empty one for each row that is too short."""
    return [row[index] if index < len(row) else "" for row in rows]


def _holds_product_ids(name: str, cells: list[str], objects: list[str]) -> bool:
    """Return whether a table column's name and cells suggest ids of the items shown, such as SKUs.

    A column `id` whose values all differ only numbers the rows, and does not count. Nor does a
    column with few distinct values, if it has a vague name such as `style`, or if its values
    correspond one to one with `objects`, the rows' object labels.
    """
    key = _normalize(name)
    filled = [cell for cell in cells if cell]
    if not (filled and PRODUCT_ID_NAME.fullmatch(key)):
        return False
    distinct = len(set(filled))
    if key == "id" and distinct == len(filled):
        return False
    if distinct**2 > len(filled):
        return True
    combinations = len(set(zip(cells, objects, strict=True)))
    is_object_code = distinct > 1 and distinct == len(set(objects)) == combinations
    return not is_object_code and key not in (*VAGUE_ID_NAMES, "id")


def guess_columns(
    header: list[str], body: list[list[str]], roles: list[str], columns: Columns, locator: Locator
) -> dict[str, str]:
    """Guess which unassigned column of a table holds each of `roles`, such as "attribute".

    Return a column name by role, or "COLUMN" where none fits, to suggest in an error message. The
    image column is one whose cells in `body` name existing images. The others are guessed from
    their names, such as `colour` for the attribute.
    """
    taken = {i for indices in candidate_columns(header, columns).values() for i in indices}
    guesses = {}
    for role in roles:
        free = {i: _normalize(name) for i, name in enumerate(header) if name and i not in taken}
        if role == "image":
            fitting = [
                i for i in free if any(locator.exists(row[i]) for row in body if i < len(row))
            ]
        else:
            fitting = [
                i
                for hint in HINTS.get(role, "").split()
                for i, key in free.items()
                if hint in key and not PRODUCT_ID_NAME.fullmatch(key)
            ]
        guesses[role] = header[fitting[0]] if fitting else "COLUMN"
        taken.update(fitting[:1])
    return guesses


def example_commands(folder: Path, columns: Columns, changes: dict[str, str]) -> str:
    """Return `czsl check` and `dvc exp run` command lines to suggest in a message to the user.

    They read `folder` with the table column names in `columns`, updated by `changes`, such as
    {"attribute": "Colour"}. For a table that needs no labels, as when predicting, return only the
    `--column` options.
    """
    mapping = columns.model_dump(exclude_none=True, exclude={"tags"}) | changes
    options = []
    run = ["dvc", "exp", "run", "-S", "dataset=custom"]
    run += ["-S", f"datasets.custom.source={_quote_for_dvc(str(folder.absolute()))}"]
    for role, name in mapping.items():
        options += ["--column", f"{role}={name}"]
        run += ["-S", f"datasets.custom.columns.{role}={_quote_for_dvc(name)}"]
    if columns.tags:
        options += ["--column", f"tags={','.join(columns.tags)}"]
        quoted_tags = ",".join(map(_quote_for_dvc, columns.tags))
        run += ["-S", f"datasets.custom.columns.tags=[{quoted_tags}]"]
    if "object" not in columns.roles:
        return f" {shlex.join(options)}"
    check = ["czsl", "check", str(folder), *options]
    return f"\n  {shlex.join(check)}\n  {shlex.join(run)}"


def _quote_for_dvc(text: str) -> str:
    """Quote a value where needed for `dvc exp run -S`, whose syntax applies after the shell's."""
    is_keyword = text.lower() in ("null", "true", "false", "nan", "inf")
    if re.fullmatch(r"[A-Za-z/][\w/.-]*", text, re.ASCII) and not is_keyword:
        return text
    escaped = text.replace('"', r"\"")
    return f'"{escaped}"'
