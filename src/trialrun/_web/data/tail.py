"""Tailing one run's record and series: each read parses only what was logged since the last."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.read.point_cache import PointReader, PointTable
from trialrun._store.read.reader import list_logs
from trialrun._store.read.summary import Summary, mark_lost_if_dead, summarise
from trialrun._store.record import Record, record_of, stored
from trialrun._web.data.confine import confined
from trialrun._web.data.series import OUTLINE_POINTS, Outline, Series, Zoom

Metrics = dict[str, dict[Any, Series]]  # by name, then by fold

MOST_HELD = 500 * 2**20
MOST_OUTLINED = 5_000  # series


class RunData(NamedTuple):
    record: Record
    metrics: Metrics


class _SeriesReader(PointReader):
    def metrics(self, names: Iterable[str]) -> Metrics:
        """A series that has not grown is the same object as before, with what was drawn of it."""
        start = float(layout.read_document(self.folder / layout.HEADER).get("start") or 0)
        found: Metrics = {}
        tables_of = self.tables()
        for name in names:
            counts: dict[Any, int] = {}  # of points, by fold
            tables = tables_of.get(name, [])
            for table in tables:
                for fold, count in table.counts.items():
                    counts[fold] = counts.get(fold, 0) + count
            found[name] = {}
            for fold, count in counts.items():
                key = tables[0], fold  # a better source has other tables
                series = self._series.get(key)
                if series is None or series.count != count:
                    series = self._series[key] = _series_of(tables, fold, start)
                found[name][fold] = series
        return found

    def _reset(self) -> None:
        super()._reset()
        self._series: dict[tuple[PointTable, Any], Series] = {}


def _series_of(tables: list[PointTable], fold: Any, start: float) -> Series:
    parts = []
    for table in tables:
        if fold not in table.counts:
            continue
        *columns, places = table.columns
        if len(table.counts) == 1:
            parts.append([np.array(each, float) for each in columns])  # copies, as a table grows
        else:
            is_own = np.asarray(places) == list(table.counts).index(fold)
            parts.append([np.asarray(each)[is_own].astype(float) for each in columns])
    value, step, epoch, time = parts[0]
    if len(parts) > 1:
        value, step, epoch, time = map(np.concatenate, zip(*parts, strict=True))
    time -= start
    return Series(value, step, epoch, time)


class RunTailer:
    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.size = 0
        self._reader: _SeriesReader | None = None
        self._stamp = ""
        self._summary: Summary = {}
        self._metrics: Metrics = {}

    def read(self) -> RunData:
        with self.lock:
            stamp = ""
            with suppress(OSError):
                stamp = layout.stamp(self.folder)
            if stamp != self._stamp or not stamp:
                self._metrics = {}
                self._summary, self._stamp = summarise(self.folder, self._read_logs), stamp
            summary = mark_lost_if_dead(self.folder, self._summary)
            return RunData(record_of(self.folder, summary), self._metrics)

    def _read_logs(self, folder: Path) -> Summary:
        reader = self._reader or _SeriesReader(folder)
        self._reader = None  # so that it is dropped on an error
        reader.logs = {}
        for number, names in list_logs(folder).items():
            paths = {name: confined(folder, name) for name in names}
            reader.logs[number] = {name: str(path) for name, path in paths.items() if path}
        summary = reader.summary()
        self._metrics = reader.metrics(summary["statistics"])
        self._reader, self.size = reader, reader.size
        return summary


class RunCache:
    """An LRU cache of recently viewed runs, limited by size."""

    def __init__(self) -> None:
        self._held = LRUCache[Path, RunTailer](MOST_HELD, lambda t: min(t.size, MOST_HELD // 16))
        self._outlines = LRUCache[Any, RunData](MOST_OUTLINED, _series_in)
        self._lock = threading.Lock()

    def read(self, folder: Path) -> RunData:
        with self._lock:
            tailer = self._held.setdefault(folder, RunTailer(folder))
        data = tailer.read()
        with self._lock:
            self._held[folder] = tailer  # reinsert, to update its size in the cache
        return data

    def outline(
        self, record: Record, smoothings: Sequence[float] = (), zooms: Sequence[Zoom] = ()
    ) -> RunData:
        """The run with few points, so that hundreds stay cached. A running one has them all."""
        if record.status == Status.RUNNING:
            return self.read(record.dir)
        key = record.dir, record.attempt, stored(record).get("last_event"), *smoothings, *zooms
        with self._lock:
            data = self._outlines.get(key)
        if data is None:
            metrics = {
                name: {fold: _outlined(each, smoothings, zooms) for fold, each in folds.items()}
                for name, folds in RunTailer(record.dir).read().metrics.items()
            }
            with self._lock:
                data = self._outlines[key] = RunData(record, metrics)
        return data._replace(record=record)


def _outlined(series: Series, smoothings: Sequence[float], zooms: Sequence[Zoom]) -> Series:
    if len(series) <= OUTLINE_POINTS:
        return series
    return Outline(series, smoothings, zooms)


def _series_in(run: RunData) -> int:
    return min(max(len(run.metrics), 1), MOST_OUTLINED // 200)
