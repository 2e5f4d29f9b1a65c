"""Reading a script and the project's modules that it imports, without running any of them."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType

from trialrun._flags.scan.constants import is_main_guard
from trialrun._flags.scan.parsing import parse_code

MAX_MODULES = 300
_NOT_THE_PROJECTS = (os.path.dirname(os.__file__), str(Path(__file__).parents[2]), "<")

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def is_installed(path: str | Path) -> bool:
    """Whether `path` belongs to Python or to a package, rather than to the user's project."""
    text = str(path)
    return "site-packages" in text or "dist-packages" in text or text.startswith(_NOT_THE_PROJECTS)


def is_the_users_code(file: str) -> bool:
    """For a code object's file name, which may be that of a notebook's cell."""
    return not is_installed(file) or file.startswith("<ipython")


def frames_from(frame: FrameType | None) -> Iterator[FrameType]:
    """This one, and then its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def parse(path: Path) -> ast.Module | None:
    try:
        if path.suffix.lower() == ".ipynb":
            from trialrun._flags.files.notebook_cells import NotebookCells

            return NotebookCells(path).tree
        return parse_code(path.read_bytes(), str(path))
    except OSError:
        return None


def find_module(name: str, folders: Iterable[Path]) -> Path | None:
    for folder in folders:
        base = folder.joinpath(*name.split("."))
        for path in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if path.is_file():
                return path
    return None


def search_path(roots: Iterable[Path]) -> list[Path]:
    """These folders, and then those on Python's path that hold no installed packages."""
    extra = (Path(each) for each in sys.path if each and not is_installed(each))
    return list(dict.fromkeys([*roots, *extra]))


def project_modules(script: Path, roots: Iterable[Path]) -> dict[Path, ast.Module | None]:
    """Parse the script, then its project imports, dropping their `__main__` blocks."""
    folders = search_path(roots)
    trees: dict[Path, ast.Module | None] = {}
    queue = [script]
    while queue and len(trees) < MAX_MODULES:
        path = queue.pop(0)
        if path in trees:
            continue
        tree = trees[path] = parse(path)
        if tree is not None:
            if path != script:
                tree.body = [node for node in tree.body if not is_main_guard(node)]
            queue += filter(None, imported_files(tree, path, folders))
    return trees | dict.fromkeys(path for path in queue if path not in trees)


def imported_files(tree: ast.AST, path: Path, folders: list[Path]) -> Iterator[Path | None]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        names = [alias.name for alias in node.names]
        places = folders
        if isinstance(node, ast.ImportFrom):
            if node.module:
                names = [f"{node.module}.{name}" for name in names]
            if node.level:
                places = list(path.parents[node.level - 1 : node.level])
        for name in names:
            parts = name.split(".")
            if parts[0] != "trialrun":
                for count in range(1, len(parts) + 1):
                    yield find_module(".".join(parts[:count]), places)


def reachable(trees: Iterable[ast.Module]) -> Iterator[ast.AST]:
    """The nodes that may run: top-level code, and each definition that such code names."""
    definitions: dict[str, list[ast.AST]] = {}
    queue: list[ast.AST] = []
    for tree in trees:
        for statement in tree.body:
            if isinstance(statement, DEFINITIONS):
                definitions.setdefault(statement.name, []).append(statement)
            else:
                queue.append(statement)
    while queue:
        for node in ast.walk(queue.pop()):
            yield node
            match node:
                case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name, asname=str()):
                    queue += definitions.pop(name, [])


def blocks_of(statement: ast.stmt) -> list[list[ast.stmt]]:
    clauses = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [getattr(each, part, []) for each in clauses for part in ("body", "orelse", "finalbody")]
