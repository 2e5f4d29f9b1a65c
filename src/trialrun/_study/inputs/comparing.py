"""Whether an input is as the ledger has it, and whether the study's own trials changed it."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Any

from trialrun._lifecycle import State
from trialrun._store import layout
from trialrun._store.files.made import MadeList
from trialrun._store.files.written import recall_written, stamp_of
from trialrun._store.read.summary import summarise
from trialrun._study.inputs.contents import Contents, is_group, place_of
from trialrun._study.inputs.ledger import Input
from trialrun._study.inputs.program import Work
from trialrun._study.trials.trial_store import TrialStore

_CLOCK_SLACK = 0.02  # seconds by which a file's time may lag behind the clock


class Difference(Enum):
    """Each value goes after the input's name in a message."""

    NONE = ""
    CHANGED = "changed"
    GONE = "is gone"
    NEW = "has appeared or changed where earlier trials looked"
    UNKNOWN = "has a new time, and its earlier content is not known"


Changes = dict[str, Difference]  # by the ledger's key


def difference(
    contents: Contents, path: str, entry: Input, stamp: list[int] | None, trust_stamp: bool
) -> Difference:
    """`stamp` is the input's present one."""
    assert entry.stamp is not None
    if stamp is None:
        return Difference.GONE
    if stamp == entry.stamp and (trust_stamp or not entry.digests):
        return Difference.NONE
    is_one_version = len(entry.digests) <= 1 and not contents.is_text(path, stamp[0])
    if stamp[0] != entry.stamp[0] and is_one_version:
        return Difference.CHANGED
    if not entry.digests:
        return Difference.UNKNOWN
    if any(digest in entry.digests for digest in contents.digests(path, entry.suffixes)):
        return Difference.NONE
    return Difference.CHANGED


class TrialWrites:
    """What the study's trials may have written. It reads their records, so it is asked rarely."""

    def __init__(self, store: TrialStore, began: float, work: Work) -> None:
        self._store, self._began, self._work = store, began, work
        self._opened = time.time() - _CLOCK_SLACK
        self._ended: dict[tuple[str, int], dict[str, Any]] = {}

    def may_have_made(self, path: str, is_first_trial: bool) -> bool:
        """Whether it appeared while trials ran. An unpacked file has an old time of writing."""
        with suppress(OSError):
            stat = os.stat(place_of(path))
            moment = stat.st_mtime
            if not is_first_trial:
                moment = max(moment, stat.st_ctime)
            if moment >= self._began:
                return moment >= self._opened or any(self._running_at(moment))
        return False

    def explain(self, path: str, entry: Input) -> bool:
        """Whether the trials, or the program that runs them, changed this input."""
        if self._work.is_private(path):
            return False
        try:
            stat = os.stat(place_of(path))
        except OSError:
            return False
        may_be_own = entry.made or entry.guessed or self._work.is_shared(place_of(path))
        if may_be_own and any(self._running_at(_last_change(path, stat))):
            return True
        for run in self._running_at(stat.st_mtime):
            made = MadeList(self._store.folder.root / run["id"])
            if path in run.get("wrote_outside", ()) or path in made.paths():
                return True
        written = recall_written(self._store.folder.root).get(path)
        if written and written.stamp == stamp_of(stat):
            return any(each.id == written.run for each in list(self._store.entries.values()))
        return _is_being_written(path)

    def _running_at(self, moment: float) -> Iterator[dict[str, Any]]:
        """The summaries of the trials that ran then, the latest first."""
        for entry in reversed(list(self._store.entries.values())):
            if entry.claim.get("time", 0) - _CLOCK_SLACK > moment:
                continue
            key = entry.id, entry.attempt
            run = self._ended.get(key) or _summary(self._store.folder.root / entry.id)
            if run.get("end"):
                self._ended[key] = run
            end = run.get("end") or run.get("last_event", 0)
            if entry.state is State.RUNNING and not run.get("end"):
                end = moment
            if _was_running(run, end, moment):
                yield run


def _last_change(path: str, stat: os.stat_result) -> float:
    """Of a group, that of its newest file, which may lie deep inside its folder."""
    moments = [stat.st_mtime, stat.st_ctime]
    if is_group(path):
        for folder, _, names in os.walk(place_of(path)):
            with suppress(OSError):
                moments += [os.lstat(f"{folder}/{name}").st_ctime for name in (".", *names)]
    return max(moments)


def _summary(run: Path) -> dict[str, Any]:
    if not layout.is_run(run):
        return {}
    return summarise(run)


def _was_running(run: dict[str, Any], end: float, moment: float) -> bool:
    """Whether the `moment` lies between the run's start and its `end`, and in no pause."""
    start = run.get("start", 0)
    for paused, resumed in run.get("pauses", ()):
        if start - _CLOCK_SLACK <= moment <= paused:
            return True
        start = resumed
    return bool(start - _CLOCK_SLACK <= moment <= end)


def _is_being_written(path: str) -> bool:
    """As a log is, which the program that runs a function's trials keeps open."""
    import psutil

    with suppress(psutil.Error, OSError):
        files = psutil.Process().open_files()
        return any(each.path == path and getattr(each, "mode", "r") != "r" for each in files)
    return False
