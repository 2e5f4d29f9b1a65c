"""The GP's prior mean: a few trends, whose coefficients are inferred from the trials."""

import math

import numpy as np

from trialrun._gp.encoding import Array, Encoding
from trialrun._search.domains import Domain, Range

# Priors on the coefficients, as (mean, standard deviation).
_BOWL = (1.0, 1.2)
_SLOPE = (0.0, 0.55)
_HINT = (0.3, 0.4)  # low, as related tasks seldom agree on which good point is the best
_INTERACTION = 4.0  # a standard deviation, which the pairs of a choice and a wide range share


class MeanFunction:
    """A quadratic over wide log ranges, a slope along each feature, and a warm start's forecast.

    A range of several decades is given by someone who does not know the right order of magnitude,
    so its ends tend to be bad. A narrow range is often best at an end. Each choice has its own
    slope along a wide range, which moves the quadratic's lowest point: an optimiser has its own
    best learning rate.
    """

    def __init__(self, encoding: Encoding) -> None:
        self._widths = np.array([_width(encoding.domains[c]) for c in encoding.ordinal])
        self._wide = np.flatnonzero(self._widths)
        self._interaction = 0.0, _INTERACTION / max(len(self._wide) * len(encoding.nominal), 2)

    def __call__(self, features: Array, hints: Array) -> tuple[Array, Array]:
        """The expected loss, and the terms with standard normal coefficients."""
        ordinals = len(self._widths)
        bowl = (features[:, :ordinals] ** 2 - 1 / 12) @ self._widths
        pairs = [features[:, ordinals:] * features[:, column, None] for column in self._wide]
        terms = np.column_stack([bowl, features, hints, *pairs])
        priors = [_BOWL, *[_SLOPE] * features.shape[1], *[_HINT] * hints.shape[1]]
        priors += [self._interaction] * (terms.shape[1] - len(priors))
        means, deviations = np.array(priors).T
        return terms @ means, terms * deviations


def _width(domain: Domain) -> float:
    if not isinstance(domain, Range) or domain.sampling != "log":
        return 0.0
    return min(max(math.log10(domain.high) - math.log10(domain.low) - 1, 0.0), 1.5)
