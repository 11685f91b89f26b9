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
    "czsl.projects.provenance",
    "stages",
}


def of_modules(*modules: str, within: tuple[str, ...] = (), root: Path = ROOT) -> str:
    """Return a hash of the modules and their imports, or of those imports `within` some packages.

    Templates and tables beside the modules count too, except in a project's top folder.
    """
    contents = closure(list(modules), within, root)
    folders = {file.parent for file in contents if not (file.parent / paths.PARAMS).exists()}
    beside = (file for folder in folders for file in folder.glob("[!.]*"))
    contents |= {file: fingerprint(file) for file in beside if file.suffix in DATA_SUFFIXES}
    return fingerprint(sorted((file.name, content) for file, content in contents.items()))


def of_stage(stage: str, method: str | None = None, root: Path = ROOT) -> str:
    """Return the hash of a stage's code, with that of its method if it has one."""
    modules = [f"stages.{stage}", *([f"czsl.methods.{method}"] if method else [])]
    return of_modules(*modules, root=root)


def of_pipeline(
    methods: list[str], refit: list[str], root: Path = ROOT
) -> dict[tuple[str, str | None], str]:
    """Return the hash of each stage after `fingerprint`, by its name and its method, if any."""
    per_method = {"configure": methods, "train": methods, "evaluate": methods, "refit_train": refit}
    stages = {file.stem for file in root.glob("stages/[!_.]*.py")} - {"fingerprint"}
    return {
        (stage, method): of_stage(stage, method, root)
        for stage in sorted(stages)
        for method in per_method.get(stage, [None])
    }


def closure(modules: list[str], within: tuple[str, ...], root: Path) -> dict[Path, str]:
    """Return the normalised code of each file that importing the modules runs."""
    project = paths.project_of(Path())
    contents, visited, pending = {}, set(NO_EFFECT), list(modules)
    while pending:
        name = pending.pop()
        if name in visited or not name.startswith(within or ""):
            continue
        visited.add(name)
        for file in _source_files(name, root, project):
            parent = name.rpartition(".")[0]
            package = name if file.name == "__init__.py" else parent
            contents[file], imports = _parse(file.read_bytes(), file, package)
            pending += filter(None, [parent, *imports])
    return contents


def _source_files(module: str, root: Path, project: Path | None) -> Iterator[Path]:
    """Yield the files that define a module of czsl's or of the project's, and none for others."""
    *parents, last = module.split(".")
    if module.partition(".")[0] in PACKAGES:
        folders = [root.joinpath(*parents)]
        if parents[:2] == ["czsl", "methods"]:
            folders += [folder.joinpath(*parents[2:]) for folder in method_files.project_folders()]
    else:
        folders = [project.joinpath(*parents)] if project else []
    for folder in folders:
        for file in (folder / last / "__init__.py", folder / f"{last}.py"):
            # The listing, because `from methods import Method` must not find method.py on macOS.
            if file.is_file() and file in file.parent.iterdir():
                yield file


@cache
def _parse(source: bytes, file: Path, package: str) -> tuple[str, list[str]]:
    """Return a module's code without what cannot change a result, and the names that it imports."""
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
    return ast.unparse(tree), imports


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
    """Return the statement's expression that only words a message for the user, if it has one."""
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
    """Empty the literal text in the expression. Any code in it stays, as it may have effects."""
    for node in ast.walk(message):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = ""
