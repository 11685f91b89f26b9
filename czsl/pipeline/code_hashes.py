"""Hashes of code, by which DVC learns that a stage's result may have changed.

A hash covers some modules and all that they import from czsl or from the project. It leaves out
what cannot change a result: comments, docstrings, layout, the text of messages, and the modules in
`NO_EFFECT`. A module that is imported by a computed name is not found.
"""

import ast
from collections import deque
from collections.abc import Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from czsl.config import method_files, paths
from czsl.errors import CzslError
from czsl.formats.artifacts import fingerprint

ROOT = Path(__file__).parent.parent.parent  # a clone, or where the library is installed
PACKAGES = ("czsl", "stages")
DATA_SUFFIXES = (".j2", ".css", ".js", ".csv", ".json")
MESSAGE_FUNCTIONS = {"CzslError", "warn", "print", "memory_advice"}
# These only check, report, or decide where the work runs. Their imports are not followed either.
NO_EFFECT = {
    "czsl",  # its version
    "czsl.backbones.load_errors",
    "czsl.compute.devices",
    "czsl.compute.error_handling",
    "czsl.compute.processes",
    "czsl.compute.slurm",
    "czsl.compute.startup",
    "czsl.config.method_files",
    "czsl.config.paths",
    "czsl.config.schema",
    "czsl.errors",
    "czsl.formats.params_file",
    "czsl.pipeline.code_hashes",
    "czsl.pipeline.external_inputs",
    "czsl.pipeline.launcher",
    "czsl.pipeline.preflight",
    "czsl.pipeline.scratch",
    "czsl.pipeline.stage_config",
    "czsl.projects",
    "czsl.projects.provenance",
    "stages",
}


class CodeHasher:
    """Hashes modules as they are when it first reads them, and reads each only once."""

    def __init__(self, root: Path = ROOT) -> None:
        self._root = root
        self._project = paths.project_of(Path())
        self._own_methods = method_files.project_folders()
        self._module = cache(self._read_module)
        self._listing = cache(lambda folder: {entry.name for entry in folder.glob("*")})
        self._data_files = cache(self._hash_data_files)

    def of_modules(self, *modules: str, within: tuple[str, ...] = ("",)) -> str:
        """Return one hash of the code of the modules and of all that they import, recursively.

        Only modules of czsl or the user's project count, and only if their name starts with a
        prefix in `within`. Data files beside them, such as templates, are hashed too.
        """
        contents = self.closure(list(modules), within)
        for folder in {file.parent for file in contents}:
            contents |= self._data_files(folder)
        return fingerprint(sorted((file.name, content) for file, content in contents.items()))

    def of_stage(self, stage: str, method: str | None = None) -> str:
        """Return a hash of the code that a DVC stage imports, including `method`'s if given."""
        return self.of_modules(f"stages.{stage}", *([f"czsl.methods.{method}"] if method else []))

    def of_pipeline(
        self, methods: list[str], refit: list[str]
    ) -> dict[tuple[str, str | None], str]:
        """Return the code hash of every DVC stage but `fingerprint`, keyed by (stage, method).

        The method is None for a stage that all methods share. `refit` lists the methods that are
        also trained on all labelled photos.
        """
        per_method = dict.fromkeys(("configure", "train", "evaluate"), methods)
        per_method["refit_train"] = refit
        stages = {file.stem for file in self._root.glob("stages/[!_.]*.py")} - {"fingerprint"}
        return {
            (stage, method): self.of_stage(stage, method)
            for stage in sorted(stages)
            for method in per_method.get(stage, [None])
        }

    def closure(self, modules: list[str], within: tuple[str, ...] = ("",)) -> dict[Path, str]:
        """Return {file: hash of its code} for the modules and all that they import, recursively.

        It skips third-party modules, those in `NO_EFFECT`, which cannot change a result, and those
        whose name starts with no prefix in `within`.
        """
        contents = {}
        visited = set(NO_EFFECT)
        pending = list(modules)
        while pending:
            name = pending.pop()
            if name not in visited and name.startswith(within):
                visited.add(name)
                for file, content, imports in self._module(name):
                    contents[file] = content
                    pending += filter(None, [name.rpartition(".")[0], *imports])
        return contents

    def _read_module(self, module: str) -> list[tuple[Path, str, list[str]]]:
        """Return (path, code hash, imported names) for each file that defines the module.

        The list is empty unless the module belongs to czsl or to the user's project.
        """
        *parents, last = module.split(".")
        if module.partition(".")[0] in PACKAGES:
            folders = [self._root.joinpath(*parents)]
            if parents[:2] == ["czsl", "methods"]:
                folders += [folder.joinpath(*parents[2:]) for folder in self._own_methods]
        else:
            folders = [self._project.joinpath(*parents)] if self._project else []
        # By the listing, because `from methods import Method` must not find method.py on macOS.
        files = []
        for folder in folders:
            if f"{last}.py" in self._listing(folder):
                files.append((folder / f"{last}.py", ".".join(parents)))
            if last in self._listing(folder) and "__init__.py" in self._listing(folder / last):
                files.append((folder / last / "__init__.py", module))
        return [(file, *_parse(file.read_bytes(), file, package)) for file, package in files]

    def _hash_data_files(self, folder: Path) -> dict[Path, str]:
        """Return {file: hash} for the data files, such as templates and CSVs, in `folder`.

        The root folder of the user's project gives an empty dict.
        """
        if folder == self._project:
            return {}
        files = (folder / name for name in self._listing(folder) if not name.startswith("."))
        return {file: fingerprint(file) for file in files if file.suffix in DATA_SUFFIXES}


@cache
def _parse(source: bytes, file: Path, package: str) -> tuple[str, list[str]]:
    """Return a hash of a module's Python source, and the absolute names that it imports.

    The hash ignores comments, docstrings, layout and the wording of messages to the user.
    """
    try:
        tree = ast.parse(source)
    except SyntaxError as error:
        raise CzslError(f"{file}, line {error.lineno}, is not valid Python: {error.msg}") from None
    imports = []
    for node in _statements(tree):
        match node:
            case ast.Import():
                imports += [alias.name for alias in node.names]
            case ast.ImportFrom():
                origin = resolve_name("." * node.level + (node.module or ""), package)
                imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
            case ast.Module() | ast.ClassDef() | ast.FunctionDef():
                node.body = [line for line in node.body if not _is_docstring(line)]
        if message := _message_in(node):
            _erase_text(message)
    return fingerprint(ast.unparse(tree)), imports


def _statements(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield what `ast.walk` does, but without the expressions, which are most of a tree."""
    pending = deque([tree])
    while pending:
        node = pending.popleft()
        pending.extend(n for n in ast.iter_child_nodes(node) if not isinstance(n, ast.expr))
        yield node


def _is_docstring(line: ast.stmt) -> bool:
    """Return whether the statement is a bare constant, which does nothing."""
    return isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant)


def _message_in(node: ast.AST) -> ast.expr | None:
    """Return the part of a statement that builds a message for the user, or None.

    That is a raised exception, an assert's message, a value assigned to a name ending in "advice",
    or a call such as `print` or `warn`.
    """
    match node:
        case ast.Raise(exc=message) | ast.Assert(msg=message):
            return message
        case ast.Assign(targets=[ast.Name(id=name)]) if name.lower().endswith("advice"):
            return node.value
        case (
            ast.Expr(value=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) as call)
            | ast.Return(value=ast.Call(func=ast.Name(id=name)) as call)
            | ast.withitem(
                context_expr=ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) as call
            )
        ) if name in MESSAGE_FUNCTIONS:
            return call
    return None


def _erase_text(message: ast.expr) -> None:
    """Replace every string literal in the expression with "", in place.

    A hash of the code then ignores a message's wording. Any other code in the expression stays,
    since it may have side effects.
    """
    for node in ast.walk(message):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = ""
