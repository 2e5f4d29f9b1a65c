"""The cache of a run's points, which serves both the pages and `history`.

A checkpoint holds the points as raw columns, so one metric loads without the others. A page reads
all metrics, and saves them in one file. `history` starts from that file too. If it must parse more,
it parses only its own metric, and saves that in a file of the same form until a page's replaces it.
"""

from __future__ import annotations

import math
import os
import zlib
from array import array
from contextlib import suppress
from typing import Any, BinaryIO

from trialrun._store import layout
from trialrun._store.read.cursor import MetricBlock
from trialrun._store.read.metric_stats import StatsReader


class PointTable:
    """The points that one attempt has of one metric's source, in the order of their arrival."""

    def __init__(self) -> None:
        self.values, self.epochs, self.times = array("d"), array("d"), array("d")
        self.steps: array[Any] = array("q")  # whole numbers, until one is not
        self.counts: dict[Any, int] = {}  # of points, by fold
        self.folds = array("I")  # each point's place in `counts`; empty while there is one fold

    @property
    def columns(self) -> list[array[Any]]:
        return [self.values, self.steps, self.epochs, self.times, self.folds]

    def add(self, block: MetricBlock) -> None:
        fold = block.key[2]
        size = len(block.values)
        self.counts[fold] = self.counts.get(fold, 0) + size
        if len(self.counts) > 1:
            if not self.folds:  # the points so far are all of the first fold
                self.folds = array("I", [0]) * len(self.values)
            self.folds += array("I", [list(self.counts).index(fold)]) * size
        self.values.fromlist(block.values)
        self.times.fromlist(block.times)
        try:
            self.steps.fromlist(block.steps)
        except (TypeError, OverflowError):
            self.steps = array("d", self.steps)
            self.steps.fromlist(block.steps)
        if block.epochs.count(None) == size:
            self.epochs += array("d", [math.nan]) * size
        else:
            self.epochs.fromlist([math.nan if each is None else each for each in block.epochs])

    def checksum(self) -> int:
        checksum = 0
        for column in self.columns:
            checksum = zlib.crc32(column, checksum)
        return checksum

    def description(self) -> list[Any]:
        """What `read` needs to know of the columns' bytes."""
        return [self.steps.typecode, list(self.counts.items()), self.checksum()]

    @classmethod
    def read(cls, file: BinaryIO, description: list[Any]) -> PointTable:
        table = cls()
        typecode, counts, checksum = description
        table.steps = array(typecode)
        table.counts = dict(counts)
        length = sum(table.counts.values())
        for column in table.columns:
            if column is not table.folds or len(counts) > 1:
                column.fromfile(file, length)
        if table.checksum() != checksum:
            raise ValueError("the points are corrupt")
        return table


class PointReader(StatsReader):
    """It keeps the points of all metrics beside their statistics, or `only` one's points."""

    CHECKPOINT = "curves"
    LONG_LOG = 2 * 2**20

    def tables(self) -> dict[str, list[PointTable]]:
        """The points so far of each metric, from its best source, with the attempts in order."""
        found: dict[str, list[PointTable]] = {}
        sources = self.sources
        for (_, name, rank), table in sorted(self._tables.items(), key=lambda item: item[0][0]):
            if rank == sources[name]:
                found.setdefault(name, []).append(table)
        return found

    def read_alone(self, keep: bool) -> list[PointTable]:
        """Read the one metric. With `keep`, what was parsed of a long log is cached."""
        self._catch_up()
        if keep and self.size > self.LONG_LOG and self.size != self._saved:
            self._save_tables(self._own_checkpoint())
        return self.tables().get(self._only or "", [])

    def _reset(self) -> None:
        super()._reset()
        self._tables: dict[tuple[int, str, int], PointTable] = {}  # by attempt, name and source

    def _add(self, attempt: int, block: MetricBlock) -> None:
        if self._only is None:
            super()._add(attempt, block)
        key = attempt, block.key[0], block.key[1]
        if key not in self._tables:
            self._tables[key] = PointTable()
        self._tables[key].add(block)

    def _own_checkpoint(self) -> str:
        return f"{self.CHECKPOINT}-{zlib.crc32(ascii(self._only).encode()):x}"

    def _restore(self) -> None:
        if self._only is not None:
            self._load(self._own_checkpoint())
        if not self.cursors:
            self._load(self.CHECKPOINT)

    def _checkpoint(self) -> None:
        if self.size - self._saved <= self._saved // 10:  # each one writes all the points again
            return
        self._save_tables(self.CHECKPOINT)
        path = layout.cache_path(self.folder, self.CHECKPOINT)
        if path is not None:
            with suppress(OSError):
                for replaced in path.parent.glob(f"{self.CHECKPOINT}-*"):
                    replaced.unlink()

    def _save_tables(self, name: str) -> None:
        index, body = [], []
        for key, table in self._tables.items():
            size = sum(len(each) * each.itemsize for each in table.columns)
            index.append([key, size, table.description()])
            body += table.columns
        self._save(name, index, body)

    def _load_body(self, index: Any, file: BinaryIO) -> None:
        for (attempt, name, rank), size, description in index:
            if self._only in (None, name):
                self._tables[attempt, name, rank] = PointTable.read(file, description)
            else:
                file.seek(size, os.SEEK_CUR)
