"""The globals that a function fills only while they are empty, and the flags that go into each."""

from __future__ import annotations

import ast
import inspect
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any, NamedTuple

from trialrun._capture import reach, steps
from trialrun._capture.forks import asked_in, branches_of
from trialrun._capture.steps import called, calls_in, names_in, names_set
from trialrun._capture.trail import Trail, flags_among

_FILLS = ("update", "extend", "append", "setdefault")
_DEEPEST, _MOST_CALLERS = 4, 3


class Memo(NamedTuple):
    slot: ast.expr  # such as `DATA`, `State.rows` or `CACHE[key]`
    names: dict[str, Any]  # the globals of its code
    values: list[ast.AST]  # what is computed in order to fill it
    stacks: list[list[FrameType]]  # the calls by which the function may get there

    def flags(self, flags: tuple[str, ...]) -> set[str]:
        """Those that go into the value, and not into the key."""
        found: set[str] = set()
        for frames in self.stacks:
            key, value, line = Trail(flags), Trail(flags), frames[0].f_lineno
            key.ends_before_calls = value.ends_before_calls = True
            parts = (each for each in ast.walk(self.slot) if isinstance(each, ast.Subscript))
            key.follow(frames, [each.slice for each in parts], line - 1)
            value.follow(frames, list(self.values), line - 1)
            if value.is_vague:
                value.flags |= flags_among(reach.words_in(reach.reached(value.code)), flags)
            if not key.is_vague:
                found |= value.flags - key.flags
        return found


def memos_of(function: FunctionType) -> list[Memo]:
    file, line = function.__code__.co_filename, function.__code__.co_firstlineno
    tree = steps.tree_in(file, function.__globals__)
    if tree is None:
        return []
    for node in (each for each in ast.walk(tree) if isinstance(each, steps.FUNCTIONS)):
        if node.name == function.__name__ and line == [*node.decorator_list, node][0].lineno:
            return list(_FillSource(reach.Code(node, tree, function.__globals__), file).memos())
    return []


class _FillSource:
    """All the project's code that the function may run."""

    def __init__(self, top: reach.Code, file: str) -> None:
        self._top, self._file, self._codes = top, file, reach.reached([top])

    def memos(self) -> Iterator[Memo]:
        found = [(code, *fill) for code in self._codes for fill in _fills_in(code.node)]
        inside = {each for *_, block in found for node in block for each in ast.walk(node)}
        for code, slot, line, block in found:
            if self._is_only_read(slot, block, inside):
                values = [each for node in block for each in _computed_in(node)]
                yield Memo(slot, code.globals, values, list(self._stacks(code, line, _DEEPEST)))

    def _is_only_read(self, slot: ast.expr, block: list[ast.stmt], filling: set[ast.AST]) -> bool:
        """A history or a best-so-far is changed elsewhere too, or is merely tested and printed."""
        is_read, filled = False, {reach.root_of(slot), *names_set(block)}
        for code in self._codes:
            for step in steps.steps_in(code.node):
                for node in step.nodes[:1]:
                    if node not in filling and _changes(node, slot):
                        return False
                    is_use = isinstance(node, ast.Return) or not (node in filling or asked_in(node))
                    is_read |= is_use and not filled.isdisjoint(names_in([node]))
        return is_read or any(isinstance(each, ast.Return) for each in filling)

    def _stacks(self, code: reach.Code, line: int, depth: int) -> Iterator[list[FrameType]]:
        name = getattr(code.node, "name", "")
        sites = [
            (each, call.lineno)
            for each in (self._codes if depth and code is not self._top else ())
            for call in calls_in([each.node])
            if called(call) == name
        ]
        outer = [s for site in sites[:_MOST_CALLERS] for s in self._stacks(*site, depth - 1)]
        file = self._file if code.tree is self._top.tree else code.globals.get("__file__", "")
        if not file and inspect.isfunction(function := code.globals.get(name)):  # of another cell
            file = function.__code__.co_filename
        for frames in outer or [[]]:
            yield [steps.frame_at(file, code.globals, line, *frames[:1]), *frames]


def _fills_in(scope: ast.AST) -> Iterator[tuple[ast.expr, int, list[ast.stmt]]]:
    """Each slot, with the line that finds it empty and the statements that then run."""
    nodes = list(ast.walk(scope))
    shared = {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
    assignments = [each for each in nodes if isinstance(each, ast.Assign)]
    for node in nodes:
        if isinstance(node, ast.If):
            slots, blocks = asked_in(node.test), branches_of(node, scope)
        elif isinstance(node, ast.Try) and len(node.body) == 1:
            slots = asked_in(getattr(node.body[0], "value", node))
            blocks = [each.body for each in node.handlers]
        elif isinstance(node, ast.Assign | ast.Return) and isinstance(node.value, ast.Call):
            slots = asked_in(node.value) if called(node.value) == "setdefault" else []
            blocks = [[node]]
        else:
            continue
        own = names_set([scope]) - shared
        local = own.intersection(getattr(each, "id", "") for each in slots)
        for each in assignments:  # as in `rows = CACHE.get(key)`
            if each.lineno < node.lineno and local & names_set(each.targets):
                slots += asked_in(each.value)
        for slot in slots:
            for block in blocks if reach.root_of(slot) not in own else ():
                if any(_changes(each, slot) for each in block):
                    yield slot, node.lineno, block


def _changes(code: ast.AST, slot: ast.expr) -> bool:
    text = ast.unparse(slot)
    for node in ast.walk(code):
        if isinstance(node, ast.Call) and called(node) in _FILLS:
            places = asked_in(node) or [getattr(node.func, "value", node)]
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            places = [node]  # type: ignore[list-item]
        else:
            continue
        if any(f"{ast.unparse(each)}[".startswith(f"{text}[") for each in places):
            return True
    return False


def _computed_in(statement: ast.stmt) -> Iterator[ast.AST]:
    """Without the targets, whose other uses say nothing of the value."""
    for step in steps.steps_in(ast.Module([statement], [])):
        for node in step.nodes:
            node = getattr(node, "value", None) if isinstance(node, ast.stmt) else node  # type: ignore[assignment]
            if isinstance(node, ast.Call) and called(node) in _FILLS:
                yield from (*node.args, *node.keywords)
            elif node is not None:
                yield node
