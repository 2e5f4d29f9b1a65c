"""Recording the files that a run reads and that were there before it, with their size and time.

Python's own calls are seen, and h5py's. Other native code is not, so a file that a flag or an
argument names is recorded too.
"""

from __future__ import annotations

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from stat import S_ISDIR, S_ISREG
from typing import Any

from trialrun._capture.files import asking, hooks, sought
from trialrun._capture.files.backups import Backups
from trialrun._capture.files.computed import ComputedPaths
from trialrun._capture.files.hidden import is_the_projects
from trialrun._capture.files.making import WriteWatcher
from trialrun._capture.files.models import ModelWatcher
from trialrun._capture.files.questions import Questions
from trialrun._capture.files.writes import Change, absolute_path
from trialrun._capture.patches import Patches
from trialrun._flags.scan.modules import is_installed
from trialrun._run import active
from trialrun._run.channel import ADDRESS
from trialrun._run.protocol import FileRead
from trialrun._run.state import RunState
from trialrun._store import layout
from trialrun._store.files.made import is_bookkeeping
from trialrun._store.files.written import Written, folder_stamp, remember_written, stamp_of
from trialrun._store.json import loads

MOST_FILES = 1_000
MOST_FOLDERS = 20
MOST_IN_FOLDER = 50  # a data set of many files is sampled
FEW_OF_A_KIND = 5  # files of each suffix that are checked past the sample, or in a forked child
MOST_ASKED = 20  # files of each folder and suffix that a search is told the script has tested for

_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/share/", "/usr/lib/", "/run/")


class Sample:
    """Chooses the reads to record."""

    def __init__(self) -> None:
        self._paths: set[str] = set()
        self._counts: Counter[str] = Counter()

    def has_room(self, path: str) -> bool:
        in_folder = self._counts[os.path.dirname(path)]
        return len(self._paths) < MOST_FILES and in_folder < MOST_IN_FOLDER

    def admits(self, path: str) -> bool:
        if path in self._paths or not self.has_room(path):
            return False
        self._paths.add(path)
        if not path.endswith(".py"):
            self._counts[os.path.dirname(path)] += 1
        return True


class ReadWatcher:
    def __init__(self, run: RunState, tree: str = "", is_child: bool = False) -> None:
        """`tree` is the run's private folder, under which each file has its real path."""
        self._run, self._tree, self._is_child = run, tree, is_child
        if is_child:
            self._began = _start_of(run)
        else:
            self._began = time.time_ns()
        link = os.environ.get(ADDRESS)
        temporary = os.path.dirname(link) if link else run.dir  # it has the job's edited copies
        self._own = (f"{run.dir}/", f"{temporary}/")
        self._read: dict[str, list[int]] = {}  # the stamp of each file in the record
        self._told: set[str] = set()  # the files whose reading has been dealt with
        self._listed: set[str] = set()
        self._backups = Backups()
        self.computed: ComputedPaths | None = None  # in a private folder
        self._asked: Counter[tuple[str, str]] = Counter()
        self._questions = Questions(run, tree)
        self._sample = Sample()
        self._sought = sought.SoughtPaths()
        self._of_a_kind: Counter[str] = Counter()  # by suffix
        self.writes = WriteWatcher(run, is_private=bool(tree), knows_flags=not is_child)
        self.models = ModelWatcher(run)
        # Reads of an edited file are skipped. The user's file was read before it was edited.
        self.is_edited: Callable[[str], bool] = lambda path: False
        hooks.install()
        hooks.watchers[run] = self

    def close(self) -> None:
        run = self._run
        if hooks.watchers.pop(run, None) is None or run.pid != os.getpid():
            return
        self.models.close()
        self._count_as_read(self._backups.take_natively_read(), tell=False)
        words = (word.rpartition("=")[2] for word in sys.argv[1:])
        for word in (*words, *run.resolver.received.values()):
            path = absolute_path(word) if isinstance(word, str) else None
            if path:
                self.on_read(path, tell=False)
        if not self._tree:
            self._remember_written()

    def _remember_written(self) -> None:
        """Later runs can then tell this one's outputs from the user's files."""
        run = self._run
        written = {}
        for path, made in list(self.writes.files.items())[:MOST_FILES]:
            with suppress(OSError):
                stamp = stamp_of(os.stat(path))
                if stamp != self._read.get(path):
                    is_output = made.replaces and made.flags and not is_bookkeeping(path)
                    was_input = path in self._read and not is_output
                    written[path] = Written(run.dir.name, stamp, was_input)
        if written:
            remember_written(run.dir.parent, written)

    def on_read(self, path: str, tell: bool = True, is_store: bool = False) -> None:
        """Record a file that is about to be opened.

        With `tell`, the read is happening now, so a search is told of it and the code is analysed.
        """
        if is_installed(path):
            return
        if tell:
            self.models.on_read(path)
        if path.endswith(".pyc"):  # an import reads this in place of the source
            folder, name = os.path.split(path)
            path = f"{os.path.dirname(folder)}/{name.partition('.')[0]}.py"
        real = self._real(path)
        if self._backups.has_copy_at(path) and not asking.is_only_copying():
            self._count_as_read(self._backups.take(path), tell)
        if real is None or real in self._told:
            return
        if self.writes.has_replaced(real):
            self.writes.read_back(real)
            return
        is_forked = self._run.pid != os.getpid()  # as a data loader is, anew in each epoch
        if is_forked or not (self._sample.has_room(real) or real in self._questions.found):
            suffix = os.path.splitext(real)[1]
            if self._of_a_kind[suffix] >= FEW_OF_A_KIND or len(self._told) > 2 * MOST_FILES:
                return
            self._of_a_kind[suffix] += 1
        try:
            stat = os.stat(path)
        except OSError:
            if tell and self._sought.is_new(real):
                with self.writes.noting():
                    is_optional = asking.is_the_projects_call() or asking.expects_it_missing()
                    if is_optional:
                        self._sought.add(real, sought.MISSING, self._record_sought)
            return
        if not S_ISREG(stat.st_mode):
            return
        self._told.add(real)
        if self.is_edited(path):
            return
        read = FileRead(real, stamp_of(stat), is_older=stat.st_mtime_ns < self._began, opened=path)
        is_backup = tell and self.writes.is_trial and asking.is_only_copying()
        if is_backup and self._backups.add(read):
            self._told.discard(real)
        else:
            read = self._log(read)
        if is_backup and self.writes.is_trial_in_place:
            self._told.discard(real)
            return
        if not tell:
            return
        if read.is_older and self.writes.is_trial and not real.endswith(".py"):
            with self.writes.noting():
                read = self._questions.explained(
                    read, is_store or asking.is_opening_a_store(), self.writes.files
                )
        if not read.is_older:
            self.writes.read_new(real)
        elif self.writes.is_trial_in_place and not read.remade_from:
            with self.writes.noting():
                if asking.is_harmless(real, self.writes.flags()):
                    return
        self._run.client.file_read(self.writes.explained(read, by_source=not is_forked))

    def _log(self, read: FileRead) -> FileRead:
        """Only the run's main process logs. Any other leaves it to the supervisor."""
        if not (read.is_older and self._sample.admits(read.path)):
            return read
        self._read[read.path] = read.stamp
        if self._is_child or self._run.pid != os.getpid():
            return read._replace(is_unlogged=True)
        self._run.log.set(read={read.path: read.stamp})
        return read

    def _count_as_read(self, sources: list[FileRead], tell: bool) -> None:
        """These files were copied, and the copies were no mere backups."""
        for source in sources:
            if tell and self.writes.is_trial_in_place:
                self.on_read(source.opened)
            logged = self._log(source)
            if logged.is_unlogged:
                self._run.client.file_read(logged)

    def on_copy(self, source: str, target: str) -> None:
        if self.writes.is_trial:
            self._backups.note_copy(source, target)

    def on_program(self, command: Any) -> None:
        if self.computed is not None:
            self.computed.add_command(command)
        if not self.writes.is_trial_in_place:
            self._count_as_read(self._backups.take("/"), tell=False)  # it may read any of them
        elif self.writes.before_program(command):
            self._count_as_read(self._backups.take("/"), tell=True)
            for path, flags in self.writes.programs_caches(command):
                stat = os.stat(path)
                if stat.st_mtime_ns < self._began:
                    read = FileRead(path, stamp_of(stat), opened=path, remade_from=flags)
                    self._run.client.file_read(self.writes.explained(read, by_source=False))

    def on_found(self, path: str) -> None:
        """The project's code has tested for this path. Native code may be about to read it."""
        real = self._real(path)
        if (
            real is None
            or real in self._questions.found
            or len(self._questions.found) >= MOST_FILES
        ):
            return
        kind = os.path.dirname(real), os.path.splitext(real)[1]
        if self._asked[kind] >= MOST_ASKED or real in self.writes.files or is_installed(path):
            return
        self._asked[kind] += 1
        with self.writes.noting():
            self._questions.note_test(real)
        try:
            stat = os.stat(path)
        except OSError:
            return
        if S_ISDIR(stat.st_mode) or stat.st_mtime_ns >= self._began or self.is_edited(path):
            return
        read = FileRead(real, stamp_of(stat), opened=path, is_opened=False)
        with self.writes.noting():
            read = self._questions.explained(read, False, self.writes.files)
        self._run.client.file_read(self.writes.explained(read, by_source=False))

    def on_sought(self, path: str, kind: str) -> None:
        """The project's code has looked for a file in vain, or for all those of a kind."""
        if is_installed(path):
            return
        real = self._real(path)
        if real and real not in self.writes.files:
            self._sought.add(real, kind, self._record_sought)

    def _record_sought(self, paths: dict[str, str]) -> None:
        if any(map(self._run.log.secrets.is_in_path, paths)):
            return
        if self._is_child or self._run.pid != os.getpid():
            self._run.client.files_sought(paths)
        else:
            self._run.log.set(sought=paths)

    def on_listing(self, path: str, is_by_name: bool) -> None:
        """Record a listed folder. The working folder has no stamp, since each run changes it."""
        if is_installed(path) or self._run.pid != os.getpid():
            return
        real = self._real(path)
        if not real:
            return
        if self.writes.is_trial and asking.is_the_projects_call():
            with self.writes.noting():
                self._questions.note_listing(real)
            self.writes.before_listing(real)
        if real in self._listed or len(self._listed) >= MOST_FOLDERS:
            return
        self._listed.add(real)
        holds_cwd = f"{os.getcwd()}/".startswith(f"{os.path.normpath(path).rstrip('/')}/")
        if holds_cwd:
            if is_by_name and asking.is_the_projects_call():
                self.on_sought(path, sought.LISTED)
            return
        stamp = folder_stamp(path)
        if stamp:
            self._run.log.set(read={f"{real}/": stamp})
        elif asking.is_the_projects_call():
            self.on_sought(path, sought.MISSING)

    def on_change(self, path: str, change: Change) -> None:
        if is_installed(path) or "/__pycache__" in path:
            return
        if change is Change.REMOVE:  # a copy may go on under another name
            self._count_as_read(self._backups.take(path), tell=False)
        is_a_place = change in (Change.MAKE_FOLDER, Change.ENTER)
        if is_a_place and self.computed is not None and asking.is_the_projects_call():
            self.computed.add(path)
        real = self._real(path)
        if real:
            self.writes.before(real, path, change)
            if change not in (Change.REMOVE, Change.REMOVE_TREE, Change.ENTER):
                self._sought.before_write(real, self._record_sought)
        if real or path.startswith(f"{self._run.dir}/{layout.FILES}/"):
            self.models.before(path, change)

    @cached_property
    def _runs(self) -> str:
        return f"{os.path.realpath(self._run.dir.parent)}/"

    def _real(self, path: str) -> str | None:
        """`None` for the system's files and trialrun's own."""
        if path.startswith(self._own):
            return None
        path = os.path.normpath(path).removeprefix(self._tree)
        if path.startswith(self._runs):
            run, *rest = path[len(self._runs) :].split("/")
            is_input = run != self._run.dir.name and rest[:1] == [layout.FILES]
            if layout.belongs_in_root(run) and not is_input:
                return None
            return path
        if path.startswith(os.path.expanduser("~/.")) and not is_the_projects(path):
            return None
        is_the_systems = f"{path}/".startswith((*_SYSTEM, f"{sys.prefix}/lib/"))
        if is_the_systems and not path.startswith("/dev/shm/"):
            return None
        return path


def watch_child(tree: str, patches: Patches, is_edited: Callable[[str], bool]) -> None:
    """Count what this process reads and writes as its run's. A script's children call this."""
    run = active.current()
    if run is not None and run not in hooks.watchers:
        ReadWatcher(run, tree, is_child=True).is_edited = is_edited
        hooks.watch_native_files(patches)


def _start_of(run: RunState) -> int:
    """When the attempt began, in nanoseconds."""
    log = run.dir / layout.owner_log(run.log.attempt)
    with suppress(OSError, ValueError, KeyError), open(log, "rb") as file:
        return int(loads(file.readline())["t"] * 1e9)
    return time.time_ns()
