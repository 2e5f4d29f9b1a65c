"""Parsing and validating the settings of a search or a loop."""

import inspect
import math
import re
from typing import Any

from trialrun._errors import UsageError, suggest
from trialrun._values.conversion import infer, is_number

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def read_count(what: str, value: Any, least: int = 1) -> Any:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UsageError(f"{what} is a whole number from {least} up, got {value!r}.")
    return int(value)


def check_number(
    name: str,
    value: float,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    whole: bool = False,
    example: float,
) -> None:
    if is_number(value) and low <= value <= high and (isinstance(value, int) or not whole):
        return
    rule = "a whole number" if whole else "a number"
    if low > -math.inf and high == math.inf:
        rule += f" from {low} up"
    elif low > -math.inf:
        rule += f" from {low} to {high}"
    raise UsageError(f"{name} is {rule}, got {value!r}; try {name}={example}")


def read_duration(what: str, value: float | str | None) -> float | None:
    if value is None:
        return None
    seconds = value if is_number(value) else 0.0
    text = str(value).strip().lower()
    part = r"(\d{1,9}(?:\.\d+)?) ?(min|[smhd]|$) ?"
    if re.fullmatch(f"(?:{part}){{1,4}}", text):
        seconds = sum(float(count) * _SECONDS[unit] for count, unit in re.findall(part, text))
    if not float(seconds) > 0:
        raise UsageError(f"{what} is a time above zero, such as 90, 30m or 1h30m; got {value!r}.")
    return float(seconds)


def read_algorithm(what: str, value: Any, named: dict[str, Any], method: str) -> Any:
    """A sampler or a pruner, as it is or from text such as `median:warmup_steps=5`."""
    if isinstance(value, str):
        name, _, settings = value.partition(":")
        if name.lower() not in named:
            raise UsageError(f"there is no {what} {name!r}. {suggest(name, named, f'{what}s')}")
        return _build(named[name.lower()], name, settings)
    if isinstance(value, type) or not callable(getattr(value, method, None)):
        raise UsageError(
            f"a {what} is one of {', '.join(named)}, or an object with a `{method}` method; "
            f"got {value!r}."
        )
    return value


def _build(kind: Any, name: str, settings: str) -> Any:
    options = {}
    known = inspect.signature(kind).parameters
    for setting in filter(None, settings.split(",")):
        option, _, text = setting.partition("=")
        option = option.strip().replace("-", "_")
        if option not in known or not text:
            hint = suggest(option, known, "settings")
            raise UsageError(f"write {name}:SETTING=VALUE,...; got {setting!r}. {hint}")
        options[option] = infer(text)
    return kind(**options)
