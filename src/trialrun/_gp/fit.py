"""The MAP estimate of the Gaussian process's hyperparameters.

They are optimised as z-scores under their priors, which keeps the problem well scaled.
"""

import numpy as np
from scipy.optimize import minimize

from trialrun._gp import kernel
from trialrun._gp.encoding import Array, Encoding
from trialrun._gp.gp import KernelParams, TrainingData

# Priors, as (median, standard deviation of the logarithm). Losses have unit spread.
_PRIORS = {
    "scale": (0.45, 0.4),  # common to all flags, and times the square root of their number
    "signal": (0.7, 1.0),
    "growth": (1.2, 0.2),  # as a factor
    "time_lengthscale": (3.5, 0.5),
    "trial_variance": (0.02, 1.5),
    "noise": (0.004, 1.5),
}
_SCALE_SPREAD = 1.0  # of one flag's log length scale about the common one
_DRIFT_SPREAD = 0.1
_REACH = 4.0  # bounds the scores, which also keeps the noise high enough for a Cholesky factor


class NegativeLogPosterior:
    """Minus the log posterior of the scores, with its gradient."""

    def __init__(self, data: TrainingData, encoding: Encoding) -> None:
        self._data, self._owners = data, encoding.owners
        self._flags, self._ordinals = len(encoding.names), len(encoding.ordinal)
        medians, spreads = np.array(list(_PRIORS.values())).T
        own = [_SCALE_SPREAD] * self._flags + [_DRIFT_SPREAD] * self._ordinals
        self.spreads = np.concatenate([spreads, own])
        self._centres = np.concatenate([np.log(medians), np.zeros(len(own))])
        self._at_level = np.eye(len(data.log_progress))[data.levels]

    def params(self, scores: Array) -> KernelParams:
        values = self._centres + self.spreads * scores
        scale, signal, growth, time_lengthscale, own, noise = np.exp(values[: len(_PRIORS)])
        by_flag = values[len(_PRIORS) :]
        scales = scale * np.sqrt(self._flags) * np.exp(by_flag[self._owners])
        drifts = np.zeros(len(scales))  # categories have no direction to drift in
        drifts[: self._ordinals] = by_flag[self._flags :]
        return KernelParams(scales, drifts, signal, np.log(growth), time_lengthscale, own, noise)

    def __call__(self, scores: Array) -> tuple[float, Array]:
        data, params = self._data, self.params(scores)
        points = params.place(data)
        near, factor = kernel.over_flags(points, points)
        in_time, by_lengthscale = params.in_time(data.log_progress)
        between_rows = data.spread(in_time)
        by_flags = params.signal * near + params.trial_variance * data.same_trial
        varying = by_flags * between_rows
        inv_cholesky = params.inv_cholesky(data, varying)
        whitened = inv_cholesky @ data.losses
        value = (scores @ scores + whitened @ whitened) / 2 - np.log(inv_cholesky.diagonal()).sum()

        solved = inv_cholesky.T @ whitened
        by_covariance = (inv_cholesky.T @ inv_cholesky - np.outer(solved, solved)) / 2
        by_time = self._at_level.T @ (by_covariance * by_flags) @ self._at_level
        weighted = by_covariance * between_rows
        pull = weighted * factor
        by_point = 10 / 3 * params.signal * (pull @ points - pull.sum(axis=1)[:, None] * points)
        by_scale = np.bincount(self._owners, -(by_point * points).sum(axis=0), self._flags)
        by_drift = data.log_progress[data.levels] @ by_point / params.scales
        common = [
            by_scale.sum(),
            params.signal * np.vdot(weighted, near),
            2 * (by_time * in_time).sum(axis=1) @ data.log_progress,
            np.vdot(by_time, by_lengthscale),
            params.trial_variance * np.vdot(weighted, data.same_trial),
            params.noise * by_covariance.trace(),
        ]
        gradient = np.concatenate([common, by_scale, by_drift[: self._ordinals]])
        return float(value), scores + self.spreads * gradient


def fit(data: TrainingData, encoding: Encoding) -> KernelParams:
    """Fit from the priors' medians, never an earlier fit, so a resumed search is reproducible."""
    objective = NegativeLogPosterior(data, encoding)
    scores = np.zeros(len(objective.spreads))
    if len(data.losses):
        bounds = [(-_REACH, _REACH)] * len(scores)
        options = {"maxiter": 20, "ftol": 2e-3}
        found = minimize(
            objective, scores, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        scores = found.x
    return objective.params(scores)
