"""Which flags the user's code may have used by now, for any purpose.

Following a file's content back to its flags can lose the trail. A flag that no statement has used
yet cannot have gone into the file.
"""

import ast
from collections.abc import Iterable, Iterator
from types import FrameType

from trialrun._capture.analysis import reach
from trialrun._capture.analysis.trail import Place, flags_among, remembered
from trialrun._flags.scan.modules import DEFINITIONS


def flags_used(flags: Iterable[str]) -> set[str]:
    return remembered(_analyse, flags)


def _analyse(frames: list[FrameType], flags: tuple[str, ...]) -> set[str]:
    """The flags in the statements that the frames have reached, and in what those may call."""
    start: list[reach.Code] = []
    running: set[ast.AST] = set()
    for place in map(Place, frames):
        running.update(place.functions)
        if place.functions:
            body = place.functions[-1].body
        else:
            body = place.tree.body
        start += map(place.code, _reached(body, place.line))
    return flags_among(reach.words_in(reach.reached(start, running)), flags)


def _reached(body: list[ast.stmt], line: int) -> Iterator[ast.AST]:
    for statement in body:
        if statement.lineno > line or isinstance(statement, DEFINITIONS):
            continue
        if isinstance(statement, ast.If) and (statement.end_lineno or 0) >= line:
            yield statement.test
            yield from _reached([*statement.body, *statement.orelse], line)
        else:
            yield statement
