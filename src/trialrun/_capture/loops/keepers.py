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

MODEL = (
    r"(?i)model|weight|param|state|theta|coef|ckpt|checkpoint|snapshot|policy|agent|estimator"
    r"|(?<![a-z])(?:w|ws|wts|net|network|clf|layers)(?![a-z])"
)
_RESULT = (
    r"(?i)(?<![a-z])(?:preds?|predictions?|logits|probs?|oof|metrics?|epoch|step|iter|loss|acc"
    r"|score|results?|stats|idx|index|time|lr|history|optimizer|name|path)\W*$"
)
COPIES = (
    r"copy|clone|detach|dumps|^get|param|weights|^tree_map$|array|tensor"
    r"|^(?:cpu|to|numpy|list|tolist|tuple|dict|items|values|zip|map|float|astype)$"
)
KEEPS = r"(?i)save|dump|write|load|restore|^set|assign|copy_"
_WHOLE = ("[:]", "[...]")
_IMPROVES = r"(?i)best|improv|better"
_MOST_CALLS = 3  # from the loop down to the function that keeps the model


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
        if self.is_in_place:
            return self.target.rpartition("[")[0]
        return self.target


class _CallChain(NamedTuple):
    """What holds for a function that the loop calls. Each text is as the loop would read it."""

    place: SourceLine  # of the call in the loop
    given: list[str]  # the variables that the loop passes
    conditions: list[str]  # the innermost test around each call that leads to the function
    guard: Guard | None  # among those tests
    depth: int = 1


def keepers_in(place: SourceLine, frame: FrameType) -> list[Keeper]:
    """Those in the outermost loop around the place, and in the functions that this loop calls."""
    loop = place.loops[0]
    found = []
    for own, target, value, guard in _keeping(place.tree, loop):
        if not is_used(own, target, value, own.loops[-1].end_lineno or 0, [own.scope]):
            continue
        keeper = Keeper(own, target, paths_in(value), None, [], names_a_model(target, value))
        if guard:
            keeper = keeper._replace(best=guard.best, candidates=[guard.candidate])
        found.append(keeper)
    for call in steps.calls_in([loop]):
        if is_path(call.func):
            site = SourceLine(place.tree, call.lineno)
            given = [path for each in arguments_of(call) for path in paths_in(each)]
            caller = _CallChain(site, given, _conditions(site), site.guard_among(site.tests()))
            found += _in_callee(ast.unparse(call.func), caller, frame)
    # Several branches may keep one variable. That with a running best tells most.
    return sorted(found, key=lambda keeper: keeper.best is None)


def _in_callee(name: str, caller: _CallChain, frame: FrameType) -> Iterator[Keeper]:
    """It may keep the model in an attribute of its object, or in a variable of its caller's."""
    function, owner = _function_and_owner(name, frame)
    if type(function) is not FunctionType or is_installed(function.__code__.co_filename):
        return
    code = function.__code__
    tree = steps.tree_in(code.co_filename, function.__globals__)
    if tree is None:
        return
    method = SourceLine(tree, code.co_firstlineno).scope
    if not isinstance(method, steps.FUNCTIONS):
        return
    own_names = {*code.co_varnames, *code.co_cellvars}

    def outside(path: str | None) -> str | None:
        """As the loop would read it, if it can."""
        if path is None:
            return None
        root, dot, rest = path.partition(".")
        if owner and dot and (root,) == code.co_varnames[:1]:
            return f"{owner}.{rest}"
        is_shared = tree is caller.place.tree and root.partition("[")[0] not in own_names
        return path if is_shared else None

    def innermost(guard: Guard | None) -> Guard | None:
        if guard is None:
            return caller.guard
        return guard._replace(best=outside(guard.best))

    for own, target, value, guard in _keeping(tree, method, caller):
        kept = outside(target)
        if not kept or not is_used(own, target, value, 0, [tree, caller.place.tree]):
            continue
        sources = [outside(each) or each for each in paths_in(value)] + caller.given
        keeper = Keeper(
            caller.place, kept, sources, None, caller.given, names_a_model(target, value)
        )
        guard = innermost(guard)
        if guard and guard is caller.guard and caller.depth == 1:  # it is the loop's own
            keeper = keeper._replace(candidates=[guard.candidate])
        if guard:
            keeper = keeper._replace(best=guard.best)
        yield keeper

    if caller.depth == _MOST_CALLS:
        return
    for call in steps.calls_in([method]):
        inner = outside(ast.unparse(call.func))
        if inner and is_path(call.func):
            site = SourceLine(tree, call.lineno)
            further = caller._replace(
                conditions=_conditions(site) + caller.conditions,
                guard=innermost(site.guard_among(site.tests())),
                depth=caller.depth + 1,
            )
            yield from _in_callee(inner, further, frame)


def _function_and_owner(name: str, frame: FrameType) -> tuple[Any, str]:
    """What runs when this is called, and the text for its `self`, if it has one."""
    callee = read(name, frame)
    if type(callee) is MethodType:
        return callee.__func__, name.rpartition(".")[0]
    if type(callee) is FunctionType:
        return callee, ""
    return type(callee).__call__, name


def _conditions(place: SourceLine) -> list[str]:
    return [ast.unparse(test) for test in place.tests()[:1]]


def _keeping(
    tree: ast.Module, block: ast.stmt, caller: _CallChain | None = None
) -> Iterator[tuple[SourceLine, str, ast.expr, Guard | None]]:
    """The assignments that may keep a model, if there has been an improvement."""
    for statement, node, value in assignments(block):
        target = ast.unparse(node)
        if not (is_path(node) and paths_in(value)) or re.search(_RESULT, target):
            continue
        contender = _contender(target, value)
        if contender is not None:
            value = contender
        calls = [steps.called(call) for call in steps.calls_in([value])]
        if "state_dict" in calls and not target.endswith(_WHOLE):
            continue  # such a copy of torch's weights is followed by its fingerprint
        if not (re.search(MODEL, target) or all(re.search(COPIES, each) for each in calls)):
            continue
        place = SourceLine(tree, statement.lineno)
        if block is not place.scope and block not in place.loops:
            continue
        guard = place.guard_among(place.tests())
        if guard and target == guard.best:
            continue
        conditions = _conditions(place)
        is_guarded = guard is not None or contender is not None
        if caller:
            conditions += caller.conditions
            is_guarded = is_guarded or caller.guard is not None
        if is_guarded or (conditions and re.search(_IMPROVES, f"{target} {conditions[0]}")):
            yield place, target, value, guard


def _contender(target: str, value: ast.expr) -> ast.expr | None:
    """The pair in `best = min(best, (loss, w.copy()))`, which makes its own comparison."""
    if not (isinstance(value, ast.Call) and steps.called(value) in ("min", "max")):
        return None
    others = [each for each in value.args if ast.unparse(each) != target]
    if len(value.args) != 2 or len(others) != 1 or not isinstance(others[0], ast.Tuple):
        return None
    if any(re.search(MODEL, path) for path in paths_in(others[0])):
        return others[0]
    return None


def names_a_model(target: str, value: ast.expr) -> bool:
    """Whether its names say that it is a model."""
    return any(re.search(MODEL, each) for each in (target, *paths_in(value)))


def is_used(
    place: SourceLine, target: str, value: ast.expr, after: int, blocks: list[ast.AST]
) -> bool:
    """Whether a later line restores or saves it. Any use counts for what is named as a model."""
    word = re.findall(r"\w+", target.partition("[")[0])[-1]
    if "." in target:  # another method may use it
        after = 0
        blocks = [place.tree, *blocks]

    def reads(node: ast.AST) -> bool:
        return any(
            getattr(each, "id", getattr(each, "attr", None)) == word
            and isinstance(each.ctx, ast.Load)  # type: ignore[attr-defined]
            for each in ast.walk(node)
        )

    sources = set(paths_in(value))
    is_named = names_a_model(target, value)
    for node in (node for block in blocks for node in ast.walk(block)):
        if not isinstance(node, ast.stmt) or node.lineno <= after or node.lineno == place.line:
            continue
        heads = steps.head_of(node)
        if isinstance(node, steps.FUNCTIONS) or not any(map(reads, heads)):
            continue
        calls = [call for call in steps.calls_in(heads) if reads(call)]
        is_saved = any(re.search(KEEPS, steps.called(call)) for call in calls)
        is_restored = any(ast.unparse(each) in sources for _, each, _ in assignments(node))
        is_only_printed = steps.is_print(node) and len(calls) <= 1
        if is_saved or is_restored or (is_named and not is_only_printed):
            return True
    return False
