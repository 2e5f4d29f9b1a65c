"""Noting when the script saves a model, loads it back or removes it."""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from trialrun._capture.files.torch_weights import CallSite
from trialrun._capture.files.writes import WRITES, Change
from trialrun._capture.loops.watch import LoopWatch
from trialrun._capture.pausing import is_unwatched, unwatched
from trialrun._log import logger
from trialrun._run.state import RunState
from trialrun._search.score.model_events import IN_MEMORY, ModelEvent, Use
from trialrun._search.score.model_names import likeness_of
from trialrun._store.files.model_log import ModelLog

MOST_FILES = 5_000  # more than that are data
_MOST_CLONES = 500  # by one line; more than that are no best models
_WRITING = 0.05  # seconds from opening a small file to its last write, at most


class ModelWatcher:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._log = ModelLog(run.dir, run.log.attempt, run.log.secrets)
        self._names: dict[str, str] = {}  # of the models that are there, by their absolute paths
        self._removed: dict[str, str] = {}  # by the last change, which may be a move's first half
        self._moved_from = ""
        self._opened_once: dict[str, float | None] = {}  # when, for those that were saved once
        self._copies: dict[int, str] = {}  # the names of those in memory, by fingerprint
        self._clones: Counter[int] = Counter()  # by the line, with no source, that made them
        self._written: tuple[str, bool | None] = "", None  # torch's last file, and if of weights
        self._loops = LoopWatch(run.followed, self._catch_up, self._add)
        if run.followed:
            run.before_report = self._before_report

    def before(self, path: str, change: Change) -> None:
        path = os.path.normpath(path)
        if change in (Change.REMOVE, Change.REMOVE_TREE):
            self._remove(path)
        elif change is Change.MOVE_HERE and self._removed:
            moved, self._removed = self._removed, {}
            for old, name in moved.items():
                self._note(Use.LOADED, name)
                new = path + old.removeprefix(self._moved_from)
                if self._written[0] == old:
                    self._written = new, self._written[1]
                self._save(new)
        elif change in WRITES:
            self._save(path)

    def on_read(self, path: str) -> None:
        if not self._names:
            return
        name = self._names.get(os.path.normpath(path))
        if name:
            self._note(Use.LOADED, name)

    def before_writing(self, path: str, has_weights: bool) -> None:
        self._written = os.path.normpath(path), has_weights

    def on_copy(self, fingerprint: int) -> None:
        if isinstance(fingerprint, CallSite):
            self._clones[fingerprint] += 1
            is_own_process = self._run.pid == os.getpid()  # not a data loader's
            if is_own_process and self._clones[fingerprint] <= _MOST_CLONES:
                self._note(Use.KEPT, f"{IN_MEMORY}{abs(fingerprint)}")
            return
        is_new = fingerprint not in self._copies
        if is_new and len(self._copies) >= MOST_FILES:
            return
        name = self._copies.setdefault(fingerprint, f"{IN_MEMORY}{os.getpid()}.{len(self._copies)}")
        event = self._described(ModelEvent(0, Use.COPIED, name))
        if is_new or event.guard:
            self._catch_up()
            self._add(event._replace(time=time.time()))

    def on_load(self, fingerprint: int) -> None:
        """The script loads these weights, or saves them."""
        if fingerprint in self._copies:
            self._note(Use.LOADED, self._copies[fingerprint])

    def close(self) -> None:
        """Another program may have removed some. One that was opened early is written late."""
        with unwatched(), logger.guard("its models", self._run.log):
            self._loops.close()
        for path, name in list(self._names.items()):
            opened = self._opened_once.get(path)
            if not os.path.lexists(path):
                self._note(Use.REMOVED, name)
            elif opened is not None:
                with suppress(OSError):
                    written = os.path.getmtime(path)
                    if written > opened + _WRITING:
                        self._note(Use.FINISHED, name, when=written)

    def _note(
        self, use: Use, name: str, has_weights: bool | None = None, when: float | None = None
    ) -> None:
        event = ModelEvent(0, use, name, has_weights)
        if use is Use.SAVED:
            event = self._described(event)
        self._catch_up()
        self._add(event._replace(time=when or time.time()))

    def _before_report(self, report: str | Mapping[str, Any]) -> None:
        if self._run.pid == os.getpid() and not is_unwatched():
            with unwatched(), logger.guard("its models", self._run.log):
                self._loops.before_report(report)

    def _described(self, event: ModelEvent) -> ModelEvent:
        if self._run.followed:
            with unwatched(), logger.guard("its models", self._run.log):
                return self._loops.described(event)
        return event

    def _catch_up(self) -> None:
        """So that the lines printed until now have an earlier time than the next event."""
        with suppress(Exception):  # the script may have put a buffered stream in its place
            sys.stdout.flush()
        self._run.client.read_output()

    def _add(self, event: ModelEvent) -> None:
        run = self._run
        with unwatched(), logger.guard("its models", run.log):
            if not run.log.is_superseded():
                self._log.add(event)

    def _save(self, path: str) -> None:
        has_weights = self._written[1] if self._written[0] == path else None
        is_full = path not in self._names and len(self._names) >= MOST_FILES
        if is_full or not likeness_of(path, has_weights):
            return
        name = self._names.get(path) or self._shown(path)
        self._names[path] = name
        self._note(Use.SAVED, name, has_weights)
        if path in self._opened_once:
            self._opened_once[path] = None
        else:
            self._opened_once[path] = time.time()

    def _remove(self, path: str) -> None:
        if path in self._names:
            gone = [path]
        elif self._names and os.path.isdir(path):
            gone = [each for each in self._names if each.startswith(f"{path}/")]
        else:
            gone = []
        self._moved_from = path
        self._removed = {each: self._names.pop(each) for each in gone}
        for name in self._removed.values():
            self._note(Use.REMOVED, name)

    def _shown(self, path: str) -> str:
        """As the script would name it."""
        return path.removeprefix(f"{self._run.dir}/files/").removeprefix(f"{os.getcwd()}/")
