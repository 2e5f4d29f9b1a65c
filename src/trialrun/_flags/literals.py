"""All the flags that are literals in a script or in its settings modules, and replacing them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._flags.constants import Constant, find_constants, is_main_guard
from trialrun._flags.modules import find_module, parse
from trialrun._flags.nested import dotted
from trialrun._flags.settings import find_settings

_SETTINGS_MODULE = re.compile(r"(?i)conf|cfg|param|setting|option|constant|hyper")


class Literals(NamedTuple):
    constants: dict[str, Constant]
    rebound: set[str]  # would be constants, but are assigned again
    modules: dict[Path, ast.Module]  # the imported ones that hold some of the constants


def find_literals(tree: ast.Module, folders: Sequence[Path] = ()) -> Literals:
    """The script's imports are looked for in `folders`."""
    constants, rebound = find_constants(tree)
    imported: dict[str, Constant] = {}
    modules: dict[Path, ast.Module] = {}
    for name, member, variable in _imports(tree):
        path = find_module(name, folders) if _SETTINGS_MODULE.search(name) else None
        if path is None or not (module := modules.get(path) or parse(path)):
            continue
        modules[path] = module
        own = ast.Module([each for each in module.body if not is_main_guard(each)], [])
        for each in (find_constants(own)[0] | find_settings(own, [tree])).values():
            if member in (None, "*", each.keys[0]):
                keys = (*variable, *each.keys[member not in (None, "*") :])
                flag = each.flag._replace(name=dotted(keys), aliases=())
                imported[flag.name] = each._replace(flag=flag, keys=keys)
    return Literals(imported | constants | find_settings(tree), rebound, modules)


def _imports(tree: ast.Module) -> Iterator[tuple[str, str | None, list[str]]]:
    """A module, what is taken from it (`None` for itself), and the script's name for that."""
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from ((a.name, None, (a.asname or a.name).split(".")) for a in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            for alias in node.names:
                variable = [alias.asname or alias.name] * (alias.name != "*")
                yield node.module, alias.name, variable
                yield f"{node.module}.{alias.name}", None, variable


def replace_literals(tree: ast.Module, values: Mapping[ast.AST, Any]) -> None:
    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            return node_for(values[node], node) if node in values else self.generic_visit(node)

    ast.fix_missing_locations(Replace().visit(tree))


def node_for(value: Any, old: ast.AST) -> ast.expr:
    node: ast.expr
    if isinstance(value, list):
        items = [node_for(item, old) for item in value]
        node = (ast.Tuple if isinstance(old, ast.Tuple) else ast.List)(items, ast.Load())
    elif isinstance(value, dict):
        keys: list[ast.expr | None] = [node_for(key, old) for key in value]
        node = ast.Dict(keys, [node_for(each, old) for each in value.values()])
    else:
        node = ast.Constant(value)
    return ast.copy_location(node, old)
