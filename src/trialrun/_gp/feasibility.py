"""Where in the space a requirement holds: a Gaussian process for the excess of each clause."""

from collections.abc import Sequence

import numpy as np
from scipy.special import log_ndtr

from trialrun._gp.encoding import Array
from trialrun._gp.fit import fit
from trialrun._gp.gp import GaussianProcess, TrainingData
from trialrun._gp.shifted_log import ShiftedLog, best_margin
from trialrun._gp.surrogate import Surrogate
from trialrun._search.search import Trial

_SLOPE = 2.0  # the prior on how a standardised excess changes along a flag
_MOST_CLAUSES = 12


class FeasibilityModel:
    def __init__(self, model: Surrogate, trials: Sequence[Trial]) -> None:
        self._features = model.features
        self._clauses: list[tuple[GaussianProcess, float]] = []
        features = model.features(np.array([model.encoding.units(t.flags) for t in trials]))
        clauses = max(len(trial.excesses) for trial in trials)
        for clause in range(min(clauses, _MOST_CLAUSES)):
            excesses = np.array([_excess(trial, clause) for trial in trials])
            rows = np.flatnonzero(np.isfinite(excesses))
            if not len(rows):
                continue
            known, values = features[rows], excesses[rows]
            warp = ShiftedLog.fitted(np.append(values, 0.0), best_margin(known, values))
            levels = np.zeros_like(rows)
            data = TrainingData(np.zeros(1), levels, rows, known, _SLOPE * known, warp(values))
            # If every excess is 0, the edge lies just above it, so that the clause holds there.
            limit = 0.0 if values.any() else warp.margin
            edge = float(warp(np.array([limit]))[0])
            self._clauses.append((GaussianProcess(data, fit(data, model.encoding)), edge))

    def log_prob(self, units: Array) -> Array:
        """For each row, the logarithm of the probability that it meets the requirement."""
        features = self._features(units)
        logs = np.zeros(len(units))
        for gp, edge in self._clauses:
            mean, variance = gp.forecast(features, _SLOPE * features, np.full(len(units), -1))
            logs += log_ndtr((edge - mean) / np.sqrt(variance))
        return logs


def _excess(trial: Trial, clause: int) -> float:
    if clause < len(trial.excesses):
        return trial.excesses[clause]
    return np.nan
