"""Tailing one run's record and series: each read parses only what was logged since the last."""

import threading
from array import array
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.cursor import MetricBlock, SeriesKey
from trialrun._store.metric_stats import StatsReader
from trialrun._store.reader import list_logs
from trialrun._store.record import Record, record_of, stored
from trialrun._store.summary import Summary, mark_lost_if_dead, summarise
from trialrun._web.data.confine import confined
from trialrun._web.data.series import OUTLINE_POINTS, Outline, Series, Zoom

Metrics = dict[str, dict[Any, Series]]  # by name, then by fold

MOST_HELD = 500 * 2**20
MOST_OUTLINED = 5_000  # series


class RunData(NamedTuple):
    record: Record
    metrics: Metrics


class _PointReader(StatsReader):
    CHECKPOINT, LONG_LOG = "curves", 2 * 2**20

    def keep(self, attempt: int, block: MetricBlock) -> None:
        rows = np.array([block.values, block.steps, block.epochs, block.times], float).T
        self.points.setdefault((attempt, block.key), array("d")).frombytes(rows.tobytes())

    def metrics(self, names: Iterable[str]) -> Metrics:
        start = float(layout.read_document(self.folder / layout.HEADER).get("start") or 0)
        found: Metrics = {name: {} for name in names}
        parts: dict[SeriesKey, list[array[float]]] = {}
        sources = self.sources
        for (_, key), points in sorted(self.points.items(), key=lambda item: item[0][0]):
            if key[0] in found and key[1] == sources[key[0]]:
                parts.setdefault(key, []).append(points)
        for key, arrays in parts.items():
            if key not in self._series or 4 * len(self._series[key]) != sum(map(len, arrays)):
                tables = [np.frombuffer(each).reshape(-1, 4) for each in arrays]
                *columns, time = (np.concatenate([t[:, at] for t in tables]) for at in range(4))
                value, step, epoch = columns
                self._series[key] = Series(value, step, epoch, time - start)
            found[key[0]][key[2]] = self._series[key]
        return found

    def _reset(self) -> None:
        super()._reset()
        self._series: dict[SeriesKey, Series] = {}


class RunTailer:
    def __init__(self, folder: Path) -> None:
        self.folder, self.lock = folder, threading.Lock()
        self.size = 0
        self._reader: _PointReader | None = None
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
        reader, self._reader = self._reader or _PointReader(folder), None  # dropped on an error
        reader.logs = {
            number: {name: str(path) for name in names if (path := confined(folder, name))}
            for number, names in list_logs(folder).items()
        }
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
                name: {
                    fold: Outline(each, smoothings, zooms) if len(each) > OUTLINE_POINTS else each
                    for fold, each in folds.items()
                }
                for name, folds in RunTailer(record.dir).read().metrics.items()
            }
            with self._lock:
                data = self._outlines[key] = RunData(record, metrics)
        return data._replace(record=record)


def _series_in(run: RunData) -> int:
    return min(max(len(run.metrics), 1), MOST_OUTLINED // 200)
