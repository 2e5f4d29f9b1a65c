"""How well the order of trials at a rung has predicted their later order, with no model."""

import numpy as np

from trialrun._gp.encoding import Array

_PRIOR_WEIGHT = 1.0  # of pairs that are assumed to have gone either way


def concordance(losses: Array, shares: Array, level: int) -> float:
    """From 1 if no trial has overtaken another after `level`, to -1 if all have.

    Two trials are compared at the last level that both reached. The pair counts for more the
    later that is, and the further apart they were there.
    """
    reached = np.count_nonzero(~np.isnan(losses), axis=1)
    losses, reached = losses[reached > level + 1], reached[reached > level + 1]
    first, second = np.triu_indices(len(losses), 1)
    last = np.minimum(reached[first], reached[second]) - 1
    late = (losses[first, last] - losses[second, last]) * shares[last] ** 2
    early = np.sign(losses[first, level] - losses[second, level])
    return float(late @ early / (np.abs(late).sum() + _PRIOR_WEIGHT))
