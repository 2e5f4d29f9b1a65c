"""Where the kernel does not report writes: finding afterwards what native code has replaced.

It looks at the absolute paths that the source mentions, and in the folders that trials have a link
to, each time that a run starts or ends. A change is the work of one of the runs that were open.
Copies keep what the files held before.
"""

from __future__ import annotations

import filecmp
import os
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, islice
from typing import NamedTuple

from trialrun._capture.mentioned import files_at
from trialrun._capture.source import CODE, is_private
from trialrun._exec.workdir import links
from trialrun._exec.workdir.folders.scratch import Scratch
from trialrun._exec.workdir.guard.ledger import Ledger, is_for_several_writers
from trialrun._exec.workdir.plan.project import Project
from trialrun._exec.workdir.strays import is_a_database
from trialrun._store import layout
from trialrun._store.made import is_bookkeeping
from trialrun._store.written import stamp_of

_COPIED_BYTES = 256 * 2**20  # of the smallest files; the rest are cloned where the disk can
_LINKED_ENTRIES = 10_000  # looked at in all the linked folders, nearest first


class Loss(NamedTuple):
    path: str
    was_the_users: bool
    copy: str | None  # of what it held


@dataclass
class _KnownFile:
    stamp: list[int]
    writers: set[str] | None  # one of these runs made every change; `None` if it is the user's
    copy: str | None = None


class UnseenWrites:
    def __init__(self, project: Project, scratch: Scratch) -> None:
        self._project, self._scratch = project, scratch
        self._files: dict[str, _KnownFile] = {}
        self._losses: dict[str, list[Loss]] = {}  # by each run that may have caused them
        self._room = _COPIED_BYTES
        self._linked: dict[str, int] = {}  # the entries to look at in each folder

    def add_linked(self, paths: list[str]) -> None:
        """Before a run can write through its links to these."""
        folders = [path for path in paths if path not in self._linked and os.path.isdir(path)]
        for folder in folders:
            self._linked[folder] = max(_LINKED_ENTRIES // len(folders), 1)
            found = self._files_behind(folder)
            for path in sorted(found.keys() - self._files.keys(), key=lambda p: found[p].st_size):
                self._files[path] = _KnownFile(stamp_of(found[path]), None)
                self._copy(path, self._files[path])

    def look(self, runs: set[str], ledger: Ledger) -> None:
        """`runs` have been open since the last look."""
        now = files_at(self._project.mentioned, self._is_exempt)
        for folder in self._linked:
            now |= self._files_behind(folder)
        for path in self._files.keys() - now.keys():
            if not os.path.lexists(path):
                self._judge(path, self._files.pop(path), runs, ledger)
        for path in sorted(now, key=lambda path: now[path].st_size):
            file, stamp = self._files.get(path), stamp_of(now[path])
            if file is None:
                self._files[path] = file = _KnownFile(stamp, set(runs) if runs else None)
            elif file.stamp != stamp:
                self._judge(path, file, runs, ledger)
            else:
                continue
            file.stamp = stamp
            self._copy(path, file)

    def written_by(self, run: str) -> list[str]:
        return [path for path, file in self._files.items() if file.writers == {run}]

    def take_losses(self, run: str) -> list[Loss]:
        return self._losses.pop(run, [])

    def _files_behind(self, folder: str) -> dict[str, os.stat_result]:
        most, looked_at = self._linked[folder], count()
        if self._is_exempt(folder):
            return {}
        with suppress(OSError), os.scandir(folder) as listing:
            entries = sorted((each.is_dir(), each.path) for each in islice(listing, most))
            places = [path for _, path in entries]
            return files_at(places, lambda path: next(looked_at) >= most or self._is_exempt(path))
        return {}

    def _judge(self, path: str, file: _KnownFile, runs: set[str], ledger: Ledger) -> None:
        if file.writers and file.writers & runs:
            file.writers &= runs
            return
        is_harmless = ledger.has_seen(path, runs) or not file.stamp[0] or _only_adds(path, file)
        if runs and not is_harmless:
            loss, file.copy = Loss(path, file.writers is None, file.copy), None
            for run in runs:
                self._losses.setdefault(run, []).append(loss)

    def _copy(self, path: str, file: _KnownFile) -> None:
        with suppress(OSError):
            if file.copy is not None:
                self._room += os.path.getsize(file.copy)
                os.unlink(file.copy)
            self._scratch.make()
            file.copy, copy = None, f"{self._scratch.path}/{layout.new_id()}"
            if not links.clone(path, copy):
                if file.stamp[0] > self._room:
                    return
                links.copy(path, copy)
                self._room -= file.stamp[0]
            file.copy = copy

    def _is_exempt(self, path: str) -> bool:
        project = self._project
        if links.is_within(path, project.runs) or project.is_common(path):
            return True
        is_source = path.endswith(CODE) or path in project.frozen
        is_secret = is_private(os.path.basename(path)) or path in project.secret
        return is_source or is_secret or is_for_several_writers(path)


def _only_adds(path: str, file: _KnownFile) -> bool:
    """As to a log, or to a database that the study made; or it has written the same again."""
    with suppress(OSError):
        if is_a_database(path):
            return file.writers is not None
        if is_bookkeeping(path) and os.path.getsize(path) > file.stamp[0]:
            return True
        return file.copy is not None and filecmp.cmp(path, file.copy, shallow=False)
    return False
