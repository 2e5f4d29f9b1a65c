"""What `flow` reads off a call or a definition."""

from __future__ import annotations

import ast
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from trialrun._flags.flow.carriers import Carrier, Definition, constant_key, variable_name
from trialrun._flags.scan.constants import last_name
from trialrun._flags.scan.modules import DEFINITIONS, parse

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CONTAINERS = ("dict", "Namespace", "SimpleNamespace")

Named = list[tuple[str | None, Carrier | None]]  # a call's keywords; `None` names a `**` argument

tree_of = cache(parse)


def takes_values(node: ast.AST) -> bool:
    """Whether this is a call with arguments, other than one that only builds a container."""
    if not isinstance(node, ast.Call) or last_name(node.func) in _CONTAINERS:
        return False
    return bool(node.args or node.keywords)


def is_only_definition(definition: Definition) -> bool:
    """Whether its name can stand for nothing else, and no decorator sees its arguments first."""
    node = definition.node
    if node.decorator_list:
        return False
    nodes = nodes_of(definition.scope.path)
    members = {each for kind in nodes if isinstance(kind, ast.ClassDef) for each in kind.body}
    named = (each for each in nodes if isinstance(each, DEFINITIONS) and each.name == node.name)
    return [each for each in named if each not in members] == [node]


def only_value(path: Path, name: str) -> ast.expr | None:
    """What is assigned to the name, if nothing else in the file binds it."""
    nodes = nodes_of(path)
    stores = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    bound = [*(each.id for each in stores), *(n.arg for n in nodes if isinstance(n, ast.arg))]
    if bound.count(name) != 1:
        return None
    for node in nodes:
        if isinstance(node, ast.Assign) and variable_name(node.targets[0]) == name:
            return node.value
    return None


def is_starred(node: ast.expr) -> bool:
    return isinstance(node, ast.Starred)


def function_of(node: Any) -> Any:
    """The function that a call of this definition runs: for a class, its `__init__` or `None`."""
    if not isinstance(node, ast.ClassDef):
        return node
    return next((each for each in node.body if getattr(each, "name", "") == "__init__"), None)


def by_parameter(node: Any, given: list[Carrier | None], named: Named) -> dict[str, Carrier] | None:
    """A call's carriers by the parameters that get them. `None` if one gets no parameter."""
    function = function_of(node)
    if function is None:
        return None
    signature = function.args
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    if function is not node:
        names = names[1:]  # without the `self` of `__init__`
    bound = {name: each for name, each in zip(names, given, strict=False) if each}
    names += [each.arg for each in signature.kwonlyargs]
    for name, carrier in named:
        if carrier is None:
            continue
        if name is None and not signature.kwarg:  # as in `train(**settings)`
            bound |= {each: carrier._replace(keys=(*carrier.keys, each)) for each in names}
        elif name is not None and name in names:
            bound[name] = carrier
        else:
            return None
    surplus = given[len(signature.posonlyargs) + len(signature.args) :]
    if any(surplus):
        return None
    return bound


def childs_call(node: ast.Call) -> tuple[ast.expr, list[ast.expr]] | None:
    """The function that another process will call, and its arguments."""
    options = {each.arg: each.value for each in node.keywords}
    called, positional = last_name(node.func), node.args
    function = options.get("target") or options.get("fn")
    if function is None and positional:
        function = positional[0]
    if function is None or "kwargs" in options or "kwds" in options:
        return None
    if called == "submit":
        if options:
            return None
        return function, positional[1:]
    arguments = options.get("args")
    if arguments is None and len(positional) > 1:
        arguments = positional[1]
    if not isinstance(arguments, ast.Tuple | ast.List):
        return None
    if called in ("spawn", "start_processes"):  # torch's, which pass a rank first
        return function, [ast.Constant(0), *arguments.elts]
    return function, arguments.elts


def written_entries(node: ast.expr | None) -> dict[str, ast.expr]:
    """The entries of a dict or a namespace, if the source writes out all its keys."""
    pairs: list[tuple[Any, ast.expr]] = []
    if isinstance(node, ast.Dict):
        pairs = list(zip(map(constant_key, node.keys), node.values, strict=True))
    elif isinstance(node, ast.Call) and not node.args and last_name(node.func) in _CONTAINERS:
        pairs = [(each.arg, each.value) for each in node.keywords]
    if all(isinstance(key, str) for key, _ in pairs):
        return dict(pairs)
    return {}


@cache
def nodes_of(path: Path) -> list[ast.AST]:
    return list(ast.walk(tree_of(path) or ast.Pass()))


def functions_at(path: Path, line: int) -> list[Any]:
    """The functions that hold this line, outermost first."""
    functions = [node for node in nodes_of(path) if isinstance(node, FUNCTIONS)]
    starts = {f: min(each.lineno for each in (f, *f.decorator_list)) for f in functions}
    return [each for each in functions if starts[each] <= line <= (each.end_lineno or 0)]


def running_call(frame: FrameType) -> ast.Call | None:
    _, line, _, column = list(frame.f_code.co_positions())[frame.f_lasti // 2]
    for node in nodes_of(Path(frame.f_code.co_filename)):
        if isinstance(node, ast.Call) and (node.end_lineno, node.end_col_offset) == (line, column):
            return node
    return None
