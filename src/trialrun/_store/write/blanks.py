"""Metrics that were given no value, which must not leave an earlier value standing as the last.

Many scripts give `None` in the epochs that they do not evaluate. So a blank becomes a NaN point
only if it ends a training, after more blanks in a row than the script has ever followed by a value.
"""

import re
from collections.abc import Container, Iterable
from typing import Any, NamedTuple

# What a reader of text passes in place of a number. They are told apart by identity.
BLANK, UNREADABLE = float("nan"), float("nan")
BLANK_WORD = (
    r"(?i:none|null|nil|nothing|missing|undefined|skipped|n/a|na(?:_real_|_integer_)?|<na>"
    r"|(?:numeric|logical)\(0\)|-{1,4})"
)

Event = dict[str, Any]


class _Stretch(NamedTuple):
    """Blanks in a row."""

    length: int
    last: Event


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return bool(re.fullmatch(rf"\s*{BLANK_WORD}?\s*", value))
    return value is None or value is BLANK or type(value).__name__ == "NAType"  # that of pandas


def nan_point(name: str, event: Event) -> Event:
    return event | {"m": {name: "NaN"}}


class Blanks:
    def __init__(self) -> None:
        self.open: dict[tuple[str, Any, Any], _Stretch] = {}  # by name, source and fold
        self._usual: dict[str, int] = {}  # each name's longest stretch that a value followed

    def add(self, name: str, event: Event) -> None:
        key = name, event.get("via"), event.get("fold")
        length = 0
        if key in self.open:
            length = self.open[key].length
        self.open[key] = _Stretch(length + 1, event)

    def awaits(self, names: Container[str]) -> bool:
        return any(key[0] in names for key in list(self.open))

    def follow(self, names: Iterable[str], event: Event) -> list[Event]:
        """These names have values again. Returns the NaN points of trainings that have ended."""
        points = []
        for name in names:
            stretch = self.open.pop((name, event.get("via"), event.get("fold")), None)
            if stretch is None:
                continue
            if not _is_before(event, stretch.last):
                self._usual[name] = max(stretch.length, self._usual.get(name, 0))
            elif self._is_unusual(name, stretch):
                points.append(nan_point(name, stretch.last))
        return points

    def due(self) -> list[Event]:
        """The NaN points to add if no further value follows."""
        stretches = [(key[0], stretch) for key, stretch in list(self.open.items())]
        return [nan_point(n, each.last) for n, each in stretches if self._is_unusual(n, each)]

    def _is_unusual(self, name: str, stretch: _Stretch) -> bool:
        return stretch.length > self._usual.get(name, 0)


def _is_before(event: Event, other: Event) -> bool:
    for axis in ("epoch", "step"):
        at, other_at = event.get(axis), other.get(axis)
        if at is not None and other_at is not None and at != other_at:
            return bool(at < other_at)
    return False
