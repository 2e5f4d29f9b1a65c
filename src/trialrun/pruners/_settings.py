"""Checks on pruners' settings."""

from __future__ import annotations

import math

from trialrun._errors import UsageError
from trialrun._space.domains import is_number


def check(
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
    if low > -math.inf:
        rule += f" from {low} " + ("up" if high == math.inf else f"to {high}")
    raise UsageError(f"{name} is {rule}, got {value!r}; try {name}={example}")
