"""Losses on a scale that a Gaussian process can model, whatever their units."""

from __future__ import annotations

import numpy as np

from trialrun._model.encoding import Array

_QUANTILE = 0.25
_FACTOR = 1.0
_MIX = 0.0
_GROW = 1.0
_KEEP = 0.0


def warp(losses: Array) -> Array:
    """The standardised logarithm of each loss's distance from a floor just below the best.

    It stretches the differences among good trials, tames diverged ones, and makes the usual
    learning curve nearly straight. Shifting or scaling the losses changes nothing.
    """
    seen = ~np.isnan(losses)
    if not seen.any():
        return losses
    gaps = losses / 2 - losses[seen].min() / 2  # halved, so that no difference overflows
    if not (gaps > 0).any():
        return gaps
    reached = seen.any(axis=1)
    latest = gaps[reached, seen[reached].sum(axis=1) - 1]
    behind = latest[latest > 0] if (latest > 0).any() else gaps[gaps > 0]
    margin = _FACTOR * np.quantile(behind, _QUANTILE)
    own = np.array([np.median(c[c > 0]) if (c > 0).any() else margin for c in gaps.T])
    margins = margin ** (1 - _MIX) * (_FACTOR * own) ** _MIX * _GROW ** np.linspace(0, 1, len(own))[::-1]
    logs = np.log(gaps + margins) - np.log(margins) + _KEEP * np.log(margins / margin)
    logs = np.minimum(logs, np.quantile(logs[seen], 0.75) + 3.0)
    # Rounded, so that the last bits of a shifted or scaled loss cannot steer the search.
    warped: Array = np.round((logs - logs[seen].mean()) / logs[seen].std(), 5)
    return warped


def align(scores: Array, ends: Array) -> Array:
    """Returned scores, moved onto the scale of their curves' ends (NaN for no curve)."""
    both = np.isfinite(ends) & np.isfinite(scores)
    if not both.any() or np.array_equal(scores[both], ends[both]):
        return scores
    (low, middle, high), (end_low, end_middle, end_high) = (
        np.quantile(each[both], (0.25, 0.5, 0.75)) for each in (scores, ends)
    )
    stretch = (end_high - end_low) / (high - low) if high > low and end_high > end_low else 1.0
    aligned: Array = end_middle + (scores - middle) * stretch
    return aligned
