"""Importing libraries in the fork server, and noting what each import depended on."""

from __future__ import annotations

import mmap
import os
import random
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any, NamedTuple

from trialrun._capture.patches import Patches


class Preload(NamedTuple):
    """One import, with all that it loaded which no earlier one had."""

    name: str
    modules: dict[str, object]
    sought: set[str]  # the top-level modules that it looked for, whether or not it found them
    read: set[str]  # the variables that its Python code looked at
    written: dict[str, tuple[str | None, str]]  # the variables that it set: before, and after
    binaries: set[str]  # the native libraries that it loaded
    draws: set[str]  # the modules whose global random generator it used

    def may_depend_on(self, variable: str) -> bool:
        """Native code cannot be watched, so the variable's name is looked for in its files.

        Code may also scan the environment for its package's prefix, or append to a prefix.
        """
        prefix = variable.partition("_")[0]
        if variable in self.read or variable in self.written or prefix.lower() in self.modules:
            return True
        texts = [os.fsencode(f"{variable}\0"), os.fsencode(f"\0{prefix}_\0")]
        return any(_contains(path, texts) for path in self.binaries)


class _Seeker:
    """A finder that finds nothing, and notes each top-level module that is looked for."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if path is None:
            self.names.add(name)


def preload(names: Iterable[str]) -> list[Preload]:
    """Import the modules. Those that an earlier one has brought in get no entry."""
    loads = [load for load in map(_observe, names) if load.modules]
    for load in loads:  # a later import may have replaced a module
        for name in load.modules:
            load.modules[name] = sys.modules.get(name)
    if "multiprocessing" in sys.modules:  # so that a script can still choose it
        sys.modules["multiprocessing"].set_start_method(None, force=True)
    return loads


def _random_states() -> dict[str, object]:
    states: dict[str, object] = {"random": random.getstate()}
    if "numpy.random" in sys.modules:
        _, keys, *position = sys.modules["numpy.random"].get_state()
        states["numpy.random"] = keys.tobytes(), position
    if "torch" in sys.modules:
        states["torch"] = sys.modules["torch"].get_rng_state().tolist()
    return states


def _observe(name: str) -> Preload:
    def read_variable(original: Any, environment: Any, variable: str | bytes) -> Any:
        read.add(os.fsdecode(variable))
        return original(environment, variable)

    if _is_loaded(name):
        return Preload(name, {}, set(), set(), {}, set(), set())
    read: set[str] = set()
    seeker = _Seeker()
    patches = Patches()
    modules = set(sys.modules)
    variables = dict(os.environ)
    binaries = _binaries()
    states = _random_states()
    sys.meta_path.insert(0, seeker)
    patches.wrap(type(os.environ), "__getitem__", read_variable)
    with suppress(Exception):  # the script's own import raises it again
        _import(name)
    patches.undo()
    sys.meta_path.remove(seeker)
    loaded: dict[str, object] = dict.fromkeys(sys.modules.keys() - modules)
    written = {
        variable: (variables.get(variable), value)
        for variable, value in os.environ.items()
        if variables.get(variable) != value
    }
    draws = {each for each, now in _random_states().items() if states.get(each, now) != now}
    return Preload(name, loaded, seeker.names, read, written, _binaries() - binaries, draws)


def _is_loaded(name: str) -> bool:
    parent, _, last = name.rpartition(".")
    return name in sys.modules or last in getattr(sys.modules.get(parent), "__dict__", ())


def _import(name: str) -> None:
    """`a.b` may be an attribute of `a`, and one that loads modules when it is read."""
    parent, _, last = name.rpartition(".")
    if not (parent in sys.modules and hasattr(sys.modules[parent], last)):
        import_module(name)
    if name == "numpy":  # it loads this lazily, and later imports may draw from it
        import_module("numpy.random")


def _binaries() -> set[str]:
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(maxsplit=5) for line in maps]
    return {row[5] for row in rows if "x" in row[1] and row[-1].startswith("/")}


def _contains(path: str, texts: list[bytes]) -> bool:
    with (
        suppress(OSError, ValueError),
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data,
    ):
        return any(data.find(text) >= 0 for text in texts)
    return False
