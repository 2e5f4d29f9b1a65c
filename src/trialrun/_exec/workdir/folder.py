"""One trial's private folder, under an overlay or made of copies.

It lies in a tree of folders that repeats its absolute path. Those just above it hold links to
their real entries, so `../data` opens, and a write to `../out` is private.
"""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._capture.files import file_system_now
from trialrun._capture.source import is_private
from trialrun._exec.job_spec import PrivateView
from trialrun._exec.workdir import git, links
from trialrun._exec.workdir.changes import OPAQUE, TREE, Baseline, stamp
from trialrun._exec.workdir.copies import SMALL_BYTES
from trialrun._exec.workdir.guard import Zone
from trialrun._exec.workdir.links import is_within, real_path
from trialrun._exec.workdir.mirror import SIBLINGS, PlaceMirror, Room
from trialrun._exec.workdir.project import Project
from trialrun._exec.workdir.tree import FOLDER, LINK, EntryKind, Tree, Wanted
from trialrun._exec.workdir.walking import write_programs

if TYPE_CHECKING:
    from trialrun._exec.workdir.overlay import Layers, Mounts

LEVELS_ABOVE = 3


class Workdir:
    def __init__(
        self, project: Project, home: Path, overlay: bool, spare: Tree | None = None
    ) -> None:
        """The `spare` tree is one that an earlier trial has left."""
        self.project, self.home, self.tree = project, home, f"{home}/{TREE}"
        self.baseline = Baseline(project.cwd)
        self.covered = list(filter(os.path.isdir, project.covered)) if overlay else []
        self.linked = [link for to, link in project.link_targets.items() if not self.upper(to)]
        self.supplied: dict[str, str] = {}  # each download: its path from `home`, and from `cwd`
        self.has_linked_downloads = False
        self._layers: list[Layers] = []
        self._beside: list[str] = []  # the linked entries of the folders above the project
        self.entries = spare or Tree(self.tree)
        self.mirror = PlaceMirror(self.entries, self.baseline, project.is_common)
        if spare is not None:
            spare.move(self.tree)
        if overlay:
            self.entries.make(self._surroundings())
            self._make_layers()
        else:
            self._make_copies()
        self._show_named_runs()
        self.baseline.take(home, self.entries.stamps)
        if not overlay:
            file_system_now(home)  # so that any change from now on moves a file's change time

    def private(self, real: str) -> str:
        """Where what the trial writes to `real` lands, as seen from outside the trial."""
        return self.upper(real) or self.tree + real

    def place(self, path: str) -> str:
        """The path that the job uses for `path`."""
        return self.tree + real if self.project.is_inside(real := real_path(path)) else path

    def show(self, path: str, room: Room) -> None:
        """Give the trial its own view of a path outside the project. It may be running."""
        self.mirror.show(path, room)
        self.baseline.save(self.home)
        if any(map(_is_content, self.mirror.linked)):
            write_programs(self.home / "bin")
        if room.bytes:
            file_system_now(self.home)

    def named_beside(self) -> list[str]:
        """The entries of the folders above the project whose names the source mentions."""
        return [path for path in self._beside if os.path.basename(path) in self.project.names]

    def linked_data(self) -> list[str]:
        """The user's files and folders that the trial has only a link to."""
        paths = map(os.path.realpath, (*self.linked, *self.mirror.linked))
        return [path for path in paths if "/.git/" not in path and _is_content(path)]

    def view(self, watched: bool) -> PrivateView:
        environment = {"PWD": self.tree + self.project.cwd}
        if folders := os.environ.get("PYTHONPATH"):  # so that children import what is frozen
            places = (self.place(f) if os.path.isabs(f) else f for f in folders.split(":"))
            environment["PYTHONPATH"] = ":".join(places)
        if os.path.realpath(os.environ.get("TRIALRUN_DIR") or "trialruns") == self.project.runs:
            environment["TRIALRUN_DIR"] = self.project.runs
        if self._hides_files(watched):
            write_programs(self.home / "bin")
        if ":" not in str(self.home):  # a named path may need the programs later
            environment["PATH"] = f"{self.home}/bin:{os.environ.get('PATH', os.defpath)}"
        return PrivateView(
            self.tree, self.project.tops, environment, watched, tuple(self.project.variables)
        )

    def zones(self) -> dict[str, Zone]:
        project = self.project
        zones: dict[str, Zone] = {self.tree: "beside"}
        zones |= dict.fromkeys((*project.link_targets, *project.tops), "protected")
        zones = {
            path: zone for path, zone in zones.items() if zone == "beside" or not self.upper(path)
        }
        zones |= dict.fromkeys((*self.covered, *(self.tree + t for t in project.tops)), "private")
        for top in project.tops:
            for folder in git.folders_elsewhere(top):
                if not project.is_inside(folder):
                    zones[folder] = "protected"
        if project.hides_runs and self.upper(project.runs):
            zones[project.runs] = "protected"
        if project.is_inside(project.home) and not self.covered:
            zones[f"{project.home}/."] = "shared"  # any hidden name, as libraries make them there
        for path in project.shared:
            for each in {path, self.tree + path, os.path.realpath(path)}.difference(project.tops):
                ends = ("", "-journal", "-wal", "-shm") if path in project.asked else ("",)
                zones |= dict.fromkeys((each + end for end in ends), "shared")
        return zones

    def mounts(self, needed: list[str]) -> Mounts | None:
        """The overlay's mounts. The `needed` folders stay reachable even inside the project."""
        if not self._layers:
            return None
        project = self.project
        needed = [*needed, str(self.home)]
        needed = [path for path in needed if not is_within(path, project.runs)]
        if project.hides_runs:
            needed.insert(0, project.runs)
        shared = {os.path.realpath(path) for path in project.shared}.difference(project.tops)
        return {
            "layers": self._layers,
            "memory": f"{self.home}/memory",
            "frozen": project.frozen,
            "links": project.relative_links,
            "shared": sorted(filter(os.path.exists, shared)),
            "uncovered": [path for path in needed if self.upper(path) and os.path.exists(path)],
        }

    def upper(self, real: str) -> str | None:
        """The path of `real` in an upper folder; `None` if no overlay covers it."""
        for number, folder in enumerate(self.covered):
            if is_within(real, folder):
                return f"{self.home}/upper-{number}{real[len(folder) :]}"
        return None

    def _hides_files(self, watched: bool) -> bool:
        """Whether `find` and `tar` must follow links to see all of the project's files."""
        if any(os.path.isdir(path) and _is_content(path) for path in self.named_beside()):
            return True
        if self.covered:
            return self.has_linked_downloads
        shared = list(filter(self.project.is_inside, self.project.asked))
        paths = [path for path in (*self.linked, *shared) if "/.git/" not in path]
        if not watched and any(os.path.islink(path) and os.path.isdir(path) for path in paths):
            return False  # nothing would guard what a program does behind the user's own link
        return self.has_linked_downloads or any(map(_is_content, paths))

    def _surroundings(self) -> dict[str, Wanted]:
        """The folders down to the project, and a link to each other entry of the nearest ones."""
        tops = self.project.tops
        wanted: dict[str, Wanted] = {}
        for folder in (*tops, self.project.cwd):
            _add(wanted, folder, FOLDER)
        highest = [str(Path(top, *[".."] * LEVELS_ABOVE).resolve()) for top in tops]
        for folder in {str(each) for top in tops for each in Path(top).parents}:
            if any(is_within(folder, each) for each in highest):
                with suppress(OSError), os.scandir(folder) as listing:
                    for entry in islice(listing, SIBLINGS):
                        wanted.setdefault(entry.path, LINK)
        self._beside = [path for path, part in wanted.items() if part == LINK]
        return wanted

    def _make_layers(self) -> None:
        project = self.project
        (self.home / "memory").mkdir()
        for number, real in enumerate(self.covered):
            upper, work = f"{self.home}/upper-{number}", f"{self.home}/work-{number}"
            place = self.tree + real if real in project.tops else f"{self.home}/place-{number}"
            for folder in (upper, work, place):
                os.makedirs(folder, exist_ok=True)
            os.chmod(upper, os.stat(real).st_mode | 0o700)
            os.setxattr(work, "user.trialrun", b"")  # overlays need xattrs to record removals
            self._layers.append({"real": real, "place": place, "upper": upper, "work": work})
            self.baseline.uppers[f"upper-{number}"] = real
            if real in project.link_targets:
                self.baseline.aliases[real] = project.link_targets[real]
        if project.hides_runs and (opaque := self.upper(project.runs)):
            os.makedirs(opaque)
            os.setxattr(opaque, OPAQUE, b"y")

    def _make_copies(self) -> None:
        project, tree = self.project, self.tree
        self.home.mkdir(parents=True, exist_ok=True)
        plan = project.copy_plan(str(self.home))
        wanted = self._surroundings() | dict.fromkeys(plan.folders, FOLDER)
        for part, paths in ((EntryKind.COPY, plan.copies), (EntryKind.LARGE, plan.large)):
            wanted |= {path: (part, stamp(plan.stats[path])) for path in paths}
        wanted |= dict.fromkeys(plan.linked, LINK)
        for path in () if project.is_watched else filter(_is_a_small_secret, plan.linked):
            wanted[path] = EntryKind.COPY, stamp(os.stat(path))  # a write would go through a link
            self.baseline.erased.append(TREE + path)
        wanted |= {path: (EntryKind.OWN_LINK, target) for path, target in plan.own_links.items()}
        for folder in plan.git_objects:
            _add(wanted, f"{folder}/info/alternates", (EntryKind.FROZEN, git.alternates(folder)))
        for folder in project.folders:
            if not os.path.exists(folder):
                _add(wanted, folder, FOLDER)
        for path, file in project.frozen.items():
            if _add(wanted, path, (EntryKind.FROZEN, file)) and path in project.secret:
                self.baseline.erased.append(TREE + path)
        shared = [path for path in project.shared if os.path.exists(path)]
        with_code = [path for path in shared if wanted.get(path) == FOLDER]
        for path in filter(project.is_inside, shared):
            if path not in wanted:
                _add(wanted, path, LINK)
        self.entries.make(wanted)
        for path in with_code:
            links.link_entries(path, tree + path)
        self.linked = list(filter(self.entries.is_link, (*plan.linked, *plan.large)))
        for top in project.tops:
            git.overlook_links(top, tree + top, [*self.linked, *shared])
            for name in git.REWRITTEN:
                self.entries.forget(f"{top}/.git/{name}")
        for folder in plan.folders:
            links.copy_folder_stat(folder, tree + folder)

    def _show_named_runs(self) -> None:
        project = self.project
        hidden = project.is_inside(project.runs) and not project.is_shared(project.runs)
        for run in project.named_runs if hidden else ():
            os.makedirs(self.private(project.runs), exist_ok=True)
            links.link(run, self.private(run))


def _add(wanted: dict[str, Wanted], path: str, part: Wanted) -> bool:
    """Add an entry with the folders above it, unless one of them is a link."""
    above = [str(folder) for folder in reversed(Path(path).parents[:-1])]
    if any(wanted.get(folder, FOLDER) != FOLDER for folder in above):
        return False
    for folder in above:
        wanted.setdefault(folder, FOLDER)
    wanted[path] = part
    return True


def _is_a_small_secret(path: str) -> bool:
    is_secret = is_private(os.path.basename(path)) and "/.git/" not in path
    return is_secret and os.path.isfile(path) and os.path.getsize(path) <= SMALL_BYTES


def _is_content(path: str) -> bool:
    """Whether a linked path is one that a script would walk through for its data."""
    if os.path.islink(path) or is_private(os.path.basename(path)):
        return False
    return os.path.isfile(path) or (os.path.isdir(path) and not links.belongs_to_a_tool(path))
