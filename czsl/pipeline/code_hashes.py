"""The one answer to "has the code changed?": a hash of some modules and all that they import.

Comments, docstrings and layout are no part of it. A module that is imported by a computed name
is not found, and must be named here, as methods are.
"""

import ast
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from czsl.config import method_files
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint

ROOT = Path(__file__).parent.parent.parent  # a clone, or where the library is installed
DATA = (".j2", ".css", ".js", ".csv", ".json")
METHOD_STAGES = ("train", "evaluate")


def of(*modules: str, within: tuple[str, ...] = ("czsl", "stages"), root: Path = ROOT) -> str:
    """Templates and tables beside the modules count too, as bytes."""
    meanings = closure(list(modules), within, root)
    beside = {file for folder in {f.parent for f in meanings} for file in folder.glob("[!.]*")}
    meanings |= {file: fingerprint(file) for file in beside if file.suffix in DATA}
    return fingerprint(sorted((file.parent.name, file.name, x) for file, x in meanings.items()))


def stage(name: str, method: str | None = None, root: Path = ROOT) -> str:
    return of(f"stages.{name}", *([f"czsl.methods.{method}"] if method else []), root=root)


def stages(methods: Iterable[str], root: Path = ROOT) -> dict[str, str]:
    """The hash of every stage, under names such as `split` and `train/cofad`."""
    names = sorted({file.stem for file in root.glob("stages/[!_.]*.py")}.difference(METHOD_STAGES))
    own = {f"{name}/{m}": stage(name, m, root) for m in methods for name in METHOD_STAGES}
    return {name: stage(name, root=root) for name in names} | own


def closure(modules: list[str], within: tuple[str, ...], root: Path) -> dict[Path, str]:
    """The meaning of each file that importing the modules runs, in the packages `within`."""
    found, tried, todo = {}, set(), list(modules)
    while todo:
        if not (name := todo.pop()).startswith(within) or name in tried:
            continue
        tried.add(name)
        package, _, last = name.rpartition(".")
        folders = [root.joinpath(*package.split("."))]
        folders += method_files.own_folders() if package == "czsl.methods" else []
        for place in (folder / last for folder in folders):
            file = place / "__init__.py" if place.is_dir() else place.with_suffix(".py")
            # The listing, because `from methods import Method` must not find method.py on macOS.
            if file.is_file() and file in file.parent.iterdir():
                own = name if place.is_dir() else package
                found[file], imports = _read(file.read_bytes(), file, own)
                todo += [package, *imports]
    return found


@cache
def _read(source: bytes, file: Path, package: str) -> tuple[str, list[str]]:
    """A module's code in a standard form, and the names that it imports."""
    try:
        tree, imports = ast.parse(source), []
    except SyntaxError as error:
        raise CzslError(f"{file}, line {error.lineno}, is not valid Python: {error.msg}") from None
    for node in _statements(tree):
        match node:
            case ast.Import():
                imports += [alias.name for alias in node.names]
            case ast.ImportFrom():
                origin = resolve_name("." * node.level + (node.module or ""), package)
                imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
            case ast.Module() | ast.ClassDef() | ast.FunctionDef():
                node.body = [line for line in node.body if not _is_constant(line)]
    return ast.unparse(tree), imports


def _statements(tree: ast.AST) -> Iterator[ast.AST]:
    """As `ast.walk`, without the expressions, which are most of a tree."""
    todo = deque([tree])
    while todo:
        node = todo.popleft()
        todo.extend(n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.expr))
        yield node


def _is_constant(line: ast.stmt) -> bool:
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)
