"""A chain of Gaussian processes, one for each rung of the learning curve.

The first link models the loss at the first rung. Each later link models the change from one rung
to the next as a smooth function of the flags, plus a trend in the curve's height and slope so far,
plus a term of the trial's own. The last link ends at the score. A trial informs every link that it
reached, so a pruned trial is ordinary data, and stopping trials early biases nothing.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from trialrun._model import kernel
from trialrun._model.encoding import Array

# Priors on each link's trend, as (mean, standard deviation).
_OFFSET = (0.0, 2.0)
_HEIGHT = (0.0, 0.3)
_SLOPE = (0.3, 0.3)
_HINT_FIRST = (0.5, 0.5)
_HINT_LATER = (0.1, 0.15)


@dataclass(frozen=True)
class Table:
    """What the chain learns from, a row for each trial."""

    features: Array
    losses: Array  # a column for each link; NaN beyond where the trial stopped
    hints: Array  # a column for each outside guess at the loss, such as a warm start's


@dataclass(frozen=True)
class Settings:
    """The chain's hyperparameters."""

    scales: Array  # a length scale for each feature
    signal: Array  # for each link, the variance that the flags explain
    noise: Array  # and the variance that is each trial's own


class Link:
    """One link's regression: the rows that reached it, their trend terms, what is left over."""

    def __init__(self, table: Table, level: int) -> None:
        self.level = level
        self.rows: NDArray[np.intp] = np.flatnonzero(~np.isnan(table.losses[:, level]))
        self.block = np.ix_(self.rows, self.rows)
        losses = table.losses[self.rows]
        last = losses[:, level - 1] if level else np.zeros(len(losses))
        before = losses[:, max(level - 2, 0)]
        hint = _HINT_LATER if level else _HINT_FIRST
        priors = [_OFFSET, *[_HEIGHT, _SLOPE][:level], *[hint] * table.hints.shape[1]]
        self.prior_mean, deviation = np.array(priors).T
        self.prior_variance = deviation**2
        self._centre = np.zeros(len(priors))
        terms = self.terms(last, before, table.hints[self.rows])
        if len(losses):
            self._centre[1:] = terms[:, 1:].mean(axis=0)
        self.basis = terms - self._centre
        self.residual = losses[:, level] - last - self.basis @ self.prior_mean
        self.trend_covariance = (self.basis * self.prior_variance) @ self.basis.T

    def terms(self, last: Array, before: Array, hints: Array) -> Array:
        terms = np.ones((len(last), len(self._centre)))
        if self.level > 0:
            terms[:, 1] = last
        if self.level > 1:
            terms[:, 2] = last - before
        terms[:, min(self.level, 2) + 1 :] = hints
        terms -= self._centre
        return terms

    def whitener(self, correlation: Array, signal: float, noise: float) -> Array:
        """The inverse of the covariance's Cholesky factor."""
        covariance = signal * correlation + self.trend_covariance
        if not len(covariance):
            return covariance
        covariance.flat[:: len(covariance) + 1] += noise
        factor, _ = lapack.dpotrf(covariance, lower=True, clean=True)
        inverse: Array = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        return inverse


@dataclass(frozen=True)
class Forecast:
    path: Array  # the expected loss at each link, a row for each point
    variance: Array  # of the last

    @property
    def mean(self) -> Array:
        return self.path[:, -1]


class Chain:
    """The posterior, given a table and settings."""

    def __init__(self, table: Table, settings: Settings) -> None:
        self.table, self.settings = table, settings
        self._points = table.features / settings.scales
        correlation = kernel.correlation(kernel.distances(self._points, self._points))
        self._links = []
        for level in range(table.losses.shape[1]):
            link = Link(table, level)
            whitener = link.whitener(
                correlation[link.block], settings.signal[level], settings.noise[level]
            )
            whitened = whitener @ link.residual
            loading = (whitener @ (link.basis * link.prior_variance)).T
            trend = link.prior_mean + loading @ whitened
            self._links.append(
                (link, whitener.T * settings.signal[level], whitened, loading, trend)
            )

    def forecast(
        self, features: Array, hints: Array, known: Array | None = None, noisy: bool = False
    ) -> Forecast:
        """Forecast curves that begin with the losses `known`; `noisy` adds each trial's luck."""
        near = kernel.correlation(kernel.distances(features / self.settings.scales, self._points))
        path = np.zeros((len(features), len(self._links)))
        start = 0 if known is None else len(known)
        path[:, :start] = known
        zero = np.zeros(len(features))
        variance = earlier = covariance = zero  # of the last loss, the one before, and the pair
        for link, projection, whitened, loading, trend in self._links[start:]:
            level = link.level
            last = path[:, level - 1] if level else zero
            terms = link.terms(last, path[:, max(level - 2, 0)], hints)
            reach = near[:, link.rows] @ projection + terms @ loading
            path[:, level] = last + terms @ link.prior_mean + reach @ whitened
            own = terms**2 @ link.prior_variance - np.einsum("ij,ij->i", reach, reach)
            own += self.settings.signal[level] + noisy * self.settings.noise[level]
            slope = trend[2] if level > 1 else 0.0
            gain = 1.0 + slope + (trend[1] if level else 0.0)
            carried = gain**2 * variance - 2 * gain * slope * covariance + slope**2 * earlier
            covariance, earlier = gain * variance - slope * covariance, variance
            variance = carried + np.maximum(own, 1e-10)
        return Forecast(path, variance)
