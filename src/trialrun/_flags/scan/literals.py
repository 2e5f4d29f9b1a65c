"""All the flags that are literals in a script or in its settings modules, and replacing them."""

from __future__ import annotations

import ast
import re
import tokenize
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import decode_source
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._flags.nested import dotted
from trialrun._flags.scan.constants import Constant, find_constants, is_main_guard
from trialrun._flags.scan.modules import find_module, parse, search_path
from trialrun._flags.scan.settings import find_settings

_SETTINGS_MODULE = re.compile(r"(?i)conf|cfg|param|setting|option|constant|hyper")


class Literals(NamedTuple):
    constants: dict[str, Constant]
    rebound: set[str]  # would be constants, but are assigned again
    modules: dict[Path, ast.Module]  # the imported ones that hold some of the constants


def find_literals(
    tree: ast.Module,
    folders: Sequence[Path] = (),
    parse: Callable[[Path], ast.Module | None] = parse,
) -> Literals:
    """The first of `folders` is the script's own. Its imports are read by `parse`."""
    constants, rebound = find_constants(tree)
    imported: dict[str, Constant] = {}
    modules: dict[Path, ast.Module] = {}
    imports = _imports(tree) if folders else ()
    for name, level, member, variable in imports:
        if not _SETTINGS_MODULE.search(name):
            continue
        places = search_path(folders)
        if level:
            places = [folders[0], *folders[0].parents][level - 1 : level]
        path = find_module(name, places)
        if path is None:
            continue
        module = modules.get(path) or parse(path)
        if module is None:
            continue
        modules[path] = module
        own = ast.Module([each for each in module.body if not is_main_guard(each)], [])
        own_constants, _ = find_constants(own)
        for each in (own_constants | find_settings(own, [tree])).values():
            if member in (None, "*"):
                keys = (*variable, *each.keys)
            elif member == each.keys[0]:
                keys = (*variable, *each.keys[1:])
            else:
                continue
            flag = each.flag._replace(name=dotted(keys), aliases=())
            imported[flag.name] = each._replace(flag=flag, keys=keys)
    return Literals(imported | constants | find_settings(tree), rebound, modules)


class _Import(NamedTuple):
    module: str
    level: int  # the dots before a relative one
    member: str | None  # what is taken from it; `None` for itself
    variable: list[str]  # the script's name for that


def _imports(tree: ast.Module) -> Iterator[_Import]:
    for node in tree.body:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield _Import(alias.name, 0, None, (alias.asname or alias.name).split("."))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                variable = [] if alias.name == "*" else [alias.asname or alias.name]
                submodule = alias.name
                if node.module:
                    yield _Import(node.module, node.level, alias.name, variable)
                    submodule = f"{node.module}.{alias.name}"
                yield _Import(submodule, node.level, None, variable)


def with_values(source: bytes, values: Mapping[ast.expr, Any]) -> bytes:
    """A module's source with a new value at each of these nodes of its tree."""
    encoding, _ = tokenize.detect_encoding(BytesIO(source).readline)
    text = write_values(decode_source(source), values)
    return text.encode(encoding, "backslashreplace")


def write_values(code: str, values: Mapping[ast.expr, Any], first_line: int = 1) -> str:
    """The code with a new value at each of these nodes. Every line keeps its number."""
    lines = code.encode().split(b"\n")  # a node's offsets count bytes
    for node in sorted(values, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first = node.lineno - first_line
        last = (node.end_lineno or node.lineno) - first_line
        text = ast.unparse(_node_for(values[node], node)).encode()
        if last > first:
            text = b"(" + text + b"\n" * (last - first) + b")"
        text = lines[first][: node.col_offset] + text + lines[last][node.end_col_offset :]
        lines[first : last + 1] = text.split(b"\n")
    return b"\n".join(lines).decode()


def _node_for(value: Any, old: ast.expr) -> ast.expr:
    if isinstance(value, list):
        items = [_node_for(item, old) for item in value]
        if isinstance(old, ast.Tuple):
            return ast.Tuple(items, ast.Load())
        return ast.List(items, ast.Load())
    if isinstance(value, dict):
        keys: list[ast.expr | None] = [_node_for(key, old) for key in value]
        return ast.Dict(keys, [_node_for(each, old) for each in value.values()])
    return ast.Constant(value)
