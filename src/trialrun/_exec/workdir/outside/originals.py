"""Copies of the files that native code could overwrite unseen. They last as long as the command."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress

from trialrun._errors import FlagError
from trialrun._exec.workdir import links
from trialrun._exec.workdir.folders.scratch import Scratch
from trialrun._log import logger
from trialrun._store.files.copying import copy_file
from trialrun._store.files.made import is_checkpoint, is_model

COPIED_BYTES = 256 * 2**20  # of files that a trial has no link to, unless they are models
DISK_SHARE = 0.5  # of the free room, for the others
_BLOCK = 4096
_ANNOUNCED_BYTES = 2**30


class Originals:
    def __init__(self, scratch: Scratch, holds_secret: Callable[[str], bool]) -> None:
        self._scratch, self._holds_secret = scratch, holds_secret
        self._room = COPIED_BYTES
        self._copied: dict[str, int] = {}  # the room that each has taken
        self._without_clones: set[int] = set()  # devices

    def copy_of(self, path: str) -> str | None:
        copy = self._scratch.originals + path
        return copy if os.path.exists(copy) else None

    def keep_all(self, top: str, files: Mapping[str, os.stat_result]) -> None:
        """Keep each of the files at or under `top`, or raise before any is copied."""
        exposed = [path for path in files if _can_be_lost(path) and not self._holds_secret(path)]
        paths = [path for path in exposed if not self._is_kept(path, files[path])]
        if not paths:
            return
        size = sum(files[path].st_size + _BLOCK for path in paths)
        shown = _shown(top)
        remedy = f"If trials only read it, give --share {shown}"
        if size > self._free_room():
            raise FlagError(
                f"this system cannot keep native code or another program from writing to {shown}, "
                f"and the runs folder's disk has no room for a copy ({size / 1e9:.3g} GB). "
                f"{remedy}. Or give --dir on a larger disk, or --in-place."
            )
        if size > _ANNOUNCED_BYTES:
            logger.info(
                f"keeping a copy of {shown} ({size / 1e9:.3g} GB) until the command ends, as this "
                f"system cannot guard every write. {remedy} to skip that."
            )
        for path in paths:
            with suppress(FileNotFoundError, PermissionError):
                self._copy(path)

    def keep_if_cheap(self, path: str, stat: os.stat_result) -> None:
        """Keep the file as it is now, in place of any earlier copy."""
        with suppress(OSError):
            self.forget(path)
            if self._holds_secret(path) or self._clone(path, stat):
                return
            if stat.st_size <= self._room:
                self._copy(path)
                self._copied[path] = stat.st_size
                self._room -= stat.st_size
            elif (is_model(path) or is_checkpoint(path)) and stat.st_size < self._free_room() / 5:
                self._copy(path)

    def forget(self, path: str) -> None:
        self._room += self._copied.pop(path, 0)
        with suppress(FileNotFoundError):
            os.unlink(self._scratch.originals + path)

    def _is_kept(self, path: str, stat: os.stat_result) -> bool:
        return self.copy_of(path) is not None or self._clone(path, stat)

    def _free_room(self) -> float:
        self._scratch.make()
        return shutil.disk_usage(self._scratch.path).free * DISK_SHARE

    def _clone(self, path: str, stat: os.stat_result) -> bool:
        if stat.st_dev in self._without_clones:
            return False
        with suppress(OSError):
            if links.clone(path, self._place(path)):
                return True
            self._without_clones.add(stat.st_dev)
        return False

    def _copy(self, path: str) -> None:
        copy_file(path, self._place(path))

    def _place(self, path: str) -> str:
        self._scratch.make()
        os.makedirs(self._scratch.originals + os.path.dirname(path), exist_ok=True)
        return self._scratch.originals + path


def _can_be_lost(path: str) -> bool:
    return os.access(path, os.W_OK) or os.access(os.path.dirname(path), os.W_OK)


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("../../") else relative
