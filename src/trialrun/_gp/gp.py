"""A Gaussian process over flags and training time.

A loss is the sum of a mean curve that all trials share, linear trends, a smooth function of flags
and time, a term of the trial's own, and noise. The smooth function may drift along a flag as
training goes on. A high learning rate's early loss then predicts a lower one's later loss, which is
how the model recognises slow starters.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack

from trialrun._gp import kernel
from trialrun._gp.encoding import Array

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class TrainingData:
    """The GP's training set. All but `log_progress` have a row for each point of a curve."""

    log_progress: Array  # the logarithm of the share of training done, at each level; the last is 0
    levels: Indices
    trials: Indices
    features: Array
    trends: Array  # each has a standard normal coefficient
    losses: Array

    @cached_property
    def mean_curve(self) -> Array:
        """The mean curve's covariance between levels: a constant, a slope and a smooth term."""
        slope = 0.3 * (self.log_progress - self.log_progress.mean())
        bend, _ = kernel.over_time(self.log_progress, 4.0)
        covariance: Array = 1.0 + np.outer(slope, slope) + 0.5 * bend
        return covariance

    @cached_property
    def shared(self) -> Array:
        """The part of the covariance between rows that no hyperparameter changes."""
        return self.spread(self.mean_curve) + self.trends @ self.trends.T

    @cached_property
    def same_trial(self) -> Array:
        same: Array = (self.trials[:, None] == self.trials).astype(float)
        return same

    def spread(self, by_level: Array) -> Array:
        return by_level[self.levels][:, self.levels]


@dataclass(frozen=True)
class KernelParams:
    """The hyperparameters."""

    scales: Array  # a length scale for each feature
    drifts: Array  # how far the smooth function moves along each feature in a unit of time
    signal: float  # its variance at the end of training
    growth: float  # of the logarithm of its size, in a unit of time
    time_lengthscale: float
    trial_variance: float  # of a trial's own term, at the end of training
    noise: float

    def place(self, data: TrainingData) -> Array:
        return (data.features + np.outer(data.log_progress[data.levels], self.drifts)) / self.scales

    def in_time(self, log_progress: Array) -> tuple[Array, Array]:
        """The smooth function's covariance between levels, and its gradient by log lengthscale."""
        size = np.exp(self.growth * (log_progress[:, None] + log_progress))
        correlation, derivative = kernel.over_time(log_progress, self.time_lengthscale)
        return size * correlation, size * derivative

    def unexplained(self, log_progress: Array) -> Array:
        """The share of a final loss's variance that a reading at each level leaves open."""
        path = np.outer(log_progress, self.drifts / self.scales)
        near = self.signal * kernel.over_flags(path, path)[0] + self.trial_variance
        covariance = near * self.in_time(log_progress)[0] + self.noise * np.eye(len(path))
        left: Array = 1 - covariance[-1] ** 2 / (covariance.diagonal() * covariance[-1, -1])
        return left

    def inv_cholesky(self, data: TrainingData, varying: Array) -> Array:
        """The inverse of the whole covariance's Cholesky factor."""
        covariance = varying + data.shared
        covariance.flat[:: len(covariance) + 1] += self.noise
        factor, _ = lapack.dpotrf(covariance.T, lower=True, clean=True, overwrite_a=True)
        inverse: Array = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
        return inverse


class GaussianProcess:
    """The posterior, given training data of at least one row."""

    def __init__(self, data: TrainingData, params: KernelParams) -> None:
        self.data, self.params = data, params
        self._points = params.place(data)
        self._in_time, _ = params.in_time(data.log_progress)
        near, _ = kernel.over_flags(self._points, self._points)
        near = params.signal * near + params.trial_variance * data.same_trial
        self._inv_cholesky = params.inv_cholesky(data, near * data.spread(self._in_time))
        self._whitened = self._inv_cholesky @ data.losses

    def forecast(
        self, features: Array, trends: Array, trials: Indices | None = None
    ) -> tuple[Array, Array]:
        """The mean and variance of the loss at the end of training.

        With `trials` it is the loss of those particular trials, with their own term and noise.
        """
        data, params = self.data, self.params
        covariance, _ = kernel.over_flags(features / params.scales, self._points)
        covariance *= params.signal
        variance = params.signal + data.mean_curve[-1, -1] + (trends**2).sum(axis=1)
        if trials is not None:
            covariance += params.trial_variance * (trials[:, None] == data.trials)
            variance += params.trial_variance + params.noise
        covariance *= self._in_time[-1, data.levels]
        covariance += data.mean_curve[-1, data.levels]
        covariance += trends @ data.trends.T
        reach = self._whiten(covariance)
        variance -= np.einsum("ij,ij->j", reach, reach)
        return self._whitened @ reach, np.maximum(variance, 1e-10)

    def forecast_curve(self, curve: TrainingData) -> tuple[float, float]:
        """The mean and variance of the last point of one trial's `curve`, given its others."""
        data, params = self.data, self.params
        points = params.place(curve)

        def covariance(other: TrainingData, other_points: Array) -> Array:
            near = params.signal * kernel.over_flags(points, other_points)[0]
            near += params.trial_variance * (curve.trials[:, None] == other.trials)
            levels = np.ix_(curve.levels, other.levels)
            shared = data.mean_curve[levels] + curve.trends @ other.trends.T
            whole: Array = near * self._in_time[levels] + shared
            return whole

        reach = self._whiten(covariance(data, self._points))
        mean = self._whitened @ reach
        joint = covariance(curve, points) + params.noise * np.eye(len(points)) - reach.T @ reach
        weights = np.linalg.solve(joint[:-1, :-1], joint[-1, :-1])
        end = mean[-1] + weights @ (curve.losses - mean)[:-1]
        return float(end), max(float(joint[-1, -1] - weights @ joint[-1, :-1]), 1e-10)

    def held_out_errors(self) -> Array:
        """For each row, its loss less what is forecast for it without any row of its trial."""
        precision = self._inv_cholesky.T @ self._inv_cholesky
        errors = np.linalg.solve(precision * self.data.same_trial, precision @ self.data.losses)
        return np.asarray(errors, dtype=float)

    def _whiten(self, covariance: Array) -> Array:
        reach: Array = blas.dtrmm(1.0, self._inv_cholesky, covariance.T, lower=1, overwrite_b=1)
        return reach
