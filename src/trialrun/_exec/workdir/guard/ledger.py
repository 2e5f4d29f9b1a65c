"""Which trial of a study wrote each file outside the private folders.

Every guard of the study appends to one list, and reads it before it lets such a file be replaced.
"""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from enum import Enum, auto
from stat import S_ISREG
from time import time_ns
from typing import NamedTuple

from trialrun._capture.files import hidden
from trialrun._capture.files.writes import WRITES, Change
from trialrun._exec.workdir.guard import replaced
from trialrun._exec.workdir.links import is_within
from trialrun._exec.workdir.strays import is_a_cache, is_a_database, start_of
from trialrun._store import layout

# Locks, a database's journals and trackers' stores, which are made for several writers.
_COMMON = re.compile(
    r"(?i)([/._-]lock|\.(pid|lck)|-(journal|wal|shm)|/lock\.mdb|/mlflow\.db)$"
    r"|/(wandb|mlruns|\.aim|ray/session_[^/]*)/"
)
_REPLACING = (Change.OVERWRITE, Change.MOVE_HERE, Change.REMOVE)
_DOWNLOADERS = ("wget", "curl", "aria2c", "unzip")
_PLAIN_PROGRAMS = ("sh", "bash", "dash", "zsh", "cp", "mv", "rm", "tee")  # these keep no cache


class LedgerRules(NamedTuple):
    path: str
    began: int  # the run's start by the file system's clock; a file changed earlier is not its own
    is_trial: bool = False  # else it is a rerun
    is_parallel: bool = False


class Touch(Enum):
    NAMED = "n"  # by a flag, so the run has it in its private folder
    WROTE = "w"
    EDITED = "e"  # it opened another's file for writing, as for a log
    DOWNLOADS = "d"  # a library is about to fetch or unpack it
    CLAIMED = "c"  # the project's own code writes in this hidden entry of the home folder
    TRACED = "t"  # all the flags that its content may depend on, then a space and the path
    LEFT = "l"  # the run has ended, and has set the file's access time back
    RESTORED = "r"  # a download had replaced it, and it is the user's again


class Verdict(Enum):
    ALLOWED = auto()
    NAMED = auto()  # the run has a private copy, which this path bypasses
    CLASH = auto()
    READ_ONLY = auto()  # SQLite asks to write even to read, and does without if it is refused
    CLASH_UNLESS_EMPTY = auto()  # it is a lock, or two trials are writing it at once


class Ledger:
    def __init__(self, rules: LedgerRules, run: str) -> None:
        """`run` is the run's folder."""
        self._rules, self.is_trial, self.began = rules, rules.is_trial, rules.began
        self._runs, self._run = os.path.split(run)
        self._store = f"{run}/{replaced.FOLDER}/{rules.began}"
        self._offset = 0
        self._named: list[str] = []
        self._writers: dict[str, list[str]] = {}  # the last two runs, the latest first
        self._edits: dict[str, dict[str, int]] = {}  # when each run first opened the file
        self._left: dict[str, tuple[str, int]] = {}  # by which run, and when
        self._downloads: set[tuple[str, str]] = set()
        self._claimed: set[str | None] = set()  # the names of hidden entries
        self._traced: dict[str, tuple[str, set[str]]] = {}  # by which run, and to which flags

    def note(self, mark: Touch, path: str) -> None:
        with suppress(OSError):
            file = os.open(self._rules.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
            try:
                os.write(file, os.fsencode(f"{mark.value} {self._run} {time_ns()} {path}\0"))
            finally:
                os.close(file)

    def claim(self, path: str) -> None:
        self._read()
        if hidden.entry_name(path) not in self._claimed:
            self.note(Touch.CLAIMED, path)

    def judge(self, path: str, change: Change, pid: int, mode: int = 0) -> tuple[Verdict, str]:
        """Whether process `pid` may make this change outside, and the file that decides it.

        `mode` is that of `os.open`, for an edit that may change the content.
        """
        if is_a_cache(path):
            return Verdict.ALLOWED, path
        self._read()
        if any(is_within(path, each) for each in self._named) and self.writer(path) != self._run:
            return Verdict.NAMED, path
        if _COMMON.search(path) or self._is_an_unknown_cache(path, pid):
            return Verdict.ALLOWED, path
        if change is Change.REMOVE_TREE:
            return self._judge_tree(path)
        if change in WRITES and is_a_downloader(pid):
            self.note(Touch.DOWNLOADS, path)
            self._read()
        verdict = Verdict.ALLOWED
        if self._is_anothers(path):
            if change not in _REPLACING:
                if self.writer(path) is None and _may_spoil(path, mode):
                    if is_a_database(path):
                        return Verdict.READ_ONLY, path
                    return Verdict.CLASH, path
                if self._run not in self._edits.get(path, ()):
                    self.note(Touch.EDITED, path)
                return verdict, path
            if os.path.getsize(path) and not self._downloads_again(path):
                return Verdict.CLASH, path
            if os.path.getsize(path) and self.writer(path) is None:
                replaced.keep(self._store, path)
        if change in WRITES and self._writers.get(path, [""])[0] != self._run:
            self.note(Touch.WROTE, path)
            self._read()
            if change in _REPLACING and any(map(self._is_running, self._writers.get(path, ()))):
                verdict = Verdict.CLASH_UNLESS_EMPTY
        return verdict, path

    def put_back(self) -> None:
        """After the run: the files of the user's that its downloads have replaced."""
        for path in replaced.put_back(self._store):
            self.note(Touch.RESTORED, path)

    def is_the_users(self, path: str) -> bool:
        self._read()
        return self.writer(path) is None and self._is_anothers(path) and not is_a_cache(path)

    def has_seen(self, path: str, runs: Collection[str]) -> bool:
        """Whether a guard has let one of these runs change the file."""
        self._read()
        return any(run in runs for run in (self.writer(path), *self._edits.get(path, ())))

    def writer(self, path: str) -> str | None:
        """The run that last wrote this file, or moved here a folder that holds it."""
        while len(path) > 1:
            if path in self._writers:
                return self._writers[path][0]
            path = os.path.dirname(path)
        return None

    def latest_writer(self, path: str) -> str | None:
        self._read()
        return self.writer(path)

    def other_writer(self, path: str) -> str | None:
        """Another run that gave this file some of its content, unless by a download."""
        self._read()
        run = self.writer(path)
        if run not in (None, self._run) and not self._is_download(run, path):
            return run
        for run, opened in self._edits.get(path, {}).items():
            with suppress(OSError):
                if run != self._run and os.stat(path).st_mtime_ns > opened - 10**7:
                    return run
        return None

    def flags_behind(self, path: str) -> set[str] | None:
        """All that an earlier trial's file may depend on; `None` if that is not known."""
        run, flags = self._traced.get(path, ("", set()))
        if run != self.writer(path) or path in self._edits:
            return None
        return flags

    def own_files(self) -> Iterator[str]:
        """What this run has written outside, less its downloads."""
        self._read()
        for path, runs in list(self._writers.items()):
            if runs[0] == self._run and not self._is_download(self._run, path):
                yield path

    def leave(self, path: str) -> None:
        """Set a file's access time back, so that even a `relatime` mount notes the next read.

        It is not noted as left if a read leaves that time as it is, as on a `noatime` mount.
        """
        with suppress(OSError):
            modified = os.stat(path).st_mtime_ns
            times = modified - 10**9, modified
            os.utime(path, ns=times)
            start_of(path)
            if os.stat(path).st_atime_ns > times[0]:
                os.utime(path, ns=times)
                self.note(Touch.LEFT, path)

    def left_by_others(self) -> dict[str, int]:
        """When each file was left."""
        self._read()
        return {path: when for path, (run, when) in self._left.items() if run != self._run}

    def rival(self, path: str) -> str | None:
        self._read()
        runs = (*self._writers.get(path, ()), self.writer(path))
        return next((run for run in runs if run not in (None, self._run)), None)

    def _judge_tree(self, top: str) -> tuple[Verdict, str]:
        for folder, _, names in os.walk(top):
            for path in (f"{folder}/{name}" for name in names):
                if self._is_anothers(path) and os.path.getsize(path) and not _COMMON.search(path):
                    return Verdict.CLASH, path
        return Verdict.ALLOWED, top

    def _is_an_unknown_cache(self, path: str, pid: int) -> bool:
        name = hidden.entry_name(path)
        return not (name is None or name in self._claimed or _program(pid) in _PLAIN_PROGRAMS)

    def _is_anothers(self, path: str) -> bool:
        """Whether it is a file of the user's or of another trial's, which a trial must keep."""
        try:
            stat = os.lstat(path)
        except OSError:
            return False
        if not S_ISREG(stat.st_mode):
            return False
        run = self.writer(path)
        if run is not None and (run != self._run or path in self._writers):
            return run != self._run
        # The run may have made it unseen, by native code, or only have moved its folder.
        return stat.st_ctime_ns < self._rules.began or path in self._edits

    def _downloads_again(self, path: str) -> bool:
        """A download may replace an earlier one, unless another trial could be reading that."""
        if self._rules.is_parallel or not self._is_download(self._run, path):
            return False
        run = self.writer(path)
        return run is None or self._is_download(run, path)

    def _is_download(self, run: str | None, path: str) -> bool:
        while len(path) > 1:
            if (run, path) in self._downloads:
                return True
            path = os.path.dirname(path)
        return False

    def _is_running(self, run: str) -> bool:
        is_other = self._rules.is_parallel and run != self._run
        return is_other and os.path.exists(f"{self._runs}/{layout.VIEWS}/{run}")

    def _read(self) -> None:
        with suppress(OSError), open(self._rules.path, "rb") as file:
            file.seek(self._offset)
            *records, unfinished = file.read().split(b"\0")
            self._offset = file.tell() - len(unfinished)
            for record in records:
                with suppress(ValueError):
                    mark, run, when, path = os.fsdecode(record).split(" ", 3)
                    self._add(Touch(mark), run, int(when), path)

    def _add(self, mark: Touch, run: str, when: int, path: str) -> None:
        if mark is Touch.WROTE:
            self._writers[path] = [run, *self._writers.get(path, ())][:2]
        elif mark is Touch.EDITED:
            self._edits.setdefault(path, {}).setdefault(run, when)
        elif mark is Touch.DOWNLOADS:
            self._downloads.add((run, path))
        elif mark is Touch.CLAIMED:
            self._claimed.add(hidden.entry_name(path))
        elif mark is Touch.TRACED:
            flags, _, path = path.partition(" ")
            self._traced[path] = run, set(flags.split(","))
        elif mark is Touch.RESTORED:
            self._writers.pop(path, None)
        elif mark is Touch.LEFT:
            self._left[path] = run, when
        elif run == self._run:
            self._named.append(path)


def is_for_several_writers(path: str) -> bool:
    return bool(_COMMON.search(path))


def is_a_downloader(pid: int) -> bool:
    return _program(pid) in _DOWNLOADERS


def _may_spoil(path: str, mode: int) -> bool:
    """Whether a process that opens the file so can do more to it than add to a text."""
    if not mode & (os.O_WRONLY | os.O_RDWR):
        return False
    start = start_of(path)
    is_text = not re.search(rb"^[\x80\x89\x93]|[\0-\x06]", start)
    return bool(start) and not (is_text and mode & os.O_APPEND)


def _program(pid: int) -> str:
    with suppress(OSError), open(f"/proc/{pid}/comm") as file:
        return file.read().strip()
    return ""
