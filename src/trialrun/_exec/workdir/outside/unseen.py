"""Where the kernel does not report writes: finding afterwards what native code has replaced.

Each time that a run starts or ends, it looks at all that trials have a link to, and at the absolute
paths that the source mentions or that a trial has put together. A change is the work of one of the
runs that were open. Copies keep what the files held before.
"""

from __future__ import annotations

import filecmp
import os
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trialrun._capture.files import holders
from trialrun._capture.files.mentioned import files_at
from trialrun._capture.snapshot.source import CODE
from trialrun._exec.workdir import links, strays
from trialrun._exec.workdir.folders.folder import Workdir
from trialrun._exec.workdir.folders.mirror import Room
from trialrun._exec.workdir.folders.scratch import Scratch
from trialrun._exec.workdir.guard import replaced
from trialrun._exec.workdir.guard.ledger import Ledger, is_for_several_writers
from trialrun._exec.workdir.outside.originals import Originals
from trialrun._exec.workdir.outside.watch import FOR_OTHERS, FOR_OUTPUTS, Loss, WriteWatch
from trialrun._exec.workdir.plan.project import Project
from trialrun._store.files.made import is_bookkeeping
from trialrun._store.files.written import stamp_at, stamp_of

_MOST_PLACES = 2_000  # past these, the oldest that a trial put together is no longer looked at
_POLL_SECONDS = 1.0
_MOST_TEXT_BYTES = 2**24


@dataclass
class _KnownFile:
    stamp: list[int]
    writers: set[str] | None  # one of these runs made every change; `None` if it is the user's
    is_linked: bool = False


class UnseenWrites(WriteWatch):
    label = ", unwatched"
    reads_changed_files = True

    def __init__(self, project: Project, scratch: Scratch) -> None:
        self._project = project
        self._originals = Originals(scratch, project.holds_secret)
        self._lock = threading.RLock()
        self._runs: dict[str, Ledger] = {}  # those that are open
        self._files: dict[str, _KnownFile] = {}
        self._losses: dict[str, list[Loss]] = {}  # by each run that may have caused them
        self._linked: list[str] = []
        self._places: dict[str, set[str]] = {}  # with the open runs that put each together
        self._next_poll: dict[str, float] = {}

    def begin(self, run: str, ledger: Ledger) -> None:
        with self._lock:
            self._look()
            self._runs[run] = ledger

    def paths_beside(self, workdir: Workdir) -> list[str]:
        """A link to `../out` would let a native write through."""
        return workdir.named_beside()

    def room_for(self, path: str, is_output: bool) -> Room:
        return FOR_OUTPUTS if is_output else FOR_OTHERS

    def add_links(self, workdir: Workdir) -> None:
        with self._lock:
            for top in workdir.linked_data():
                if any(links.is_within(top, each) for each in self._linked):
                    continue
                found = self._files_behind(top)
                self._originals.keep_all(top, found)
                self._linked.append(top)
                for path, stat in found.items():
                    file = self._files.setdefault(path, _KnownFile(stamp_of(stat), None))
                    file.is_linked = file.writers is None

    def stamps_behind(self, workdir: Workdir) -> dict[str, list[int]]:
        stamps = {}
        for top in workdir.linked_data():
            for path, stat in self._files_behind(top).items():
                stamps[path] = stamp_of(stat)
        return stamps

    def add_place(self, run: str, path: str) -> None:
        with self._lock:
            is_new = path not in self._places
            self._places[path] = self._places.pop(path, set()) | {run}
            if len(self._places) > _MOST_PLACES:
                del self._places[next(iter(self._places))]
            if not is_new:
                return
            for file, stat in files_at([path], self._is_exempt).items():
                if file not in self._files:
                    self._add(file, stat)

    def add_open_files(self, run: str, pid: int) -> None:
        now = time.monotonic()
        if now < self._next_poll.setdefault(run, now + _POLL_SECONDS):
            return
        for path in holders.open_for_writing(holders.family(pid)):
            if self._project.is_exposed(path):
                self.add_place(run, path)
        self._next_poll[run] = time.monotonic() + _POLL_SECONDS + 50 * (time.monotonic() - now)

    def end(self, run: str) -> tuple[list[str], list[Loss]]:
        with self._lock:
            if run not in self._runs:
                return [], []
            self._look()
            del self._runs[run]
            self._next_poll.pop(run, None)
            for path, runs in list(self._places.items()):
                runs.discard(run)
                if not (runs or os.path.lexists(path)):
                    del self._places[path]
            written = [path for path, file in self._files.items() if file.writers == {run}]
            return written, self._losses.pop(run, [])

    def _look(self) -> None:
        now = files_at([*self._project.mentioned, *self._places], self._is_exempt)
        for top in self._linked:
            now |= self._files_behind(top)
        gone = [path for path in self._files.keys() - now.keys() if not os.path.lexists(path)]
        for path in gone:
            if not self._is_put_back(path):
                del self._files[path]
                self._originals.forget(path)
        for path in sorted(now, key=lambda path: now[path].st_size):
            file = self._files.get(path)
            if file is None:
                self._add(path, now[path])
            elif file.stamp != stamp_of(now[path]) and not self._is_put_back(path):
                file.stamp = stamp_of(now[path])
                if file.is_linked:
                    self._originals.forget(path)
                    self._originals.keep_all(path, {path: now[path]})
                else:
                    self._originals.keep_if_cheap(path, now[path])

    def _add(self, path: str, stat: os.stat_result) -> None:
        writers: set[str] | None = None
        suspects = {run for run, ledger in self._runs.items() if ledger.began <= stat.st_ctime_ns}
        if suspects:
            writers = (suspects & self._places.get(path, set())) or suspects
        elif self._runs:
            earlier = next(iter(self._runs.values())).latest_writer(path)
            writers = {earlier} if earlier else None
        file = self._files[path] = _KnownFile(stamp_of(stat), writers)
        if suspects and stat.st_size and self._is_contested(path):
            self._lose(path, file, "")
        self._originals.keep_if_cheap(path, stat)

    def _is_put_back(self, path: str) -> bool:
        """Judge a change to a known file. Returns whether it has been undone."""
        file, runs = self._files[path], set(self._runs)
        suspects = (runs & self._places.get(path, set())) or runs
        if file.writers and file.writers & suspects and not self._is_contested(path):
            file.writers &= suspects
            return False
        if not runs or not file.stamp[0] or self._was_seen(path) or self._only_adds(path, file):
            return False
        # Not in the run's own folder, which is deleted if the run has reported nothing.
        kept = f"{self._project.runs}/{replaced.FOLDER}/{min(suspects)}{path}"
        copy = self._originals.copy_of(path)
        if copy is None:
            self._lose(path, file, "There is no copy of it.")
        elif file.is_linked and _swap(path, copy, kept):
            file.stamp = stamp_at(path) or file.stamp
            changed = f" The changed file is in {kept}." if os.path.exists(kept) else ""
            self._lose(path, file, f"It has been put back.{changed}")
            return True
        else:
            if os.path.exists(kept):
                kept += f".{time.time_ns()}"
            links.put(copy, kept)
            self._lose(path, file, f"What it held is in {kept}.")
        return False

    def _lose(self, path: str, file: _KnownFile, whereabouts: str) -> None:
        for run in self._runs:
            self._losses.setdefault(run, []).append(Loss(path, file.writers is None, whereabouts))

    def _is_contested(self, path: str) -> bool:
        """Whether several open runs have put this path together, and one has written it unseen."""
        if len(self._places.get(path, ())) < 2 or is_bookkeeping(path):
            return False
        return not (strays.is_a_database(path) or self._was_seen(path))

    def _was_seen(self, path: str) -> bool:
        return any(ledger.has_seen(path, [run]) for run, ledger in self._runs.items())

    def _only_adds(self, path: str, file: _KnownFile) -> bool:
        """As to a text, or to a database that the study made; or it has written the same again."""
        copy = self._originals.copy_of(path)
        with suppress(OSError):
            if strays.is_a_database(path):
                return file.writers is not None
            has_grown = os.path.getsize(path) > file.stamp[0]
            if copy is None:
                return has_grown and is_bookkeeping(path)
            if has_grown and file.stamp[0] <= _MOST_TEXT_BYTES:
                return _has_further_lines(path, Path(copy).read_bytes())
            if has_grown:
                return is_bookkeeping(path)
            return filecmp.cmp(path, copy, shallow=False)
        return False

    def _files_behind(self, top: str) -> dict[str, os.stat_result]:
        """Each file at or under a linked path, also by way of the user's own links in it."""
        found: dict[str, os.stat_result] = {}
        places, met = [top], {top}
        while places:
            for link in self._scan(places.pop(), found):
                target = os.path.realpath(link)
                if target not in met and self._project.is_exposed(target):
                    met.add(target)
                    if not self._is_exempt(target):
                        places.append(target)
        shared = set(self._project.shared)
        return {p: s for p, s in found.items() if not (p in shared or is_for_several_writers(p))}

    def _scan(self, top: str, found: dict[str, os.stat_result]) -> list[str]:
        """Add the files at or under `top`, unless its disk is read-only. Returns the links."""
        with suppress(OSError):
            if os.statvfs(top).f_flag & os.ST_RDONLY or self._project.is_common(top):
                return []
            if os.path.isfile(top):
                found[top] = os.stat(top)
                return []
        queue, symlinks = [top], []
        while queue:
            for entry in links.entries(queue.pop()):
                with suppress(OSError):
                    if entry.is_symlink():
                        symlinks.append(entry.path)
                    elif entry.is_file():
                        found[entry.path] = entry.stat()
                    elif entry.is_dir() and not self._is_exempt(entry.path):
                        queue.append(entry.path)
        return symlinks

    def _is_exempt(self, path: str) -> bool:
        project = self._project
        if links.is_within(path, project.runs) or project.is_common(path):
            return True
        is_source = path.endswith(CODE) or path in project.frozen
        return (is_source and not os.path.isdir(path)) or is_for_several_writers(path)


def _has_further_lines(path: str, earlier: bytes) -> bool:
    is_lines = earlier.endswith(b"\n") and b"\0" not in earlier
    with open(path, "rb") as file:
        return (is_lines or is_bookkeeping(path)) and file.read(len(earlier)) == earlier


def _swap(path: str, original: str, kept: str) -> bool:
    """Put the `original` back at `path`, and keep what is there. Not while it is being written."""
    is_being_written = os.path.exists(path) and holders.writers_of([path], 0)
    if is_being_written or os.path.exists(kept):
        return False
    with suppress(OSError):
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        if os.path.lexists(path):
            shutil.move(path, kept)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        links.copy(original, path)
        return True
    return False
