"""The chain's most probable hyperparameters, under log-normal priors."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from trialrun._model import kernel
from trialrun._model.chain import Link, Settings, Table
from trialrun._model.encoding import Array

# Priors, as (median, standard deviation of the logarithm). Losses have unit spread.
_SCALE = (0.55, 0.8)  # times the square root of the number of flags
_SIGNAL_FIRST = (1.0, 1.0)
_SIGNAL_LATER = (0.1, 1.0)
_NOISE_FIRST = (0.005, 2.0)
_NOISE_LATER = (0.003, 1.5)
_ITERATIONS = 25


class Objective:
    """Minus the log posterior of the log hyperparameters, with its gradient."""

    def __init__(self, table: Table, owners: NDArray[np.int_]) -> None:
        self._table, self._owners = table, owners
        self._flags = int(owners.max()) + 1
        self._links = [Link(table, level) for level in range(table.losses.shape[1])]
        later = len(self._links) - 1
        priors = [(_SCALE[0] * np.sqrt(self._flags), _SCALE[1])] * self._flags
        priors += [_SIGNAL_FIRST, *[_SIGNAL_LATER] * later, _NOISE_FIRST, *[_NOISE_LATER] * later]
        medians, self.spread = np.array(priors).T
        self.start = np.log(medians)

    def settings(self, logs: Array) -> Settings:
        values = np.exp(logs)
        signal, noise = values[self._flags :].reshape(2, -1)
        return Settings(values[self._owners], signal, noise)

    def __call__(self, logs: Array) -> tuple[float, Array]:
        settings = self.settings(logs)
        points = self._table.features / settings.scales
        distance = kernel.distances(points, points)
        correlation = kernel.correlation(distance)
        surprise = (logs - self.start) / self.spread
        value, gradient = 0.5 * surprise @ surprise, surprise / self.spread
        weights = np.zeros_like(correlation)
        for link, signal, noise in zip(self._links, settings.signal, settings.noise, strict=True):
            block = correlation[link.block]
            whitener = link.whitener(block, signal, noise)
            whitened = whitener @ link.residual
            value += 0.5 * whitened @ whitened - np.log(whitener.diagonal()).sum()
            solved = whitener.T @ whitened
            slope = 0.5 * (whitener.T @ whitener - solved[:, None] * solved)  # by the covariance
            gradient[self._flags + link.level] += signal * (slope * block).sum()
            gradient[self._flags + len(self._links) + link.level] += noise * slope.trace()
            weights[link.block] += signal * slope
        by_feature = kernel.scale_gradient(points, distance, weights)
        gradient[: self._flags] += np.bincount(self._owners, by_feature, self._flags)
        return float(value), gradient


def fit(table: Table, owners: NDArray[np.int_]) -> Settings:
    """Always from the prior's medians, never from an earlier fit, so a resumed search repeats."""
    objective = Objective(table, owners)
    reach = 4 * objective.spread  # also keeps the noise high enough for a Cholesky factor
    bounds = list(zip(objective.start - reach, objective.start + reach, strict=True))
    options = {"maxiter": _ITERATIONS, "ftol": 1e-4}
    found = minimize(
        objective, objective.start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return objective.settings(found.x)
