"""Whether a trial's score comes from rows or files to which other runs have added."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Sequence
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
    """Which of a file's rows a value is made from."""

    NONE = 0
    LAST = 1
    EACH = 2  # all rows, one by one; a variable that a loop over them sets ends as the last
    COMBINED = 3  # several rows at once, as by `max` or `mean`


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
    found = RowUse.NONE
    returned = RowUse.EACH  # what the frame before this one hands to it
    callee = ""
    for depth, place in enumerate(map(Place, frames)):
        calls = calls_in(place.heads())
        if depth == 0:
            sources = {call for call in calls if opens.fullmatch(called(call))}
        else:
            sources = {call for call in calls if called(call) == callee}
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
        # What a function returns to a library, as to `tune`, is the trial's score.
        if not returned or frames[depth].f_back not in frames:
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
        """Whether it picks out this run's rows: by a flag or id, an offset, or as the last few."""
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
            if not isinstance(node.ctx, ast.Load):
                return RowUse.NONE
            return self._variables.get(node.id, RowUse.NONE)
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
        if called(call) not in ("print", "log", "info"):
            continue
        for node in ast.walk(call):
            for text, value in pairwise(_labels_and_values(node)):
                if value and isinstance(text, ast.Constant) and label.search(str(text.value)):
                    found.append(value)
    return found


def _labels_and_values(node: ast.AST) -> Sequence[ast.AST | None]:
    """Its parts, in an order in which a label comes just before its value."""
    if isinstance(node, ast.Dict):
        return [each for pair in zip(node.keys, node.values, strict=True) for each in pair]
    if isinstance(node, ast.keyword):
        return [ast.Constant(node.arg), node.value]
    if isinstance(node, ast.Call):
        return node.args
    if isinstance(node, ast.JoinedStr):
        return node.values
    return []
