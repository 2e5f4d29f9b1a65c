"""Losses on a scale that a Gaussian process can model, whatever their units."""

from collections.abc import Callable

import numpy as np

from trialrun._gp.encoding import Array

_MARGIN = 0.12  # the floor is as far below the best as this quantile of trials is above it
_CAP = 3.0  # on a logarithm's excess over the upper quartile

Warp = Callable[[Array], Array]


def log_warp(losses: Array) -> Warp:
    """The standardised logarithm of a loss's distance from a floor just below the best `losses`.

    It widens the differences among good trials, compresses diverged ones, and makes the usual
    learning curve nearly straight. Shifting or scaling the losses changes nothing.
    """
    seen = ~np.isnan(losses)
    least = 0.0
    if seen.any():
        least = losses[seen].min() / 4  # quartered, so that nothing overflows
    gaps = losses / 4 - least
    if not (gaps > 0).any():
        return lambda losses: np.sign(losses / 4 - least)
    reached = seen.any(axis=1)
    latest = gaps[reached, seen[reached].sum(axis=1) - 1]
    behind = latest[latest > 0]
    if not len(behind):
        behind = gaps[gaps > 0]
    margin = np.sort(behind)[round(_MARGIN * (len(behind) - 1))]

    def logs_of(gaps: Array) -> Array:
        # A loss that comes later may lie below the floor, so those below the best are mirrored.
        logs: Array = np.sign(gaps) * (np.log(np.abs(gaps) + margin) - np.log(margin))
        return logs

    logs = np.sort(logs_of(gaps[seen]))
    cap = logs[len(logs) * 3 // 4] + _CAP
    mean, deviation = np.minimum(logs, cap).mean(), np.minimum(logs, cap).std()

    def warp(losses: Array) -> Array:
        # Rounded, so that the last bits of a shifted or scaled loss cannot steer the search.
        capped = np.minimum(logs_of(losses / 4 - least), cap)
        warped: Array = np.round((capped - mean) / deviation, 5)
        return warped

    return warp


def align(scores: Array, ends: Array) -> Array:
    """Returned scores, moved onto the scale of their curves' ends (NaN for no curve)."""
    both = np.isfinite(ends) & np.isfinite(scores)
    if not both.any() or np.array_equal(scores[both], ends[both]):
        return scores
    quartiles = 0.25, 0.5, 0.75
    low, middle, high = np.quantile(scores[both], quartiles)
    end_low, end_middle, end_high = np.quantile(ends[both], quartiles)
    stretch = 1.0
    if high > low and end_high > end_low:
        stretch = (end_high - end_low) / (high - low)
    aligned: Array = end_middle + (scores - middle) * stretch
    return aligned
