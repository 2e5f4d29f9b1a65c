"""A run of another tool, and what the readers of those tools share."""

import hashlib
import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._errors import UsageError

# Records values, which may be media, with their time, step and fold.
Log = Callable[[Mapping[str, Any], float, float | None, Any], None]


class ForeignStudy(NamedTuple):
    name: str
    key: str  # unlike any other's
    objectives: Mapping[str, str]  # each one's direction
    space: dict[str, Any]  # as in `space.json`, and complete once its runs have been read


class ForeignRun(NamedTuple):
    key: str  # the same wherever its store is moved, and unlike any other's
    stamp: str  # changes when the run does
    study: ForeignStudy
    # Logs the curves, and returns the record's fields. `artifacts` may give folders, by their place
    # among the run's files, and `system` may list readings.
    read: Callable[[Log], dict[str, Any]]
    trial: int | None = None


class Store(NamedTuple):
    tool: str
    # For each run, what to call it in a message, and what loads it; `None` if it was deleted.
    runs: Iterable[tuple[str, Callable[[], ForeignRun | None]]]
    total: int


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:24]


def private_copy(path: Path, scratch: Path) -> Path:
    """Libraries migrate what they open, or lock it, so they are given a copy."""
    copy = scratch / "store"
    for suffix in ("", "-wal", "-journal"):  # SQLite may hold recent changes beside the file
        if os.path.exists(f"{path}{suffix}"):
            shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
    return copy


def column(database: Path, query: str, *values: Any) -> list[Any]:
    """The libraries list whole runs, so their ids alone are read here, to keep memory flat."""
    try:
        with closing(sqlite3.connect(database)) as connection:
            return [row[0] for row in connection.execute(query, values)]
    except sqlite3.Error as error:
        raise UsageError(f"the database cannot be read: {error}. Restore it from a copy.") from None
