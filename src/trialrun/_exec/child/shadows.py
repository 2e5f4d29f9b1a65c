"""Letting a project's module win over one of its name that only trialrun has imported.

Under `python`, a `random.py` beside the script is what `import random` gives. trialrun's own code
must still get the real one, also when it imports late.

Every Python process of a job loads this module, also in another environment. So it uses the
standard library alone, and no syntax that Python 3.8 lacks.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
from types import FrameType
from typing import Any

MARK = "_trialrun_start"  # in `sys.modules`, before all that our `sitecustomize` imports

_STANDARD = os.path.dirname(os.__file__)
_NEEDED = ("yaml", "psutil", "orjson", "pathspec")  # libraries that we may import late


class Shadows:
    def __init__(self, folder: str) -> None:
        """`folder` is first on the script's path."""
        self._folder = folder
        self._ours: dict[str, Any] = {}
        self._is_swapped = False
        entries = _entries(folder)
        self._names = set(filter(self._is_shadowed, entries))
        self._others = entries - self._names

    def install(self) -> None:
        if self._names:
            self._ours = self._take_out()
            self._plain_import = builtins.__import__
            builtins.__import__ = self._import

    def _is_shadowed(self, name: str) -> bool:
        is_needed = name in _NEEDED or name in getattr(sys, "stdlib_module_names", ())
        if not (name in sys.modules or is_needed) or name in ("trialrun", "__main__"):
            return False
        if name in _loaded_by_python():
            return False
        if BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name):
            return False
        spec = PathFinder.find_spec(name, [self._folder])
        if spec is None or spec.origin is None:  # a folder of data, which any module outranks
            return False
        return spec.origin != getattr(sys.modules.get(name), "__file__", None)

    def _take_out(self) -> dict[str, Any]:
        names = [name for name in list(sys.modules) if name.partition(".")[0] in self._names]
        return {name: sys.modules.pop(name) for name in names}

    def _import(self, name: str, *args: Any, **options: Any) -> Any:
        top = name.partition(".")[0]
        is_plain = top not in self._names and (name in sys.modules or top in self._others)
        if is_plain or self._is_swapped or not _is_ours(sys._getframe(1)):
            return self._plain_import(name, *args, **options)
        theirs = self._take_out()
        path = sys.path
        sys.modules.update(self._ours)
        sys.path = [each for each in path if os.path.abspath(each) != self._folder]
        self._is_swapped = True
        try:
            return self._plain_import(name, *args, **options)
        finally:
            self._is_swapped = False
            sys.path = path
            self._ours = self._take_out()
            sys.modules.update(theirs)


def _entries(folder: str) -> set[str]:
    try:
        return {entry.partition(".")[0] for entry in os.listdir(folder)}
    except OSError:
        return set()


def _loaded_by_python() -> list[str]:
    """Those loaded before any script. `sys.modules` lists modules as their imports end."""
    names = list(sys.modules)
    ends = [names.index(name) for name in (MARK, "site") if name in names]
    return names[: min(ends, default=0)]


def _is_ours(frame: FrameType | None) -> bool:
    """Whether trialrun is the importer, looking past the standard library."""
    while frame is not None:
        path = frame.f_code.co_filename
        is_standard = path.startswith((_STANDARD, "<frozen")) and "-packages" not in path
        if not is_standard:
            return str(frame.f_globals.get("__name__")).startswith(("trialrun.", "_trialrun"))
        frame = frame.f_back
    return False
