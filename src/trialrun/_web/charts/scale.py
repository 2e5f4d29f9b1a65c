"""An axis for values of any type."""

import math
from collections.abc import Sequence
from typing import Any

from trialrun._store.catalog.query import sort_key
from trialrun._values.conversion import format_value, is_number
from trialrun._values.formatting import format_short
from trialrun._web.charts.chart import label


class Scale:
    """Maps values to positions from 0 to 1: numbers by size, anything else in sorted order."""

    def __init__(self, values: Sequence[Any], log: bool) -> None:
        self.numeric = all(is_number(value) and abs(value) < 1e300 for value in values)
        self.log = log and self.numeric and min(values) > 0
        if self.numeric:
            self._values = sorted(set(values))
            self._low = self._warp(self._values[0])
            self._high = self._warp(self._values[-1])
        else:
            self._values = list(dict.fromkeys(map(format_value, sorted(values, key=sort_key))))

    def place(self, value: Any) -> float:
        if len(self._values) == 1:
            return 0.5
        if not self.numeric:
            return self._values.index(format_value(value)) / (len(self._values) - 1)
        return (self._warp(value) - self._low) / (self._high - self._low or 1)

    def coordinate(self, value: Any) -> float | str:
        """The value as a coordinate on a Plotly axis."""
        if self.numeric:
            return float(value)
        return label(format_value(value))

    def axis(self) -> dict[str, Any]:
        """As a Plotly axis."""
        if not self.numeric:
            names = [label(each) for each in self._values]
            return {"type": "category", "categoryarray": names, "range": [-0.6, len(names) - 0.4]}
        axis: dict[str, Any] = {"type": "linear"}
        if self.log:
            axis["type"] = "log"
        if len(self._values) <= 5:
            axis["tickvals"] = [float(value) for value in self._values]
            axis["ticktext"] = [format_short(value) for value in self._values]
        return axis

    def ticks(self) -> list[tuple[float, str]]:
        values = self._values
        if self.numeric and len(values) > 6:
            inner = [each for each in self._round_values() if 0.07 < self.place(each) < 0.93]
            values = [values[0], *inner, values[-1]]
        stride = math.ceil(len(values) / 10)
        return [(self.place(value), label(format_short(value), 16)) for value in values[::stride]]

    def _round_values(self) -> list[float]:
        low, high = self._values[0], self._values[-1]
        if self.log and high > 5 * low:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
            leads = (1, 2, 5) if high < 200 * low else (1,)
            return [lead * 10.0**power for power in powers for lead in leads]
        unit = 10.0 ** math.floor(math.log10((high - low) / 5))
        step = next(unit * lead for lead in (1, 2, 5, 10) if high - low <= 6 * unit * lead)
        return [(low // step + at) * step for at in range(1, 7)]

    def _warp(self, value: float) -> float:
        if self.log:
            return math.log(value)
        return float(value)


def is_wide(values: Sequence[Any]) -> bool:
    """Whether the values span a range wide enough to need a log scale."""
    if not values or not all(is_number(value) for value in values):
        return False
    return bool(0 < 20 * min(values) < max(values))
