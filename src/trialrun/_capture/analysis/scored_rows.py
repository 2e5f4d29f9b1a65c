"""Whether a trial's score comes from rows or files to which other runs have added."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from enum import IntEnum
from functools import partial
from itertools import pairwise
from types import FrameType

from trialrun._capture.analysis import steps
from trialrun._capture.analysis.steps import called, calls_in, names_in, names_set
from trialrun._capture.analysis.trail import Place, remembered

_OPENS = re.compile(r"open|read_\w+|load(txt)?|genfromtxt")
_LISTS = re.compile(r"i?glob|listdir|iterdir")
_COMBINES = re.compile(
    r"(nan|idx|arg)?(min|max)|f?sum|(nan|f)?mean|median|average|len|sorted|sort_values|readline"
)


class RowUse(IntEnum):
    """What a value has of the file."""

    NONE = 0
    LAST = 1
    EACH = 2  # they are all there, and a loop over them leaves the last
    COMBINED = 3


def rows_in_score(objectives: Iterable[str]) -> RowUse:
    """For the file that this thread is about to read."""
    return remembered(_of_reading, objectives)


def is_count_in_score(objectives: Iterable[str]) -> bool:
    """For the folder that this thread is about to list."""
    return remembered(_of_listing, objectives) is RowUse.COMBINED


def _analyse(
    opens: re.Pattern[str],
    combines: re.Pattern[str],
    frames: list[FrameType],
    objectives: tuple[str, ...],
) -> RowUse:
    found, returned, callee = RowUse.NONE, RowUse.EACH, ""
    for depth, place in enumerate(map(Place, frames)):
        heads = [node for each in place.innermost for node in steps.head_of(each)]
        sources = {call for call in calls_in(heads) if called(call) == callee}
        if not depth:
            sources = {call for call in calls_in(heads) if opens.fullmatch(called(call))}
        reader = _RowReader(sources, returned, combines)
        returned = RowUse.NONE
        start = place.around[-1].lineno if place.around else place.line
        statements = (each for each in ast.walk(place.scope) if isinstance(each, ast.stmt))
        later = [each for each in statements if each.lineno >= start and each is not place.scope]
        for statement in sorted(later, key=lambda each: each.lineno):
            if reader.picks_its_own(statement):
                return found
            reader.run(statement)
            found = max([found, *map(reader.rows_of, _reported(statement, objectives))])
            if isinstance(statement, ast.Return):
                returned = max(returned, reader.rows_of(statement))
        if not returned or frames[depth].f_back not in frames:  # a trial's function returns it
            return max(found, returned)
        callee = place.functions[-1].name
    return found


_of_reading = partial(_analyse, _OPENS, _COMBINES)
_of_listing = partial(_analyse, _LISTS, re.compile("len"))


class _RowReader:
    def __init__(self, sources: set[ast.Call], rows: RowUse, combines: re.Pattern[str]) -> None:
        self._sources, self._rows, self._combines = sources, rows, combines
        self._variables: dict[str, RowUse] = {}

    def run(self, statement: ast.stmt) -> None:
        heads = steps.head_of(statement)
        rows = max(map(self.rows_of, heads), default=RowUse.NONE)
        names = names_set(heads)
        if isinstance(statement, ast.AugAssign) and rows is RowUse.EACH:
            rows = RowUse.COMBINED
        for call in calls_in(heads):
            if called(call) in ("append", "extend") and rows:
                names |= names_in([call.func])
        self._variables |= dict.fromkeys(names, rows)

    def picks_its_own(self, statement: ast.stmt) -> bool:
        """By a flag or an id, by an offset, or as the last so many."""
        for node in (each for head in steps.head_of(statement) for each in ast.walk(head)):
            match node:
                case ast.Compare(left, [ast.Eq() | ast.NotEq() | ast.In()], [right]):
                    has_a_variable = names_in([left]) and names_in([right])
                    if has_a_variable and (self.rows_of(node) or self.rows_of(statement)):
                        return True
                case ast.Subscript(rows, ast.Slice(lower=ast.Name() | ast.UnaryOp())):
                    if self.rows_of(rows):
                        return True
                case ast.Call(ast.Attribute(rows, "seek" | "query" | "tail")) if self.rows_of(rows):
                    return True
        return False

    def rows_of(self, node: ast.AST) -> RowUse:
        if isinstance(node, ast.Name):
            is_read = isinstance(node.ctx, ast.Load)
            return self._variables.get(node.id, RowUse.NONE) if is_read else RowUse.NONE
        rows = max(map(self.rows_of, ast.iter_child_nodes(node)), default=RowUse.NONE)
        if node in self._sources:
            return self._rows
        if rows is not RowUse.EACH:
            return rows
        if isinstance(node, ast.Subscript) and ast.unparse(node.slice).strip("(").startswith("-1"):
            return RowUse.LAST
        if isinstance(node, ast.Call) and self._combines.fullmatch(called(node)):
            return RowUse.COMBINED
        return rows


def _reported(statement: ast.stmt, objectives: tuple[str, ...]) -> list[ast.AST]:
    """The values that it logs or prints as an objective."""
    names = "|".join(map(re.escape, objectives))
    label = re.compile(rf"(?<![a-zA-Z] )(?<!\w)({names})\W*$")
    found: list[ast.AST] = []
    for call in calls_in(steps.head_of(statement)):
        if called(call) == "finish":
            found += call.args
        for node in ast.walk(call) if called(call) in ("print", "log", "info") else ():
            parts: list[ast.AST | None] = []
            if isinstance(node, ast.Dict):
                parts = [each for pair in zip(node.keys, node.values, strict=True) for each in pair]
            elif isinstance(node, ast.keyword):
                parts = [ast.Constant(node.arg), node.value]
            elif isinstance(node, ast.Call | ast.JoinedStr):
                parts = [*(node.args if isinstance(node, ast.Call) else node.values)]
            for text, value in pairwise(parts):
                if value and isinstance(text, ast.Constant) and label.search(str(text.value)):
                    found.append(value)
    return found
