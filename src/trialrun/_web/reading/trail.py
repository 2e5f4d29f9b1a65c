"""Following one run: its record and its series, at the cost of what was logged since."""

from __future__ import annotations

import math
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trialrun._store import layout
from trialrun._store.reader import rank_of
from trialrun._store.record import Record
from trialrun._store.summary import Summary, settle, summarise
from trialrun._web.reading import cache
from trialrun._web.reading.confine import confined
from trialrun._web.reading.logs import WIDTH, Key, Logs, Rewritten
from trialrun._web.reading.series import Series

Metrics = dict[str, dict[Any, Series]]  # by name, then by fold

WORTH_CACHING = 2 * 2**20  # bytes of logs
MOST_HELD = 500 * 2**20


class Reading(NamedTuple):
    record: Record
    metrics: Metrics


class Trail:
    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.size = self._cached = 0
        self._attempts: dict[int, Logs] | None = None
        self._stamp: Any = None
        self._summary: Summary = {}
        self._metrics: Metrics = {}
        self._series: dict[Key, tuple[int, Series]] = {}

    def read(self) -> Reading:
        with self.lock:
            stamp = self._stamp_now()
            if stamp != self._stamp or not stamp:
                self._metrics = {}
                self._summary, self._stamp = summarise(self.folder, self._read_logs), stamp
            return Reading(Record(self.folder, settle(self.folder, self._summary)), self._metrics)

    def _stamp_now(self) -> list[Any]:
        with suppress(OSError):
            return [
                (entry.name, (stat := entry.stat()).st_size, stat.st_mtime_ns, stat.st_ino)
                for entry in os.scandir(self.folder)
                if entry.name.endswith((".json", ".jsonl"))
            ]
        return []

    def _read_logs(self, folder: Path) -> Summary:
        """What `summarise` would have found by reading them whole."""
        attempts = self._catch_up()
        number = max(attempts, default=0)
        latest = attempts.get(number, Logs())
        fields = dict(latest.fields)
        if number <= 1 and "pid" not in fields:
            raise ValueError("the run's first event is missing")
        for earlier in sorted(attempts, reverse=True)[1:]:
            for name in ("flags", "inputs", "properties", "model"):
                if isinstance(held := attempts[earlier].fields.get(name), dict):
                    fields[name] = held | fields.get(name, {})
        self._metrics = self._stitch(attempts, fields.get("flags") or {})
        statistics = {name: _summary(folds) for name, folds in self._metrics.items()}
        state = {"status": "running", "attempt": number, "last_event": latest.last_time}
        return state | fields | {"statistics": statistics}

    def _catch_up(self) -> dict[int, Logs]:
        files: dict[int, dict[str, Path]] = {}
        for name in sorted(os.listdir(self.folder)):
            if (match := layout.LOG.fullmatch(name)) and (path := confined(self.folder, name)):
                files.setdefault(int(match[1]), {})[name] = path
        known, self._attempts = self._attempts, None  # a fault midway leaves nothing half read
        if known is None:
            known, self._series = cache.load(self.folder), {}
            self._cached = sum(logs.size for logs in known.values())
        attempts = {number: known.get(number) or Logs() for number in sorted(files)}
        for number, logs in attempts.items():
            try:
                logs.read_on(files[number])
            except Rewritten:
                attempts[number], self._series, self._cached = Logs(), {}, 0
                attempts[number].read_on(files[number])
        self._attempts, self.size = attempts, sum(logs.size for logs in attempts.values())
        if self.size - self._cached > max(WORTH_CACHING, self._cached // 10):
            cache.save(self.folder, attempts)
            self._cached = self.size
        return attempts

    def _stitch(self, attempts: dict[int, Logs], flags: dict[str, Any]) -> Metrics:
        """Each metric from its surest source, with each attempt cut where the next resumed."""
        parts: dict[Key, list[Any]] = {}
        ranks: dict[str, int] = {}
        for logs in attempts.values():
            for key, points in logs.points.items():
                if points:
                    parts.setdefault(key, []).append(points)
                    ranks[key[0]] = min(key[1], ranks.get(key[0], key[1]))
        metrics: Metrics = {}
        start = self._start()
        for key, arrays in parts.items():
            name, rank, fold = key
            if rank == ranks[name]:
                size = sum(map(len, arrays))
                if self._series.get(key, (0,))[0] != size:
                    self._series[key] = size, _joined(arrays, start)
                series = self._series[key][1]
                if not (rank == rank_of("printed") and _echoes(series, flags.get(name))):
                    metrics.setdefault(name, {})[fold] = series
        return metrics

    def _start(self) -> float:
        return float(layout.read_document(self.folder / layout.HEADER).get("start") or 0)


def _joined(arrays: list[Any], start: float) -> Series:
    tables: list[Any] = []
    resumed = math.inf
    for points in reversed(arrays):
        table = np.frombuffer(points).reshape(-1, WIDTH)
        tables.insert(0, table[table[:, -1] < resumed] if tables else table)
        resumed = min(resumed, table[0, -1])
    value, step, epoch, time = (np.concatenate([each[:, at] for each in tables]) for at in range(4))
    return Series(value, step, epoch, time - start)


def _echoes(series: Series, flag: Any) -> bool:
    """A script that prints its own flags has not measured them."""
    _, least, greatest, *_ = series.summary
    return (
        isinstance(flag, int | float) and least == greatest and abs(least - flag) <= abs(flag) / 20
    )


def _summary(folds: dict[Any, Series]) -> list[float]:
    last = max(reversed(folds.values()), key=lambda series: series.time[-1]).summary
    if len(folds) == 1:
        return last
    _, least, greatest, counts, _ = zip(*(each.summary for each in folds.values()), strict=True)
    extremes = float(np.fmin.reduce(least)), float(np.fmax.reduce(greatest))
    return [last[0], *extremes, sum(counts), last[4]]


class Trails:
    """The runs looked at lately, up to a size."""

    def __init__(self) -> None:
        self._held: OrderedDict[Path, Trail] = OrderedDict()
        self._lock = threading.Lock()
        self._size = 0

    def read(self, folder: Path) -> Reading:
        with self._lock:
            trail = self._held[folder] = self._held.get(folder) or Trail(folder)
            self._held.move_to_end(folder)
        before = trail.size
        reading = trail.read()
        with self._lock:
            self._size += trail.size - before
            if self._size > MOST_HELD:
                self._size = sum(each.size for each in self._held.values())
            while self._size > MOST_HELD and len(self._held) > 16:
                self._size -= self._held.popitem(last=False)[1].size
        return reading
