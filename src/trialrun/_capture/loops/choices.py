"""A best model that is chosen after the loop from all its copies: `copies[np.argmin(losses)]`.

Read at each report, that expression gives the best model so far, as a keeper's variable does.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from trialrun._capture.analysis import steps
from trialrun._capture.loops.keepers import COPIES, KEEPS, MODEL, Keeper, is_used
from trialrun._capture.loops.source import Assignment, SourceLine, assignments, paths_in

_EXTREMES = {"min", "max", "argmin", "argmax", "nanargmin", "nanargmax"}
_HARMLESS = _EXTREMES | {"index", "int", "item", "array", "asarray", "len", "range", "values"}
_WEIGHTS = r"(?i)w|weights|params|theta|model|net"


def choices_after(place: SourceLine) -> Iterator[Keeper]:
    """Those from the lists and dicts that the outermost loop around the place fills."""
    changes = list(_changes(place.loops[0]))
    for statement, collection, value in changes:
        if not _holds_a_model(value):
            continue
        filling = SourceLine(place.tree, statement.lineno)
        end = filling.loops[-1].end_lineno or 0
        for choice in _used_choices(filling, ast.unparse(collection), value, end):
            # The choice takes in an epoch once all that it reads has been updated.
            read = {ast.unparse(node) for node in ast.walk(choice)}
            lines = [each.lineno for each, changed, _ in changes if ast.unparse(changed) in read]
            last = SourceLine(place.tree, max(line for line in lines if line <= end))
            yield Keeper(last, ast.unparse(choice), paths_in(value), None, [], False)


def _changes(loop: ast.stmt) -> Iterator[Assignment]:
    """Each variable that the loop sets or adds to, with the value."""
    for statement, target, value in assignments(loop):
        if isinstance(target, ast.Subscript):
            target = target.value
        yield statement, target, value
    for node in ast.walk(loop):
        match node:
            case ast.Expr(ast.Call(ast.Attribute(owner, "append"), [value])):
                yield node, owner, value


def _holds_a_model(value: ast.expr) -> bool:
    if isinstance(value, ast.Tuple):
        return any(_holds_a_model(each) for each in value.elts)
    if isinstance(value, ast.Dict):
        return any(_holds_a_model(each) for each in value.values)
    calls = [steps.called(call) for call in steps.calls_in([value])]
    if not calls:
        name = ast.unparse(value).removesuffix("[:]").rpartition(".")[2]
        return bool(re.fullmatch(_WEIGHTS, name))
    is_copy = all(re.search(COPIES, name) or name == "state_dict" for name in calls)
    return is_copy and any(re.search(MODEL, path) for path in paths_in(value))


def _used_choices(
    filling: SourceLine, collection: str, value: ast.expr, end: int
) -> Iterator[ast.expr]:
    """The choices after the line `end` that are restored, saved or returned."""
    later = [each for each in assignments(filling.scope) if each[0].lineno > end]
    sources = [path.removesuffix("[:]") for path in paths_in(value)]
    for statement in ast.walk(filling.scope):
        if not isinstance(statement, ast.Assign | ast.Expr | ast.Return) or statement.lineno <= end:
            continue
        earlier = [each for each in later if each[0].lineno < statement.lineno]
        choice = _choice_in(statement, collection, earlier)
        if choice is None:
            continue
        calls = steps.calls_in([statement])
        is_saved = any(re.search(KEEPS, steps.called(call)) for call in calls)
        targets = [
            path for each, target, _ in later if each is statement for path in paths_in(target)
        ]
        is_taken = any(
            target in sources or is_used(filling, target, value, statement.lineno, [filling.scope])
            for target in targets
        )
        if is_saved or is_taken or isinstance(statement, ast.Return):
            yield choice


def _choice_in(statement: ast.stmt, collection: str, earlier: list[Assignment]) -> ast.expr | None:
    """In a form that can be read during the loop, without running the script's functions."""
    for node in ast.walk(statement):
        if not isinstance(node, ast.Subscript | ast.Call) or not _picks_from(node, collection):
            continue
        choice = _Inliner(earlier, collection).visit(ast.parse(ast.unparse(node), mode="eval").body)
        calls = {steps.called(call) for call in steps.calls_in([choice])}
        has_best_index = any(
            "best" in name.lower() for name in steps.names_in([choice]) - {collection}
        )
        if calls <= _HARMLESS and (calls & _EXTREMES or has_best_index):
            return choice  # type: ignore[no-any-return]
    return None


def _picks_from(node: ast.expr, collection: str) -> bool:
    """As `copies[index]` and `min(copies, key=...)` do, or a part of what they give."""
    if isinstance(node, ast.Subscript) and not isinstance(node.slice, ast.Slice):
        return ast.unparse(node.value) == collection or _picks_from(node.value, collection)
    if isinstance(node, ast.Call) and steps.called(node) in ("min", "max"):
        return [ast.unparse(each) for each in node.args] == [collection]
    return False


class _Inliner(ast.NodeTransformer):
    """Puts in the values of variables that are only set after the loop, such as an index."""

    def __init__(self, assigned: list[Assignment], collection: str) -> None:
        self._values = {ast.unparse(target): value for _, target, value in assigned}
        self._values.pop(collection, None)

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._values.get(node.id, node)
