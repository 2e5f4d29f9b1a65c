"""In a forked trial: checking that each preloaded library is what the script would have got.

An import is *pending* until the script reaches it. If the script does anything before then that
could have changed the import, the trial reports that and kills itself, and its worker starts it
again. The check ends, and costs nothing more, once no import is pending.
"""

from __future__ import annotations

import builtins
import importlib
import mmap
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import BuiltinImporter, FrozenImporter, PathFinder
from typing import Any

from trialrun._capture.audit import listen
from trialrun._capture.files.writes import Change, watch_python
from trialrun._capture.patches import Patches
from trialrun._exec.forking.preload import DYNAMO, with_parents
from trialrun._exec.forking.preloaded import Preload
from trialrun._exec.job_spec import JobSpec
from trialrun._exec.targets.target import FunctionTarget
from trialrun._exec.workdir.links import is_within
from trialrun._flags.scan.modules import is_installed

# The loader and Python read these only when a process starts, and the last are trialrun's own.
_READ_AT_START = ("LD_", "PYTHON", "TRIALRUN_")
_SEEDERS = {"random": "seed", "numpy.random": "seed", "torch": "manual_seed"}


class PreloadCheck:
    def __init__(self, loads: Sequence[Preload], report: Callable[[str, str], None]) -> None:
        """Made in the fork server. `report` is given an import that does not fit, and why."""
        self._loads = loads
        self._report = report
        self._pending = {load.name: load for load in loads}
        self._server_path = self._checked_path = _search_path()
        self._checked_finders = list(sys.meta_path)
        self._seen: set[tuple[str, ...]] = set()
        self._harmless = _SharedSet()  # since judging a variable can take half a second
        self._is_busy = False

    def watch(self, spec: JobSpec) -> None:
        """Called in the trial, just before its target runs."""
        if not self._pending:
            return
        target = spec.target
        if isinstance(target, FunctionTarget):  # its caller has imported them all already
            self._check_path(_search_path([str(target.cwd), *target.sys_path]))
            return
        self._withdraw_variables()
        for module in set().union(*(load.draws for load in self._loads)):
            Patches().wrap(sys.modules[module], _SEEDERS[module], partial(self._on_seed, module))
        self._hook_imports()
        listen("os.putenv", lambda args: self._on_variable(*args))
        listen("os.unsetenv", lambda args: self._on_variable(args[0], None))
        if spec.view is None:
            self._cwd = str(target.cwd)
            self._run = spec.guard.run or ""
            self._temporary = tempfile.gettempdir()
            watch_python(self._on_write)

    def _hook_imports(self) -> None:
        """A finder would not do: Python asks none for a module that is already loaded."""
        plain_import = builtins.__import__
        plain_import_module = importlib.import_module

        def import_(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            if self._pending and not level:
                self._on_import(name, fromlist or (), globals)
            return plain_import(name, globals, locals, fromlist, level)

        def import_module(name: str, package: str | None = None) -> Any:
            if self._pending and not name.startswith("."):
                self._on_import(name, (), sys._getframe(1).f_globals)
            return plain_import_module(name, package)

        def unhook() -> None:
            if builtins.__import__ is import_:
                builtins.__import__ = plain_import
            if importlib.import_module is import_module:
                importlib.import_module = plain_import_module

        builtins.__import__ = import_
        importlib.import_module = import_module
        self._unhook = unhook

    def _on_import(self, name: str, attributes: Iterable[str], importer: Any) -> None:
        statement = (name, *attributes)
        if statement in self._seen or self._is_busy or not isinstance(name, str):
            return
        if isinstance(importer, dict) and str(importer.get("__name__")).startswith("trialrun."):
            return
        self._is_busy = True
        try:
            self._seen.add(statement)
            self._check_import(name, [f"{name}.{each}" for each in attributes])
        finally:
            self._is_busy = False

    def _check_import(self, name: str, submodules: list[str]) -> None:
        self._check_path(_search_path())
        self._check_finders()
        top = name.partition(".")[0]
        reached = [each for each in (*with_parents(name), *submodules) if each in self._pending]
        if reached or any(top in load.modules for load in self._pending.values()):
            self._check_modules()
        for each in reached:
            self._restore_variables(self._pending.pop(each))
        if not self._pending:
            self._unhook()

    def _check_path(self, path: list[str]) -> None:
        if path == self._checked_path:
            return
        self._checked_path = path
        loads = list(self._pending.values())
        sought = set().union(*(load.sought for load in loads))
        doubtful = _may_differ(sought, self._server_path, path)
        for load in loads:
            for name in sorted(doubtful & load.sought):
                is_built_in = BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name)
                if not is_built_in and _source(name, path) != _source(name, self._server_path):
                    self._fail(load, f"would find another {name} on its `sys.path`")

    def _check_finders(self) -> None:
        """Ask the project's own import hooks. Those of libraries only patch what they load."""
        added = [finder for finder in sys.meta_path if finder not in self._checked_finders]
        self._checked_finders += added
        for finder in filter(_is_the_projects, added):
            for load in list(self._pending.values()):
                for name in sorted(load.sought):
                    if _claims(finder, name):
                        self._fail(load, f"has an import hook for {name}")

    def _check_modules(self) -> None:
        for load in list(self._pending.values()):
            for name, module in load.modules.items():
                if sys.modules.get(name) is not module:
                    self._fail(load, f"changes `sys.modules[{name!r}]`")
            for name in load.sought - load.modules.keys():
                is_stub = name in sys.modules and not hasattr(sys.modules[name], "__file__")
                if is_stub and getattr(sys.modules[name], "__spec__", None) is None:
                    self._fail(load, f"changes `sys.modules[{name!r}]`")

    def _on_variable(self, encoded: bytes, value: bytes | None) -> None:
        """Judged at once, not at the import, which may come only after hours of training."""
        name = os.fsdecode(encoded)
        if self._is_busy or name.startswith(_READ_AT_START) or os.environb.get(encoded) == value:
            return
        for load in list(self._pending.values()):
            if f"{load.name} {name}" not in self._harmless:
                if load.may_depend_on(name):
                    self._fail(load, f"sets {name} before it imports {load.name}")
                self._harmless.add(f"{load.name} {name}")

    def _on_seed(self, module: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        for load in list(self._pending.values()):
            if module in load.draws:
                self._fail(load, f"seeds `{module}` before it imports {load.name}, which draws")
        return original(*args, **kwargs)

    def _on_write(self, path: str, change: Change) -> None:
        """A write in the user's folder cannot be undone, so a restart must come before it."""
        names = [name for name in self._pending if name != DYNAMO]
        if not names or change is Change.ENTER or is_within(path, self._run):
            return
        is_cache = "/__pycache__" in path or is_installed(path)
        if not is_within(path, self._cwd):
            is_cache |= "/." in path or path.startswith(("/dev/", f"{self._temporary}/"))
        if not is_cache:
            reason = f"writes {os.path.basename(path)} in place before it imports {names[0]}"
            self._fail(self._pending[names[0]], reason)

    def _withdraw_variables(self) -> None:
        """The script must not see a variable that a library sets, until it has imported that."""
        self._withdrawn: list[Preload] = list(self._loads)
        for load in reversed(self._loads):
            for name, (before, after) in list(load.written.items()):
                if os.environ.get(name) != after:  # the trial was given a value of its own
                    del load.written[name]
                elif before is None:
                    del os.environ[name]
                else:
                    os.environ[name] = before

    def _restore_variables(self, reached: Preload) -> None:
        """Set this import's variables and those of earlier ones, whose modules it may need."""
        while any(load is reached for load in self._withdrawn):
            for name, (_, after) in self._withdrawn.pop(0).written.items():
                os.environ[name] = after

    def _fail(self, load: Preload, reason: str) -> None:
        with suppress(OSError):  # the search has died
            self._report(load.name, reason)
        os.killpg(0, signal.SIGKILL)


class _SharedSet:
    """Texts that a process shares with all that it forks. Once it is full, it takes no more.

    Two that add at once may spoil each other's entry, which is then simply not found.
    """

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, 1 << 16)

    def __contains__(self, text: str) -> bool:
        return self._memory.find(os.fsencode(f"<{text}>"), 0, self._end()) >= 0

    def add(self, text: str) -> None:
        entry = os.fsencode(f"<{text}>")
        at = self._end()
        if at + len(entry) < len(self._memory):
            self._memory[at : at + len(entry)] = entry

    def _end(self) -> int:
        return self._memory.find(b"\0", 0)


def _search_path(first: Sequence[str] = ()) -> list[str]:
    folders = [each for each in (*first, *sys.path) if isinstance(each, str)]
    with suppress(OSError):  # the working folder is gone
        folders = [each if each.startswith("/") else os.path.abspath(each) for each in folders]
    return list(dict.fromkeys(folders))


def _may_differ(names: set[str], old: list[str], new: list[str]) -> set[str]:
    """The names that two search paths may find in different places. Finding each is slow."""
    if [each for each in old if each in new] != [each for each in new if each in old]:
        return names
    listed: set[str] = set()
    for folder in set(old) ^ set(new):
        try:
            listed.update(entry.partition(".")[0] for entry in os.listdir(folder))
        except NotADirectoryError:  # an archive
            return names
        except OSError:
            continue
    return names & listed


def _source(name: str, path: list[str]) -> list[str]:
    """Where a module would be loaded from. A folder of data that has its name is no module."""
    spec = PathFinder.find_spec(name, path)
    if spec is not None and spec.origin is not None:
        return [os.path.realpath(spec.origin)]
    if spec is None or name not in sys.modules:
        return []
    portions = (os.path.join(folder, name) for folder in path)  # of a namespace package
    return list(dict.fromkeys(os.path.realpath(each) for each in portions if os.path.isdir(each)))


def _is_the_projects(finder: object) -> bool:
    path = getattr(sys.modules.get(getattr(finder, "__module__", "")), "__file__", None)
    return path is not None and not is_installed(path)


def _claims(finder: Any, name: str) -> bool:
    try:
        return finder.find_spec(name, None, None) is not None
    except ImportError:  # it blocks the module
        return True
    except (AttributeError, TypeError):  # it follows an older protocol
        return False
