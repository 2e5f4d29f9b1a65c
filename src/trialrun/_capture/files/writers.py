"""Identifying which run wrote a file, in a folder that several runs may be using.

Each run keeps a journal of its writes in its runs folder, where runs on any machine find it. A
link in the temporary folder shows it to this machine's runs that use another runs folder.
"""

import math
import os
import re
import time
from contextlib import suppress
from enum import Enum
from itertools import product
from pathlib import Path

from trialrun._capture.files import holders
from trialrun._capture.files.journal import Entries, Journal, Kind, last_write
from trialrun._capture.snapshot.ignore import top_of
from trialrun._store import layout, liveness
from trialrun._store.write.attempt import Attempt

_SETTLE_SECONDS = 1.1  # longer than the journal's deduplication interval


class Writer(Enum):
    THIS_RUN = "this run"
    ANOTHER = "another process"
    UNSEEN = "uncertain: it changed during the run, which was not seen to write it"
    UNKNOWN = "uncertain: it changed while other runs were at work here, and no writer was seen"
    AGAIN = "uncertain: it changed again after the run had written it, with no writer seen"
    SEVERAL = "uncertain: another run wrote it too"


class Writers:
    def __init__(self, attempt: Attempt, cwd: Path, journal: Journal | None = None) -> None:
        """A job that passes its own `journal` has a private folder, which other runs ignore."""
        self._began = time.time()
        self._others: dict[str, Journal] = {}
        self._foreign: set[str] = set()  # files that another process was seen to hold open
        self._closed: dict[str, tuple[float, int | None]] = {}  # write time, mtime after closing
        self._next_look = 0.0
        self._private = journal is not None
        self._lists: list[Path] = []  # the folders that list the runs' journals
        if journal is None:
            self._lists = [attempt.dir.parent / layout.VIEWS, *_machine_list()]
        self.journal = journal or _journal_of(attempt.dir, attempt.number)
        self.earlier = _journal_of(attempt.dir, attempt.number - 1)
        with suppress(OSError):
            self.journal.create()
            if journal is None:
                self.journal.note("machine", liveness.machine())
                self.journal.note("log", f"{attempt.dir}/{layout.owner_log(attempt.number)}")
                self.journal.note("folder", str(cwd))
                self.journal.note("project", str(top_of(cwd)))
                for folder in self._lists[1:]:
                    os.symlink(self.journal.path, folder / os.path.basename(self.journal.path))

    def tell(self, paths: list[str], pid: int = 0) -> dict[str, Writer]:
        """The writer of each of these changed files. `pid` is the job's."""
        if not paths:
            return {}
        ours = self.journal.read()
        others = [(each.read(), _end(each)) for each in self._journals()]
        others = [(entries, end) for entries, end in others if end > self._began]
        crowded = self._private or any(_overlap(entries, ours, "folder") for entries, _ in others)
        found = {}
        for path in paths:
            real = os.path.realpath(path)
            ends = [end for entries, end in others if last_write(entries, real)]
            written = last_write(ours, real)
            if written:
                closed, left = self._closed.get(real, (0, None))
                if max(ends, default=0) > written:
                    found[path] = Writer.SEVERAL
                elif closed == written and left != _time_of(real):
                    found[path] = Writer.AGAIN
                else:
                    found[path] = Writer.THIS_RUN
            elif ends or path in self._foreign:
                found[path] = Writer.ANOTHER
            else:
                found[path] = Writer.UNKNOWN if crowded else Writer.UNSEEN
        unseen = [path for path, who in found.items() if who in (Writer.UNKNOWN, Writer.UNSEEN)]
        if not unseen:
            return found
        for path, writer in _by_process(unseen, pid).items():
            found[path] = writer
            if writer is Writer.THIS_RUN:
                self.journal.note("wrote", os.path.realpath(path))
            else:
                self._foreign.add(path)
        return found

    def watch(self, pid: int) -> None:
        """Record the mtime of each file that the job has closed, to detect later changes."""
        now = time.time()
        if self._private or now < self._next_look:
            return
        written = self.journal.read().get("wrote", {})
        due = {
            path: when
            for path, when in written.items()
            if when < now - _SETTLE_SECONDS and self._closed.get(path, (0,))[0] != when
        }
        if due:
            held = holders.open_for_writing(holders.family(pid))
            for path, when in due.items():
                if path not in held:
                    self._closed[path] = when, _time_of(path)
        self._next_look = time.time() + 0.2 + 50 * (time.time() - now)

    def close(self) -> None:
        """End this journal, and delete those that overlap no live run of the same project."""
        if self._private:
            return
        self.journal.note("end")
        with suppress(OSError):
            os.unlink(self.earlier.path)
        ends = {each: _end(each) for each in (self.journal, *self._journals())}
        live = [each.read() for each, end in ends.items() if end == math.inf]
        for journal, end in ends.items():
            entries = journal.read()
            near = (each for each in live if _overlap(each, entries, "project"))
            starts = [min(each["project"].values()) for each in near]
            if end < min(starts, default=math.inf):
                self._delete(journal, entries)

    def _delete(self, journal: Journal, entries: Entries) -> None:
        """That of a killed run only leaves the machine's list, since resuming the run needs it."""
        name = os.path.basename(journal.path)
        paths = [f"{folder}/{name}" for folder in self._lists[1:]]
        is_resumable = "end" not in entries and any(map(os.path.exists, entries.get("log", ())))
        if not is_resumable:
            paths.insert(0, journal.path)
        for path in paths:
            with suppress(OSError):
                os.unlink(path)

    def _journals(self) -> list[Journal]:
        for path in _listed_journals(self._lists):
            if path.name not in self._others:
                self._others[path.name] = Journal(os.path.realpath(path))
        own = os.path.basename(self.journal.path)
        return [journal for name, journal in self._others.items() if name != own]


def left_by(run: Path, attempt: int) -> dict[str, bool]:
    """The files that a killed attempt never recorded, and whether each is unchanged."""
    own = _journal_of(run, attempt)
    entries = own.read()
    end = _end(own) + liveness.BEAT_SECONDS
    if "end" in entries:
        return {}
    listed = _listed_journals([run.parent / layout.VIEWS, *_machine_list()])
    name = os.path.basename(own.path)
    others = [Journal(os.path.realpath(path)).read() for path in listed if path.name != name]
    return {
        path: (_time_of(path) or 0) < end * 1e9 and not any(last_write(o, path) for o in others)
        for path in (*entries.get("wrote", ()), *entries.get("moved", ()))
    }


def _journal_of(run: Path, attempt: int) -> Journal:
    return Journal(str(run.parent / layout.VIEWS / f"{run.name}-{attempt}{layout.JOURNAL}"))


def _listed_journals(folders: list[Path]) -> list[Path]:
    return [
        folder / name
        for folder in filter(Path.is_dir, folders)
        for name in os.listdir(folder)
        if re.fullmatch(rf".+-\d+\{layout.JOURNAL}", name)
    ]


def _machine_list() -> list[Path]:
    folder = Path(f"/tmp/trialrun-runs-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        if folder.lstat().st_uid == os.getuid():
            return [folder]
    return []


def _end(journal: Journal) -> float:
    """When the journal's run ended; infinity while it is running."""
    entries = journal.read()
    if "end" in entries:
        return entries["end"][""]
    for log in entries.get("log", ()):
        if liveness.is_alive(Path(log), next(iter(entries.get("machine", ())), None)):
            return math.inf
    with suppress(OSError):
        last = max(map(os.path.getmtime, (journal.path, *entries.get("log", ()))))
        is_starting = "log" not in entries and time.time() <= last + 60
        return math.inf if is_starting else last
    return 0


def _overlap(one: Entries, other: Entries, kind: Kind) -> bool:
    pairs = product(*(map(Path, each.get(kind, ())) for each in (one, other)))
    return any(a.is_relative_to(b) or b.is_relative_to(a) for a, b in pairs)


def _time_of(path: str) -> int | None:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return None


def _by_process(paths: list[str], pid: int) -> dict[str, Writer]:
    family = {pid, *(process.pid for process in holders.family(pid))}
    found = {}
    for path, writer in holders.writers_of(paths, pid).items():
        if writer in family:
            found[path] = Writer.THIS_RUN
        else:
            found[path] = Writer.ANOTHER
    return found
