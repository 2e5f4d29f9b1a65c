"""Having walks and archives go through the links that stand in for files and folders.

A shared folder must be a link, so that each trial sees the others' writes and locks at once.
"""

from __future__ import annotations

import os
import shlex
import shutil
import stat
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from trialrun._capture.patches import Patches
from trialrun._exec.workdir.links import stands_for
from trialrun._store import layout

_NEED_THE_TRUTH = ("trialrun", "shutil", "tempfile", "importlib")  # they copy or remove links
_PROGRAMS = {
    "find": """
for word do
    case $word in -[HLP] | -delete | -lname | -xtype | l) exec {real} "$@" ;; esac
done
exec {real} -L "$@"
""",
    "tar": """
case $1 in
    --create | c* | -c* | -[ajvzJ]c* | -[ajvzJ][ajvzJ]c*)
        export TAR_OPTIONS="--dereference $TAR_OPTIONS" ;;
esac
exec {real} "$@"
""",
}


def write_programs(folder: Path) -> None:
    """Write a `find` and a `tar` that follow links, for the front of a trial's `PATH`."""
    folder.mkdir(exist_ok=True)
    for name, text in _PROGRAMS.items():
        real = shutil.which(name)
        if real:
            script = "#!/bin/sh" + text.format(real=shlex.quote(os.path.abspath(real)))
            (folder / name).write_bytes(os.fsencode(script))
            (folder / name).chmod(0o755)


def follow_in_python(patches: Patches) -> None:
    """For `os.walk`, `Path.rglob`, `tarfile` and code that calls `os.scandir` itself."""
    scandir = os.scandir
    patches.wrap(os, "scandir", _scandir)
    patches.wrap(os.path, "islink", _islink)
    if scandir in os.supports_fd:
        os.supports_fd.add(os.scandir)

    def rebind(glob: ModuleType) -> None:  # Python 3.13 keeps the function in a class
        globber = getattr(glob, "_StringGlobber", None)
        if globber is not None and globber.scandir is scandir:
            globber.scandir = staticmethod(os.scandir)

    patches.when_imported("glob", rebind)
    patches.when_imported("tarfile", lambda m: patches.wrap(m.TarFile, "gettarinfo", _tar_info))


class _Target:
    """An `os.DirEntry` of a link, which answers for what the link stands for."""

    def __init__(self, entry: os.DirEntry[Any]) -> None:
        self._entry, self.name, self.path = entry, entry.name, entry.path

    def __fspath__(self) -> Any:
        return self.path

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def is_symlink(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_dir()

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._entry.is_file()

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._entry.stat()


class _Listing:
    def __init__(self, listing: Any) -> None:
        self._listing, self.close = listing, listing.close

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        entry = next(self._listing)
        if entry.is_symlink() and _is_no_link_in_the_project(entry.path):
            return _Target(entry)
        return entry

    def __enter__(self) -> _Listing:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def _scandir(original: Any, *args: Any, **kwargs: Any) -> Any:
    listing = original(*args, **kwargs)
    is_by_descriptor = bool(args) and isinstance(args[0], int)
    return listing if is_by_descriptor or _caller_needs_the_truth() else _Listing(listing)


def _islink(original: Any, path: Any) -> bool:
    if not original(path):
        return False
    is_walk = sys._getframe(2).f_globals.get("__name__") == "os"
    return not (is_walk and _is_no_link_in_the_project(path))


def _tar_info(original: Any, archive: Any, name: Any = None, *args: Any, **kwargs: Any) -> Any:
    if name is None or archive.dereference or not _is_no_link_in_the_project(name):
        return original(archive, name, *args, **kwargs)
    archive.dereference = True
    try:
        return original(archive, name, *args, **kwargs)
    finally:
        archive.dereference = False


def _caller_needs_the_truth() -> bool:
    caller: str = sys._getframe(3).f_globals.get("__name__", "")
    return caller.startswith(_NEED_THE_TRUTH)


def _is_no_link_in_the_project(path: Any) -> bool:
    real = stands_for(os.fsdecode(path))
    if real is None or not os.path.lexists(real) or stat.S_ISLNK(os.lstat(real).st_mode):
        return False
    folder, name = os.path.split(real)
    is_a_run = layout.belongs_in_root(name)  # `**/*.ckpt` must not see it
    return not (is_a_run and os.path.exists(f"{folder}/{layout.MARKER}"))
