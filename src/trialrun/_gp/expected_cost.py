"""What a trial is expected to cost, given that it can be stopped once its curve disappoints."""

import numpy as np

from trialrun._gp.acquisition import log_expected_improvement
from trialrun._gp.encoding import Array

LEADS = np.linspace(-4.0, 2.0, 13)  # a forecast's lead over the best, in standard deviations
_NEWS = np.linspace(6.0, -4.0, 31)  # what a rung may show, in standard deviations, best first
_WEIGHTS = np.exp(-0.5 * _NEWS**2) / np.exp(-0.5 * _NEWS**2).sum()


def expected_cost(leads: Array, shares: Array, explained: Array, overhead: float) -> Array:
    """For each of `leads`, the training that it takes to gain a trial's expected improvement.

    The rungs ahead lie `shares` of a training from now, and the last is the end. Each explains a
    part of the forecast's variance. The trial is run to the rung, and on to the end only if the
    news there is good enough. The rung and the cutoff are those that gain most for their cost.
    """
    whole = overhead + shares[-1]
    if len(shares) == 1:
        return np.full(len(leads), whole)
    known = np.clip(explained[:-1, None], 0.0, 0.99)
    moved = leads[:, None, None] + np.sqrt(known) * _NEWS
    gains = np.cumsum(_WEIGHTS * np.exp(log_expected_improvement(moved, 1 - known)), axis=2)
    costs = overhead + shares[:-1, None] + np.cumsum(_WEIGHTS) * (shares[-1] - shares[:-1, None])
    least: Array = 1 / (gains / gains[:, :, -1:] / costs).max(axis=(1, 2))
    return least
