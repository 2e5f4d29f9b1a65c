"""What the source says of a line: the comparison that guards it, and its place in its loop."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from types import EllipsisType
from typing import NamedTuple

from trialrun._capture.analysis import steps

_ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
_OVERWRITES = ("copy_", "assign", "set_weights", "set_params", "load_state_dict")
_POSITION = r"(?i)(?:step|iter|iteration|time|epoch|now|elapsed|count|idx)s?\W*$"
_TRAINS = r"(?i)^_?(?:train|fit|partial_fit|learn|backward)|(?:train|sgd)_(?:step|epoch)"


class Guard(NamedTuple):
    """`if candidate < best`, as the text of each."""

    line: int
    candidate: str
    best: str | None  # `None` if no variable holds it, as in `min(history)`


class SourceLine:
    """A line of the user's code, within its function or module."""

    def __init__(self, tree: ast.Module, line: int) -> None:
        self.tree, self.line = tree, line
        self.scope: ast.AST = tree
        self.statements: list[ast.stmt] = []  # those around the line, outermost first
        for each in steps.statements_at(tree, line):
            self.statements.append(each)
            if isinstance(each, steps.FUNCTIONS):
                self.scope, self.statements = each, []
        self.loops = [each for each in self.statements if isinstance(each, ast.For | ast.While)]
        self.precedes, self.is_oftener_than = cache(self._precedes), cache(self._is_oftener_than)

    def tests(self) -> list[ast.expr]:
        """What decides whether the line runs, innermost first. An early exit counts."""
        found = []
        for block, inner in zip([self.scope, *self.statements], self.statements, strict=False):
            if isinstance(block, ast.If):
                found.append(block.test)
            for each in ast.iter_child_nodes(block):
                is_earlier_test = isinstance(each, ast.If) and each.lineno < inner.lineno
                if is_earlier_test and _exits(each):
                    found.append(each.test)  # type: ignore[attr-defined]
        return found[::-1]

    def arguments(self) -> list[ast.expr]:
        """Those of the calls that the line's statement makes."""
        if not self.statements:
            return []
        heads = steps.head_of(self.statements[-1])
        return [each for call in steps.calls_in(heads) for each in arguments_of(call)]

    def guard_among(self, tests: Iterable[ast.expr]) -> Guard | None:
        """The first comparison with a running best. A test may be a variable that holds one."""
        assigned = list(assignments(self.scope))
        for test in tests:
            names = paths_in(test)
            held = [value for _, target, value in assigned if ast.unparse(target) in names]
            for node in (node for each in (test, *held) for node in ast.walk(each)):
                if not isinstance(node, ast.Compare):
                    continue
                guard = self._guard(node, assigned)
                if guard:
                    return guard
        return None

    def _guard(self, test: ast.Compare, assigned: Sequence[Assignment]) -> Guard | None:
        if not isinstance(test.ops[0], _ORDERINGS):
            return None
        paths = [each for each in paths_in(test) if not re.search(_POSITION, each)]
        for statement, target, value in assigned:
            name = ast.unparse(target)
            bests = [each for each in paths if each == name or each.startswith(f"{name}[")]
            candidates = [each for each in paths_in(value) if each in paths and each not in bests]
            if not (bests and candidates):
                continue
            if _chooses(value) or SourceLine(self.tree, statement.lineno).tests():
                return Guard(test.lineno, candidates[0], bests[0])
        for one, other in ((test.left, test.comparators[0]), (test.comparators[0], test.left)):
            if ast.unparse(one) in paths and isinstance(other, ast.Call) and _chooses(other):
                return Guard(test.lineno, ast.unparse(one), None)
        return None

    def _precedes(self, report: int) -> bool | None:
        """Whether the model at this line is that of the next report, which that line makes.

        `None` if the two lines share no loop.
        """
        shared = [loop for loop in self.loops if spans(loop, report)]
        if not shared or report == self.line:
            return None
        first, last = sorted((self.line, report))
        trainings = [
            step.line
            for step in steps.steps_in(shared[-1])
            if step.line not in (first, last) and step.nodes and _trains(step.nodes[0])
        ]
        if trainings and all(first < line < last for line in trainings):
            return self.line > report  # the model trains between the two lines
        return self.line < report

    def _is_oftener_than(self, report: int) -> bool:
        """Whether only that line is under a test such as `epoch % 10 == 0`."""
        if not any(spans(loop, report) for loop in self.loops):
            return False
        return not SourceLine(self.tree, report)._intervals() <= self._intervals()

    def _intervals(self) -> set[str]:
        nodes = (node for test in self.tests() for node in ast.walk(test))
        return {
            ast.unparse(node.right)
            for node in nodes
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)
        }


Assignment = tuple[ast.stmt, ast.expr, ast.expr]  # with its target and its value


def assignments(block: ast.AST) -> Iterator[Assignment]:
    """`a, b = x, y` is two. A call such as `best.update(w=w)` counts as what it stands for."""
    for node in ast.walk(block):
        if isinstance(node, ast.AnnAssign) and node.value:
            yield node, node.target, node.value
        elif isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
            if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
                yield from ((node, *pair) for pair in zip(target.elts, value.elts, strict=False))
            else:
                yield node, target, value
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            for target, value in _set_by(node.value):
                yield node, target, value


def _set_by(call: ast.Call) -> list[tuple[ast.expr, ast.expr]]:
    """The targets and values of a call that changes an object in place."""
    name = steps.called(call)
    if name == "copyto" and len(call.args) >= 2:
        return [(_item(call.args[0], ...), call.args[1])]
    if not isinstance(call.func, ast.Attribute):
        return []
    owner = call.func.value
    if name == "update":
        return [(_item(owner, each.arg), each.value) for each in call.keywords if each.arg]
    # Under any other name, it may be the model in training, which is being rolled back.
    if name in _OVERWRITES and call.args and "best" in ast.unparse(owner).lower():
        return [(_item(owner, ...), call.args[0])]
    return []


def _item(owner: ast.expr, key: str | EllipsisType) -> ast.expr:
    return ast.Subscript(owner, ast.Constant(key), ast.Load())


def paths_in(node: ast.AST) -> list[str]:
    """The variables in an expression, each with its attributes and keys: `logs['loss']`."""
    if is_path(node):
        return [ast.unparse(node)]
    parts: Iterable[ast.AST] = ast.iter_child_nodes(node)
    if isinstance(node, ast.Call):
        parts = arguments_of(node)
        if isinstance(node.func, ast.Attribute):
            parts = [node.func.value, *parts]
    return [path for part in parts for path in paths_in(part)]


def is_path(node: ast.AST) -> bool:
    """Whether it can be read without calling anything."""
    return isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and not steps.calls_in([node])


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(each.value for each in call.keywords)]


def spans(block: ast.stmt, line: int) -> bool:
    return block.lineno <= line <= (block.end_lineno or 0)


def _exits(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and isinstance(node.body[-1], ast.Continue | ast.Return)


def _chooses(value: ast.expr) -> bool:
    is_extreme = isinstance(value, ast.Call) and steps.called(value)[:3] in ("min", "max")
    return is_extreme or isinstance(value, ast.IfExp)


def _trains(node: ast.AST) -> bool:
    """`model.train()` only sets a mode."""
    if isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Sub):
        return True
    return any(
        re.search(_TRAINS, steps.called(call)) and (steps.called(call) != "train" or call.args)
        for call in steps.calls_in([node])
    )
