"""The values that a search may give to a flag."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

from trialrun._errors import UsageError
from trialrun._values.conversion import format_value, identity, is_number

SAMPLINGS = ("linear", "log", "reverse_log")


def _cell(unit: float, count: int) -> int:
    return min(max(int(unit * count), 0), count - 1)


@dataclass(frozen=True)
class Range:
    """Numbers from `low` to `high`, both included. On a log scale, `step` multiplies.

    `sampling` is `linear`, `log` or `reverse_log`. With `integer`, the numbers are whole.
    """

    low: float
    high: float
    step: float | None = None
    sampling: str = "linear"
    integer: bool = False

    def __post_init__(self) -> None:
        numbers = [self.low, self.high]
        if self.step is not None:
            numbers.append(self.step)
        for number in numbers:
            if not is_number(number) or not abs(number) < 1e300:
                raise UsageError(f"a range takes finite numbers, got {number!r}")
            if self.integer and number != int(number):
                raise UsageError(f"an integer range takes whole numbers, got {number!r}")
        if self.sampling not in SAMPLINGS:
            raise UsageError(f"sampling is one of {', '.join(SAMPLINGS)}, got {self.sampling!r}")
        if self.low > self.high:
            raise UsageError(
                f"the range {self.low}..{self.high} is reversed; write {self.high}..{self.low}"
            )
        if self.sampling != "linear" and self.low <= 0:
            raise UsageError(
                f"a {self.sampling} range must stay above zero, got {self.low}..{self.high}; "
                "raise the lower bound or make the range linear"
            )
        least = 0 if self.sampling == "linear" else 1
        if self.step is not None and self.step <= least:
            raise UsageError(
                f"the step of a {self.sampling} range must be above {least}, got {self.step}"
            )

    @cached_property
    def size(self) -> float:
        """How many values there are; infinite for a continuous range."""
        if self.low == self.high:
            return 1
        if self.step is None and self.integer:
            return int(self.high - self.low) + 1
        if self.step is None:
            return math.inf
        if self.sampling == "linear":
            return int((_exact(self.high) - _exact(self.low)) / _exact(self.step)) + 1
        return int(math.log(self.high / self.low, self.step) + 1e-9) + 1

    def __iter__(self) -> Iterator[float]:
        return map(self._nth, range(int(self.size)))

    def __contains__(self, value: Any) -> bool:
        if not is_number(value) or not self.low <= value <= self.high:
            return False
        return self.size == math.inf or math.isclose(self.from_unit(self.to_unit(value)), value)

    def from_unit(self, unit: float) -> float:
        """The value at `unit` in [0, 1]. A uniform `unit` gives the range's own distribution."""
        if self.step is not None or self.size == 1:
            return self._nth(_cell(unit, int(self.size)))
        start, stop = self._span
        value = self._unscale(start + unit * (stop - start))
        if not self.integer:  # round, so that the middle of 1e-4..1:log is exactly 0.01
            value = float(f"{value:.13g}")
        if unit <= 0:  # exactly the bounds, free of rounding
            value = self.low
        elif unit >= 1:
            value = self.high
        return self._typed(min(max(value, self.low), self.high))

    def to_unit(self, value: float) -> float:
        """The inverse of `from_unit`. A `value` beyond the bounds lands outside [0, 1]."""
        if self.size == 1:
            return 0.5
        start, stop = self._span
        return (self._scale(value) - start) / (stop - start)

    @cached_property
    def _span(self) -> tuple[float, float]:
        """The scaled interval, padded so that each discrete value sits inside its own cell."""
        if self.step is not None:
            half = self.step / 2
            if self.sampling != "linear":
                half = math.log(self.step) / 2
            first, last = self._nth(0), self._nth(int(self.size) - 1)
            return self._scale(first) - half, self._scale(last) + half
        pad = 0.5 if self.integer else 0.0
        return self._scale(self.low - pad), self._scale(self.high + pad)

    def _scale(self, value: float) -> float:
        if self.sampling == "linear":
            return value
        if self.sampling == "log":
            return math.log(max(value, 1e-300))
        return -math.log(max(self.high - value + self.low, 1e-300))

    def _unscale(self, scaled: float) -> float:
        if self.sampling == "linear":
            return scaled
        if self.sampling == "log":
            return math.exp(scaled)
        return self.high + self.low - math.exp(-scaled)

    def _nth(self, index: int) -> float:
        # In decimal, so that 0..0.5 by 0.1 holds 0.3 and 0.5, not 0.30000000000000004.
        low, step = _exact(self.low), _exact(self.step or 1)
        if self.step is None or self.sampling == "linear":
            return self._typed(low + index * step)
        if self.sampling == "log":
            return self._typed(low * step**index)
        return self._typed(_exact(self.high) + low - low * step ** (int(self.size) - 1 - index))

    def _typed(self, value: float | Decimal) -> float:
        if self.integer:
            return round(value)
        return float(value)

    def __str__(self) -> str:
        text = f"{self._typed(self.low)}..{self._typed(self.high)}"
        if self.step is not None:
            text += f":{self._typed(self.step)}"
        if self.sampling != "linear":
            text += f":{self.sampling}"
        return text


def _exact(number: float) -> Decimal:
    return Decimal(repr(number))


@dataclass(frozen=True)
class Choice:
    """One of a few `values`, of any type that a flag can have."""

    values: tuple[Any, ...]

    def __post_init__(self) -> None:
        if not self.values:
            raise UsageError("a choice needs at least one value, got none")
        distinct = {identity(value): value for value in self.values}
        object.__setattr__(self, "values", tuple(distinct.values()))

    @property
    def size(self) -> float:
        return len(self.values)

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return {identity(value): place for place, value in enumerate(self.values)}

    def __iter__(self) -> Iterator[Any]:
        return iter(self.values)

    def __contains__(self, value: Any) -> bool:
        return identity(value) in self._places

    def index(self, value: Any) -> int:
        """The place of `value` among the values."""
        return self._places[identity(value)]

    def from_unit(self, unit: float) -> Any:
        """The value at `unit` in [0, 1]."""
        return self.values[_cell(unit, len(self.values))]

    def to_unit(self, value: Any) -> float:
        """The middle of the part of [0, 1] that gives `value`."""
        return (self.index(value) + 0.5) / len(self.values)

    def __str__(self) -> str:
        return ",".join(format_value(value, quote=True) for value in self.values)


Domain = Range | Choice


def domain_to_json(domain: Domain) -> Any:
    if isinstance(domain, Choice):
        return list(domain.values)
    return {name: getattr(domain, name) for name in ("low", "high", "step", "sampling", "integer")}


def domain_from_json(data: Any) -> Domain:
    if isinstance(data, list):
        return Choice(tuple(data))
    return Range(data["low"], data["high"], data["step"], data["sampling"], data["integer"])


def ends_of(domain: Domain) -> list[float]:
    """The least and the greatest number of a finite domain."""
    if isinstance(domain, Range):
        if domain.size == math.inf:
            return []
        return [domain.from_unit(0), domain.from_unit(1)]
    numbers = sorted(filter(is_number, domain.values))
    return numbers[:1] + numbers[-1:]
