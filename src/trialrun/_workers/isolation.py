"""Inside a view: a link to the user's file or folder is broken just before a write would use it."""

from __future__ import annotations

import os
import sys
import threading
from contextlib import suppress
from typing import Any

from trialrun._capture.patches import Patches
from trialrun._flags.modules import is_installed

_CHANGES_FOLDER = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.rename": 2}  # paths in each


def enter_view(view: dict[str, Any], patches: Patches) -> None:
    for at, folder in enumerate(sys.path):  # a project that is installed as editable is frozen too
        for real, place in view["places"].items():
            if f"{folder}/".startswith(f"{real}/") and not is_installed(folder):
                sys.path[at] = place + folder[len(real) :]
    if view["linked"]:
        _Breaker(list(view["places"].values()), set(view["shared"])).install(patches)


class _Breaker:
    def __init__(self, places: list[str], shared: set[str]) -> None:
        self._places, self._shared = places, shared
        self._lock = threading.RLock()

    def install(self, patches: Patches) -> None:
        def save(original: Any, *args: Any, **kwargs: Any) -> Any:
            self.before(args[1] if args[1:] else kwargs.get("f", kwargs.get("filename")), "replace")
            return original(*args, **kwargs)

        def hdf5(
            original: Any, file: Any, name: Any, mode: str = "r", *args: Any, **kw: Any
        ) -> Any:
            if mode != "r":
                self.before(name, "replace" if mode == "w" else "edit")
            return original(file, name, mode, *args, **kw)

        sys.addaudithook(self._audit)
        # These open their files in native code, which no audit hook sees.
        patches.when_imported("torch", lambda module: patches.wrap(module, "save", save))
        patches.when_imported("safetensors.torch", lambda m: patches.wrap(m, "save_file", save))
        patches.when_imported("h5py", lambda module: patches.wrap(module.File, "__init__", hdf5))

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open":
            if args[2] & (os.O_WRONLY | os.O_RDWR):
                self.before(args[0], "replace" if args[2] & os.O_TRUNC else "edit")
        elif event in _CHANGES_FOLDER:
            for path in args[: _CHANGES_FOLDER[event]]:
                self.before(path, "name")
        elif event in ("os.truncate", "sqlite3.connect"):
            self.before(args[0], "edit")
        elif event == "shutil.rmtree":
            self.before(args[0], "tree")

    def before(self, path: Any, change: str) -> None:
        """`change` is to the file's "name", an "edit", to "replace" it, or to a whole "tree"."""
        if not isinstance(path, str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(path))
        at = next((place for place in self._places if path.startswith(f"{place}/")), None)
        if at is None:
            return
        with self._lock, suppress(OSError):
            for part in path[len(at) + 1 :].split("/"):
                if (at := f"{at}/{part}") in self._shared:
                    return
                if os.path.islink(at) and (at != path or change != "name"):
                    _break(at, change)


def _break(link: str, change: str) -> None:
    import shutil

    real = os.readlink(link)
    if not os.path.isabs(real):  # the script's own
        return
    os.unlink(link)
    if os.path.isdir(real):
        os.mkdir(link)
        for name in os.listdir(real):
            os.symlink(f"{real}/{name}", f"{link}/{name}")
    elif change == "edit":
        shutil.copyfile(real, link)
