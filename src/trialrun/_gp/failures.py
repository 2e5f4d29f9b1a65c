"""Where in the space trials fail or diverge."""

import numpy as np
from scipy.special import log_ndtr

from trialrun._gp.encoding import Array
from trialrun._gp.observations import Observations
from trialrun._gp.surrogate import Surrogate

_SLOPE = 3.0  # the prior on how the risk changes along a flag


class FailureModel:
    def __init__(self, model: Surrogate) -> None:
        self._features = model.features
        self.gp = None
        if model.observations.broken.any():
            self.gp = model.regress("failure", _labels, _SLOPE)

    def log_prob_feasible(self, units: Array) -> Array:
        """For each row, the logarithm of the probability that its trial does not fail."""
        if self.gp is None:
            return np.zeros(len(units))
        features = self._features(units)
        risk, variance = self.gp.forecast(features, _SLOPE * features, np.full(len(units), -1))
        logs: Array = log_ndtr(-risk / np.sqrt(variance))
        return logs


def _labels(observations: Observations) -> Array:
    return np.select([observations.running, observations.broken], [np.nan, 1.0], -1.0)
