"""One trial's private folder: what an overlay and a set of copies have in common.

It lies in a tree of folders that repeats its absolute path. Those just above it hold links to
their real entries, so `../data` opens, and a write to `../out` is private.
"""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from trialrun._capture.files.files import file_system_now
from trialrun._capture.flags.redirect import VAULT
from trialrun._capture.snapshot.source import is_private
from trialrun._exec.workdir import links
from trialrun._exec.workdir.folders.changes import TREE, Baseline, Changes
from trialrun._exec.workdir.folders.mirror import SIBLINGS, PlaceMirror, Room
from trialrun._exec.workdir.folders.tree import FOLDER, LINK, Tree, Wanted
from trialrun._exec.workdir.guard.write_guard import Zone
from trialrun._exec.workdir.inside.view import PrivateView
from trialrun._exec.workdir.inside.walking import write_programs
from trialrun._exec.workdir.links import is_within, real_path
from trialrun._exec.workdir.plan import git
from trialrun._exec.workdir.plan.project import Project
from trialrun._exec.workdir.vault import Vault

if TYPE_CHECKING:  # it imports ctypes, which is slow
    from trialrun._exec.workdir.mounts.overlay import Mounts

LEVELS_ABOVE = 3
_DATABASE_ENDINGS = ("-journal", "-wal", "-shm")


class Workdir(ABC):
    means: ClassVar[str]  # as the record names it

    def __init__(
        self, project: Project, home: Path, temporary: str, spare: Tree | None = None
    ) -> None:
        """`temporary` is the job's own folder. An earlier trial has left the `spare` tree."""
        self.project, self.home, self.tree = project, home, f"{home}/{TREE}"
        self.baseline = Baseline(project.cwd)
        self.vault = Vault(f"{temporary}/{VAULT}", self.tree)
        self.linked: list[str] = []  # the project's entries that the trial has only a link to
        self.supplied: dict[str, str] = {}  # each download: its path from `home`, and from `cwd`
        self.has_linked_downloads = False
        self._beside: list[str] = []  # the linked entries of the folders above the project
        self.entries = spare or Tree(self.tree)
        self.mirror = PlaceMirror(self.entries, self.baseline, project)
        if spare is not None:
            spare.move(self.tree)
        self._make()
        self._show_named_runs()
        self.baseline.take(home, self.entries.stamps)
        self._secrets = self.vault.stamps()

    @abstractmethod
    def _make(self) -> None:
        """Fill the folder, and set `linked`."""

    @abstractmethod
    def upper(self, real: str) -> str | None:
        """The path of `real` in an upper folder; `None` if no overlay covers it."""

    @abstractmethod
    def mounts(self, needed: list[str]) -> Mounts | None:
        """What the reaper is to mount. The `needed` folders stay reachable even in the project."""

    @abstractmethod
    def keep_for_next_trial(self, changes: Changes, store: Path) -> Tree | None:
        """Once its files are recorded, move into `store` what another trial can begin with."""

    @abstractmethod
    def _real_zones(self) -> dict[str, Zone]:
        """The guard's zones for the project's real paths."""

    @abstractmethod
    def _links_hide_files(self) -> bool:
        """Whether `find` and `tar` must follow links to see all of the project's files."""

    def private(self, real: str) -> str:
        """Where what the trial writes to `real` lands, as seen from outside the trial."""
        return self.upper(real) or self.tree + real

    def place(self, path: str) -> str:
        """The path that the job uses for `path`."""
        real = real_path(path)
        if self.project.is_inside(real):
            return self.tree + real
        return path

    def show(self, path: str, room: Room) -> None:
        """Give the trial its own view of a path outside the project. It may be running."""
        self.mirror.show(path, room)
        self.baseline.save(self.home)
        if any(map(is_content, self.mirror.linked)):
            write_programs(self.home / "bin")
        if room.bytes:
            file_system_now(self.home)

    def changes(self) -> Changes:
        """Once the trial has ended."""
        self.vault.hand_back(self._secrets, self.private)
        return Changes(self.home, self.baseline)

    def named_beside(self) -> list[str]:
        """The entries of the folders above the project whose names the source mentions."""
        return [path for path in self._beside if os.path.basename(path) in self.project.names]

    def linked_data(self) -> list[str]:
        """The user's files and folders that the trial has only a link to."""
        paths = map(os.path.realpath, (*self.linked, *self.mirror.linked))
        return [path for path in paths if "/.git/" not in path and is_content(path)]

    def view(self) -> PrivateView:
        project = self.project
        environment = {"PWD": self.tree + project.cwd}
        if os.environ.get("PYTHONPATH"):  # so that children import what is frozen
            environment["PYTHONPATH"] = self._placed_folders(os.environ["PYTHONPATH"])
        if os.path.realpath(os.environ.get("TRIALRUN_DIR") or "trialruns") == project.runs:
            environment["TRIALRUN_DIR"] = project.runs
        has_data_beside = any(os.path.isdir(p) and is_content(p) for p in self.named_beside())
        if has_data_beside or self._links_hide_files():
            write_programs(self.home / "bin")
        if ":" not in str(self.home):  # a named path may need the programs later
            environment["PATH"] = f"{self.home}/bin:{os.environ.get('PATH', os.defpath)}"
        return PrivateView(
            self.tree,
            project.tops,
            environment,
            project.is_watched,
            self.vault,
            has_secret_code=any(path.endswith(".py") for path in (*project.secret, *self._secrets)),
            variables=tuple(project.variables),
        )

    def zones(self) -> dict[str, Zone]:
        project = self.project
        zones: dict[str, Zone] = {self.tree: "beside", **self._real_zones()}
        for top in project.tops:
            zones[self.tree + top] = "private"
            for folder in git.folders_elsewhere(top):
                if not project.is_inside(folder):
                    zones[folder] = "protected"
        for path in project.shared:
            endings = [""]
            if path in project.asked:
                endings += _DATABASE_ENDINGS
            for each in {path, self.tree + path, os.path.realpath(path)}.difference(project.tops):
                for ending in endings:
                    zones[each + ending] = "shared"
        return zones

    def _placed_folders(self, search_path: str) -> str:
        folders = search_path.split(":")
        return ":".join(self.place(each) if os.path.isabs(each) else each for each in folders)

    def _surroundings(self) -> dict[str, Wanted]:
        """The folders down to the project, and a link to each other entry of the nearest ones."""
        tops = self.project.tops
        wanted: dict[str, Wanted] = {}
        for folder in (*tops, self.project.cwd):
            add_entry(wanted, folder, FOLDER)
        highest = [os.path.realpath(top + "/.." * LEVELS_ABOVE) for top in tops]
        for folder in {str(each) for top in tops for each in Path(top).parents}:
            if any(is_within(folder, each) for each in highest):
                with suppress(OSError), os.scandir(folder) as listing:
                    for entry in islice(listing, SIBLINGS):
                        wanted.setdefault(entry.path, LINK)
        self._beside = [path for path, part in wanted.items() if part == LINK]
        return wanted

    def _show_named_runs(self) -> None:
        project = self.project
        if not project.is_inside(project.runs) or project.is_shared(project.runs):
            return
        for run in project.named_runs:
            os.makedirs(self.private(project.runs), exist_ok=True)
            links.link(run, self.private(run))


def add_entry(wanted: dict[str, Wanted], path: str, part: Wanted) -> bool:
    """Add an entry with the folders above it, unless one of them is a link."""
    above = [str(folder) for folder in reversed(Path(path).parents[:-1])]
    if any(wanted.get(folder, FOLDER) != FOLDER for folder in above):
        return False
    for folder in above:
        wanted.setdefault(folder, FOLDER)
    wanted[path] = part
    return True


def is_content(path: str) -> bool:
    """Whether a linked path is one that a script would walk through for its data."""
    if os.path.islink(path) or is_private(os.path.basename(path)):
        return False
    return os.path.isfile(path) or (os.path.isdir(path) and not links.belongs_to_a_tool(path))
