"""Finding what a trial changed in its private folder."""

from __future__ import annotations

import filecmp
import json
import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trialrun._capture.flags import edit_notes
from trialrun._exec.workdir.links import entries, is_within, stands_for
from trialrun._store import layout
from trialrun._store.write.attempt import open_up

TREE = "tree"  # under it, the working folder lies at its own absolute path
OPAQUE = "user.overlay.opaque"
_DOCUMENT = "baseline.json"
_FOLDER: list[int] = []


@dataclass
class Baseline:
    """A private folder's initial state. It is saved in the folder, for recovery after a crash."""

    cwd: str
    uppers: dict[str, str] = field(default_factory=dict)  # each overlay's real folder
    aliases: dict[str, str] = field(default_factory=dict)  # the project's link to such a folder
    stamps: dict[str, list[int]] = field(default_factory=dict)  # by path in the private folder
    restored: list[str] = field(default_factory=list)  # files restored from the record

    def take(self, home: Path, known: Mapping[str, list[int]]) -> None:
        """Stamp each entry whose stamp is not `known`."""
        self.stamps.update(known)
        queue = [TREE, *self.uppers]
        while queue:
            folder = queue.pop()
            for entry in entries(f"{home}/{folder}"):
                path = f"{folder}/{entry.name}"
                if path not in known:
                    self.stamps[path] = stamp(entry.stat(follow_symlinks=False))
                if entry.is_dir(follow_symlinks=False):
                    queue.append(path)

    def save(self, home: Path) -> None:
        document = json.dumps({"format": layout.FORMAT, "baseline": vars(self)})
        layout.replace_file(home / _DOCUMENT, document.encode())

    @classmethod
    def load(cls, home: Path) -> Baseline | None:
        """Load the baseline in `home`; `None` if no trial has started there."""
        with suppress(FileNotFoundError):
            document = json.loads((home / _DOCUMENT).read_bytes())
            fields = layout.checked(document, home / _DOCUMENT)["baseline"]
            for path in fields.pop("erased", ()):  # an earlier release deleted these by itself
                fields["stamps"].pop(path, None)
            return cls(**fields)
        return None

    @staticmethod
    def forget(home: Path) -> None:
        """The folder's files are recorded, so that nothing is to be recovered from it."""
        (home / _DOCUMENT).unlink()

    def path_of(self, real: str) -> str:
        """The path that the trial used for `real`, relative to the working folder."""
        for target, link in self.aliases.items():
            if is_within(real, target):
                return os.path.relpath(link + real[len(target) :], self.cwd)
        return os.path.relpath(real, self.cwd)


def stamp(status: os.stat_result) -> list[int]:
    if stat.S_ISDIR(status.st_mode):
        return _FOLDER
    return [status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size]


class Changes:
    """The files and folders that a trial changed or removed, by real path."""

    def __init__(self, home: Path, baseline: Baseline) -> None:
        self._home, self._stamps = home, baseline.stamps
        self.files: dict[str, str] = {}  # files and links, each with its private path
        self.folders: dict[str, tuple[int, int]] = {}  # the mode and mtime that the trial set
        self.removed: list[str] = []
        self.intact: set[str] = set()  # of the baseline's paths
        self.stale: list[str] = []  # the other paths
        open_up(home)
        self._visit(TREE, "", replaces=False)
        for upper, real in baseline.uppers.items():
            self._visit(upper, real, replaces=False)
        for path in self._stamps.keys() - self.intact:
            there = f"{home}/{path}"
            gone = not os.path.lexists(there) and os.path.isdir(os.path.dirname(there))
            if gone and path.startswith(TREE):
                self.removed.append(path.removeprefix(TREE))
        self._leave_out_edits()

    def _leave_out_edits(self) -> None:
        """A file is no output for having been given the trial's values."""
        for real, digest in edit_notes.noted(str(self._home)).items():
            if real in self.files:
                is_gone = not os.path.exists(self.files[real])  # a link to a dead job's vault
                if is_gone or edit_notes.is_as_edited(self.files[real], digest):
                    del self.files[real]
            if real in self.removed:
                self.removed.remove(real)

    def _visit(self, folder: str, real: str, replaces: bool) -> None:
        """Scan a private folder. If it `replaces` the real one, missing entries were removed."""
        found = list(os.scandir(f"{self._home}/{folder}"))
        if replaces and os.path.isdir(real):
            with suppress(OSError):
                gone = set(os.listdir(real)).difference(entry.name for entry in found)
                self.removed += [f"{real}/{name}" for name in gone]
        for entry in found:
            path, original = f"{folder}/{entry.name}", f"{real}/{entry.name}"
            status = entry.stat(follow_symlinks=False)
            as_made = self._stamps.get(path) == stamp(status)
            if as_made:
                self.intact.add(path)
            else:
                self.stale.append(path)
            if entry.name == "__pycache__" or original.endswith("/.git/index"):
                continue  # caches, which even a read can update
            if stat.S_ISDIR(status.st_mode):
                fresh = not as_made and (path.startswith(TREE) or _is_opaque(entry.path))
                if not as_made:
                    self.folders[original] = stat.S_IMODE(status.st_mode), status.st_mtime_ns
                self._visit(path, original, replaces or fresh)
            elif stat.S_ISCHR(status.st_mode):  # how an overlay notes a removal
                self.removed.append(original)
            elif not (as_made or _is_unchanged(entry.path, status, original)):
                self.files[original] = entry.path


def _is_opaque(folder: str) -> bool:
    with suppress(OSError):
        return os.getxattr(folder, OPAQUE) == b"y"
    return False


def _is_unchanged(path: str, status: os.stat_result, original: str) -> bool:
    """Whether a copy equals its original, as when `np.memmap` opens a file but never writes."""
    with suppress(OSError):
        real = stands_for(path)
        if real:
            return real == original or os.path.realpath(path) == os.path.realpath(original)
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(path) == os.readlink(original)
        if not stat.S_ISREG(status.st_mode):  # a pipe or a socket holds nothing
            return True
        was = os.stat(original)
        alike = (was.st_mode, was.st_mtime_ns) == (status.st_mode, status.st_mtime_ns)
        return alike and filecmp.cmp(path, original, shallow=False)
    return False
