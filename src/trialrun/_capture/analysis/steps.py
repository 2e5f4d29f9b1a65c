"""A frame's source as a flat list of steps, each with the names that it sets and uses."""

from __future__ import annotations

import ast
import linecache
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FrameType, SimpleNamespace
from typing import Any, NamedTuple, cast

from trialrun._flags.scan.constants import last_name
from trialrun._flags.scan.modules import DEFINITIONS, is_installed

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

_PRINTS = ("print", "debug", "info", "warning", "error")


class Step(NamedTuple):
    """A simple statement, a definition, or the first line of a block."""

    line: int
    nodes: list[ast.AST]  # with the tests and loops that it is under
    sets: set[str]
    uses: set[str]  # the names that it mentions, whose objects it may change or keep


def frame_at(file: str, names: dict[str, Any], line: int, back: Any = None) -> FrameType:
    """A stand-in for the frame of code that is not running now."""
    code = SimpleNamespace(co_filename=file, co_name="")
    return cast(
        FrameType, SimpleNamespace(f_code=code, f_globals=names, f_lineno=line, f_back=back)
    )


def tree_of(frame: FrameType) -> ast.Module | None:
    return tree_in(frame.f_code.co_filename, frame.f_globals)


def tree_in(file: str, names: dict[str, Any]) -> ast.Module | None:
    return parsed("".join(linecache.getlines(file, names)))


def source_in(file: str) -> str:
    return "".join(linecache.getlines(file))


@lru_cache(256)
def parsed(text: str) -> ast.Module | None:
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return None


@lru_cache(2**15)
def nodes_in(node: ast.AST) -> list[ast.AST]:
    return list(ast.walk(node))


def statements_at(node: ast.AST, line: int) -> list[ast.stmt]:
    """Those that span the line, outermost first."""
    found = []
    for each in _inner(node):
        if each.lineno <= line <= (each.end_lineno or 0):
            found += [each, *statements_at(each, line)]
    return found


def steps_in(block: ast.AST, under: Iterable[ast.AST] = ()) -> Iterator[Step]:
    for node in _inner(block):
        if isinstance(node, DEFINITIONS):
            yield Step(node.lineno, [node], {node.name}, set())
        elif isinstance(node, ast.Import | ast.ImportFrom):
            yield Step(node.lineno, [], set(_from_libraries(node)), set())
        elif pairs := _pairs(node):
            for pair in pairs:
                yield Step(node.lineno, [*pair, *under], names_set(pair), names_in(pair))
        elif not is_print(node):
            head = head_of(node)
            yield Step(node.lineno, [*head, *under], names_set(head), names_in(head))
            opened = [each for each in head if "open" in map(called, calls_in([each]))]
            yield from steps_in(node, [*under, *tests_of(node), *opened])


def head_of(node: ast.stmt) -> list[ast.AST]:
    """A statement without the blocks that it holds."""
    if not _inner(node):
        return [node]
    return [
        each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr | ast.withitem)
    ]


def tests_of(node: ast.stmt) -> list[ast.AST]:
    """What decides whether, or how often, the statement's blocks run."""
    if isinstance(node, ast.If | ast.For | ast.While | ast.Match):
        return head_of(node)
    return []


def is_print(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)):
        return False
    has_file = any(each.arg == "file" for each in node.value.keywords)
    return called(node.value) in _PRINTS and not has_file


def called(call: ast.Call) -> str:
    """The last word of the function's name."""
    return last_name(call.func)


def calls_in(nodes: Iterable[ast.AST]) -> list[ast.Call]:
    return [each for node in nodes for each in nodes_in(node) if isinstance(each, ast.Call)]


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in nodes_in(node) if isinstance(each, ast.Name)}


def names_set(nodes: Iterable[ast.AST]) -> set[str]:
    """Assigned, or taken as a parameter."""
    found = set()
    for each in (each for node in nodes for each in nodes_in(node)):
        if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store):
            found.add(each.id)
        elif isinstance(each, ast.arg):
            found.add(each.arg)
        elif isinstance(each, ast.ExceptHandler) and each.name:
            found.add(each.name)
        elif isinstance(each, ast.Import | ast.ImportFrom):
            found.update(_from_libraries(each))
    return found


def is_library(module: str | None) -> bool:
    """Whether this module is Python's or a package's, rather than the user's."""
    top = (module or "").partition(".")[0]
    file = getattr(sys.modules.get(top), "__file__", None)
    return top in sys.stdlib_module_names or bool(file and is_installed(file))


def _from_libraries(node: ast.Import | ast.ImportFrom) -> Iterator[str]:
    for each in node.names:
        if not getattr(node, "level", 0) and is_library(getattr(node, "module", each.name)):
            yield each.asname or each.name.partition(".")[0]


def _pairs(node: ast.stmt) -> list[tuple[ast.expr, ast.expr]]:
    """The parts of `a, b = x, y`."""
    match node:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return list(zip(targets, values, strict=True))
    return []


def _inner(node: ast.AST) -> list[ast.stmt]:
    found: list[ast.stmt] = []
    for each in ast.iter_child_nodes(node):
        if isinstance(each, ast.stmt):
            found.append(each)
        elif isinstance(each, ast.ExceptHandler | ast.match_case):
            found += each.body
    return found
