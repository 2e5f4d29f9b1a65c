"""Parsing a flag's search space as a user writes it: `1e-4..1e-1:log`, `adam,sgd`, or one value."""

import re
from typing import Any, NamedTuple

from trialrun._errors import FlagError, UsageError
from trialrun._flags.flag import Flag, FlagValue
from trialrun._search.domains import SAMPLINGS, Choice, Domain, Range
from trialrun._values.conversion import (
    NOUNS,
    NUMBER,
    format_value,
    infer,
    is_number,
    labels_of,
    split,
    to_jsonable,
    unquote,
)

_RANGE = re.compile(rf"({NUMBER})\s*\.\.\s*({NUMBER})((?::[^:]*)*)")


class RangeSpec(NamedTuple):
    """A range or choices as given. The flag's declared type decides what they mean."""

    source: str
    choices: tuple[FlagValue, ...] = ()
    range: Range | None = None
    has_decimals: bool = False  # as `0.0..1.0` has

    def domain(self, flag: Flag) -> Domain:
        if flag.untyped and self._has_fractions():
            flag = flag._replace(kind="float")
        if self.range is None:
            return Choice(tuple(flag.accept(choice) for choice in self.choices))
        if flag.kind not in ("int", "float", "any") or flag.choices:
            rule = "one of a few values" if flag.choices else NOUNS[flag.kind]
            raise FlagError(
                f"flag {flag.name!r} takes {rule}, but got the range {self.range} from "
                f"{self.source}. List choices with commas, or quote it to make it one text."
            )
        given = self.range
        integer = given.integer if flag.kind == "any" else flag.kind == "int"
        try:
            return Range(given.low, given.high, given.step, given.sampling, integer)
        except UsageError as error:
            message = f"flag {flag.name!r} from {self.source}: {error}."
            if integer:
                message += " Or declare it as a float in the script, as in 0.0."
            raise FlagError(message) from None

    def _has_fractions(self) -> bool:
        numbers = [infer(format_value(choice.value)) for choice in self.choices]
        if self.range is not None:
            numbers = [self.range.low, self.range.high, self.range.step]
        return self.has_decimals or any(is_number(each) and each % 1 for each in numbers)


def read_spec(name: str, value: Any, source: str) -> RangeSpec | FlagValue:
    """A `RangeSpec` if `value` leaves something to search, else the one value that it fixes."""
    if isinstance(value, RangeSpec | FlagValue):  # from the command line, already parsed
        return value
    try:
        if isinstance(value, Range):
            return RangeSpec(source, range=value)
        if isinstance(value, str):
            return _read_text(value, source)
        if isinstance(value, tuple) and len(value) == 2 and all(map(is_number, value)):
            low, high = value
            raise ValueError(
                f"{value} could be a range or two choices; write '{low}..{high}' or [{low}, {high}]"
            )
        if isinstance(value, Choice):
            value = value.values
        if isinstance(value, list | tuple):
            value = labels_of(value)
        else:
            value = to_jsonable(value)
        if not isinstance(value, list):
            return FlagValue(value, source)
        return RangeSpec(source, tuple(FlagValue(each, source) for each in Choice(tuple(value))))
    except ValueError as error:
        raise FlagError(f"flag {name!r} from {source}: {error}.") from None


def _read_text(text: str, source: str) -> RangeSpec | FlagValue:
    match = _RANGE.fullmatch(text.strip())
    if match:
        return RangeSpec(source, range=_read_range(match), has_decimals="." in match[1] + match[2])
    parts = split(text)
    if not all(parts):
        raise FlagError(f'{text!r} leaves a value empty; write "" for empty text')
    choices = []
    for part in parts:
        quoted = unquote(part)
        if quoted is None:
            choices.append(FlagValue(part, source, typed=False))
        else:
            choices.append(FlagValue(quoted, source))
    if len(choices) == 1:
        return choices[0]
    return RangeSpec(source, tuple(choices))


def _read_range(match: re.Match[str]) -> Range:
    low, high = _read_number(match[1]), _read_number(match[2])
    step = None
    sampling = None
    for option in match[3].split(":")[1:]:
        if option in SAMPLINGS and sampling is None:
            sampling = option
        elif re.fullmatch(NUMBER, option) and step is None:
            step = _read_number(option)
        else:
            raise FlagError(
                f"a range is LOW..HIGH, then at most one :STEP and one of :log or :reverse_log; "
                f"got {match[0]!r}"
            )
    if low == high:
        raise FlagError(f"the range {match[0]} is empty; widen it, or give the one value")
    is_integer = not any(isinstance(each, float) for each in (low, high, step))
    return Range(low, high, step, sampling or "linear", integer=is_integer)


def _read_number(text: str) -> float:
    if re.fullmatch(r"[-+]?\d{1,18}", text):
        return int(text)
    return float(text)
