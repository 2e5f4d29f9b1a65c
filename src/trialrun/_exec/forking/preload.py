"""Choosing the libraries that the fork server imports for a script.

A wrong choice costs only time, since each trial checks what it was given (`preload_check`).
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from trialrun._exec.targets.target import FunctionTarget, Target
from trialrun._flags.scan.modules import imported_files, project_modules

# Slow to import, and known to compute nothing and to start no thread that a forked child needs.
LIBRARIES = (
    *("numpy", "scipy", "pandas", "sklearn", "matplotlib", "xgboost", "lightgbm", "jax", "torch"),
    *("torchvision", "tensorflow", "keras", "lightning", "pytorch_lightning", "transformers"),
)
DYNAMO = "torch._dynamo"  # each trial's first optimiser would import it, for seconds


def modules_for(target: Target, in_functions: bool) -> list[str]:
    """The modules in the order of their import, each after its parents.

    With `in_functions`, those that the script imports only inside a function come last.
    """
    later: list[str] = []
    if isinstance(target, FunctionTarget):  # it may well use what its caller has imported
        names = [name for name in LIBRARIES if name in sys.modules]
    elif target.kind == "script":
        folders = [target.path.parent, target.cwd]
        trees = project_modules(target.path, folders)
        names = list(_imported(target.path, trees, folders, set(), in_functions=False))
        if in_functions:
            later = list(_imported(target.path, trees, folders, set(), in_functions=True))
    else:  # another process imports what it needs
        return []
    return list(dict.fromkeys([*_slow_ones(names), *_slow_ones(later)]))


def _slow_ones(names: list[str]) -> list[str]:
    modules = [each for name in names for each in with_parents(name)]
    modules = [name for name in modules if name.partition(".")[0] in LIBRARIES]
    if "torch" in modules:
        modules.append(DYNAMO)
    return modules


def with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]


def _imported(
    path: Path,
    trees: dict[Path, ast.Module | None],
    folders: list[Path],
    seen: set[Path],
    in_functions: bool,
) -> Iterator[str]:
    """The names that a file imports, and that the project's files which it imports do."""
    seen.add(path)
    for node in _statements(trees.get(path) or ast.Module([], []), in_functions):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif node.module and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        for other in imported_files(node, path, folders):
            if other in trees and other not in seen:
                yield from _imported(other, trees, folders, seen, in_functions)


def _statements(node: ast.AST, in_functions: bool) -> Iterator[ast.Import | ast.ImportFrom]:
    for child in ast.iter_child_nodes(node):
        is_function = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef)
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child
        elif not isinstance(child, ast.expr) and (in_functions or not is_function):
            yield from _statements(child, in_functions)
