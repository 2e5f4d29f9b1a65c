"""What a script's `@hydra.main` function returned, as a trial's score.

A sweeper has no name for that value, so it may be another metric than the study's. It is the score
only where the trial has no curve of the objective.
"""

import math
from decimal import Decimal
from typing import Any

from trialrun._search.objective import Objective
from trialrun._study.scores.results import TrialResult


def returned_score(result: TrialResult, objective: Objective) -> Any:
    """In the form in which a trial's own function would return it, or `None`."""
    named = _numbers(result)
    if not named or all(each.values for each in _curves(result, objective)):
        return None
    if any(name.startswith("returned/") for name in named):
        keys = {name: f"returned/{name}" for name in objective.names}
        return {name: named[key] for name, key in keys.items() if key in named} or None
    values = list(named.values())
    return values if len(values) > 1 else values[0]


def returned_bests(result: TrialResult, objective: Objective) -> dict[str, str]:
    """The objectives whose curve's best value was returned, each with "min" or "max"."""
    returned = _numbers(result).values()
    bests = {}
    for goal, curve in zip(objective.each, _curves(result, objective), strict=True):
        if not curve.values or any(fold is not None for fold in curve.folds):
            continue
        best = min(curve.values, key=goal.loss)
        last = curve.values[-1]
        if any(_rounds_to(each, best) and not _rounds_to(each, last) for each in returned):
            bests[goal.name] = goal.direction[:3]
    return bests


def _numbers(result: TrialResult) -> dict[str, float]:
    return {name: float(value) for name, value in result.fields.get("returned") or ()}


def _curves(result: TrialResult, objective: Objective) -> list[TrialResult]:
    return [result, *(result.others[name] for name in objective.names[1:])]


def _rounds_to(value: float, logged: float) -> bool:
    """A printed value has lost digits, and its zeros at the end are not known."""
    if not math.isfinite(logged):
        return False
    decimals = max(-int(Decimal(repr(logged)).as_tuple().exponent), 2)
    return math.isclose(value, logged, rel_tol=1e-6, abs_tol=0.5 * 10**-decimals)
