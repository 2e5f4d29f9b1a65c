"""How one run's source and console differ from another's, as numbered lines."""

import difflib
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._store import layout
from trialrun._store.catalog.diff import patch
from trialrun._store.record import Record
from trialrun._web.data import console
from trialrun._web.data.confine import listing

MOST_LINES = 600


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
    before, after = _source_files(old), _source_files(new)
    nothing = (None, 0)
    changes = (
        _file_change(path, *before.get(path, nothing), *after.get(path, nothing))
        for path in sorted(before | after)
    )
    return sorted(filter(None, changes), key=lambda change: change.kind != "changed")


def _source_files(record: Record) -> dict[str, tuple[Path, int]]:
    """Each source file and its mtime, which is part of the key of a cached diff."""
    return {
        path: (record.dir / layout.SOURCE / path, stat.st_mtime_ns)
        for path, stat in listing(record.dir, layout.SOURCE).items()
    }


@lru_cache(maxsize=2**14)
def _file_change(path: str, old: Path | None, _: Any, new: Path | None, __: Any) -> FileDiff | None:
    with suppress(OSError):
        text = patch(path, old, new)
        if text:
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
    title = "console"
    if before.start or after.start:
        title += ", the last lines of each"
    return _text_change(title, *texts)


@lru_cache(maxsize=64)
def _text_change(title: str, old: tuple[str, ...], new: tuple[str, ...]) -> FileDiff | None:
    lines = list(difflib.unified_diff(old, new, lineterm=""))
    if not lines:
        return None
    return _change(title, "changed", lines)


def _change(path: str, kind: str, unified: Iterable[str]) -> FileDiff:
    rows = []
    old = new = 0  # the number of the next line in each text
    for line in list(unified)[2:]:
        hunk = re.match(r"@@ -(\d+)\S* \+(\d+)", line)
        text = line[1:1000]
        if hunk:
            old, new = int(hunk[1]), int(hunk[2])
            if max(old, new) > 1:
                rows.append(DiffLine("gap", "⋯", ""))
        elif line.startswith("-"):
            rows.append(DiffLine("deleted", old, text))
            old += 1
        elif line.startswith("+"):
            rows.append(DiffLine("added", new, text))
            new += 1
        elif line.startswith(" "):
            rows.append(DiffLine("same", new, text))
            old += 1
            new += 1
    added = sum(row.kind == "added" for row in rows)
    deleted = sum(row.kind == "deleted" for row in rows)
    return FileDiff(path, kind, rows[:MOST_LINES], added, deleted, len(rows) > MOST_LINES)
