"""Each metric's last, minimum and maximum value, computed in constant memory.

A long log gets a checkpoint in the cache, so that the next reader parses only what is new.
"""

from __future__ import annotations

import math
import os
import zlib
from array import array
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trialrun import __version__
from trialrun._search.score.points import Points, last_value, over_folds
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.cursor import Cursor, MetricBlock, Rewritten, SeriesKey
from trialrun._store.events import SOURCES, rank_of
from trialrun._store.json import dumps, loads
from trialrun._store.points import points_of, positions_of
from trialrun._store.reader import LogReader, check_start

_VERSION = [__version__, 5, *SOURCES]  # of a checkpoint, which holds each source by its rank


class MetricStats(NamedTuple):
    last: float = math.nan
    least: float = math.nan
    greatest: float = math.nan
    length: int = 0
    step: float = 0  # of the last value

    def added(self, block: MetricBlock, is_later: bool) -> MetricStats:
        last, step = (block.values[-1], block.steps[-1]) if is_later else (self.last, self.step)
        numbers = [x for x in (self.least, self.greatest, *block.values) if x == x] or [math.nan]
        return MetricStats(last, min(numbers), max(numbers), self.length + len(block.values), step)

    def echoes(self, flag: Any) -> bool:
        """Whether the metric is only a flag's value that the script printed, perhaps rounded."""
        constant = isinstance(flag, int | float) and self.least == self.greatest
        was_overridden = self.length <= 3 and self.last == flag  # and printed each time
        return was_overridden or (constant and abs(self.least - flag) <= 0.05 * abs(flag))


class StatsReader(LogReader):
    CHECKPOINT, LONG_LOG = "stats", 2**20  # the cache file's name; the log size that gets one

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.size = 0  # of the logs
        self._reset()

    def summary(self) -> dict[str, Any]:
        """The run's fields, its `statistics`, and the `fold_means` of their folds' last values."""
        size = self.size = sum(sum(map(os.path.getsize, e.values())) for e in self.logs.values())
        path = layout.cache_path(self.folder, self.CHECKPOINT) if size > self.LONG_LOG else None
        if path and not self.cursors:
            self._load(path)
        try:
            self._read_on()
        except Rewritten:
            self._reset()
            self._read_on()
        if path and size - self._saved > max(self.LONG_LOG, self._saved // 10 * bool(self.points)):
            self._save(path)
        check_start(fields := self.fields)
        for name in ("read", "sought", "digests"):  # they can be long, and only a rerun needs them
            fields.pop(name, None)
        flags = [fields.get(part) or {} for part in ("flags", "initial_flags")]
        statistics, means = {}, {}
        reordered = self._reordered() if fields["status"] != Status.RUNNING else {}
        for name, rank in self.sources.items():
            _, stats = self._stats[name, rank]
            if rank == rank_of("printed") and any(stats.echoes(f.get(name)) for f in flags):
                continue
            lasts = self._fold_lasts.get((name, rank))
            if points := reordered.get(name):
                parts = points.by_fold()
                stats = stats._replace(last=last_value(parts[points.folds[-1]]))
                lasts = {fold: last_value(each) for fold, each in parts.items()} if lasts else None
            statistics[name] = list(stats)
            if lasts:
                means[name] = over_folds(lasts, lambda _, last: last)
        return fields | {"statistics": statistics} | ({"fold_means": means} if means else {})

    def _reordered(self) -> dict[str, Points]:
        """The whole of each curve whose last point to arrive is not its furthest. Few are so."""
        behind = {
            name for (name, _, _), (_, furthest, last) in self._ends.items() if last < furthest
        }
        if not behind:
            return {}
        only = next(iter(behind)) if len(behind) == 1 else None
        series = LogReader(self.folder).series(lambda b: b if b.key[0] in behind else None, only)
        return {name: points_of(filter(None, series.get(name, ()))) for name in behind}

    def keep(self, attempt: int, block: MetricBlock) -> None:
        """A subclass may put the block into `points`, which are part of the checkpoint."""

    def _reset(self) -> None:
        self.cursors, self._saved = {}, 0
        self.points: dict[tuple[int, SeriesKey], array[float]] = {}
        self._stats: dict[tuple[str, int], tuple[int, MetricStats]] = {}  # with the last attempt
        self._fold_lasts: dict[tuple[str, int], dict[str, float]] = {}
        # Of each series' latest attempt: its number, the furthest position, and the last.
        self._ends: dict[SeriesKey, tuple[int, float, float]] = {}

    def _read_on(self) -> None:
        for attempt, block in self.blocks():
            latest, stats = self._stats.get(block.key[:2], (0, MetricStats()))
            self._stats[block.key[:2]] = max(attempt, latest), stats.added(block, attempt >= latest)
            if block.key[2] is not None:
                lasts, fold = self._fold_lasts.setdefault(block.key[:2], {}), str(block.key[2])
                if attempt >= latest or fold not in lasts:
                    lasts[fold] = block.values[-1]
            elif attempt >= latest:  # a total that follows the folds stands for them
                self._fold_lasts.pop(block.key[:2], None)
            self._note_end(attempt, block)
            self.keep(attempt, block)

    def _note_end(self, attempt: int, block: MetricBlock) -> None:
        positions = positions_of(block)
        latest, furthest, _ = self._ends.get(block.key, (attempt, positions[0], 0))
        if attempt >= latest:
            self._ends[block.key] = attempt, max(furthest, *positions), positions[-1]

    def _save(self, path: Path) -> None:
        """A line of JSON, the points as raw doubles, and a checksum."""
        cursors = [[number, each.to_json()] for number, each in self.cursors.items()]
        sizes = [[*key, len(each)] for key, each in self.points.items()]
        stats, folds = list(self._stats.items()), list(self._fold_lasts.items())
        head = dumps([_VERSION, self.size, cursors, stats, folds, list(self._ends.items()), sizes])
        self._saved = self.size
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with layout.replacing(path) as file:
                file.writelines([head, *self.points.values(), self._checksum(head)])

    def _load(self, path: Path) -> None:
        with suppress(Exception), open(path, "rb") as file:  # the cache may be corrupt
            head = file.readline()
            version, self._saved, cursors, stats, folds, ends, sizes = loads(head)
            self.cursors = {number: Cursor.from_json(each) for number, each in cursors}
            self._stats = {tuple(key): (last, MetricStats(*each)) for key, (last, each) in stats}
            self._fold_lasts = {tuple(key): lasts for key, lasts in folds}
            self._ends = {tuple(key): tuple(end) for key, end in ends}
            for attempt, key, size in sizes:
                self.points.setdefault((attempt, tuple(key)), array("d")).fromfile(file, size)
            if (version, file.read(16)) == (_VERSION, self._checksum(head)):
                return
        self._reset()

    def _checksum(self, head: bytes) -> bytes:
        checksum = zlib.crc32(head)
        for each in self.points.values():
            checksum = zlib.crc32(each, checksum)
        return b"%d" % checksum


def read_logs(folder: Path) -> dict[str, Any]:
    return StatsReader(folder).summary()
