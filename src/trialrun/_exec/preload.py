"""Which libraries the fork server may import for a script, and when it must not."""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

from trialrun._exec.target import FunctionTarget, Target
from trialrun._flags.modules import find_module, imported_files, project_modules

# Slow to import, and known to compute nothing and to start no thread that a forked child needs.
LIBRARIES = (
    *("numpy", "scipy", "pandas", "sklearn", "matplotlib", "xgboost", "lightgbm", "jax", "torch"),
    *("torchvision", "tensorflow", "keras", "lightning", "pytorch_lightning", "transformers"),
)
_SETS_UP = (
    *("environ.update", "environ.setdefault", "environ.pop", "putenv", "load_dotenv"),
    *("set_start_method", "addsitedir"),
)


def modules_for(script: Target) -> tuple[list[str], str | None]:
    """Return the modules in import order, and the reason to start cold if there is one."""
    if isinstance(script, FunctionTarget):  # it may well use what its caller has imported
        return [name for name in LIBRARIES if name in sys.modules], None
    if script.kind != "script":  # another process imports what it needs
        return [], None
    folders = [script.path.parent, script.cwd]
    trees = project_modules(script.path, folders)
    modules: dict[str, None] = {}
    setup = None
    for path, node in _in_order(script.path, trees, folders, set()):
        if _sets_up(node):
            setup = setup or f"{path.name} line {getattr(node, 'lineno', '?')}"
        for name in _imports(node):
            top = name.partition(".")[0]
            if top in LIBRARIES and not find_module(top, folders):
                if setup and not any(each.partition(".")[0] == top for each in modules):
                    return [], (
                        f"{setup} sets up the environment before {top} is imported, which the fork "
                        "server would ignore. Set it in the shell instead, to start warm"
                    )
                modules[name] = None
    return list(modules), None


def _in_order(
    path: Path, trees: dict[Path, ast.Module | None], folders: list[Path], seen: set[Path]
) -> Iterator[tuple[Path, ast.AST]]:
    """Yield nodes in execution order. In functions, setup counts as early and the rest as last."""
    seen.add(path)
    tree = trees.get(path) or ast.Module([], [])
    nodes = sorted(ast.walk(tree), key=lambda node: getattr(node, "lineno", 0))
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    late = {node for function in functions for node in ast.walk(function) if not _sets_up(node)}
    for node in sorted(nodes, key=late.__contains__):
        yield path, node
        if isinstance(node, ast.Import | ast.ImportFrom):
            for other in imported_files(node, path, folders):
                if other in trees and other not in seen:
                    yield from _in_order(other, trees, folders, seen)


def _imports(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.module and not node.level:
        return [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return []


def _sets_up(node: ast.AST) -> bool:
    if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return ast.unparse(node.value).endswith("environ")
    if isinstance(node, ast.AugAssign):
        return ast.unparse(node.target).endswith("environ")
    return isinstance(node, ast.Call) and ast.unparse(node.func).endswith(_SETS_UP)
