"""Which required values are known to be final while a trial runs, so that it may be pruned."""

import math
from collections.abc import Mapping
from typing import Any

from trialrun._search.requirement import metric_of
from trialrun._search.search import Curve
from trialrun._values.conversion import identity, is_number
from trialrun._values.expression import Name


class FinalValues:
    """A script may log a size again after it has shrunk the model, but only for some flags.

    So a first value is final only if the completed trials have all logged just one, among them one
    that broke the requirement, and between them they have taken each branch that this trial can.
    """

    def __init__(self) -> None:
        self._most: dict[str, int] = {}  # the most values of each metric in a trial
        self._has_seen_a_breach = False
        self._choices: set[frozenset[tuple[str, Any]]] = set()
        self._ranges: dict[str, tuple[float, float]] = {}

    def add(self, flags: Mapping[str, Any], curves: Mapping[str, Curve], breaks: bool) -> None:
        """Take in a completed trial."""
        for name, curve in curves.items():
            self._most[name] = max(self._most.get(name, 0), len(curve.values))
        if breaks:
            self._has_seen_a_breach = True
        self._choices.add(_choices(flags))
        for name, value in flags.items():
            if _is_quantity(value):
                low, high = self._ranges.get(name, (value, value))
                self._ranges[name] = min(low, value), max(high, value)

    def value(self, name: Name, flags: Mapping[str, Any], latest: Mapping[str, float]) -> float:
        """NaN unless it is final."""
        metric = metric_of(name)
        if self._most.get(metric) == 1 and self._has_seen_a_breach and self._covers(flags):
            return latest.get(metric, math.nan)
        return math.nan

    def _covers(self, flags: Mapping[str, Any]) -> bool:
        for name, value in flags.items():
            low, high = self._ranges.get(name, (math.inf, -math.inf))
            if _is_quantity(value) and not low <= value <= high:
                return False
        return _choices(flags) in self._choices


def _is_quantity(value: Any) -> bool:
    return is_number(value) and not isinstance(value, bool)


def _choices(flags: Mapping[str, Any]) -> frozenset[tuple[str, Any]]:
    return frozenset((n, identity(value)) for n, value in flags.items() if not _is_quantity(value))
