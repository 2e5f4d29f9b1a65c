"""The parts of a front end that are the original library's own, loaded when they are asked for."""

import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, TypeVar

from trialrun._errors import UsageError

_PREFIX = "trialrun.compat."
Adapter = Callable[[str, Any], Any]  # from a full name and the original's object, to ours
F = TypeVar("F", bound=Callable[..., Any])


def original(name: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        package = (error.name or name).partition(".")[0]
        if package in sys.modules:  # it is installed, and has no such part
            raise
        install = package.replace("_", "-")
        raise UsageError(f"{name} needs {package}: pip install {install}") from None


def forwarding(module: str, adapt: Adapter = lambda name, found: found) -> Callable[[str], Any]:
    """A module's `__getattr__`, which gives the public names of the original `module`."""

    def forward(name: str) -> Any:
        if name.startswith("_") and name != "__all__":
            raise AttributeError(name)
        found = getattr(original(module), name)
        if isinstance(found, ModuleType):
            return import_module(f"{_PREFIX}{module}.{name}")
        return adapt(f"{module}.{name}", found)

    return forward


def subclassed_from(module: str) -> Callable[[F], F]:
    """For a function in place of a class: a subclass of it derives from the original's class."""

    def mark(function: F) -> F:
        name = function.__name__
        vars(function)["__mro_entries__"] = lambda bases: (getattr(original(module), name),)
        return function

    return mark


class ForwardedPackages(MetaPathFinder, Loader):
    """Makes `trialrun.compat.NAME` importable, for these packages and all that is under them."""

    def __init__(self, packages: Sequence[str], adapt: Adapter = lambda name, found: found) -> None:
        self._prefixes = tuple(f"{_PREFIX}{name}." for name in packages)
        self._adapt = adapt

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if not f"{name}.".startswith(self._prefixes):
            return None
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.removeprefix(_PREFIX)
        original(name)  # raises if there is no such module
        vars(module)["__getattr__"] = forwarding(name, self._adapt)
