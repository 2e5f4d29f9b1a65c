"""Reading one attempt's event logs incrementally, a block at a time."""

from __future__ import annotations

import heapq
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any, BinaryIO, NamedTuple

from trialrun._store.json import loads
from trialrun._store.layout import StrPath
from trialrun._store.read.folds import FoldAssigner, Kept
from trialrun._store.read.restarts import GivenPoint
from trialrun._store.write.events import SOURCES, fold_name, rank_of

Event = dict[str, Any]
SeriesKey = tuple[str, int, Any]  # a metric's name, its source's rank, and its fold

BLOCK_BYTES = 2**15
MAX_LINE_BYTES = 2**26
_NUMBERS = {int, float}
_POSITIONS = {int, float, type(None)}
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_time = itemgetter("t")


class MetricBlock(NamedTuple):
    """Consecutive points of one metric, as columns."""

    key: SeriesKey
    values: list[float]
    steps: list[float]
    epochs: list[float | None]
    times: list[float]
    resume_keys: list[float]  # the step or epoch that is compared with a later attempt's start


class Rewritten(Exception):
    """A log has changed since it was last read, other than by appending."""


class Cursor:
    def __init__(self) -> None:
        self.marks: dict[str, list[int]] = {}  # for each log, an offset and a checksum there
        self.fields: dict[str, Any] = {}
        self.last_time: float | None = None
        self.starts: dict[SeriesKey, float] = {}
        self.last_steps: dict[SeriesKey, float] = {}
        self.folded = ""  # the state of the logs, if they were read whole to assign folds

    def to_json(self) -> list[Any]:
        series = [[*key, self.starts[key], step] for key, step in self.last_steps.items()]
        return [self.marks, self.fields, self.last_time, self.folded, series]

    @classmethod
    def from_json(cls, data: list[Any]) -> Cursor:
        cursor = cls()
        marks, fields, cursor.last_time, cursor.folded, series = data
        cursor.marks = dict(marks)
        cursor.fields = dict(fields)
        for *key, first, last in series:
            cursor.starts[tuple(key)] = first
            cursor.last_steps[tuple(key)] = last
        return cursor

    def read_on(self, logs: Mapping[str, str], only: str | None = None) -> Iterator[MetricBlock]:
        """The new points of every metric, or of `only` one. The fields are updated on the way."""
        for events in self._new_events(logs):
            measured = [event for event in events if "m" in event]
            if len(measured) < len(events):
                self._set(events)
            for name, having in _by_metric(measured, only).items():
                yield from self._metric_blocks(name, having)

    def read_folded(
        self, logs: Mapping[str, str], assigner: FoldAssigner, only: str | None = None
    ) -> Iterator[MetricBlock]:
        """As `read_on`, for logs with marks of folds. These are read whole, and only once."""
        events = [event for block in self._new_events(logs) for event in block]
        self._set(events)
        kept = _kept_by_metric([each for each in events if "set" in each])
        for name, having in _by_metric([each for each in events if "m" in each], only).items():
            sources: dict[int, list[Event]] = {}
            for event in having:
                if _mend(event, name) and isinstance(event.get("fold"), int | float | str | None):
                    sources.setdefault(rank_of(event.get("via") or "log"), []).append(event)
            for rank, own in sources.items():
                if rank == rank_of("tensorboard"):
                    own.sort(key=_time)
                given = [_point(event, name) for event in own]
                points = assigner.assign(given, (*SOURCES, "")[rank])
                if rank == min(sources) and name in kept:
                    self._move_kept(name, assigner.kept_by_fold(points, kept[name]))
                placed = [
                    event | {"step": point.step, "epoch": point.epoch, "fold": point.fold}
                    for event, point in zip(own, points, strict=True)
                ]
                yield from self._metric_blocks(name, placed)

    def _move_kept(self, name: str, values: dict[Any, Any]) -> None:
        """A training that did not know its fold has stored its kept values as the whole run's."""
        if None not in values and isinstance(self.fields.get("kept"), dict):
            self.fields["kept"] = {k: v for k, v in self.fields["kept"].items() if k != name}
        by_fold = self.fields.get("kept_by_fold") or {}
        for fold, value in values.items():
            if fold is not None and isinstance(by_fold, dict):
                by_fold[fold_name(fold)] = {**(by_fold.get(fold_name(fold)) or {}), name: value}
                self.fields["kept_by_fold"] = by_fold

    def _new_events(self, logs: Mapping[str, str]) -> Iterator[list[Event]]:
        if self.marks.keys() - logs.keys():
            raise Rewritten
        for events in _merged([self._blocks(name, path) for name, path in logs.items()]):
            self.last_time = events[-1]["t"]
            self.fields.setdefault("began", events[0]["t"])
            yield events

    def _blocks(self, name: str, path: StrPath) -> Iterator[list[Event]]:
        offset, checksum = self.marks.get(name, (0, 0))
        with open(path, "rb") as file:
            if _checksum(file, offset) != checksum:
                raise Rewritten
            while data := file.read(BLOCK_BYTES) + file.readline(MAX_LINE_BYTES):
                tail = data.rpartition(b"\n")[2]
                unfinished = 0 < len(tail) < MAX_LINE_BYTES and not _parse(tail)
                offset += len(data)
                events = _parse(data)
                if events:
                    yield events
                if unfinished:  # the last line is truncated, or still being written
                    offset -= len(tail)
                    break
            self.marks[name] = [offset, _checksum(file, offset)]

    def _set(self, events: list[Event]) -> None:
        for event in events:
            changes = event.get("set")
            if "m" not in event and isinstance(changes, dict):
                for name, value in changes.items():
                    was = self.fields.get(name)
                    if isinstance(was, dict) and isinstance(value, dict):
                        value = was | value
                    self.fields[name] = value
                if "status" in changes:
                    self.fields["end"] = event["t"]

    def _metric_blocks(self, name: str, events: list[Event]) -> Iterator[MetricBlock]:
        vias, folds = _column(events, "via"), _column(events, "fold")
        groups: Iterable[tuple[Any, Iterable[Event]]] = groupby(events, _origin)
        if vias.count(vias[0]) == folds.count(folds[0]) == len(events):  # as is usual, and faster
            groups = [((vias[0], folds[0]), events)]
        for (via, fold), group in groups:
            with suppress(TypeError):  # its source or fold has a type that we never write
                block = self._block((name, rank_of(via or "log"), fold), list(group))
                if block:
                    yield block

    def _block(self, key: SeriesKey, events: list[Event]) -> MetricBlock | None:
        name = key[0]
        values = [event["m"][name] for event in events]
        steps, epochs = _column(events, "step"), _column(events, "epoch")
        kinds = set(map(type, steps))
        placed = kinds.union(map(type, epochs)) <= _POSITIONS
        if not (placed and set(map(type, values)) <= _NUMBERS):
            sound = [event for event in events if _mend(event, name)]
            if sound:
                return self._block(key, sound)
            return None
        resume_keys = steps
        if type(None) in kinds:
            given = steps
            step = self.last_steps.get(key, _counted_from(events[0], name))
            steps, resume_keys = [], []
            for each, epoch in zip(given, epochs, strict=True):
                if each is None:  # it is counted on from the last point
                    step += 1
                    resume_keys.append(step if epoch is None else epoch)
                else:
                    step = each
                    resume_keys.append(step)
                steps.append(step)
        self.starts.setdefault(key, resume_keys[0])
        self.last_steps[key] = steps[-1]
        return MetricBlock(key, values, steps, epochs, list(map(_time, events)), resume_keys)


def _parse(data: bytes) -> list[Event]:
    """The events in `data`, parsed in one call. Failing that, line by line, skipping bad lines."""
    with suppress(ValueError, TypeError, KeyError):
        events: list[Event] = loads(b"[%b]" % data.rstrip().replace(b"\n", b","))
        kinds = set(map(type, map(dict.get, events, repeat("m"), events)))
        if set(map(type, map(_time, events))) <= _NUMBERS and kinds <= {dict}:
            return events
    lines = data.splitlines()
    if len(lines) > 1:
        return [event for line in lines for event in _parse(line)]
    return []


def _merged(streams: list[Iterator[list[Event]]]) -> Iterator[list[Event]]:
    """Merge logs by time. Each log keeps its own order, even if its clock went backwards."""
    if len(streams) == 1:
        yield from streams[0]
        return
    firsts = {stream: next(stream, None) for stream in streams}
    heads = {stream: block for stream, block in firsts.items() if block}
    while heads:
        horizon = min(block[-1]["t"] for block in heads.values())
        parts = []
        for stream, block in list(heads.items()):
            cut = len(block)
            if block[-1]["t"] > horizon:
                cut = bisect_right(block, horizon, key=_time)
            if cut:
                parts.append(block[:cut])
            heads[stream] = block[cut:] or next(stream, [])
            if not heads[stream]:
                del heads[stream]
        if len(parts) == 1:
            yield parts[0]
        else:
            yield list(heapq.merge(*parts, key=_time))


def _by_metric(events: list[Event], only: str | None) -> dict[str, list[Event]]:
    if only is not None:
        having = [event for event in events if only in event["m"]]
        if having:
            return {only: having}
        return {}
    found = defaultdict(list)
    for event in events:
        for name in event["m"]:
            found[name].append(event)
    return found


def _point(event: Event, name: str) -> GivenPoint:
    get = event.get
    return GivenPoint(event["t"], event["m"][name], get("step"), get("epoch"), get("fold"))


def _kept_by_metric(events: list[Event]) -> dict[str, list[Kept]]:
    found: dict[str, list[Kept]] = {}
    for event in events:
        changes = _mapping(event.get("set"))
        unfolded = [(None, changes[field]) for field in ("kept", "stated") if field in changes]
        for fold, values in [*unfolded, *_mapping(changes.get("kept_by_fold")).items()]:
            for name, value in _mapping(values).items():
                if value is not None:
                    found.setdefault(name, []).append(Kept(event["t"], value, fold))
    return found


def _mapping(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    return {}


def _mend(event: Event, name: str) -> bool:
    """Turn the text for NaN or an infinity into the number. False if the point is unusable."""
    if event["m"][name] in _NOT_FINITE:
        event["m"][name] = float(event["m"][name])
    positions = {type(event.get("step")), type(event.get("epoch"))}
    return type(event["m"][name]) in _NUMBERS and positions <= _POSITIONS


def _counted_from(first: Event, name: str) -> float:
    step = _mapping(first.get("after")).get(name)
    if isinstance(step, int | float):
        return step
    return 0


def _origin(event: Event) -> tuple[Any, Any]:
    return event.get("via"), event.get("fold")


def _column(events: list[Event], name: str) -> list[Any]:
    return list(map(dict.get, events, repeat(name)))


def _checksum(file: BinaryIO, offset: int) -> int:
    """A checksum of the bytes just before `offset`. Leaves the file positioned at `offset`."""
    start = file.seek(max(offset - 256, 0))
    return zlib.crc32(file.read(offset - start))
