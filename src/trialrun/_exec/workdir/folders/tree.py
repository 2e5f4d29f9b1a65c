"""A tree of copies and links. One trial hands it to the next, so only what changed is made anew."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import Any

from trialrun._exec.workdir import links
from trialrun._exec.workdir.folders.changes import TREE, Baseline, Changes
from trialrun._exec.workdir.frozen import write_frozen
from trialrun._store import layout
from trialrun._store.files.copying import copy_file


class EntryKind(Enum):
    FOLDER = auto()
    COPY = auto()
    LARGE = auto()  # cloned if the disk can, and else linked
    LINK = auto()
    OWN_LINK = auto()
    FROZEN = auto()


# A part, and what it is made from. An entry is made anew if either differs.
Wanted = tuple[EntryKind, Any]
FOLDER: Wanted = EntryKind.FOLDER, None
LINK: Wanted = EntryKind.LINK, None


class Tree:
    """Each entry lies under `path` at its real path."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.stamps: dict[str, list[int]] = {}  # of the entries that have been kept
        self._made: dict[str, Wanted] = {}
        self._clones = True  # until one has failed

    def move(self, path: str) -> None:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.rename(self.path, path)
        self.path = path

    def make(self, wanted: Mapping[str, Wanted]) -> None:
        """A folder must come before its entries, and no entry may lie under a link."""
        os.makedirs(self.path, exist_ok=True)
        for real in [real for real, part in self._made.items() if wanted.get(real) != part]:
            self._remove(real)
        renewed: set[str] = set()  # folders in which a copy is new
        is_reused = bool(self._made)
        for real, part in wanted.items():
            if real not in self._made:
                with suppress(FileNotFoundError, PermissionError):
                    self._make(real, *part)
                    self._made[real] = part
                if is_reused and part[0] is EntryKind.COPY:
                    renewed.add(os.path.dirname(real))
            elif renewed and part[0] is EntryKind.COPY and real.rpartition("/")[0] in renewed:
                self._keep_newer(real)

    def forget(self, real: str) -> None:
        """This entry has been changed since `make`, so the next trial gets a new one."""
        self._made.pop(real, None)
        self.stamps.pop(TREE + real, None)

    def is_link(self, real: str) -> bool:
        part = self._made.get(real, FOLDER)[0]
        return part is EntryKind.LINK or (
            part is EntryKind.LARGE and os.path.islink(self.path + real)
        )

    def clean(self, changes: Changes, baseline: Baseline, bin: Path) -> None:
        """After a trial, remove all that is not as `make` left it. Folders are moved into `bin`."""
        intact = changes.intact
        self._made = {real: part for real, part in self._made.items() if TREE + real in intact}
        self.stamps = {TREE + real: baseline.stamps[TREE + real] for real in self._made}
        for key in (*changes.stale, *(changes.intact - self.stamps.keys())):
            place = self.path + key.removeprefix(TREE)
            if os.path.isdir(place) and not os.path.islink(place):
                os.rename(place, f"{bin}/{layout.new_id()}")
            else:
                layout.remove(place)

    def _make(self, real: str, part: EntryKind, source: Any) -> None:
        place = self.path + real
        if part is EntryKind.FOLDER:
            os.makedirs(place, exist_ok=True)
        elif part is EntryKind.FROZEN:
            write_frozen(place, source)
        elif part is EntryKind.OWN_LINK:
            os.symlink(source, place)
        elif part is EntryKind.LINK:
            links.link(real, place)
        elif self._clones and links.clone(real, place):
            return
        elif part is EntryKind.COPY:
            self._clones = False
            copy_file(real, place)
        else:
            self._clones = False
            links.link(real, place)

    def _keep_newer(self, real: str) -> None:
        """Move a copy's change time past that of an older file that has just been copied again."""
        if "/.git/" not in real:
            place = self.path + real
            os.chmod(place, os.lstat(place).st_mode)
            self.stamps.pop(TREE + real, None)

    def _remove(self, real: str) -> None:
        layout.remove(self.path + real)
        self.forget(real)
