"""Emulating the renames, hard links and removals that a trial's mounts would forbid.

Under an overlay the kernel refuses to rename a folder that was there before, or to rename or link
anything between the project and `/tmp`, `data/` or `run_dir()`. That is done here by copying, as
`mv` does it. Nor can a folder be removed while it is or holds a mount, such as a shared folder.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from trialrun._capture.files.writes import Change
from trialrun._capture.patches import Patches
from trialrun._exec.workdir.links import entries, is_within, real_path
from trialrun._store import layout

if TYPE_CHECKING:
    from trialrun._exec.workdir.mounts.overlay import Mounts

_FORBIDDEN = (errno.EXDEV, errno.EBUSY)
_rename = os.rename  # the original, before it is wrapped


class Mounted:
    def __init__(self, mounts: Mounts) -> None:
        self._points = [
            layers["place"] + path[len(layers["real"]) :]
            for layers in mounts["layers"]
            for path in (*mounts["uncovered"], *filter(os.path.isdir, mounts["shared"]))
            if is_within(path, layers["real"])
        ]
        self._removed: set[str] = set()  # mount points that appear removed to the trial

    def pretends(self, folder: str, change: Change) -> bool:
        """Whether to fake success: a folder of only mount points counts as removed until remade."""
        if change is Change.MAKE_FOLDER and os.path.realpath(folder) in self._removed:
            self._removed.remove(os.path.realpath(folder))
            return True
        if change is Change.REMOVE and self._is_pinned(folder):
            if all(entry.path in self._removed for entry in entries(folder)):
                self._removed.add(folder)
            return folder in self._removed
        return False

    def rename(self, source: str, target: str, pid: int, may_copy: bool) -> None:
        try:
            if self._is_pinned(source):
                raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))
            os.rename(source, target)
        except OSError as error:
            if not (error.errno in _FORBIDDEN and may_copy) or _is_being_written(source, pid):
                raise
            _copy_over(source, target)
            self._remove(source)

    def link(self, source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            _copy_over(source, target)

    def _is_pinned(self, folder: str) -> bool:
        return any(is_within(point, folder) for point in self._points)

    def _remove(self, path: str) -> None:
        if self._is_pinned(path):
            for entry in entries(path):
                self._remove(entry.path)
            self._removed.add(path)
        else:
            layout.remove(path)


def copy_where_rename_fails(patches: Patches, holds_shared: Callable[[str], bool]) -> None:
    """Make Python's renames fall back to copying, for when seccomp is not available."""

    def rename(original: Any, src: Any, dst: Any, **folders: Any) -> None:
        try:
            original(src, dst, **folders)
        except OSError as error:
            source, target = real_path(os.fsdecode(src)), real_path(os.fsdecode(dst))
            forbidden = error.errno in _FORBIDDEN and not (folders or holds_shared(source))
            if not forbidden or _is_being_written(source, os.getpid()):
                raise
            _copy_over(source, target)
            layout.remove(source)

    for name in ("rename", "replace"):
        patches.wrap(os, name, rename)


def _copy_over(source: str, target: str) -> None:
    with layout.draft_in(os.path.dirname(target)) as draft:
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        if is_folder:
            shutil.copytree(source, draft, symlinks=True)
        else:
            shutil.copy2(source, draft, follow_symlinks=False)
        try:
            _rename(draft, target)
        except OSError as error:
            if error.errno != errno.EBUSY or is_folder:
                raise
            shutil.copyfile(draft, target)  # a shared file, which is a mount


def _is_being_written(path: str, pid: int) -> bool:
    """Whether `pid` has a file under `path` open for writing. A copy would lose later writes."""
    for entry in entries(f"/proc/{pid}/fd"):
        with suppress(OSError):
            if is_within(os.readlink(entry), path) and os.lstat(entry).st_mode & 0o200:
                return True
    return False
