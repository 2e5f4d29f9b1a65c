"""The project's functions and classes that some of its code may call, in any of its modules."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from trialrun._capture.analysis import steps
from trialrun._flags.scan.modules import DEFINITIONS, is_the_users_code

_CALLED_UNNAMED = ("forward", "call")  # methods that run without being named, as `__call__` does


class Code(NamedTuple):
    node: ast.AST
    tree: ast.Module
    globals: dict[str, Any]


def reached(start: Iterable[Code], skipped: Collection[ast.AST] = ()) -> list[Code]:
    """The code, and each definition that it names. A method is matched by name in every class."""
    found = {code.node: code for code in start}
    modules = {code.tree: code.globals for code in found.values()}
    pending = list(found.values())
    while pending:
        code = pending.pop()
        for named in _named_by(code, modules):
            if named.node not in found and named.node not in skipped:
                found[named.node] = named
                pending.append(named)
    return list(found.values())


def words_in(codes: Iterable[Code]) -> set[str]:
    """The variables, attributes and texts that they use, other than to print."""
    return {word for code in codes for word in _words(code.node)}


def root_of(node: ast.AST) -> str:
    """`a` for `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Name):
        return node.id
    return ""


def _named_by(code: Code, modules: dict[ast.Module, dict[str, Any]]) -> Iterator[Code]:
    for owner, name in _references(code.node):
        value = code.globals.get(owner or name)
        if owner is not None and not isinstance(value, ModuleType):
            _add_module(value, modules)
            for module, names in modules.items():
                methods = _index(module).get(f".{name}", ())
                yield from (Code(each, module, names) for each in methods)
            continue
        if owner is not None:
            value = vars(value).get(name)
        tree = _add_module(value, modules)
        if tree is not None and isinstance(value, type | FunctionType):
            name = value.__name__
        elif owner is None:
            tree = code.tree
        if tree is not None:
            yield from (Code(each, tree, modules[tree]) for each in _index(tree).get(name, ()))


def _runs_unnamed(member: ast.stmt) -> bool:
    """Whether this part of a class can run without code that names it."""
    if not isinstance(member, DEFINITIONS):
        return True
    return member.name.startswith("__") or member.name in _CALLED_UNNAMED


def _add_module(value: Any, modules: dict[ast.Module, dict[str, Any]]) -> ast.Module | None:
    """The source that defines a function, a class or an object's class, if it is the project's."""
    if isinstance(value, FunctionType):
        value = getattr(value, "__wrapped__", value)
    if isinstance(value, FunctionType):
        file, names = value.__code__.co_filename, value.__globals__
    else:
        kind = value if isinstance(value, type) else type(value)
        names = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        file = names.get("__file__") or "<unknown>"
    if not is_the_users_code(file):
        return None
    tree = steps.tree_in(file, names)
    if tree is not None:
        modules.setdefault(tree, names)
    return tree


@lru_cache(4096)
def _references(node: ast.AST) -> set[tuple[str | None, str]]:
    """Each name, and each attribute with the name that it begins with."""
    found: set[tuple[str | None, str]] = set()
    for each in ast.walk(node):
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load):
            found.add((None, each.id))
        elif isinstance(each, ast.Attribute):
            found.add((root_of(each), each.attr))
    return found


@lru_cache(256)
def _index(tree: ast.Module) -> dict[str, list[ast.AST]]:
    """What runs when each name is called. A method's name begins with a dot."""
    found: dict[str, list[ast.AST]] = {}
    methods = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            parts = found.setdefault(node.name, [])
            parts += node.bases
            for each in node.body:
                methods.add(each)
                if _runs_unnamed(each):
                    parts.append(each)
        elif isinstance(node, steps.FUNCTIONS):
            name = f".{node.name}" if node in methods else node.name
            found.setdefault(name, []).append(node)
    return found


@lru_cache(4096)
def _words(top: ast.AST) -> set[str]:
    found = set()
    pending = [top]
    while pending:
        node = pending.pop()
        if steps.is_print(node):
            continue
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
            found.add(node.id)
        elif isinstance(node, ast.Attribute):
            found.add(node.attr)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            found.add(node.value)
        pending += ast.iter_child_nodes(node)
    return found
