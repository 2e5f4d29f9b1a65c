"""Showing a place outside the project in a private folder, as folders of links.

The guard replaces a link before a write goes through it, so all that is shown here is private.
"""

from __future__ import annotations

import os
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from trialrun._exec.workdir import links
from trialrun._exec.workdir.folders.changes import TREE, Baseline, stamp
from trialrun._exec.workdir.folders.tree import Tree
from trialrun._exec.workdir.plan.project import Project

SIBLINGS = 5_000  # linked in each folder on the way


class Room(NamedTuple):
    entries: int  # past these, a folder is one link
    bytes: int = 0  # of files that are copied, not linked


class PlaceMirror:
    """Paths are the real ones. What it makes is part of the baseline, and so is no output."""

    def __init__(self, tree: Tree, baseline: Baseline, project: Project) -> None:
        self._tree, self._baseline, self._project = tree, baseline, project
        self.absent: set[str] = set()  # these are kept from the trial
        self.linked: list[str] = []
        self._bare: set[str] = set()  # folders that lack the links to their entries

    def reach(self, folder: str, most: int | None = SIBLINGS) -> None:
        """Make this one a folder of the trial's own. Those above it must be so already."""
        place = self._tree.path + folder
        if os.path.islink(place):
            self._open(folder)
            self._fill(folder, _names(folder, most))
        elif not os.path.lexists(place):
            self._open(folder)
            self._bare.add(folder)

    def show(self, path: str, room: Room) -> None:
        """Show `path` with what lies beside it, since a script may take it for a prefix."""
        above = [str(each) for each in reversed(Path(path).parents) if os.path.isdir(each)]
        if not self.absent.isdisjoint(above):
            return
        for folder in above:
            self.reach(folder)
        self._fill(above[-1], [os.path.relpath(path, above[-1]).partition("/")[0]])
        if above[-1] in self._bare:
            self._fill(above[-1], _names(above[-1], SIBLINGS))
            self._bare.remove(above[-1])
        self._expand(path, room)

    def _expand(self, top: str, room: Room) -> None:
        """Turn links into folders, since `resolve` leaves the private folder through a link."""
        entries, size = room
        queue = deque([top])
        while queue:
            path = queue.popleft()
            place = self._tree.path + path
            if not os.path.exists(place) or self._project.is_common(path):
                continue
            if not os.path.isdir(path):
                size -= self._copy(path, size)
                continue
            names = _names(path, entries + 1)
            is_users_link = path != top and os.path.islink(path)
            if len(names) > entries or is_users_link or links.belongs_to_a_tool(path):
                if os.path.islink(place):
                    self.linked.append(path)
                continue
            entries -= len(names)
            if os.path.islink(place):
                self._open(path)
                self._fill(path, names)
            queue.extend(f"{path}/{name}" for name in names)

    def _copy(self, path: str, room: int) -> int:
        """Returns the bytes that it has used."""
        place = self._tree.path + path
        if not (links.is_stand_in(place) and os.path.isfile(path)):
            return 0
        size = os.path.getsize(path)
        fits = room > 0 and size <= room
        if not (fits and os.access(path, os.R_OK)) or self._project.holds_secret(path):
            self.linked.append(path)
            return 0
        links.replace_link(place, keep_content=True)
        self._stamp(path)
        return size

    def _open(self, folder: str) -> None:
        place = self._tree.path + folder
        with suppress(FileNotFoundError):
            os.unlink(place)
        os.mkdir(place)
        self._stamp(folder)

    def _fill(self, folder: str, names: list[str]) -> None:
        for path in (os.path.join(folder, name) for name in names):
            place = self._tree.path + path
            is_known = path in self.absent or TREE + path in self._baseline.stamps
            if path in self._bare:
                self._bare.remove(path)
                self._fill(path, _names(path, None))
            elif os.path.lexists(path) and not (is_known or os.path.lexists(place)):
                links.link(path, place)
                self._stamp(path)
        links.copy_folder_stat(folder, self._tree.path + folder)

    def _stamp(self, path: str) -> None:
        self._tree.forget(path)
        self._baseline.stamps[TREE + path] = stamp(os.lstat(self._tree.path + path))


def is_large(folder: str) -> bool:
    return len(_names(folder, SIBLINGS + 1)) > SIBLINGS


def _names(folder: str, most: int | None) -> list[str]:
    with suppress(OSError), os.scandir(folder) as listing:
        return [entry.name for entry in islice(listing, most)]
    return []
