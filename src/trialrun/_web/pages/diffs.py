"""How one run's source and console differ from another's, as numbered lines."""

import difflib
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._store import layout
from trialrun._store.diff import patch
from trialrun._store.record import Record
from trialrun._web.data import console
from trialrun._web.data.confine import listing

MOST_LINES = 600
_KINDS = {"+": "added", "-": "deleted", " ": "same"}


class DiffLine(NamedTuple):
    kind: str  # "added", "deleted", "same" or "gap"
    number: int | str  # in the new text; of a deleted line, in the old
    text: str


class FileDiff(NamedTuple):
    path: str
    kind: str  # "added", "deleted" or "changed"
    rows: list[DiffLine]
    added: int
    deleted: int
    clipped: bool

    @property
    def size(self) -> int:
        """Its approximate size on a page, in bytes."""
        return sum(len(row.text) + 90 for row in self.rows)


def source_changes(old: Record, new: Record) -> list[FileDiff]:
    before, after = (
        {
            path: (record.dir / layout.SOURCE / path, stat.st_mtime_ns)
            for path, stat in listing(record.dir, layout.SOURCE).items()
        }
        for record in (old, new)
    )
    nothing = (None, 0)
    changes = (
        _file_change(path, *before.get(path, nothing), *after.get(path, nothing))
        for path in sorted(before | after)
    )
    return sorted(filter(None, changes), key=lambda change: change.kind != "changed")


@lru_cache(maxsize=2**14)
def _file_change(path: str, old: Path | None, _: Any, new: Path | None, __: Any) -> FileDiff | None:
    with suppress(OSError):
        if text := patch(path, old, new):
            if old and new:
                kind = "changed"
            elif new:
                kind = "added"
            else:
                kind = "deleted"
            return _change(path, kind, text.split("\n"))
    return None


def console_change(old: Record, new: Record) -> FileDiff | None:
    before, after = (console.read_window(record.dir) for record in (old, new))
    texts = (tuple(line.text for line in each.lines) for each in (before, after))
    whole = not (before.start or after.start)
    return _text_change("console" if whole else "console, the last lines of each", *texts)


@lru_cache(maxsize=64)
def _text_change(title: str, old: tuple[str, ...], new: tuple[str, ...]) -> FileDiff | None:
    lines = list(difflib.unified_diff(old, new, lineterm=""))
    return _change(title, "changed", lines) if lines else None


def _change(path: str, kind: str, unified: Iterable[str]) -> FileDiff:
    rows, old, new = [], 0, 0
    for line in list(unified)[2:]:
        if hunk := re.match(r"@@ -(\d+)\S* \+(\d+)", line):
            old, new = int(hunk[1]), int(hunk[2])
            if max(old, new) > 1:
                rows.append(DiffLine("gap", "⋯", ""))
        elif (mark := line[:1]) in _KINDS:
            rows.append(DiffLine(_KINDS[mark], old if mark == "-" else new, line[1:1000]))
            old, new = old + (mark != "+"), new + (mark != "-")
    added, deleted = (sum(row.kind == each for row in rows) for each in ("added", "deleted"))
    return FileDiff(path, kind, rows[:MOST_LINES], added, deleted, len(rows) > MOST_LINES)
