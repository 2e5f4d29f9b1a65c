"""Each metric's last, minimum and maximum value, computed in constant memory.

A long log gets a checkpoint in the cache, so that the next reader parses only what is new.
"""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from trialrun import __version__
from trialrun._search.score.points import Points, last_value, over_folds
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.json import dumps, loads
from trialrun._store.read.cursor import Cursor, MetricBlock, Rewritten, SeriesKey
from trialrun._store.read.points import points_of, positions_of
from trialrun._store.read.reader import LogReader, check_start
from trialrun._store.write.events import SOURCES, rank_of

_VERSION = [__version__, 7, *SOURCES]  # of a checkpoint, which holds each source by its rank


class MetricStats(NamedTuple):
    last: float = math.nan
    least: float = math.nan
    greatest: float = math.nan
    length: int = 0
    step: float = 0  # of the last value

    def added(self, block: MetricBlock, is_later: bool) -> MetricStats:
        last, step = self.last, self.step
        if is_later:
            last, step = block.values[-1], block.steps[-1]
        numbers = [x for x in (self.least, self.greatest, *block.values) if x == x] or [math.nan]
        return MetricStats(last, min(numbers), max(numbers), self.length + len(block.values), step)

    def echoes(self, flag: Any) -> bool:
        """Whether the metric is only a flag's value that the script printed, perhaps rounded."""
        constant = isinstance(flag, int | float) and self.least == self.greatest
        was_overridden = self.length <= 3 and self.last == flag  # and printed each time
        return was_overridden or (constant and abs(self.least - flag) <= 0.05 * abs(flag))


class StatsReader(LogReader):
    CHECKPOINT = "stats"  # the cache file's name
    LONG_LOG = 2**20  # the size from which a log gets one

    def __init__(self, folder: Path, only: str | None = None) -> None:
        super().__init__(folder)
        self._only = only  # the one metric to read, if not all
        self.size = 0  # of the logs
        self._reset()

    def summary(self) -> dict[str, Any]:
        """The run's fields, its `statistics`, and the `fold_means` of their folds' last values."""
        self._catch_up()
        if self.size - self._saved > self.LONG_LOG:
            self._checkpoint()
        fields = self.fields
        check_start(fields)
        for name in ("read", "sought", "digests"):  # they can be long, and only a rerun needs them
            fields.pop(name, None)
        flags = [fields.get(part) or {} for part in ("flags", "initial_flags")]
        statistics, means = {}, {}
        reordered = {}
        if fields["status"] != Status.RUNNING:
            reordered = self._reordered()
        for name, rank in self.sources.items():
            _, stats = self._stats[name, rank]
            if rank == rank_of("printed") and any(stats.echoes(f.get(name)) for f in flags):
                continue
            lasts = self._fold_lasts.get((name, rank))
            points = reordered.get(name)
            if points:
                parts = points.by_fold()
                stats = stats._replace(last=last_value(parts[points.folds[-1]]))
                if lasts:
                    lasts = {fold: last_value(each) for fold, each in parts.items()}
            statistics[name] = list(stats)
            if lasts:
                means[name] = over_folds(lasts, lambda _, last: last)
        fields["statistics"] = statistics
        if means:
            fields["fold_means"] = means
        return fields

    def _catch_up(self) -> None:
        """Read what is new since the last call, or else since the checkpoint."""
        self.size = sum(sum(map(os.path.getsize, each.values())) for each in self.logs.values())
        if self.size > self.LONG_LOG and not self.cursors:
            self._restore()
        try:
            self._read_on()
        except Rewritten:
            self._reset()
            self._read_on()

    def _reordered(self) -> dict[str, Points]:
        """The whole of each curve whose last point to arrive is not its furthest. Few are so."""
        behind = {
            name for (name, _, _), (_, furthest, last) in self._ends.items() if last < furthest
        }
        if not behind:
            return {}
        only = None
        if len(behind) == 1:
            (only,) = behind

        def if_behind(block: MetricBlock) -> MetricBlock | None:
            if block.key[0] in behind:
                return block
            return None

        series = LogReader(self.folder).series(if_behind, only)
        return {name: points_of(filter(None, series.get(name, ()))) for name in behind}

    def _reset(self) -> None:
        self.cursors = {}
        self._saved = 0  # the size of the logs at the last checkpoint
        self._stats: dict[tuple[str, int], tuple[int, MetricStats]] = {}  # with the last attempt
        self._fold_lasts: dict[tuple[str, int], dict[str, float]] = {}
        # Of each series' latest attempt: its number, the furthest position, and the last.
        self._ends: dict[SeriesKey, tuple[int, float, float]] = {}

    def _read_on(self) -> None:
        for attempt, block in self.blocks(self._only):
            self._add(attempt, block)

    def _add(self, attempt: int, block: MetricBlock) -> None:
        source = block.key[:2]
        fold = block.key[2]
        latest, stats = self._stats.get(source, (0, MetricStats()))
        is_later = attempt >= latest
        self._stats[source] = max(attempt, latest), stats.added(block, is_later)
        if fold is not None:
            lasts = self._fold_lasts.setdefault(source, {})
            if is_later or str(fold) not in lasts:
                lasts[str(fold)] = block.values[-1]
        elif is_later:  # a total that follows the folds stands for them
            self._fold_lasts.pop(source, None)
        self._note_end(attempt, block)

    def _note_end(self, attempt: int, block: MetricBlock) -> None:
        positions = positions_of(block)
        latest, furthest, _ = self._ends.get(block.key, (attempt, positions[0], 0))
        if attempt >= latest:
            self._ends[block.key] = attempt, max(furthest, *positions), positions[-1]

    def _checkpoint(self) -> None:
        self._save(self.CHECKPOINT)

    def _restore(self) -> None:
        self._load(self.CHECKPOINT)

    def _save(self, name: str, index: Any = None, body: Iterable[Any] = ()) -> None:
        """Write a line of JSON, a line with its checksum, and a `body` that `index` describes."""
        self._saved = self.size
        path = layout.cache_path(self.folder, name)
        if path is None:
            return
        cursors = [[number, each.to_json()] for number, each in self.cursors.items()]
        tables = [list(each.items()) for each in (self._stats, self._fold_lasts, self._ends)]
        head = dumps([_VERSION, self._only, self.size, cursors, *tables, index])
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            with layout.replacing(path) as file:
                file.writelines([head, b"%d\n" % zlib.crc32(head), *body])

    def _load(self, name: str) -> None:
        """Take the state in a checkpoint, unless that is missing or corrupt."""
        path = layout.cache_path(self.folder, name)
        with suppress(Exception), open(path or "", "rb") as file:
            head = file.readline()
            version, only, self._saved, cursors, stats, folds, ends, index = loads(head)
            is_sound = file.readline(16) == b"%d\n" % zlib.crc32(head)
            if is_sound and version == _VERSION and only in (None, self._only):
                self.cursors = {number: Cursor.from_json(each) for number, each in cursors}
                self._stats = {tuple(key): (at, MetricStats(*each)) for key, (at, each) in stats}
                self._fold_lasts = {tuple(key): lasts for key, lasts in folds}
                self._ends = {tuple(key): tuple(end) for key, end in ends}
                self._load_body(index, file)
                return
        self._reset()

    def _load_body(self, index: Any, file: BinaryIO) -> None:
        """For a subclass that saves one. It raises if the body is corrupt."""


def read_logs(folder: Path) -> dict[str, Any]:
    return StatsReader(folder).summary()
