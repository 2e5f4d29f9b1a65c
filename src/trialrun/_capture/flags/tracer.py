"""Seeing what a statement leaves in a variable, by tracing the script until it has passed it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from trialrun._flags.flow.carriers import Doubt, Sight
from trialrun._flags.nested import get_at
from trialrun._flags.scan.modules import frames_from
from trialrun._run.protocol import ABSENT

MOST_EVENTS = 500_000  # under a second's work; then the trace ends, so as not to slow a training


class Tracer:
    def __init__(self, report: Callable[[Doubt, Any], bool]) -> None:
        """`report` gets what a replacement has left, and returns whether that is a new value."""
        self._report = report
        self._open: list[tuple[Doubt, Sight]] = []
        self._functions: set[tuple[str, str]] = set()
        self._reached: set[tuple[int, Sight]] = set()  # by the frame's id
        self._held: dict[str, tuple[Doubt, Any]] = {}  # values that a later place may restore
        self._events = 0
        self._has_gaps = False

    def add(self, doubt: Doubt, sight: Sight) -> None:
        self._open.append((doubt, sight))
        self._functions.add((sight.path, sight.function))
        if sys.gettrace() not in (None, self._on_call):  # a debugger has it
            self._has_gaps = True
            return
        self._events = 0
        sys.settrace(self._on_call)
        for frame in frames_from(sys._getframe()):
            if _function_of(frame) == (sight.path, sight.function):
                frame.f_trace = self._on_line
                self._note_line(frame)

    def poll(self) -> None:
        """From another thread, for what the trace has missed while its function still runs."""
        if not (self._open and self._has_gaps):
            return
        for top in sys._current_frames().values():
            for frame in frames_from(top):
                for doubt, sight in self._open_in(frame):
                    if (frame.f_lineno or 0) > sight.last_line and not sight.callee:
                        self._look(doubt, sight, frame)
                        self._close(doubt, sight)

    def finish(self) -> list[Doubt]:
        """Returns those that may have happened unseen."""
        unseen = [doubt for doubt, _ in self._open if self._has_gaps]
        while self._held:
            self._report(*self._held.popitem()[1])
        self._open = []
        self._stop()
        return unseen

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        self._count()
        if frame.f_code.co_name == "<module>":  # an import makes many calls, and trains nothing
            self._events = 0
        caller = frame.f_back
        if caller is not None and caller.f_trace is not None:
            for doubt, sight in self._open_in(caller):
                if sight.callee == frame.f_code.co_name and caller.f_lineno in sight.lines:
                    self._look(doubt, sight, frame)
        if _function_of(frame) in self._functions:
            return self._on_line
        return None

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        self._count(10)
        line = frame.f_lineno or 0
        has_left = event == "return"
        for doubt, sight in self._open_in(frame):
            is_after = has_left or line not in sight.lines
            if is_after and (id(frame), sight) in self._reached and not sight.callee:
                self._look(doubt, sight, frame)
            if has_left or line > sight.last_line:
                self._close(doubt, sight)
        self._note_line(frame)
        return self._on_line

    def _note_line(self, frame: FrameType) -> None:
        for _, sight in self._open_in(frame):
            if frame.f_lineno in sight.lines:
                self._reached.add((id(frame), sight))
            else:
                self._reached.discard((id(frame), sight))

    def _open_in(self, frame: FrameType) -> list[tuple[Doubt, Sight]]:
        function = _function_of(frame)
        return [each for each in self._open if (each[1].path, each[1].function) == function]

    def _look(self, doubt: Doubt, sight: Sight, frame: FrameType) -> None:
        value = ABSENT
        with suppress(Exception):  # the copy lacks it, and each library says so in its own way
            keys = (*sight.variable.split("."), *doubt.keys[len(sight.keys) :])
            value = get_at(frame.f_locals, keys)
        if value is ABSENT:
            return
        if not doubt.is_last:
            self._held[doubt.name] = doubt, value
            return
        if doubt.decides:
            self._held.pop(doubt.name, None)
        if self._report(doubt, value):
            self._close(doubt, sight)

    def _close(self, doubt: Doubt, sight: Sight) -> None:
        self._open = [each for each in self._open if each != (doubt, sight)]
        if doubt.name in self._held and all(each.name != doubt.name for each, _ in self._open):
            self._report(*self._held.pop(doubt.name))
        if not self._open:
            self._stop()

    def _count(self, cost: int = 1) -> None:
        self._events += cost
        if self._events > MOST_EVENTS:
            self._has_gaps = True
            self._stop()

    def _stop(self) -> None:
        if sys.gettrace() == self._on_call:
            sys.settrace(None)


def _function_of(frame: FrameType) -> tuple[str, str]:
    return frame.f_code.co_filename, frame.f_code.co_name
