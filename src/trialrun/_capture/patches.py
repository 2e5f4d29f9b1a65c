"""Wrapping a library's functions once it is imported, and undoing that."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ModuleType
from typing import Any

from trialrun._flags.scan.modules import is_installed
from trialrun._log import logger

_INHERITED = object()


class Patches:
    """Patches to undo later. It hooks `sys.meta_path` itself, as wrapt's hooks are permanent."""

    def __init__(self) -> None:
        self._waiting: dict[str, list[Callable[[ModuleType], None]]] = {}
        self._originals: list[tuple[Any, str, Any]] = []

    def when_imported(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        if name in sys.modules:
            _apply(patch, sys.modules[name])
            return
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        self._waiting.setdefault(name, []).append(patch)

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Calls go to `around`, with the original function before their arguments."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        if isinstance(owner, ModuleType):  # pickle looks for it there
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        self._originals.append((owner, name, vars(owner).get(name, _INHERITED)))
        setattr(owner, name, wrapper)

    def undo(self) -> None:
        self._waiting.clear()
        while self in sys.meta_path:
            sys.meta_path.remove(self)
        while self._originals:
            owner, name, original = self._originals.pop()
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._waiting:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec: Any = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec is not None and hasattr(spec.loader, "path"):  # a loader for this module alone
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                with suppress(AttributeError):
                    del spec.loader.exec_module
                execute(module)
                for patch in self._waiting.pop(name, []):
                    _apply(patch, module)

            spec.loader.exec_module = exec_module
        return spec


def _apply(patch: Callable[[ModuleType], None], module: ModuleType) -> None:
    path = getattr(module, "__file__", None) or ""
    if path.endswith(f"/{module.__name__}.py") and not is_installed(path):
        with suppress(Exception):  # the project's own module only shares the library's name
            patch(module)
        return
    with logger.guard(f"what {module.__name__} does"):  # an unknown version
        patch(module)
