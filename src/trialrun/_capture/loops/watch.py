"""Looking at the user's frames as they report a result or save a model.

A copy in memory makes no call that could be seen. But the variable that keeps it has changed by
the next report, or by the time that the loop's function has ended.
"""

from __future__ import annotations

import pickle
import re
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from trialrun._capture import stack
from trialrun._capture.analysis import steps
from trialrun._capture.loops.choices import choices_after
from trialrun._capture.loops.keepers import Keeper, keepers_in
from trialrun._capture.loops.source import Guard, SourceLine, paths_in, spans
from trialrun._capture.loops.values import is_separate, read, read_number
from trialrun._search.score.model_events import IN_MEMORY, ModelEvent, Use

_MOST_COMPARED = 1_000  # values that are noted at reports
_DIGIT = re.compile(r"\d")
_DECIMAL = re.compile(r"\d\.\d")

Site = tuple[CodeType, int]  # a line


@dataclass
class _KeptCopy:
    """The state of one keeper in one call of its function."""

    keeper: Keeper
    frame: FrameType
    thread: int
    model: Any = None
    value: float | None = None  # the running best, when the model was kept
    version: float | None = None  # it changes when a copy in place does
    looks: int = 0  # since the model was kept
    is_separate: bool = False
    is_settled: bool = False  # it has been seen after its training
    unsure: list[ModelEvent] = field(default_factory=list)  # until it proves to be no alias

    @property
    def guard(self) -> str:
        return f"{self.frame.f_code.co_name}:{self.keeper.place.line}"


class LoopWatch:
    def __init__(
        self,
        followed: Iterable[str],
        catch_up: Callable[[], None],
        add: Callable[[ModelEvent], None],
    ) -> None:
        """`catch_up` returns once the lines printed so far have their times."""
        self._followed = set(followed)
        self._catch_up = catch_up
        self._add = add
        self._words = [re.findall(r"[^\W_]+", name.lower()) for name in self._followed if name]
        self._places: dict[Site, SourceLine | None] = {}
        self._guards: dict[tuple[Site, bool], Guard | None] = {}
        self._keepers: dict[tuple[CodeType, int], list[Keeper]] = {}  # by their loop's line
        self._kept: dict[tuple[int, str], _KeptCopy] = {}  # by the frame's id and the variable
        self._metric_lines: dict[CodeType, set[int]] = {}  # they have reported a followed metric
        self._number_lines: dict[CodeType, set[int]] = {}  # they have reported any number
        self._compared: dict[str, set[tuple[CodeType, str]]] = {}  # each guard's variables
        self._last_compared: dict[str, float] = {}
        self._compared_count = 0

    def before_report(self, report: str | Mapping[str, Any]) -> None:
        """The script is about to print this text, or to log these values."""
        if isinstance(report, str):
            lowered = report.lower()
            is_followed = any(all(word in lowered for word in words) for words in self._words)
            has_number = bool(_DECIMAL.search(report))
            if not (is_followed or has_number or (self._kept and _DIGIT.search(report))):
                return
        elif not isinstance(report, Mapping) or self._followed.isdisjoint(report):
            return
        else:
            is_followed = has_number = True
        frames = stack.users_frames()
        for frame in frames:
            if is_followed:
                self._metric_lines.setdefault(frame.f_code, set()).add(frame.f_lineno)
            if has_number:
                self._number_lines.setdefault(frame.f_code, set()).add(frame.f_lineno)
            self._find_keepers(frame)
        self.look(frames)
        if self._compared_count < _MOST_COMPARED:
            self._note_compared(frames)

    def described(self, event: ModelEvent) -> ModelEvent:
        """With what the stack shows of a model that is being saved or copied."""
        frames = stack.users_frames()
        self.look(frames)
        places = []
        for frame in frames:
            place = self._place(frame)
            if place:
                places.append((frame, place))
        orders = (self._precedes(frame.f_code, place) for frame, place in places)
        event = event._replace(is_early=next((each for each in orders if each is not None), None))
        is_oftener = any(self._is_oftener(frame.f_code, place) for frame, place in places)
        event = event._replace(is_oftener=is_oftener)
        is_conditional = False
        for depth, (frame, place) in enumerate(places):
            guard = self._guard(frame, place, is_conditional)
            is_conditional = is_conditional or bool(place.tests())
            if guard is None:
                continue
            value = read_number(guard.candidate, frame)
            if value is None:
                continue
            name = f"{frame.f_code.co_name}:{guard.line}"
            variables = self._compared.setdefault(name, {(frame.f_code, guard.candidate)})
            if depth + 1 < len(places):  # its caller may have passed the value
                outer, call = places[depth + 1]
                for path in (path for each in call.arguments() for path in paths_in(each)):
                    if read_number(path, outer) in (value, -value):
                        variables.add((outer.f_code, path))
            return event._replace(guard=name, value=value)
        return event

    def look(self, running: list[FrameType]) -> None:
        """Note each keeper's new model. Let go of this thread's frames that have ended."""
        for key, kept in list(self._kept.items()):
            if kept.thread == threading.get_ident():
                is_running = kept.frame in running
                self._look_at(kept, is_running)
                if not is_running:
                    del self._kept[key]

    def close(self) -> None:
        while self._kept:
            self._look_at(self._kept.popitem()[1], is_running=False)

    def _place(self, frame: FrameType) -> SourceLine | None:
        site = frame.f_code, frame.f_lineno
        if site not in self._places:
            tree = steps.tree_of(frame)
            self._places[site] = SourceLine(tree, frame.f_lineno) if tree else None
        return self._places[site]

    def _guard(self, frame: FrameType, place: SourceLine, by_argument: bool) -> Guard | None:
        """`by_argument`: the function that it calls may be told, as in `save(state, is_best)`."""
        key = (frame.f_code, frame.f_lineno), by_argument
        if key not in self._guards:
            tests = place.tests()
            if by_argument:
                tests += place.arguments()
            self._guards[key] = place.guard_among(tests)
        return self._guards[key]

    def _precedes(self, code: CodeType, place: SourceLine) -> bool | None:
        """`None` unless the lines that may report the objective agree."""
        for lines in (self._metric_lines, self._number_lines):
            orders = {place.precedes(line) for line in lines.get(code, ())} - {None}
            if len(orders) == 1:
                return orders.pop()
            if orders:
                return None
        return None

    def _is_oftener(self, code: CodeType, place: SourceLine) -> bool:
        return any(place.is_oftener_than(line) for line in self._metric_lines.get(code, ()))

    def _find_keepers(self, frame: FrameType) -> None:
        place = self._place(frame)
        if place is None or not place.loops:
            return
        loop = frame.f_code, place.loops[0].lineno
        if loop not in self._keepers:
            self._keepers[loop] = []  # if the search fails, it is not repeated
            self._keepers[loop] = [*keepers_in(place, frame), *choices_after(place)]
        for keeper in self._keepers[loop]:
            key = id(frame), keeper.target
            known = self._kept.get(key)
            if known is None or not _is_in_loop(known):
                if known is not None:
                    self._look_at(known, is_running=True)
                kept = self._kept[key] = _KeptCopy(keeper, frame, threading.get_ident())
                self._compared[kept.guard] = {(frame.f_code, each) for each in keeper.candidates}

    def _look_at(self, kept: _KeptCopy, is_running: bool) -> None:
        keeper, frame = kept.keeper, kept.frame
        model = read(keeper.variable, frame)
        is_scalar = isinstance(model, int | float | str) or getattr(model, "ndim", None) == 0
        if model is None or (is_scalar and not keeper.is_named_a_model):
            return
        value = read_number(keeper.best, frame)
        if keeper.best and value is None:  # nothing has improved yet
            return
        is_in_loop = is_running and _is_in_loop(kept)
        version = value
        if keeper.is_in_place and value is None:
            if callable(model):  # a whole network takes too long to compare at each report
                return
            version = hash(pickle.dumps(model))
        is_new = model is not kept.model or (keeper.is_in_place and version != kept.version)
        # After the loop, the script may convert its copy.
        if is_new and (is_in_loop or value is None or value != kept.value):
            kept.model = model
            kept.value = value
            kept.version = version
            kept.looks = 0
            kept.is_settled = False
            kept.unsure.append(self._kept_event(kept))
        kept.looks += 1
        is_due = kept.looks.bit_count() == 1  # ever more rarely, since an alias never proves it
        if is_in_loop and is_due and not kept.is_separate and value == kept.value:
            kept.is_separate = is_separate(model, [read(each, frame) for each in keeper.sources])
        while kept.is_separate and kept.unsure:
            self._add(kept.unsure.pop(0))
        is_training = is_running and spans(keeper.place.loops[-1], frame.f_lineno)
        if kept.is_separate and not is_training and not kept.is_settled:
            kept.is_settled = True
            self._catch_up()
            self._add(ModelEvent(time.time(), Use.SETTLED, "", guard=kept.guard))

    def _kept_event(self, kept: _KeptCopy) -> ModelEvent:
        place, code = kept.keeper.place, kept.frame.f_code
        self._catch_up()
        return ModelEvent(
            time.time(),
            Use.KEPT,
            IN_MEMORY + kept.guard,
            is_early=self._precedes(code, place),
            guard=kept.guard,
            value=kept.value,
            is_oftener=self._is_oftener(code, place),
        )

    def _note_compared(self, frames: list[FrameType]) -> None:
        """What each guard would compare now. Beside the reports, it shows which metric that is."""
        for guard, variables in self._compared.items():
            values = {
                read_number(path, frame)
                for frame in frames
                for code, path in variables
                if code is frame.f_code
                and (len(variables) == 1 or type(read(path, frame)) is not int)
            }
            numbers = [each for each in values if each is not None]
            if len(numbers) == 1 and numbers[0] != self._last_compared.get(guard):
                self._last_compared[guard] = numbers[0]
                self._compared_count += 1
                self._catch_up()
                self._add(ModelEvent(time.time(), Use.COMPARED, "", guard=guard, value=numbers[0]))


def _is_in_loop(kept: _KeptCopy) -> bool:
    return spans(kept.keeper.place.loops[0], kept.frame.f_lineno)
