"""Deciding, once, how each part of a project appears in a trial's view of it."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from trialrun._capture.walk import SIGNS

BULK_ENTRIES = 300  # a folder with more, and no source, is linked whole
COPIED_FILES = 1_000
COPIED_BYTES = 64 * 2**20


class Survey:
    def __init__(self, root: Path, source: Collection[str], share: Collection[str]) -> None:
        self._root, self._source, self._share = root, source, share
        self._holders = {str(each) for path in (*source, *share) for each in Path(path).parents}
        self.folders: list[str] = []
        self.copies: list[str] = []
        self.links: list[str] = []  # broken before a write
        self.shared: list[str] = []  # written through
        self._files: list[tuple[int, str]] = []
        self._visit("")
        room = COPIED_BYTES
        for size, path in sorted(self._files):
            room -= size
            fits = room >= 0 and len(self.copies) < COPIED_FILES
            (self.copies if fits else self.links).append(path)

    def _visit(self, folder: str) -> None:
        for entry in _entries(f"{self._root}/{folder}"):
            path = folder + entry.name
            if path in self._source or path in self._share or entry.name == "__pycache__":
                continue
            with suppress(OSError):
                if not entry.is_dir():
                    if entry.is_file():
                        self._files.append((entry.stat().st_size, path))
                    else:
                        self.shared.append(path)
                elif path in self._holders:
                    self._enter(path)
                elif entry.name[0] == "." or any(
                    os.path.exists(f"{entry.path}/{n}") for n in SIGNS
                ):
                    self.shared.append(path)  # tools' own folders, environments, and runs
                elif entry.is_symlink() or _count(entry.path, BULK_ENTRIES) > BULK_ENTRIES:
                    self.links.append(path)
                else:
                    self._enter(path)

    def _enter(self, path: str) -> None:
        self.folders.append(path)
        self._visit(f"{path}/")


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError):
        return list(os.scandir(folder))
    return []


def _count(folder: str, most: int) -> int:
    """The entries under `folder`, counted only until there are more than `most`."""
    count, queue = 0, [folder]
    while queue:
        with suppress(OSError), os.scandir(queue.pop()) as listing:
            for entry in listing:
                if (count := count + 1) > most:
                    return count
                if entry.is_dir(follow_symlinks=False):
                    queue.append(entry.path)
    return count
