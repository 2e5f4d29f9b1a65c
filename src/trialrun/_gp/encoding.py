"""Flags as numbers: a row of units, one for each flag, and the features that the kernel sees."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trialrun._search.domains import Choice, Domain, Range
from trialrun._search.search import Point
from trialrun._values.conversion import is_number

Array = NDArray[np.float64]
Mask = NDArray[np.bool_]

_FINE = 64  # a range with more values than this is treated as continuous
_REMOVED = -1.0  # the unit of a choice that is no longer offered


class Encoding:
    """A unit is a flag's place in its range, from 0 to 1; NaN stands for an unused flag."""

    def __init__(self, space: Mapping[str, Domain]) -> None:
        self.names = list(space)
        self.domains = [_ordered(domain) for domain in space.values()]
        # For each discrete flag, the unit of each of its values.
        self.grids = {
            column: np.array([domain.to_unit(value) for value in domain])
            for column, domain in enumerate(self.domains)
            if isinstance(domain, Choice) or domain.size <= _FINE
        }
        self._borders = {c: (grid[1:] + grid[:-1]) / 2 for c, grid in self.grids.items()}
        self.nominal = [c for c, domain in enumerate(self.domains) if _is_nominal(domain)]
        self.ordinal = [c for c in range(len(self.domains)) if c not in self.nominal]
        # The flag that each feature comes from.
        self.owners = np.array(
            self.ordinal + [c for c in self.nominal for _ in self.grids[c]], dtype=int
        )

    def units(self, flags: Mapping[str, Any]) -> list[float]:
        return [
            _unit(domain, flags[name]) if name in flags else math.nan
            for name, domain in zip(self.names, self.domains, strict=True)
        ]

    def point(self, units: Array) -> Point:
        return {
            name: domain.from_unit(float(unit))
            for name, domain, unit in zip(self.names, self.domains, units, strict=True)
        }

    def snap(self, units: Array) -> Array:
        """The nearest rows that the space holds."""
        units = np.clip(units, 0.0, 1.0)
        for column, grid in self.grids.items():
            units[:, column] = grid[np.searchsorted(self._borders[column], units[:, column])]
        return units

    def features(self, units: Array) -> Array:
        """Centred on zero, where unused flags sit. Any two categories are one unit apart."""
        blocks = [units[:, self.ordinal] - 0.5]
        for column in self.nominal:
            grid, unit = self.grids[column], units[:, column, None]
            centred = (unit == grid) - 1 / len(grid) + 0 * unit  # `0 * unit` keeps an unused NaN
            blocks.append(centred * math.sqrt(0.5))
        features = np.concatenate(blocks, axis=1)
        features[np.isnan(features)] = 0.0
        return features


def _is_nominal(domain: Domain) -> bool:
    return isinstance(domain, Choice) and not all(is_number(v) and v == v for v in domain)


def _ordered(domain: Domain) -> Domain:
    """A choice among numbers is sorted, so that neighbours inform each other."""
    if isinstance(domain, Choice) and not _is_nominal(domain):
        return Choice(tuple(sorted(domain.values)))
    return domain


def _unit(domain: Domain, value: Any) -> float:
    """The unit of `value`. An older trial's value may lie outside the domain, and is still used."""
    if isinstance(domain, Choice) and value in domain:
        return domain.to_unit(value)
    if _is_nominal(domain):
        return _REMOVED
    if not is_number(value) or not math.isfinite(value):
        return math.nan
    if isinstance(domain, Range):
        return min(max(domain.to_unit(value), -2.0), 3.0)
    return sum(each < value for each in domain) / domain.size
