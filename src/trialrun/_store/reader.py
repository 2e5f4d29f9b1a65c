"""Reading a run's event logs, as a stream: its fields, and the points of its metrics."""

from __future__ import annotations

import heapq
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._store import layout
from trialrun._store.encoding import loads
from trialrun._store.events import SOURCES

_RANKS = {source: rank for rank, source in enumerate(SOURCES)}
_NUMBERS = (int, float)
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class Point(NamedTuple):
    name: str
    rank: int  # of its source: lower wins
    value: float
    step: float
    epoch: float | None
    fold: Any
    time: float
    attempt: int


def rank_of(via: Any) -> int:
    return _RANKS.get(via, len(SOURCES))


class LogReader:
    """One pass over a run. `fields` is complete once `points` has been read to its end."""

    def __init__(self, folder: Path) -> None:
        self.logs: dict[int, list[str]] = {}
        for name in sorted(os.listdir(folder)):
            if match := layout.LOG.fullmatch(name):
                self.logs.setdefault(int(match[1]), []).append(f"{folder}/{name}")
        self.attempt = max(self.logs, default=0)
        self.fields: dict[str, Any] = {}
        self.last_time: float | None = None

    def points(self, only: str | None = None) -> Iterator[Point]:
        """The latest attempt's points, then each earlier one's up to where the next resumed.

        So a run that died at step 90 and carried on from 50 reads as one line.
        """
        resumed: dict[Any, float] = {}
        for attempt in sorted(self.logs, reverse=True):
            firsts: dict[Any, float] = {}
            lasts: dict[Any, float] = {}
            for event in self._metric_events(attempt):
                values, time = event["m"], event["t"]
                given, epoch, fold = event.get("step"), event.get("epoch"), event.get("fold")
                rank = rank_of(event["via"]) if "via" in event else 0
                for name in values if only is None else (only,) if only in values else ():
                    value = values[name]
                    if type(value) not in _NUMBERS:
                        if value not in _NOT_FINITE:
                            continue
                        value = float(value)
                    key = (name, rank, fold)
                    step = lasts[key] = lasts.get(key, 0) + 1 if given is None else given
                    at = step if epoch is None or given is not None else epoch
                    if key not in firsts:
                        firsts[key] = at
                    if not resumed or key not in resumed or at < resumed[key]:
                        yield Point(name, rank, value, step, epoch, fold, time, attempt)
            for key, at in firsts.items():
                resumed[key] = min(at, resumed.get(key, at))

    def _metric_events(self, attempt: int) -> Iterator[dict[str, Any]]:
        fields: dict[str, Any] = {}
        streams = [read_events(path) for path in self.logs[attempt]]
        event = None
        for event in streams[0] if len(streams) == 1 else heapq.merge(*streams, key=_time):
            if "m" in event:
                yield event
            elif isinstance(event.get("set"), dict):
                _merge(fields, event["set"])
                if "status" in event["set"]:
                    fields["end"] = event["t"]
        if attempt == self.attempt:
            self.fields, self.last_time = fields, event["t"] if event else None
            return
        for name in ("flags", "inputs", "properties", "model"):  # these outlive an attempt
            if isinstance(fields.get(name), dict):
                self.fields[name] = fields[name] | self.fields.get(name, {})


def _time(event: dict[str, Any]) -> Any:
    return event["t"]


def _merge(fields: dict[str, Any], changes: dict[str, Any]) -> None:
    for name, value in changes.items():
        if isinstance(value, dict) and isinstance(fields.get(name), dict):
            fields[name].update(value)
        else:
            fields[name] = value


def read_events(path: str) -> Iterator[dict[str, Any]]:
    """The events of one log, less any line that a crash or a full disk tore."""
    with open(path, "rb") as file:
        for line in file:
            try:
                event = loads(line)
                if type(event["t"]) in _NUMBERS and type(event.get("m", event)) is dict:
                    yield event
            except (ValueError, TypeError, KeyError):
                continue


def read_series(folder: Path, only: str | None = None) -> tuple[dict[str, list[Point]], LogReader]:
    """Each metric's points in order, from its best source."""
    reader = LogReader(folder)
    series: dict[str, list[Point]] = {}
    for point in reader.points(only):
        points = series.get(point.name)
        if not points or point.rank < points[0].rank:
            series[point.name] = [point]
        elif point.rank == points[0].rank:
            points.append(point)
    if len(reader.logs) > 1:
        for points in series.values():
            points.sort(key=lambda point: point.attempt)
    return series, reader
