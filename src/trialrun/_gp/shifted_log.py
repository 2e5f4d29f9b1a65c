"""A warp between the linear and the logarithmic, under which a forecast is log-normal."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import ndtr

from trialrun._gp import kernel
from trialrun._gp.encoding import Array

_MARGINS = np.geomspace(0.01, 30, 10)  # of the values' usual spread
_TIE = 1e-3  # of the values' usual spread
_CAP = 3.0  # on a logarithm's excess over the upper quartile


@dataclass(frozen=True)
class ShiftedLog:
    """The standardised logarithm of a value's distance from `floor`."""

    floor: float
    margin: float  # between the floor and the least value
    cap: float
    mean: float
    deviation: float

    @classmethod
    def fitted(cls, values: Array, margin: float) -> "ShiftedLog":
        seen = values[~np.isnan(values)]
        if len(seen):
            floor = seen.min() - margin
            logs = np.log(np.maximum(seen - floor, margin))
        else:
            floor = -margin
            logs = np.zeros(1)
        cap = np.quantile(logs, 0.75) + _CAP
        logs = np.minimum(logs, cap)
        deviation = logs.std() if np.ptp(logs) else 1.0
        return cls(floor, margin, cap, logs.mean(), deviation)

    def __call__(self, values: Array) -> Array:
        logs = np.log(np.maximum(values - self.floor, self.margin / 4))
        warped: Array = (np.minimum(logs, self.cap) - self.mean) / self.deviation
        return warped

    def median(self, mean: Array) -> Array:
        values: Array = self.floor + np.exp(self.mean + self.deviation * mean)
        return values

    def below(self, bars: Array, mean: Array, variance: Array) -> tuple[Array, Array]:
        """For each forecast and bar: the chance of ending below it, and the expected distance."""
        centre = (self.mean + self.deviation * mean)[:, None]
        spread = self.deviation * np.sqrt(variance)[:, None] + 1e-9
        room = np.maximum(bars - self.floor, 1e-300)
        z = (np.log(room) - centre) / spread
        chance = ndtr(z)
        within = np.exp(np.minimum(centre + spread**2 / 2, 700)) * ndtr(z - spread)
        return chance, np.maximum(room * chance - within, 0.0)


def best_margin(features: Array, values: Array) -> float:
    """The margin under which a smooth function of the features explains `values` best."""
    gaps = values - values.min(initial=np.inf)
    if not (gaps > 0).any():
        return max(float(np.abs(values).max(initial=0)), 1e-9)
    usual = np.quantile(gaps[gaps > 0], 0.8, method="higher")
    apart = gaps > _TIE * usual  # values at the floor would always favour the smallest margin
    features, gaps = features[apart], gaps[apart]
    if len(gaps) < 3:
        return float(usual)
    margins = np.maximum(_MARGINS * usual, np.quantile(gaps, 0.12, method="lower") / 2)
    logs = np.log(gaps[:, None] + margins)
    logs -= logs.mean(axis=0)
    scaled = features / (0.45 * np.sqrt(max(features.shape[1], 1)))
    covariance = kernel.over_flags(scaled, scaled)[0] + 4 * features @ features.T + 1
    solved = cho_solve(cho_factor(covariance + 0.01 * np.eye(len(gaps))), logs)
    misfit = len(gaps) / 2 * np.log((logs * solved).sum(axis=0))
    jacobian = np.log(gaps[:, None] + margins).sum(axis=0)
    return float(margins[np.argmin(misfit + jacobian)])


def bound_of(values: Array) -> float:
    """The least value, if several trials have it: it is then a limit, such as an error of 0."""
    gaps = values - values.min()
    tied = np.sum(gaps <= 1e-9 * gaps.max())
    if tied > 1 and gaps.any():
        return float(values.min())
    return -np.inf
