"""Finding where the project's code goes one way if a file is there, and another if it is not."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Collection, Iterable
from types import FrameType
from typing import NamedTuple

from trialrun._capture.analysis import steps
from trialrun._capture.analysis.steps import called, calls_in, names_set
from trialrun._capture.analysis.trail import EXISTS, Place

_MISSING = re.compile(r"FileNotFoundError|OSError|IOError|Exception")
_LOADS = re.compile(r"(?i)load|read|open|cache|file")
_SHORT = 4  # statements; a longer `try` is there for other errors


class Fork(NamedTuple):
    """Where the code goes one way or the other."""

    frames: list[FrameType]  # the one that holds the statement, then its callers
    statement: ast.stmt
    missing: list[ast.AST]  # the code that runs if the file is missing
    present: list[ast.AST]
    is_certain: bool = False  # no other condition decides the way


def fork_around(frames: list[FrameType], place: Place) -> Fork | None:
    """The `try` or `suppress` around this place that would catch the error of a missing file."""
    for node in reversed(place.around):
        if isinstance(node, ast.Try) and place.line <= (node.body[-1].end_lineno or 0):
            for each in node.handlers:
                if each.type is None or _MISSING.search(ast.unparse(each.type)):
                    missing = each.body if _only_loads(node, place) else []
                    return _fork(frames, node, missing, [*node.body, *node.orelse])
        elif isinstance(node, ast.With):
            caught = (text for text in map(ast.unparse, node.items) if "suppress(" in text)
            if any(map(_MISSING.search, caught)):
                return _fork(frames, node, [], node.body)
    return None


def _only_loads(attempt: ast.Try, place: Place) -> bool:
    calls = calls_in(place.innermost)
    return len(attempt.body) <= _SHORT and any(_LOADS.search(called(each)) for each in calls)


def unseen_fork(frames: list[FrameType], place: Place, paths: list[ast.expr]) -> Fork | None:
    """The fork at a test that no hook sees: `os.access`, or an `exists` imported before the run."""
    texts = set(map(ast.unparse, paths))
    for call in calls_in([place.scope]):
        is_test = called(call) == "access" or getattr(call.func, "id", "") in EXISTS
        if is_test and call.lineno <= place.line and ast.unparse(path_in(call)) in texts:
            return fork_at(frames, [call], True, call.lineno)
    return None


def fork_at(
    frames: list[FrameType], tests: Collection[ast.AST], means_present: bool, line: int = 0
) -> Fork | None:
    """Follow the answer of the `tests`, through variables and returns, to what it decides."""
    place = Place(frames[0], line)
    variables: dict[str, bool] = {}

    def meaning(node: ast.AST) -> bool | None:
        if node in tests:
            return means_present
        if isinstance(node, ast.Name):
            return variables.get(node.id)
        return None

    statements = [each for each in ast.walk(place.scope) if isinstance(each, ast.stmt)]
    start = place.around[-1].lineno if place.around else 0
    for statement in sorted(statements, key=lambda each: each.lineno):
        if statement.lineno < start or statement is place.scope:
            continue
        choices = (each for head in steps.head_of(statement) for each in ast.walk(head))
        for node in (statement, *choices):
            if not isinstance(node, ast.If | ast.IfExp):
                continue
            is_present = _when_true(node.test, meaning)
            if is_present is None:
                continue
            present, missing = _ways_of(node)
            if not is_present:
                present, missing = missing, present
            fork = _fork(frames, statement, missing, present)
            last = fork.missing[-1] if fork.missing else None
            if isinstance(last, ast.Return) and not calls_in(fork.missing):
                return _fork_in_caller(frames, place, not getattr(last.value, "value", None))
            return fork._replace(is_certain=len(tests) == 1 and _is_alone(node.test))
        if isinstance(statement, ast.Assign | ast.Return) and statement.value is not None:
            is_present = _when_true(statement.value, meaning)
            if is_present is None:
                continue
            if isinstance(statement, ast.Return):
                return _fork_in_caller(frames, place, is_present)
            variables |= dict.fromkeys(names_set([statement]), is_present)
            if not _is_alone(statement.value):
                tests = [*tests, statement]
    return None


def _ways_of(node: ast.If | ast.IfExp) -> tuple[list[ast.AST], list[ast.AST]]:
    """What runs if its test is true, and what runs if it is false."""
    if isinstance(node, ast.IfExp):
        return [node.body], [node.orelse]
    return [*node.body], [*node.orelse]


def _fork_in_caller(frames: list[FrameType], place: Place, means_present: bool) -> Fork | None:
    if len(frames) < 2 or not place.functions:
        return None
    heads = Place(frames[1]).heads()
    calls = [call for call in calls_in(heads) if called(call) == place.functions[-1].name]
    if not calls:
        return None
    fork = fork_at(frames[1:], calls, means_present)
    if fork is None:
        return None
    return fork._replace(is_certain=False)


def _fork(
    frames: list[FrameType],
    statement: ast.stmt,
    missing: Iterable[ast.AST],
    present: Iterable[ast.AST],
) -> Fork:
    """If one way returns, the rest of the function belongs to the other."""
    missing, present = list(missing), list(present)
    if present and _leaves(present[-1]) and not (missing and _leaves(missing[-1])):
        place = Place(frames[0], statement.lineno)
        for node in reversed(place.around):
            missing += _after(node, place.scope)
    return Fork(frames, statement, missing, present)


def branches_of(test: ast.If, scope: ast.AST) -> list[list[ast.stmt]]:
    """Its two ways. If the first leaves and there is no `else`, the second is what follows."""
    if not test.orelse and _leaves(test.body[-1]):
        return [test.body, _after(test, scope)]
    return [test.body, test.orelse]


def asked_in(test: ast.AST) -> list[ast.expr]:
    """What it tests for being empty, if it does nothing else: `d[k]` for `k not in d`."""
    match test:
        case ast.UnaryOp(ast.Not(), inner) | ast.Compare(inner, [ast.Is() | ast.IsNot()]):
            return asked_in(inner)
        case ast.Compare(inner, [ast.Eq()], [ast.Constant(0 | None)]):
            return asked_in(inner)
        case ast.BoolOp(_, parts) if all(map(asked_in, parts)):
            return [each for part in parts for each in asked_in(part)]
        case ast.Compare(ast.Constant(str(name)), [ast.NotIn()], [ast.Call(ast.Name("globals"))]):
            return [ast.Name(name, ast.Load())]
        case ast.Compare(key, [ast.In() | ast.NotIn()], [owner]):
            return [ast.Subscript(owner, key, ast.Load())]
        case ast.Call(ast.Attribute(owner, "get" | "setdefault"), [key, *_]):
            return [ast.Subscript(owner, key, ast.Load())]
        case ast.Call(ast.Name("hasattr" | "getattr"), [owner, ast.Constant(str(name)), *_]):
            return [ast.Attribute(owner, name, ast.Load())]
        case ast.Call(ast.Name("len"), [inner]):
            return asked_in(inner)
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return [test]
        case ast.Call(ast.Attribute(_, "fetchone" | "fetchall")):
            return [test]
    return []


def _after(statement: ast.stmt, scope: ast.AST) -> list[ast.stmt]:
    for node in ast.walk(scope):
        for block in (getattr(node, name, None) for name in ("body", "orelse")):
            if isinstance(block, list) and statement in block:
                return block[block.index(statement) + 1 :]
    return []


def _leaves(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return _leaves(node.body[-1])
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        return called(node.value) in ("exit", "quit")
    return isinstance(node, ast.Return)


def _when_true(node: ast.AST, meaning: Callable[[ast.AST], bool | None]) -> bool | None:
    """Whether the file is there if the expression is true; `None` if it does not tell."""
    found = meaning(node)
    if found is not None:
        return found
    parts = (_when_true(each, meaning) for each in ast.iter_child_nodes(node))
    found = next((each for each in parts if each is not None), None)
    if found is None:
        return None
    if isinstance(node, ast.Compare):
        is_to_nothing = not getattr(node.comparators[0], "value", True)
        is_equal = isinstance(node.ops[0], ast.Eq | ast.Is) and is_to_nothing
        inverts = is_equal or isinstance(node.ops[0], ast.Lt | ast.LtE | ast.NotIn)
    else:
        inverts = isinstance(getattr(node, "op", None), ast.Not)
    if inverts:
        return not found
    return found


def _is_alone(test: ast.AST) -> bool:
    """Whether no other condition has a say."""
    while isinstance(test, ast.UnaryOp):
        test = test.operand
    return isinstance(test, ast.Name) or (isinstance(test, ast.Call) and called(test) in EXISTS)


def path_in(test: ast.Call) -> ast.expr:
    """`p` in `exists(p)`, `p.exists()` or `Path(p).exists()`."""
    if test.args:
        path = test.args[0]
    else:
        path = getattr(test.func, "value", test.func)
    if isinstance(path, ast.Call) and called(path) in ("Path", "str") and len(path.args) == 1:
        return path.args[0]
    return path
