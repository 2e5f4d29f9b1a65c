"""Which flags decide the score, and which decide failure, where the trials are enough to tell."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from trialrun._gp.encoding import Array, Encoding, Mask
from trialrun._gp.failures import FailureModel
from trialrun._gp.feasibility import FeasibilityModel
from trialrun._gp.gp import GaussianProcess
from trialrun._gp.objective_views import has_front, views_of
from trialrun._gp.rungs import build_rungs
from trialrun._gp.surrogate import Surrogate
from trialrun._gp.warp import Warp
from trialrun._search.best_trials import has_score
from trialrun._search.search import Search, Trial
from trialrun._status import Status

_DRAWS = 1024
_MOST_JUDGED = 100  # trials that the model of the requirement uses
_LEAST = 10  # trials with a loss
_LEAST_OF_EACH = 3  # trials that failed, and that did not
_MOST_UNKNOWN = 0.2  # the share of the variance over the space of which the model is unsure
_LEAST_EXPLAINED = 0.7  # the share of the variance that held-out forecasts must explain
_LEAST_EXPLAINED_FAILURE = 0.3
_OUTLIER = 3.0  # a loss counts as at most so many times as far from the best as nine in ten are


class Importance(NamedTuple):
    """Each searched flag's share of an effect, largest first; `{}` where it is not known."""

    score: dict[str, float]
    failure: dict[str, float]


def importances(search: Search) -> list[Importance]:
    """For each objective."""
    if not has_front(search):
        return [importance(search)]
    judged = [trial for trial in search.trials if trial.excesses]
    # A trial that was pruned for breaking the requirement did not fail.
    kept = [
        trial
        for trial in search.trials
        if trial.status != Status.PRUNED or not any(excess > 0 for excess in trial.excesses)
    ]
    judged = judged[:: len(judged) // _MOST_JUDGED + 1]
    found = []
    for view in views_of(search):
        own = replace(view.search, trials=view.each_of(kept), cache={})
        found.append(importance(own, judged))
    return found


def importance(search: Search, judged: Sequence[Trial] = ()) -> Importance:
    """The flags' total Sobol indices in a model of the score itself, and in one of failure.

    The score's are taken over the part of the space in which trials do not fail, and in which the
    requirement holds, as the `judged` trials show.
    """
    if not any(map(has_score, search.trials)) or search.size == 1:
        return Importance({}, {})
    rungs = build_rungs(search, search.trials)
    model = Surrogate(search, search.trials, rungs, "importance", _linear_warp)
    failures = FailureModel(model)
    requirement = FeasibilityModel(model, judged) if judged else None

    def feasible(units: Array) -> Array:
        return np.exp(failures.log_prob_feasible(units))

    def counts(units: Array) -> Mask:
        is_counted = feasible(units) > 0.5
        if requirement is not None:
            is_counted &= np.exp(requirement.log_prob(units)) > 0.5
        return is_counted

    def score(units: Array) -> Array:
        return np.where(counts(units), model.forecast(units)[0], np.nan)

    broken = model.observations.broken
    knows_failure = (
        failures.gp is not None
        and min(broken.sum(), (~broken).sum()) >= _LEAST_OF_EACH
        and _explained(failures.gp, failures.gp.data.losses) >= _LEAST_EXPLAINED_FAILURE
    )
    data = model.gp.data
    knows_score = (
        len(set(data.trials)) >= _LEAST
        and _explained(model.gp, model.losses[data.trials, data.levels]) >= _LEAST_EXPLAINED
        and _unknown(model, counts) <= _MOST_UNKNOWN
    )
    found = Importance({}, {})
    if knows_score:
        found.score.update(_shares(score, model.encoding))
    if knows_failure:
        found.failure.update(_shares(feasible, model.encoding))
    return found


def _linear_warp(losses: Array) -> Warp:
    """Standardises losses, and caps the few that are far worse than the rest."""
    seen = losses[~np.isnan(losses)] / 4  # quartered, so that nothing overflows
    if not len(seen) or seen.min() == seen.max():
        return lambda losses: 0 * losses
    least = seen.min()
    usual = np.quantile(seen[seen > least] - least, 0.9, method="lower")

    def capped(losses: Array) -> Array:
        shares: Array = np.minimum((losses / 4 - least) / _OUTLIER, usual) / usual
        return shares

    mean, deviation = np.nanmean(capped(losses)), np.nanstd(capped(losses))
    return lambda losses: (capped(losses) - mean) / deviation


def _explained(gp: GaussianProcess, values: Array) -> float:
    """The share of the variance of `values` within levels that held-out forecasts explain."""
    levels = gp.data.levels
    counts = np.bincount(levels)[levels]
    shared = counts > 1
    # The errors of the simplest forecast: the mean of the level's other values.
    plain = (values * counts - np.bincount(levels, values)[levels])[shared] / (counts[shared] - 1)
    errors = gp.held_out_errors()[shared]
    if plain @ plain > 1e-12:
        return float(1 - errors @ errors / (plain @ plain))
    return 0.0


def _unknown(model: Surrogate, counts: Callable[[Array], Mask]) -> float:
    """The share of the score's variance over the space that the model is unsure of."""
    encoding = model.encoding
    units = encoding.snap(np.random.default_rng(0).random((_DRAWS, len(encoding.names))))
    mean, variance = model.forecast(units[counts(units)])
    if not len(mean):
        return 1.0
    return float(variance.mean() / (variance.mean() + mean.var()))


def _shares(function: Callable[[Array], Array], encoding: Encoding) -> dict[str, float]:
    """A flag's effect is how much `function` changes when that flag alone is drawn again."""
    rng = np.random.default_rng(0)
    shape = _DRAWS, len(encoding.names)
    first = encoding.snap(rng.random(shape))
    second = encoding.snap(rng.random(shape))
    base = function(first)
    effects = {}
    for column, name in enumerate(encoding.names):
        if encoding.domains[column].size > 1:
            changed = first.copy()
            changed[:, column] = second[:, column]
            squares = (function(changed) - base) ** 2
            effects[name] = float(np.nansum(squares) / max(np.sum(~np.isnan(squares)), 1))
    total = sum(effects.values())
    if not total > 1e-12:
        return {}
    return {name: effects[name] / total for name in sorted(effects, key=lambda n: -effects[n])}
