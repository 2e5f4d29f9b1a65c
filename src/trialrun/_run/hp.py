"""Hyperparameters, with KerasTuner's API: flags that have a range."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

from trialrun._errors import UsageError, suggest
from trialrun._flags.declare import hp_flag
from trialrun._flags.flag import Flag
from trialrun._help import with_arguments
from trialrun._values.conversion import identity, labels_of, to_jsonable

T = TypeVar("T")


class Declarer(Protocol):
    received: dict[str, Any]

    def declare(self, flag: Flag) -> Any: ...


class _Scopes(threading.local):
    inactive = False
    prefix = ""


_scopes = _Scopes()

_declaring = with_arguments(
    name="The flag's name.",
    min_value="The least value.",
    max_value="The greatest value, which is included.",
    step="The distance between values. With `log` or `reverse_log` sampling, their ratio.",
    sampling="How values are spread: `linear`, `log` or `reverse_log`.",
    values="The choices.",
    ordered="Accepted for KerasTuner's sake. It has no effect.",
    value="The flag's value, unless another is given.",
    default="The value outside a search, unless another is given.",
    parent_name="Another flag, on whose value the existence of this one depends.",
    parent_values="The parent's value, or a list of them, with which this flag exists.",
)


class HyperParameters:
    """Each call declares a flag and returns its value: `None` inside an inactive scope.

    Bounds are included. Outside a search, a flag with no default is its minimum or first choice.
    """

    def __init__(self, declarer: Callable[[], Declarer]) -> None:
        self._declarer = declarer

    @_declaring
    def Int(
        self,
        name: str,
        min_value: int,
        max_value: int,
        step: int | None = None,
        sampling: str | None = "linear",
        default: int | None = None,
        parent_name: str | None = None,
        parent_values: Any = None,
    ) -> int:
        """A whole number in a range."""
        flag = hp_flag("Int", name, min_value, max_value, step, sampling, default)
        return self._value(flag, parent_name, parent_values)  # type: ignore[no-any-return]

    @_declaring
    def Float(
        self,
        name: str,
        min_value: float,
        max_value: float,
        step: float | None = None,
        sampling: str | None = "linear",
        default: float | None = None,
        parent_name: str | None = None,
        parent_values: Any = None,
    ) -> float:
        """A number in a range."""
        flag = hp_flag("Float", name, min_value, max_value, step, sampling, default)
        return self._value(flag, parent_name, parent_values)  # type: ignore[no-any-return]

    @_declaring
    def Choice(
        self,
        name: str,
        values: Iterable[T],
        ordered: bool | None = None,
        default: T | None = None,
        parent_name: str | None = None,
        parent_values: Any = None,
    ) -> T:
        """One of `values`. A tuple or a class is returned as it is, and recorded as JSON data."""
        if isinstance(values, Iterator):
            values = list(values)
        flag = hp_flag("Choice", name, values, ordered, default)
        value = self._value(flag, parent_name, parent_values)
        labelled = zip(labels_of(values), values, strict=True)
        return next((each for label, each in labelled if identity(label) == identity(value)), value)

    @_declaring
    def Boolean(
        self,
        name: str,
        default: bool = False,
        parent_name: str | None = None,
        parent_values: Any = None,
    ) -> bool:
        """`True` or `False`."""
        flag = hp_flag("Boolean", name, default)
        return self._value(flag, parent_name, parent_values)  # type: ignore[no-any-return]

    @_declaring
    def Fixed(
        self, name: str, value: T, parent_name: str | None = None, parent_values: Any = None
    ) -> T:
        """A flag that is not searched unless it is given a range."""
        received = self._value(hp_flag("Fixed", name, value), parent_name, parent_values)
        return restore(received, value)

    @contextmanager
    def conditional_scope(self, parent_name: str, parent_values: Any) -> Iterator[None]:
        """Flags declared inside exist only while `parent_name` has one of `parent_values`."""
        outer = _scopes.inactive
        _scopes.inactive = outer or not self._holds(parent_name, parent_values)
        try:
            yield
        finally:
            _scopes.inactive = outer

    @contextmanager
    def name_scope(self, name: str) -> Iterator[None]:
        """Flags declared inside get `name` and a slash before their own names."""
        outer = _scopes.prefix
        _scopes.prefix = f"{outer}{name}/"
        try:
            yield
        finally:
            _scopes.prefix = outer

    @property
    def values(self) -> dict[str, Any]:
        """The flags declared so far."""
        return dict(self._declarer().received)

    def get(self, name: str) -> Any:
        """The value of the flag `name`, which must be declared and active."""
        values = self.values
        for spelling in (_scopes.prefix + name, name):
            if spelling in values:
                return values[spelling]
        known = suggest(name, values, "flags")
        raise UsageError(f"flag {name!r} is inactive, or has yet to be declared. {known}")

    __getitem__ = get

    def __contains__(self, name: str) -> bool:
        return _scopes.prefix + name in self._declarer().received

    def _holds(self, parent: str, values: Any) -> bool:
        values = to_jsonable(values)
        allowed = values if isinstance(values, list) else [values]
        return identity(self.get(parent)) in map(identity, allowed)

    def _value(self, flag: Flag, parent: str | None, parent_values: Any) -> Any:
        if _scopes.inactive or (parent is not None and not self._holds(parent, parent_values)):
            return None
        return self._declarer().declare(flag._replace(name=_scopes.prefix + flag.name))


def restore(value: Any, default: T) -> T:
    """A flag's plain value in the type of its default: a tuple stays one, and so does a path."""
    if value is not None and identity(value) == identity(to_jsonable(default)):
        return default
    if value is not None and (isinstance(default, tuple) or hasattr(default, "__fspath__")):
        return type(default)(value)  # type: ignore[call-arg]
    return value  # type: ignore[no-any-return]
