"""A private folder that is an overlay on the project. The trial's reaper mounts it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._exec.workdir.folders.changes import OPAQUE, Changes
from trialrun._exec.workdir.folders.folder import Workdir
from trialrun._exec.workdir.guard.write_guard import Zone
from trialrun._exec.workdir.links import is_within
from trialrun._exec.workdir.plan.project import Project

if TYPE_CHECKING:  # it imports ctypes, which is slow
    from trialrun._exec.workdir.mounts.overlay import Layers, Mounts


class OverlaidFolder(Workdir):
    means = "overlay"

    def __init__(self, project: Project, home: Path, temporary: str) -> None:
        self._covered = list(filter(os.path.isdir, project.covered))
        self._layers: list[Layers] = []
        super().__init__(project, home, temporary)

    def upper(self, real: str) -> str | None:
        for number, folder in enumerate(self._covered):
            if is_within(real, folder):
                return f"{self.home}/upper-{number}{real[len(folder) :]}"
        return None

    def mounts(self, needed: list[str]) -> Mounts:
        project = self.project
        needed = [path for path in (*needed, str(self.home)) if not is_within(path, project.runs)]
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

    def keep_for_next_trial(self, changes: Changes, store: Path) -> None:
        """A new overlay costs next to nothing."""

    def _make(self) -> None:
        project = self.project
        self.linked = [link for to, link in project.link_targets.items() if not self.upper(to)]
        self.entries.make(self._surroundings())
        (self.home / "memory").mkdir()
        for number, real in enumerate(self._covered):
            self._add_layers(number, real)
        layers = {real: f"{self.home}/memory/{at}" for at, real in enumerate(self._covered)}
        self.vault = self.vault._replace(layers=layers)
        upper_runs = self.upper(project.runs)
        if project.hides_runs and upper_runs:
            os.makedirs(upper_runs)
            os.setxattr(upper_runs, OPAQUE, b"y")

    def _add_layers(self, number: int, real: str) -> None:
        upper, work = f"{self.home}/upper-{number}", f"{self.home}/work-{number}"
        place = f"{self.home}/place-{number}"
        if real in self.project.tops:
            place = self.tree + real
        for folder in (upper, work, place):
            os.makedirs(folder, exist_ok=True)
        os.chmod(upper, os.stat(real).st_mode | 0o700)
        os.setxattr(work, "user.trialrun", b"")  # overlays need xattrs to record removals
        self._layers.append({"real": real, "place": place, "upper": upper, "work": work})
        self.baseline.uppers[f"upper-{number}"] = real
        if real in self.project.link_targets:
            self.baseline.aliases[real] = self.project.link_targets[real]

    def _real_zones(self) -> dict[str, Zone]:
        project = self.project
        zones: dict[str, Zone] = dict.fromkeys(self._covered, "private")
        for path in (*project.link_targets, *project.tops):
            if not self.upper(path):
                zones[path] = "protected"
        if project.hides_runs and self.upper(project.runs):
            zones[project.runs] = "protected"
        return zones

    def _links_hide_files(self) -> bool:
        return self.has_linked_downloads
