"""Errors that name what a front end does not support."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib.abc import MetaPathFinder
from typing import Any, NoReturn

from trialrun._errors import UsageError

_SEE = "docs/migrating.md lists what is supported."


class Unsupported(UsageError, AttributeError):
    """An unsupported feature. It is also an `AttributeError`, so that `hasattr` still works."""


class _UnsupportedModule(UsageError, ImportError):
    pass


class RefusedModules(MetaPathFinder):
    """Refuses by name the import of these parts of a front end."""

    def __init__(self, owner: str, remedies: Mapping[str, str]) -> None:
        self._owner, self._remedies = owner, remedies

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        package, _, part = name.rpartition(".")
        if package == f"trialrun.compat.{self._owner}" and part in self._remedies:
            raise _UnsupportedModule(_message(f"{self._owner}.{part}", self._remedies[part]))


def _message(what: str, remedy: str) -> str:
    return f"{what} is not supported by trialrun.compat. {remedy}"


def refuse(what: str, remedy: str = _SEE) -> NoReturn:
    raise Unsupported(_message(what, remedy))


def refuse_given(owner: str, arguments: Mapping[str, Any]) -> None:
    """Arguments that would be ignored are accepted only as `None`."""
    for name, value in arguments.items():
        if value is not None:
            refuse(f"{owner}({name}=...)", "Leave it out.")


def refusing(owner: str, remedies: Mapping[str, str] = {}) -> Callable[..., Any]:
    """A `__getattr__`, for a module or a class, that raises `Unsupported` for public names."""

    def missing(*names: Any) -> Any:
        name = names[-1]
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"{owner}.{name}", remedies.get(name, _SEE))

    return missing
