"""The SQLite cache of run summaries. It can be rebuilt from the folders, so no error is fatal."""

import os
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from json import JSONDecodeError
from pathlib import Path
from typing import Any, Self, TypeVar

from trialrun import __version__
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.json import dumps, loads
from trialrun._store.read.summary import Summary, mark_lost_if_dead, summarise
from trialrun._store.study_names import StudyKey

T = TypeVar("T")
Progress = Callable[[Sequence[str]], Iterable[str]]
Part = tuple[str, ...]  # a field of a summary, or a field and one of its keys

SCOPES = ("flags", "statistics", "properties")  # the fields whose keys are names in a query

_SCHEMA = 4
_TABLES = (
    "runs (folder TEXT PRIMARY KEY, files, stamp, running, archived, study, names) WITHOUT ROWID",
    "summaries (folder TEXT PRIMARY KEY, summary)",
    "names (id INTEGER PRIMARY KEY, text UNIQUE)",
)
_BATCH = 2000  # summaries that are held before they are saved
_SETTLED_NS = 3 * 10**9  # some disks' clocks tick slowly, so a newer folder may change unseen


class Index:
    """The runs of a folder, or `only` one of them, reading just those that have changed."""

    def __init__(self, root: Path, progress: Progress = iter, only: str | None = None) -> None:
        self._root = root
        self._progress = progress
        self._only = only
        self._db: sqlite3.Connection | None = None
        self._held: dict[str, Summary] = {}  # not in the database, or not as it is there
        self._gone: set[str] = set()

    def __enter__(self) -> Self:
        self._safely(self._open, fallback=lambda: None)
        return self

    def __exit__(self, *error: object) -> None:
        if self._db is not None:
            self._db.close()
        self._db = None

    def summaries(self, folders: Sequence[str] | None = None) -> dict[str, Summary]:
        """By folder name: those that are asked for, or all."""

        def read() -> dict[str, Summary]:
            query = "SELECT folder, summary FROM summaries"
            found: Iterable[Any]
            if folders is None:
                found = self._current(query)
            else:
                query += " WHERE folder = ?"
                found = [row for folder in folders for row in self._current(query, folder)]
            return {folder: loads(text.encode()) for folder, text in found} | self._held

        return self._safely(read)

    def names(self, study: str | None) -> list[Summary]:
        """Summaries that have, between them, every name in `SCOPES` that the runs have."""

        def read() -> list[Summary]:
            query = "SELECT folder, names FROM runs WHERE ?1 IS NULL OR study = ?1"
            used = {id for _, id in self._current(query, study)}
            texts = self._rows("SELECT id, text FROM names")
            held = (each for each in self._held.values() if study in (None, _study_of(each)))
            return [*(loads(text) for id, text in texts if id in used), *held]

        return self._safely(read)

    def scan(
        self,
        parts: Sequence[Part],
        study: str | None,
        archived: bool,
        consume: Callable[[Iterator[tuple[str, Summary]]], T],
    ) -> T:
        """Pass each run's folder name to `consume`, with at least these `parts` of its summary."""
        wanted: set[Part] = {("id",), ("status",)}
        for part in parts:
            if _is_plain(part[-1]):
                wanted.add(part)
            else:
                wanted.add(part[:1])
        # A key is not read by itself if its whole field is read.
        parts = sorted(part for part in wanted if len(part) == 1 or part[:1] not in wanted)
        paths = ["$" + "".join(f'."{key}"' for key in part) for part in parts]
        # With several paths, SQLite returns each value as its own text, so no float is rounded.
        query = (
            f"SELECT folder, json_extract(summary{', ?' * len(paths)}) FROM summaries "
            "JOIN runs USING (folder) WHERE archived = ? AND (? IS NULL OR study = ?)"
        )

        def runs() -> Iterator[tuple[str, Summary]]:
            for folder, text in self._current(query, *paths, archived, study, study):
                summary: Summary = {}
                for part, value in zip(parts, loads(text.encode()), strict=True):
                    if value is None:
                        continue
                    if len(part) == 1:
                        summary[part[0]] = value
                    else:
                        summary.setdefault(part[0], {})[part[-1]] = value
                yield folder, summary
            for folder, held in self._held.items():
                if bool(held.get("archived")) == archived and study in (None, _study_of(held)):
                    yield folder, held

        return self._safely(lambda: consume(runs()))

    def _safely(self, work: Callable[[], T], fallback: Callable[[], T] | None = None) -> T:
        try:
            return work()
        except (sqlite3.Error, UnicodeError, JSONDecodeError) as error:
            self.__exit__()
            if not re.search("BUSY|READONLY", getattr(error, "sqlite_errorname", "")):
                with suppress(OSError):
                    os.unlink(self._root / layout.INDEX)
        self._refresh()  # with no database, every summary is held
        if fallback:
            return fallback()
        return work()

    def _rows(self, query: str, *values: Any) -> Iterable[Any]:
        if self._db is None:
            return ()
        return self._db.execute(query, values)

    def _current(self, query: str, *values: Any) -> Iterator[Any]:
        rows = self._rows(query, *values)
        return (row for row in rows if row[0] not in self._held and row[0] not in self._gone)

    def _open(self) -> None:
        path = self._root / layout.INDEX
        if path.exists() or any(layout.is_run(self._root / name) for name in self._folders()):
            # The default rollback journal, not WAL, which breaks on network disks.
            db = self._db = sqlite3.connect(path, timeout=0.5)
            db.execute("PRAGMA synchronous = OFF")
            db.execute("PRAGMA secure_delete = ON")  # a purged run leaves nothing behind
            if db.execute("PRAGMA user_version").fetchone()[0] != _SCHEMA:
                drops = (f"DROP TABLE IF EXISTS {table.split()[0]};" for table in _TABLES)
                creates = (f"CREATE TABLE {table};" for table in _TABLES)
                version = f"PRAGMA user_version = {_SCHEMA};"
                db.executescript(
                    " ".join(["BEGIN IMMEDIATE;", *drops, *creates, version, "COMMIT"])
                )
        self._refresh()

    def _folders(self) -> list[str]:
        if self._only is None:
            return run_folders(self._root)
        return [self._only]

    def _refresh(self) -> None:
        top = f"{self._root}/"
        changed = dict.fromkeys(self._folders())
        self._held = {}
        self._gone = set()
        running, unsettled = [], []
        which = "? IS NULL" if self._only is None else "folder = ?"
        query = f"SELECT folder, files, stamp, running FROM runs WHERE {which}"
        for folder, files, stamp, is_running in self._rows(query, self._only):
            if folder not in changed:
                self._gone.add(folder)
            elif stamp == _stamp(top + folder, files):
                del changed[folder]
                if is_running:
                    running.append(folder)
                if not files:
                    unsettled.append(folder)
        rows = []
        for folder in self._progress(list(changed)):
            rows += self._read(folder)
            if len(rows) >= _BATCH:
                self._save(rows)
                rows = []
        self._save(rows)
        self._settle(unsettled)
        for folder in running:
            for (text,) in self._rows("SELECT summary FROM summaries WHERE folder = ?", folder):
                self._held[folder] = loads(text.encode())
        for folder, summary in self._held.items():
            self._held[folder] = mark_lost_if_dead(self._root / folder, summary)

    def _read(self, folder: str) -> list[tuple[str, str, str]]:
        """Hold a run's summary, and return the rows to save: none if it is damaged or gone."""
        path = self._root / folder
        files, stamp = "", "unreadable"
        try:
            files, stamp = _first_stamp(str(path))
        except (FileNotFoundError, NotADirectoryError):
            stamp = ""
        except OSError:
            pass
        summary = summarise(path) if stamp else {}
        if not summary or (summary["status"] == Status.DAMAGED and not path.exists()):
            self._gone.add(folder)
            return []
        self._held[folder] = summary
        if summary["status"] == Status.DAMAGED:  # it may be mended, so it is read every time
            return []
        return [(folder, files, stamp)]

    def _save(self, rows: list[tuple[str, str, str]]) -> None:
        """What cannot be saved, as in a read-only folder, stays held."""
        if self._db is None or not (rows or self._gone):
            return
        with suppress(sqlite3.OperationalError, UnicodeError):
            with self._db as db:
                for folder, files, stamp in rows:
                    _insert(db, folder, files, stamp, self._held[folder])
                if self._gone:
                    for table in ("runs", "summaries"):
                        db.executemany(f"DELETE FROM {table} WHERE folder = ?", zip(self._gone))
                    db.execute("DELETE FROM names WHERE id NOT IN (SELECT names FROM runs)")
            for folder, _, _ in rows:
                if self._held[folder]["status"] != Status.RUNNING:
                    del self._held[folder]

    def _settle(self, folders: list[str]) -> None:
        """Give the quick kind of stamp to those that are now old enough for it."""
        query = "UPDATE runs SET files = ?, stamp = ? WHERE folder = ? AND stamp = ?"
        with suppress(sqlite3.OperationalError, OSError), self._db or nullcontext():
            for folder in folders:
                path = f"{self._root}/{folder}"
                files, stamp = _first_stamp(path)
                if files:
                    self._rows(query, files, stamp, folder, layout.stamp(path))


def run_folders(root: Path) -> list[str]:
    with suppress(FileNotFoundError):
        return [entry.name for entry in os.scandir(root) if _may_be_run(entry)]
    return []


def _may_be_run(entry: os.DirEntry[str]) -> bool:
    return entry.name[0] not in "._" and entry.is_dir()


def _first_stamp(path: str) -> tuple[str, str]:
    """The files that a run's summary depends on, if its folder has settled; and its stamp."""
    changed = os.stat(path).st_mtime_ns
    listed = layout.stamp(path)
    if listed and time.time_ns() - changed > _SETTLED_NS:
        files = " ".join(listed.split()[1::4])
        stamp = _stamp(path, files)
        if os.stat(path).st_mtime_ns == changed:
            return files, stamp
    return "", listed


def _stamp(path: str, files: str) -> str:
    """A text that changes when the run does.

    If its `files` are known, the folder's mtime reveals a new one, which is quicker than listing.
    """
    try:
        if not files:
            return layout.stamp(path)
        stamp = f"{__version__} {os.stat(path).st_mtime_ns}"
        for name in files.split():
            stat = os.stat(f"{path}/{name}")
            stamp += f" {stat.st_size} {stat.st_mtime_ns} {stat.st_ino}"
        return stamp
    except OSError:
        return ""


def _insert(db: sqlite3.Connection, folder: str, files: str, stamp: str, summary: Summary) -> None:
    names = dumps({scope: dict.fromkeys(summary.get(scope) or ()) for scope in SCOPES})
    db.execute("INSERT OR IGNORE INTO names (text) VALUES (?)", [names])
    state = summary["status"] == Status.RUNNING, bool(summary.get("archived")), _study_of(summary)
    db.execute(
        "REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, (SELECT id FROM names WHERE text = ?))",
        [folder, files, stamp, *state, names],
    )
    db.execute("REPLACE INTO summaries VALUES (?, ?)", [folder, dumps(summary).decode()])


def _study_of(summary: Summary) -> str | None:
    """`NAME@ID`, which is how the index is asked for a study's runs."""
    if not summary.get("study"):
        return None
    return str(StudyKey.of_run(summary))


def _is_plain(key: str) -> bool:
    """Whether every version of SQLite reads it alike in a path."""
    return bool(re.fullmatch(r"[\w./@ -]+", key, re.ASCII))
