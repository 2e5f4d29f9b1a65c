"""The statements by which a loop keeps its best model in memory, as `best_w = w.copy()` does."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from types import FrameType, FunctionType, MethodType
from typing import Any, NamedTuple

from trialrun._capture.analysis import steps
from trialrun._capture.loops.source import (
    Guard,
    SourceLine,
    arguments_of,
    assignments,
    is_path,
    paths_in,
)
from trialrun._capture.loops.values import read
from trialrun._flags.scan.modules import is_installed

_MODEL = (
    r"(?i)model|weight|param|state|theta|coef|ckpt|checkpoint|snapshot|policy|agent|estimator"
    r"|(?<![a-z])(?:w|ws|wts|net|network|clf|layers)(?![a-z])"
)
_RESULT = (
    r"(?i)(?<![a-z])(?:preds?|predictions?|logits|probs?|oof|metrics?|epoch|step|iter|loss|acc"
    r"|score|results?|stats|idx|index|time|lr|history|optimizer|name|path)\W*$"
)
_COPIES = (
    r"copy|clone|detach|dumps|^get|param|weights|^tree_map$|array|tensor"
    r"|^(?:cpu|to|numpy|list|tolist|tuple|dict|items|values|zip|map|float|astype)$"
)
_KEEPS = r"(?i)save|dump|write|load|restore|^set|assign|copy_"
_WHOLE = ("[:]", "[...]")
_IMPROVES = r"(?i)best|improv|better"


class Keeper(NamedTuple):
    """Each text can be read in the frame that runs the loop."""

    place: SourceLine  # of the statement in the loop: the assignment, or the call that leads to it
    target: str
    sources: list[str]  # the variables that it is made from
    best: str | None  # the running best
    candidates: list[str]  # one of them is compared with that
    is_named_a_model: bool

    @property
    def is_in_place(self) -> bool:
        """As in `best_w[:] = w`, so that the variable keeps its object."""
        return self.target.endswith(_WHOLE)

    @property
    def variable(self) -> str:
        return self.target.rpartition("[")[0] if self.is_in_place else self.target


def keepers_in(place: SourceLine, frame: FrameType) -> list[Keeper]:
    """Those in the outermost loop around the place, and in the functions that this loop calls."""
    loop, found = place.loops[0], []
    for own, target, value, guard in _keeping(place.tree, loop):
        if _is_used(own, target, value, own.loops[-1].end_lineno or 0, [own.scope]):
            best, candidates = (guard.best, [guard.candidate]) if guard else (None, [])
            sources = paths_in(value)
            found.append(Keeper(own, target, sources, best, candidates, _names(target, value)))
    for call in steps.calls_in([loop]):
        if is_path(call.func):
            found += _in_callee(SourceLine(place.tree, call.lineno), call, frame)
    return found


def _in_callee(caller: SourceLine, call: ast.Call, frame: FrameType) -> Iterator[Keeper]:
    """It may keep the model in an attribute of its object, or in a variable of its caller's."""
    owner = ast.unparse(call.func)
    callee = read(owner, frame)
    function: Any
    if type(callee) is MethodType:
        function, owner = callee.__func__, owner.rpartition(".")[0]
    elif type(callee) is FunctionType:
        function, owner = callee, ""
    else:
        function = type(callee).__call__
    if type(function) is not FunctionType or is_installed(function.__code__.co_filename):
        return
    code = function.__code__
    tree = steps.tree_in(code.co_filename, function.__globals__)
    method = SourceLine(tree, code.co_firstlineno).scope if tree else None
    if tree is None or not isinstance(method, steps.FUNCTIONS):
        return
    declared = (node for node in ast.walk(method) if isinstance(node, ast.Global | ast.Nonlocal))
    shared = {name for node in declared for name in node.names if tree is caller.tree}

    def outside(path: str | None) -> str | None:
        """As the caller would read it."""
        root, dot, rest = (path or "").partition(".")
        if owner and dot and (root,) == code.co_varnames[:1]:
            return f"{owner}.{rest}"
        return path if root in shared else None

    given = [path for each in arguments_of(call) for path in paths_in(each)]
    for own, target, value, guard in _keeping(tree, method):
        if (kept := outside(target)) and _is_used(own, target, value, 0, [tree, caller.tree]):
            sources = [*(outside(each) or each for each in paths_in(value)), *given]
            best = outside(guard and guard.best)
            yield Keeper(caller, kept, sources, best, given, _names(target, value))


def _keeping(
    tree: ast.Module, block: ast.stmt
) -> Iterator[tuple[SourceLine, str, ast.expr, Guard | None]]:
    """The assignments that may keep a model, if there has been an improvement."""
    for statement, node, value in assignments(block):
        target, calls = ast.unparse(node), list(map(steps.called, steps.calls_in([value])))
        if not (is_path(node) and paths_in(value)) or re.search(_RESULT, target):
            continue
        if "state_dict" in calls:  # torch's weights are followed by their fingerprint
            continue
        if not (re.search(_MODEL, target) or all(re.search(_COPIES, each) for each in calls)):
            continue
        place = SourceLine(tree, statement.lineno)
        if block is not place.scope and block not in place.loops:
            continue
        tests = place.tests()
        guard = place.guard_among(tests)
        if guard and target == guard.best:
            continue
        if guard or (tests and re.search(_IMPROVES, f"{target} {ast.unparse(tests[0])}")):
            yield place, target, value, guard


def _names(target: str, value: ast.expr) -> bool:
    """Whether its names say that it is a model."""
    return any(re.search(_MODEL, each) for each in (target, *paths_in(value)))


def _is_used(
    place: SourceLine, target: str, value: ast.expr, after: int, blocks: list[ast.AST]
) -> bool:
    """Whether a later line restores or saves it. Any use counts for what is named as a model."""
    word = re.findall(r"\w+", target.partition("[")[0])[-1]
    if "." in target:  # another method may use it
        after, blocks = 0, [place.tree, *blocks]

    def reads(node: ast.AST) -> bool:
        return any(
            getattr(each, "id", getattr(each, "attr", None)) == word
            and isinstance(each.ctx, ast.Load)  # type: ignore[attr-defined]
            for each in ast.walk(node)
        )

    sources, is_named = set(paths_in(value)), _names(target, value)
    for node in (node for block in blocks for node in ast.walk(block)):
        if not isinstance(node, ast.stmt) or node.lineno <= after or node.lineno == place.line:
            continue
        heads = steps.head_of(node)
        if isinstance(node, steps.FUNCTIONS) or not any(map(reads, heads)):
            continue
        calls = [call for call in steps.calls_in(heads) if reads(call)]
        is_saved = any(re.search(_KEEPS, steps.called(call)) for call in calls)
        is_restored = any(ast.unparse(each) in sources for _, each, _ in assignments(node))
        if is_saved or is_restored or (is_named and (calls[1:] or not steps.is_print(node))):
            return True
    return False
