"""Building flags from `hp` calls, both at run time and when a script's source is scanned."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from trialrun._errors import FlagError, UsageError
from trialrun._flags.flag import Flag, FlagValue
from trialrun._search.domains import Choice, Range
from trialrun._values.conversion import common_kind, labels_of, to_jsonable


def hp_flag(method: str, name: str, /, *args: Any, **options: Any) -> Flag:
    if not isinstance(name, str) or not name:
        raise FlagError(f"hp.{method} takes the flag's name first, got {name!r}.")
    try:
        flag = BUILDERS[method](name, *args, **options)
    except UsageError as error:
        raise FlagError(f"flag {name!r}: {error}.") from None
    if flag.default is None:
        return flag
    return flag._replace(default=flag.accept(FlagValue(flag.default, "its declared default")))


def _numeric(kind: str) -> Callable[..., Flag]:
    def build(
        name: str,
        min_value: float,
        max_value: float,
        step: float | None = None,
        sampling: str | None = "linear",
        default: float | None = None,
    ) -> Flag:
        sampling = sampling or "linear"
        if kind == "int" and step == 1:
            step = None
        low, high = to_jsonable(min_value), to_jsonable(max_value)
        step, default = to_jsonable(step), to_jsonable(default)
        return Flag(name, kind, default, domain=Range(low, high, step, sampling, kind == "int"))

    return build


def _choice(
    name: str, values: Iterable[Any], ordered: bool | None = None, default: Any = None
) -> Flag:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise UsageError(f"a choice takes a list of values, got {values!r}")
    values = list(values)
    labels = labels_of(values)
    choice = Choice(tuple(labels))
    default = next((labels[at] for at, each in enumerate(values) if each is default), default)
    kind = common_kind(choice.values)
    # Numeric choices only limit the search. Others are the only values that the script accepts.
    allowed = () if kind in ("int", "float", "list") else choice.values
    return Flag(name, kind, to_jsonable(default), domain=choice, choices=allowed)


def _boolean(name: str, default: bool = False) -> Flag:
    return Flag(name, "bool", default, domain=Choice((False, True)))


def _fixed(name: str, value: Any) -> Flag:
    return Flag.like(name, to_jsonable(value))


BUILDERS: dict[str, Callable[..., Flag]] = {
    "Int": _numeric("int"),
    "Float": _numeric("float"),
    "Choice": _choice,
    "Boolean": _boolean,
    "Fixed": _fixed,
}


def fallback(flag: Flag) -> Any:
    """A flag's value outside a search: its default, else its minimum or first choice."""
    if flag.default is not None or flag.domain is None:
        return flag.default
    return flag.domain.from_unit(0.0)
