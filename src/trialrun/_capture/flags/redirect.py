"""Having Python open a job's edited copy of a file, where the file itself is the user's.

Every Python process of a job loads this module, also in another environment. So it uses the
standard library alone, and no syntax that Python 3.8 lacks.
"""

from __future__ import annotations

import builtins
import functools
import io
import os
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

# The parts of a job's folder of edits. Under each, a file lies at its own real path.
ORIGINALS = "originals"  # of every edited file
COPIES = "copies"  # which stand in for a file that must not be changed
OPENED = "opened"  # an empty file for each edited one that a child has opened

VAULT = "secrets"  # beside that folder; it has a private folder's files that hold a secret

_SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml")


class Redirect:
    def __init__(self, folder: str, tree: str, leader: int) -> None:
        """`tree` is the job's private folder, if any, and `leader` its main process."""
        self._folder, self._tree, self._leader = folder, tree, leader
        self._is_installed = False

    def install(self) -> None:
        if self._is_installed:
            return
        self._is_installed = True
        self._original_open = builtins.open
        for owner, name, around in (
            (builtins, "open", self._open),
            (io, "open", self._open),
            (io, "open_code", self._open_code),
            (os, "rename", self._rename),
            (os, "replace", self._rename),
            (os, "remove", self._remove),
            (os, "unlink", self._remove),
            (SourceFileLoader, "get_code", self._get_code),
        ):
            _wrap(owner, name, around)

    def copy_of(self, path: Any) -> str | None:
        return self._copy_at(_real(path))

    def _copy_at(self, real: str | None) -> str | None:
        if real is None or not os.path.exists(f"{self._folder}/{COPIES}{real}"):
            return None
        return f"{self._folder}/{COPIES}{real}"

    def _open(self, original: Any, file: Any, *args: Any, **options: Any) -> Any:
        real = _real(file)
        if real is not None and os.getpid() != self._leader:
            self._note_opening(real)
        copy = self._copy_at(real)
        if copy is not None:
            # The file object keeps its name, from which a loader finds what it includes.
            options["opener"] = lambda path, flags: os.open(copy, flags)
        return original(file, *args, **options)

    def _open_code(self, original: Any, path: str) -> Any:
        return original(self.copy_of(path) or path)

    def _rename(self, original: Any, src: Any, dst: Any, **options: Any) -> None:
        """The user's file is neither moved nor replaced."""
        source, target = self.copy_of(src), self.copy_of(dst)
        if source is None and target is None:
            original(src, dst, **options)
            return
        with self._original_open(source or src, "rb") as file:
            data = file.read()
        with self._original_open(target or dst, "wb") as file:
            file.write(data)
        os.unlink(src)

    def _remove(self, original: Any, path: Any, **options: Any) -> Any:
        """The user's file stays, since what the script saves there next goes to the copy."""
        if options.get("dir_fd") is None and self.copy_of(path) and not os.path.islink(path):
            return None
        return original(path, **options)

    def _get_code(self, original: Any, loader: Any, name: str) -> Any:
        """The bytecode that is cached for the user's file is neither read nor replaced."""
        if "site-packages" in loader.path:
            return original(loader, name)
        copy = self.copy_of(loader.path)
        if copy is None:
            return original(loader, name)
        return loader.source_to_code(loader.get_data(copy), loader.path)

    def _note_opening(self, real: str) -> None:
        if real.startswith(f"{self._tree}/"):
            real = real[len(self._tree) :]
        if os.path.exists(f"{self._folder}/{ORIGINALS}{real}"):
            touch(f"{self._folder}/{OPENED}{real}")


def hide_vault(vault: str, tree: str) -> None:
    """Have Python resolve a private folder's link into the vault to that link's own path."""

    def in_the_tree(path: str) -> str:
        real = path[len(vault) :]
        if os.path.isdir(os.path.dirname(tree + real)):
            return tree + real
        return real

    def realpath(original: Any, *args: Any, **options: Any) -> Any:
        path = original(*args, **options)
        if isinstance(path, str) and path.startswith(f"{vault}/"):
            return in_the_tree(path)
        return path

    def importer(folder: Any) -> Any:
        """The interpreter itself resolves its script's link, and imports from where that leads."""
        if not (isinstance(folder, str) and folder.startswith(f"{vault}/")):
            raise ImportError
        import pkgutil

        return pkgutil.get_importer(in_the_tree(folder))

    _wrap(os.path, "realpath", realpath)
    sys.path_hooks.insert(0, importer)


def touch(path: str) -> None:
    if not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o600))


def _real(path: Any) -> str | None:
    """`None` for a descriptor, and for a kind of file that is never edited."""
    try:
        text = os.fsdecode(path)
        if text.lower().endswith(_SUFFIXES):
            return os.path.realpath(text)
    except (TypeError, ValueError, OSError):
        pass
    return None


def _wrap(owner: Any, name: str, around: Any) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **options: Any) -> Any:
        return around(original, *args, **options)

    if isinstance(owner, ModuleType):  # pickle looks for it there
        wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
    if original in os.supports_dir_fd:  # `shutil` looks for it there
        os.supports_dir_fd.add(wrapper)
    setattr(owner, name, wrapper)
