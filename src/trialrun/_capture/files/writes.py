"""Notifying a listener just before this process changes a file.

Audit events cover Python's own calls. The usual model savers open their files in native code, so
they are wrapped. Writes by other native code, or by other programs, are not detected.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import Any

from trialrun._capture.audit import listen
from trialrun._capture.patches import Patches


class Change(Enum):
    EDIT = auto()  # of its content or its attributes
    OVERWRITE = auto()
    CREATE = auto()  # only if it is not there
    MAKE_FOLDER = auto()
    REMOVE = auto()
    MOVE_HERE = auto()
    REMOVE_TREE = auto()
    ENTER = auto()  # a folder becomes the working folder, where changes may follow


WRITES = (Change.EDIT, Change.OVERWRITE, Change.CREATE, Change.MOVE_HERE)
Listener = Callable[[str, Change], None]

_UNWRITTEN_DATABASE = re.compile(r"(file:)?:memory:|file:.*[?&](mode=(memory|ro)|immutable=1)|$")
_BOOSTERS = {"xgboost.core": "Booster", "lightgbm.basic": "Booster", "catboost.core": "CatBoost"}

# For each audit event: where a path and its `dir_fd` are among the arguments, and the change.
_EVENTS: dict[str, list[tuple[int, int | None, Change]]] = {
    "os.mkdir": [(0, 2, Change.MAKE_FOLDER)],
    "os.remove": [(0, 1, Change.REMOVE)],
    "os.rmdir": [(0, 1, Change.REMOVE)],
    "os.rename": [(0, 2, Change.REMOVE), (1, 3, Change.MOVE_HERE)],
    "os.link": [(1, 3, Change.CREATE)],
    "os.symlink": [(1, 2, Change.CREATE)],
    "os.chmod": [(0, 2, Change.EDIT)],
    "os.chown": [(0, 3, Change.EDIT)],
    "os.utime": [(0, 3, Change.EDIT)],
    "os.truncate": [(0, None, Change.EDIT)],
    "os.chdir": [(0, None, Change.ENTER)],
    "sqlite3.connect": [(0, None, Change.EDIT)],
    "shutil.rmtree": [(0, 1, Change.REMOVE_TREE)],
    "open": [],
}


def change_by_open(flags: int) -> Change | None:
    if flags & os.O_CREAT and flags & os.O_EXCL:
        return Change.CREATE
    if flags & os.O_TRUNC:
        return Change.OVERWRITE
    if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        return Change.EDIT
    return None


def watch_python(listener: Listener) -> None:
    """Call `listener` before each change that Python makes. An audit hook cannot be removed."""

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect" and _UNWRITTEN_DATABASE.match(str(args[0])):
            return
        if event == "open":
            opening = change_by_open(args[2])
            if opening:
                _tell(listener, args[0], opening)
        for path, folder, change in _EVENTS[event]:
            if folder is None or args[folder] in (-1, None):
                _tell(listener, args[path], change)

    for event in _EVENTS:
        listen(event, partial(audit, event))


def watch_savers(listener: Listener, patches: Patches) -> None:
    def save(original: Any, *args: Any, **kwargs: Any) -> Any:
        if len(args) > 1:
            path = args[1]
        else:
            path = kwargs.get("f", kwargs.get("filename"))
        _tell(listener, path, Change.OVERWRITE)
        return original(*args, **kwargs)

    def hdf5(original: Any, file: Any, name: Any, mode: str = "r", *args: Any, **more: Any) -> Any:
        if mode != "r":
            change = Change.OVERWRITE if mode == "w" else Change.EDIT
            _tell(listener, name, change)
        return original(file, name, mode, *args, **more)

    def save_model(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        if args:
            path = args[0]
        else:
            path = kwargs.get("fname", kwargs.get("filename"))
        _tell(listener, path, Change.OVERWRITE)
        return original(model, *args, **kwargs)

    def wrap_booster(name: str, module: Any) -> None:
        patches.wrap(getattr(module, name), "save_model", save_model)

    for library, name in _BOOSTERS.items():
        patches.when_imported(library, partial(wrap_booster, name))
    patches.when_imported("torch", lambda module: patches.wrap(module, "save", save))
    patches.when_imported("safetensors.torch", lambda m: patches.wrap(m, "save_file", save))
    patches.when_imported("h5py", lambda module: patches.wrap(module.File, "__init__", hdf5))


def _tell(listener: Listener, path: Any, change: Change) -> None:
    absolute = absolute_path(path)
    if absolute:
        listener(absolute, change)


def absolute_path(path: Any) -> str | None:
    """`None` for a descriptor, or for a path that the call itself will fail on."""
    if not isinstance(path, str | bytes | os.PathLike):
        return None
    text = os.fsdecode(path)
    if "\0" in text:
        return None
    if os.path.isabs(text):
        return text
    with suppress(OSError):  # the working folder is gone
        return os.path.join(os.getcwd(), text)
    return None
