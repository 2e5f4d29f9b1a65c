"""The write guard: it allows, makes private, or refuses each change that a job makes to a file."""

from __future__ import annotations

import errno
import os
import signal
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from trialrun._capture.audit import listen
from trialrun._capture.files.journal import Journal
from trialrun._capture.files.writes import (
    WRITES,
    Change,
    absolute_path,
    change_by_open,
    watch_python,
    watch_savers,
)
from trialrun._capture.patches import Patches
from trialrun._exec.workdir.guard.ledger import Ledger, LedgerRules, Verdict, is_a_downloader
from trialrun._exec.workdir.links import entries, is_stand_in, is_within, real_path, replace_link
from trialrun._exec.workdir.strays import is_a_cache
from trialrun._store import layout

if TYPE_CHECKING:
    from trialrun._exec.workdir.guard.origins import OriginNotes

# "private" is the trial's own view of the project, and "beside" that of any other place.
Zone = Literal["private", "beside", "shared", "protected", "runs", "system", "outside"]

_FOLLOW_LINKS = (Change.EDIT, Change.OVERWRITE, Change.REMOVE_TREE, Change.ENTER)
_SYSTEM: dict[str, Zone] = dict.fromkeys(("/dev", "/proc", "/sys"), "system")

_CONTENTS = (layout.FILES, layout.PLOTS, layout.MEDIA)


class GuardRules(NamedTuple):
    run: str = ""  # the job's own folder
    journal: str = ""
    successor: str = ""  # once this file exists, the job must write nothing more
    zones: Mapping[str, Zone] = {}  # the innermost decides; `FOLDER/.` is its hidden entries
    general: Sequence[str] = ()  # links to a folder that contains one of these are never replaced
    scratch: str = ""  # the job's temporary folder, which is trialrun's own
    ledger: LedgerRules | None = None  # for files outside


class WriteGuard:
    def __init__(self, rules: GuardRules) -> None:
        self._zones, self._general = {**_SYSTEM, **rules.zones}, rules.general
        self._zones[rules.scratch] = "system"
        self._runs = os.path.dirname(rules.run)
        self._journal, self._successor = Journal(rules.journal), rules.successor
        self.protects = bool(rules.zones)  # else the job runs in place, and is only observed
        # The paths in the runs folder that belong to this job.
        self._made = {f"{rules.run}/{part}" for part in _CONTENTS}
        self.own_links: set[str] = set()  # links that the job made; these are followed
        self._ledger = Ledger(rules.ledger, rules.run) if rules.ledger else None

    def is_superseded(self) -> bool:
        return os.access(self._successor, os.F_OK)

    def before(
        self, path: str, change: Change, pid: int | None = None, mode: int = 0
    ) -> str | None:
        """The real path that a change by process `pid` will affect; `None` if it is refused.

        `mode` is that of `os.open`, for an edit that may change the content.
        """
        if change in (Change.CREATE, Change.MAKE_FOLDER) and os.path.lexists(path):
            return path  # the call fails by itself
        real = self._resolve(path, change, pid or os.getpid())
        zone = self.zone(real)
        if change is Change.ENTER:
            return real
        if self.protects and self._harms_a_run(real, zone, change):
            zone = "protected"
        if zone == "outside" and self._ledger is not None:
            verdict, file = self._ledger.judge(real, change, pid or os.getpid(), mode)
            if verdict is Verdict.CLASH:
                self._journal.note("clash", file)
                return None
            if verdict is Verdict.READ_ONLY:
                self._journal.note("read-only", file)
                return None
            if verdict is Verdict.CLASH_UNLESS_EMPTY:
                self._journal.note("contested", file)
            if verdict is Verdict.NAMED:
                zone = "protected"
        if zone == "protected" and (change is not Change.REMOVE or os.path.lexists(real)):
            self._journal.note("refused", real)
            return None
        if change in WRITES and zone in ("private", "beside") and pid and is_a_downloader(pid):
            self._journal.note("explained", real)
        elif change in WRITES and zone == "shared":
            self._journal.note("shared", real)
        elif change in WRITES and zone == "outside":
            self._journal.note("moved" if change is Change.MOVE_HERE else "wrote", real)
        return real

    def note_origin(self, path: str, change: Change) -> None:
        """In the process that is about to change `path`."""
        if self._ledger is None:
            return
        zone = self.zone(os.path.normpath(path))
        if zone in ("outside", "private", "beside") and not is_a_cache(path):
            self.origins.before_change(path, change, zone == "outside")

    @cached_property
    def origins(self) -> OriginNotes:
        from trialrun._exec.workdir.guard.origins import OriginNotes

        assert self._ledger is not None
        return OriginNotes(self._ledger, self._journal)

    def only_reads(self, path: str) -> bool:
        """Whether this is a file of the user's outside, which the job must not change."""
        real = os.path.realpath(path)
        is_outside = self.zone(os.path.normpath(path)) == self.zone(real) == "outside"
        if not (is_outside and self._ledger and self._ledger.is_the_users(real)):
            return False
        self._journal.note("read-only", real)
        return True

    def zone(self, path: str) -> Zone:
        folder = path
        while folder:
            if folder == self._runs and layout.belongs_in_root(_first(path, folder)):
                return "runs"
            if folder in self._zones:
                return self._zones[folder]
            folder, _, name = folder.rpartition("/")
            if name.startswith(".") and f"{folder}/." in self._zones:
                return self._zones[f"{folder}/."]
        return self._zones.get("/", "outside")

    def holds_shared(self, folder: str) -> bool:
        kept = (path for path, zone in self._zones.items() if zone == "shared")
        return any(is_within(path, folder) for path in (*kept, self._runs))

    def _harms_a_run(self, path: str, zone: Zone, change: Change) -> bool:
        """Whether a change would damage another run. Recording and labelling runs is allowed."""
        if zone != "runs":
            return change is Change.REMOVE_TREE and is_within(self._runs, path)
        if any(is_within(path, each) for each in self._made):
            return False
        name = _first(path, self._runs)
        if _first(path, f"{self._runs}/{name}") in _CONTENTS:
            return True
        if not os.path.lexists(path):
            self._made.add(path)
            return False
        return change in (Change.REMOVE, Change.REMOVE_TREE)

    def _resolve(self, path: str, change: Change, pid: int) -> str:
        """Resolve `path` as the kernel would, but replace links out of the private folder."""
        at, parts, followed = "", _parts(path), 0
        while parts:
            part = parts.pop()
            if at == "/proc" and part in ("self", "thread-self"):
                part = str(pid)
            here = f"{at}/{part}"
            if part == "..":
                here = at.rpartition("/")[0]
            if (parts or change in _FOLLOW_LINKS) and followed < 40 and os.path.islink(here):
                if self._leads_out(here) and not self._needs_no_copy(here, parts):
                    replace_link(here, keep_content=bool(parts) or change is not Change.OVERWRITE)
                else:
                    target = os.readlink(here)
                    parts += _parts(target)
                    here = "" if target.startswith("/") else at
                    followed += 1
            at = here
        return at or "/"

    def _leads_out(self, link: str) -> bool:
        if self.zone(link) not in ("private", "beside") or link in self.own_links:
            return False
        written = os.path.normpath(os.path.join(link, "..", os.readlink(link)))
        if self.zone(written) in ("private", "beside"):
            return False  # its target is checked next
        target = os.path.realpath(link)
        if self.zone(target) not in ("protected", "outside", "runs"):
            return False
        return not any(is_within(path, target) for path in self._general) and (
            os.path.isdir(target) or os.path.isfile(target) or not os.path.exists(target)
        )

    def _needs_no_copy(self, link: str, parts: list[str]) -> bool:
        """Whether a path beside the project ends where trials may write, as in a shared folder."""
        if self.zone(link) != "beside":
            return False
        path = "/".join([link, *reversed(parts)])
        end = real_path(path) if parts else os.path.realpath(link)
        return self.zone(end) in ("shared", "private") or is_a_cache(f"{end}/")


def _first(path: str, folder: str) -> str:
    """The name that follows `folder` in `path`."""
    return path[len(folder) + 1 :].partition("/")[0]


def _parts(path: str) -> list[str]:
    """The components of `path`, in reverse order."""
    return [part for part in reversed(path.split("/")) if part not in ("", ".")]


def guard_python(rules: GuardRules, patches: Patches, by_kernel: bool) -> None:
    """Guard Python's writes in this process. With `by_kernel`, only `rmtree` is checked here."""
    guard, lock = WriteGuard(rules), threading.RLock()
    busy = False  # the guard's own calls raise audit events too

    def before(path: str, change: Change, mode: int = 0) -> None:
        nonlocal busy
        with lock:
            if busy:
                return
            busy = True
            try:
                if change not in (Change.ENTER, Change.MAKE_FOLDER):
                    guard.note_origin(path, change)
                if by_kernel and change is not Change.REMOVE_TREE:
                    return  # rmtree alone rejects a link with no system call
                if guard.is_superseded():
                    os.kill(os.getpid(), signal.SIGKILL)
                allowed = guard.before(path, change, mode=mode)
            except OSError:
                if guard.protects:  # a fault in observing must not end the training
                    raise
                allowed = path
            finally:
                busy = False
        if not allowed:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)

    def before_edit(name: Any, mode: int) -> None:
        if change_by_open(mode) is not Change.EDIT:
            return
        path = absolute_path(name)
        if path:
            before(path, Change.EDIT, mode)

    def remove_tree(original: Any, path: Any, *args: Any, **options: Any) -> None:
        """Empty a shared folder. It is a link here, which `rmtree` would reject or skip."""
        place = "" if options.get("dir_fd") else real_path(os.fsdecode(path))
        if not (is_stand_in(place) and os.path.isdir(place) and guard.zone(place) == "shared"):
            original(path, *args, **options)
            return
        for entry in entries(place):
            if entry.is_dir(follow_symlinks=False):
                original(entry.path, *args, **options)
            else:
                os.unlink(entry)

    def map_file(original: Any, kind: Any, *args: Any, **options: Any) -> Any:
        """NumPy opens a file for writing by default, even if the script only reads it."""
        path = absolute_path(args[0] if args else options.get("filename"))
        mode = args[2] if args[2:] else options.get("mode", "r+")
        if path and mode in ("r+", "readwrite") and guard.only_reads(path):
            if args[2:]:
                args = (*args[:2], "r", *args[3:])
            else:
                options["mode"] = "r"
        return original(kind, *args, **options)

    def reset() -> None:
        nonlocal lock, busy
        lock, busy = threading.RLock(), False

    os.register_at_fork(after_in_child=reset)
    watch_python(before)
    if rules.ledger or not by_kernel:
        watch_savers(partial(before, mode=os.O_RDWR), patches)
    if rules.ledger:
        patches.when_imported("numpy", lambda np: patches.wrap(np.memmap, "__new__", map_file))
        listen("os.system", lambda args: guard.origins.before_program(args[0]))
        listen("subprocess.Popen", lambda args: guard.origins.before_program(args[1]))
    if rules.ledger and not by_kernel:
        listen("open", lambda args: before_edit(args[0], args[2]))
        listen("os.truncate", lambda args: before_edit(args[0], os.O_WRONLY))
    if guard.protects:
        patches.when_imported("shutil", lambda module: patches.wrap(module, "rmtree", remove_tree))
    if guard.protects and not by_kernel:
        from trialrun._exec.workdir.mounts.mounted import copy_where_rename_fails

        copy_where_rename_fails(patches, guard.holds_shared)
