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
from functools import cache, cached_property, partial
from stat import S_ISDIR, S_ISREG
from typing import Any

from trialrun._capture.audit import listen
from trialrun._capture.files import asking, sought
from trialrun._capture.files.backups import Backups
from trialrun._capture.files.computed import ComputedPaths
from trialrun._capture.files.hidden import is_the_projects
from trialrun._capture.files.making import WriteWatcher
from trialrun._capture.files.models import ModelWatcher
from trialrun._capture.files.questions import Questions
from trialrun._capture.files.torch_weights import watch_weights
from trialrun._capture.files.writes import Change, absolute_path, watch_python, watch_savers
from trialrun._capture.patches import Patches
from trialrun._capture.pausing import is_unwatched
from trialrun._flags.scan.modules import is_installed
from trialrun._run import active
from trialrun._run.channel import ADDRESS, RemoteClient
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

_watchers: dict[RunState | None, ReadWatcher] = {}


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
        self._counts[os.path.dirname(path)] += not path.endswith(".py")
        return True


class ReadWatcher:
    def __init__(self, run: RunState, tree: str = "", is_child: bool = False) -> None:
        """`tree` is the run's private folder, under which each file has its real path."""
        self._run, self._tree, self._is_child = run, tree, is_child
        self._began = _start_of(run) if is_child else time.time_ns()
        link = os.environ.get(ADDRESS)  # the job's edited copies lie beside it
        self._own = (f"{run.dir}/", f"{os.path.dirname(link) if link else run.dir}/")
        self._read: dict[str, list[int]] = {}
        self._told: set[str] = set()
        self._listed: set[str] = set()
        self._backups = Backups()
        self.computed: ComputedPaths | None = None  # in a private folder
        self._asked: Counter[tuple[str, str]] = Counter()
        self._questions = Questions(run, tree)
        self._sample, self._sought = Sample(), sought.SoughtPaths()
        self._of_a_kind: Counter[str] = Counter()  # by suffix
        self.writes = WriteWatcher(run, is_private=bool(tree), knows_flags=not is_child)
        self.models = ModelWatcher(run)
        # The user's file was read before the given values were written into the job's copy.
        self.is_edited: Callable[[str], bool] = lambda path: False
        _listen()
        _watchers[run] = self

    def close(self) -> None:
        run = self._run
        if _watchers.pop(run, None) is None or run.pid != os.getpid():
            return
        self.models.close()
        self._count_as_read(self._backups.take_natively_read(), tell=False)
        words = (word.rpartition("=")[2] for word in sys.argv[1:])
        for word in (*words, *run.resolver.received.values()):
            path = isinstance(word, str) and absolute_path(word)
            if path:
                self.on_read(path, tell=False)
        if not self._tree:
            self._remember_written()

    def _remember_written(self) -> None:
        """Later runs can then tell this one's outputs from the user's files."""
        run, written = self._run, {}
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
            return self.writes.read_back(real)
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
        real = None if is_installed(path) else self._real(path)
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
        """Not the working folder, where each run leaves something."""
        if is_installed(path) or self._run.pid != os.getpid():
            return
        real = self._real(path)
        if real and self.writes.is_trial and asking.is_the_projects_call():
            with self.writes.noting():
                self._questions.note_listing(real)
            self.writes.before_listing(real)
        if real and real not in self._listed and len(self._listed) < MOST_FOLDERS:
            self._listed.add(real)
            is_general = f"{os.getcwd()}/".startswith(f"{os.path.normpath(path).rstrip('/')}/")
            stamp = None if is_general else folder_stamp(path)
            if stamp:
                self._run.log.set(read={f"{real}/": stamp})
            elif (is_by_name or not is_general) and asking.is_the_projects_call():
                self.on_sought(path, sought.LISTED if is_general else sought.MISSING)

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
            return None if layout.belongs_in_root(run) and not is_input else path
        if path.startswith(os.path.expanduser("~/.")) and not is_the_projects(path):
            return None
        is_the_systems = f"{path}/".startswith((*_SYSTEM, f"{sys.prefix}/lib/"))
        if is_the_systems and not path.startswith("/dev/shm/"):
            return None
        return path


def watch_child(tree: str, patches: Patches, is_edited: Callable[[str], bool]) -> None:
    """Count what this process reads and writes as its run's. A script's children call this."""
    run = active.current()
    if run is not None and run not in _watchers:
        ReadWatcher(run, tree, is_child=True).is_edited = is_edited
        watch_native_files(patches)


def watch_computed_paths(tree: str, listener: Callable[[str], object], patches: Patches) -> None:
    """Tell `listener` of each absolute path that the project's code makes, tests or passes on."""
    watcher = _watchers.get(active.current())
    if watcher is not None:
        watcher.computed = ComputedPaths(tree, listener)
        watcher.computed.watch(patches)


def knows_flags() -> bool:
    """Whether this process has declared the run's flags, as its children have not."""
    watcher = _watchers.get(active.current())
    return watcher is not None and watcher.writes.knows_flags


def watch_native_files(patches: Patches) -> None:
    def hdf5(original: Any, file: Any, name: Any, mode: str = "r", *args: Any, **more: Any) -> Any:
        flags = os.O_RDONLY if mode in ("r", "r+", "a") else os.O_WRONLY
        _on_open((name, mode, flags), is_store=mode == "a")
        return original(file, name, mode, *args, **more)

    watch_savers(_on_change, patches)
    asking.watch_tests(_on_test, patches)
    run = active.current()
    if run is None or run.objective:  # a function's run is not yet active
        watch_weights(_on_weights_copied, _on_weights_loaded, _before_torch_saves, patches)
        for name in ("torch.utils.tensorboard", "tensorboardX"):
            patches.when_imported(
                name, lambda module: patches.wrap(module.SummaryWriter, "add_scalar", _add_scalar)
            )
    patches.when_imported("h5py", lambda module: patches.wrap(module.File, "__init__", hdf5))


@cache
def _listen() -> None:
    listen("open", _on_open)
    listen("sqlite3.connect", lambda args: _on_open((args[0], "r", os.O_RDONLY), is_store=True))
    listen("http.client.connect", _on_connect)
    listen("os.system", lambda args: _on_program(args[0]))
    listen("subprocess.Popen", lambda args: _on_program(args[1]))
    listen("shutil.copyfile", _on_copy)
    listen("os.listdir", partial(_on_listing, is_by_name=True))
    listen("os.scandir", _on_listing)
    listen("glob.glob/2", lambda args: _on_glob(args[2] or ".", args[0]))
    listen("pathlib.Path.glob", lambda args: _on_glob(*args))
    listen("pathlib.Path.rglob", lambda args: _on_glob(args[0] / "**", args[1]))
    watch_python(_on_change)


def _watcher() -> ReadWatcher | None:
    """A forked child is watched only if there is a supervisor that it can tell."""
    run = active.current() if _watchers and not is_unwatched() else None
    if run and (run.pid == os.getpid() or isinstance(run.client, RemoteClient)):
        return _watchers.get(run)
    return None


def _start_of(run: RunState) -> int:
    """When the attempt began, in nanoseconds."""
    log = run.dir / layout.owner_log(run.log.attempt)
    with suppress(OSError, ValueError, KeyError), open(log, "rb") as file:
        return int(loads(file.readline())["t"] * 1e9)
    return time.time_ns()


def _on_open(args: tuple[Any, ...], is_store: bool = False) -> None:
    reads = not args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND)
    watcher = _watcher() if reads else None
    path = watcher and absolute_path(args[0])
    if watcher and path:
        watcher.on_read(path, is_store=is_store)


def _on_program(command: Any) -> None:
    watcher = _watcher()
    if watcher and asking.is_the_projects_call():
        watcher.on_program(command)


def _on_copy(args: tuple[Any, ...]) -> None:
    source, target = map(absolute_path, args)
    watcher = _watcher()
    if watcher and source and target:
        watcher.on_copy(source, target)


def _on_test(name: Any, is_there: bool) -> None:
    watcher, path = _watcher(), absolute_path(name)
    if watcher and path:
        if watcher.computed is not None:
            watcher.computed.add(path)
        if not is_there:
            watcher.on_sought(path, sought.MISSING)
        elif watcher.writes.is_trial:
            watcher.on_found(path)


def _on_glob(folder: Any, pattern: Any) -> None:
    watcher, top = _watcher(), absolute_path(folder)
    if watcher and top and absolute_path(pattern) and asking.is_the_projects_call():
        watcher.on_sought(os.path.join(top, os.fsdecode(pattern)), sought.PATTERN)


def _on_weights_copied(fingerprint: int) -> None:
    watcher = _watcher()
    if watcher:
        watcher.models.on_copy(fingerprint)


def _on_weights_loaded(fingerprint: int) -> None:
    watcher = _watcher()
    if watcher:
        watcher.models.on_load(fingerprint)


def _add_scalar(original: Any, writer: Any, *args: Any, **kwargs: Any) -> Any:
    if run := active.current():
        run.before_report({args[0] if args else kwargs.get("tag"): None})
    return original(writer, *args, **kwargs)


def _before_torch_saves(name: Any, has_weights: bool) -> None:
    watcher, path = _watcher(), absolute_path(name)
    if watcher and path:
        watcher.models.before_writing(path, has_weights)


def _on_connect(args: tuple[Any, ...]) -> None:
    watcher = _watcher()
    if watcher:
        watcher.writes.has_connected = True


def _on_listing(args: tuple[Any, ...], is_by_name: bool = False) -> None:
    """Not `is_by_name`, it may be a step of a `glob`, whose pattern says more."""
    frame = sys._getframe(2)
    if frame.f_code.co_name == "_scandir" and frame.f_globals["__name__"].startswith("trialrun"):
        frame = sys._getframe(4)  # past the wrapper by which a private folder's links are followed
    caller = frame.f_globals.get("__name__", "")
    if caller.startswith(("importlib", "_frozen_importlib", "trialrun", "shutil")):
        return
    folder = "." if args[0] is None else args[0]
    watcher, path = _watcher(), absolute_path(folder)
    if watcher and path:
        watcher.on_listing(path, is_by_name)


def _on_change(path: str, change: Change) -> None:
    watcher = _watcher()
    if watcher:
        watcher.on_change(path, change)
