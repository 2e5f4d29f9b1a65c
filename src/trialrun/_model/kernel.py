"""The Matérn 5/2 correlation between points whose features are divided by their length scales."""

from __future__ import annotations

import numpy as np

from trialrun._model.encoding import Array


def distances(a: Array, b: Array) -> Array:
    """Euclidean distances, times the square root of five that the formulas below want."""
    squares = a @ (-10.0 * b.T)
    squares += 5.0 * (a * a).sum(axis=1)[:, None]
    squares += 5.0 * (b * b).sum(axis=1)
    result: Array = np.sqrt(np.maximum(squares, 0.0, out=squares), out=squares)
    return result


def correlation(distance: Array) -> Array:
    result: Array = (1.0 + distance * (1.0 + distance / 3.0)) * np.exp(-distance)
    return result


def scale_gradient(points: Array, distance: Array, weights: Array) -> Array:
    """The gradient of `sum(weights * correlation)` by each feature's log length scale."""
    slopes = weights * (5.0 / 3.0) * (1.0 + distance) * np.exp(-distance)
    result: Array = 2.0 * (slopes.sum(axis=1) @ points**2 - (points * (slopes @ points)).sum(0))
    return result
