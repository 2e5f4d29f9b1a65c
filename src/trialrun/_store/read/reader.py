"""Reading a run's event logs as a stream, and joining their points into curves.

Every attempt and every source of a metric is stored as it came. A metric is read from its most
reliable source, and each attempt's points count up to where a later attempt resumed. So a run that
died at step 90 and resumed from 50 reads as one line.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from itertools import compress, pairwise
from pathlib import Path
from typing import Any, TypeVar

from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.marks import Mark, has_several_seeds, holds_marks, read_marks, without_seeds
from trialrun._store.read.cursor import Cursor, MetricBlock, Rewritten, SeriesKey
from trialrun._store.read.folds import FoldAssigner, needs_assigning

T = TypeVar("T")

_CARRIED_OVER = ("flags", "inputs", "initial_flags", "read", "sought", "properties", "model")


def list_logs(folder: Path) -> dict[int, dict[str, str]]:
    """Each attempt's logs, by name."""
    logs: dict[int, dict[str, str]] = {}
    for name in sorted(os.listdir(folder)):
        match = layout.LOG.fullmatch(name)
        if match:
            logs.setdefault(int(match[1]), {})[name] = f"{folder}/{name}"
    return logs


class LogReader:
    """`fields` and `sources` are complete once `blocks` has been read to its end."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.logs = list_logs(folder)
        self.cursors: dict[int, Cursor] = {}

    @property
    def fields(self) -> dict[str, Any]:
        """The latest attempt's fields, plus earlier flags, inputs, properties and model."""
        number, *earlier = sorted(self.cursors, reverse=True) or [0]
        latest = self.cursors.get(number) or Cursor()
        fields: dict[str, Any] = {
            "status": Status.RUNNING,
            "attempt": number,
            "last_event": latest.last_time,
        }
        fields |= latest.fields
        for each in earlier:
            for name in _CARRIED_OVER:
                held = self.cursors[each].fields.get(name)
                if isinstance(held, dict):
                    fields[name] = held | fields.get(name, {})
        fields.pop("began", None)
        attempts = [each for _, each in sorted(self.cursors.items()) if each.last_time is not None]
        pauses = [[a.last_time, b.fields["began"]] for a, b in pairwise(attempts)]
        if pauses:
            fields["pauses"] = pauses
        return fields

    @property
    def sources(self) -> dict[str, int]:
        """For each metric, the rank of its most reliable source, which is the one read."""
        ranks: dict[str, int] = {}
        for number in sorted(self.cursors, reverse=True):
            for name, rank, _ in self.cursors[number].starts:
                ranks[name] = min(rank, ranks.get(name, rank))
        return ranks

    def blocks(self, only: str | None = None) -> Iterator[tuple[int, MetricBlock]]:
        """The points since the last call, with their attempt, the latest attempt first.

        Raises `Rewritten` if points that an earlier call returned are no longer valid.
        """
        resumed: dict[SeriesKey, float] = {}
        newly_resumed: set[SeriesKey] = set()
        if self.cursors.keys() - self.logs.keys():
            raise Rewritten
        for number in sorted(self.logs, reverse=True):
            cursor = self.cursors.setdefault(number, Cursor())
            known = set(cursor.starts)
            if known & newly_resumed:
                raise Rewritten
            for block in self._new_blocks(number, only):
                if block.key in resumed:
                    kept = [each < resumed[block.key] for each in block.resume_keys]
                    block = MetricBlock(block.key, *(list(compress(c, kept)) for c in block[1:]))  # type: ignore[arg-type]
                if block.values:
                    yield number, block
            newly_resumed |= cursor.starts.keys() - known
            for key, start in cursor.starts.items():
                resumed[key] = min(start, resumed.get(key, start))

    def marks(self, attempt: int) -> list[Mark]:
        """Seeds count if any attempt has several, since a resumed one may have only one left."""
        marks = self._all_marks(attempt)
        others = without_seeds(marks)
        has_seeds = len(others) < len(marks)
        if has_seeds and any(has_several_seeds(self._all_marks(n)) for n in self.logs):
            return marks
        return others

    def _all_marks(self, attempt: int) -> list[Mark]:
        return read_marks(path for name, path in self.logs[attempt].items() if holds_marks(name))

    def _new_blocks(self, attempt: int, only: str | None) -> Iterator[MetricBlock]:
        """A later mark or point may change any point's fold, so such logs are read anew."""
        cursor = self.cursors[attempt]
        marks = self.marks(attempt)
        logs = {name: path for name, path in self.logs[attempt].items() if not holds_marks(name)}
        if only == "" or not needs_assigning(marks):
            if cursor.folded:
                raise Rewritten
            yield from cursor.read_on(logs, only)
            return
        is_open = attempt < max(self.logs)
        state = f"{is_open} {len(marks)} {list(map(os.path.getsize, logs.values()))}"
        if state == cursor.folded:
            return
        if cursor.marks:
            raise Rewritten
        cursor.folded = state
        yield from cursor.read_folded(logs, FoldAssigner(marks, is_open), only)

    def series(
        self, convert: Callable[[MetricBlock], T], only: str | None = None
    ) -> dict[str, list[T]]:
        """Each metric's blocks in order."""
        found: dict[tuple[str, int], list[tuple[int, T]]] = {}
        for number, block in self.blocks(only):
            found.setdefault(block.key[:2], []).append((number, convert(block)))
        return {
            name: [each for _, each in sorted(found[name, rank], key=lambda pair: pair[0])]
            for name, rank in self.sources.items()
        }


def check_start(fields: Mapping[str, Any]) -> None:
    if fields["attempt"] <= 1 and "pid" not in fields:
        raise ValueError("the run's first event is missing")


def files_read(folder: Path) -> dict[str, Any]:
    """The stamp of each file that a run read, by its absolute path."""
    reader = LogReader(folder)
    reader.series(lambda block: None, only="")
    read = reader.fields.get("read")
    if isinstance(read, dict):
        return read
    return {}
