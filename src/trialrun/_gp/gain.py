"""Expected improvement for each unit of cost, which ranks new points and running trials alike."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from trialrun._gp.acquisition import log_expected_improvement
from trialrun._gp.costs import CostModel, TimeLimit
from trialrun._gp.encoding import Array
from trialrun._gp.expected_cost import LEADS, expected_cost
from trialrun._gp.failures import FailureModel
from trialrun._gp.initial_design import boldness, maturity
from trialrun._gp.optimize_acqf import optimize_acqf
from trialrun._gp.rungs import Rungs
from trialrun._gp.surrogate import Surrogate, encoding_of
from trialrun._search.cache import cached, running_trials
from trialrun._search.search import Search, Trial
from trialrun._status import Status

T = TypeVar("T")

# The GP is overconfident, so expected improvement multiplies its variance: by the first factor at
# the start, and by the second in a mature search, where a bad trial costs only a few steps.
_INFLATION = (1.5, 3.0)
# A trial has a price besides its training, in trainings, as the budget may be a number of trials.
# It falls from the first value to the second as the search matures.
PRICE = (1.0, 0.01)
_COSTED_PRICE = 0.25  # a factor on that, where the study measures cost
FEASIBILITY_EXPONENT = 8.0  # on the probability of not failing
TOO_LONG = 1e12  # the penalty on a trial that cannot end in time
_WORKERS_PER_USE = 8  # a model is used once more for each so many running trials


class Gain:
    """A gain is the logarithm of an expected improvement for each usual training's cost."""

    def __init__(self, search: Search, model: Surrogate) -> None:
        self._search, self.model = search, model
        self._failures = FailureModel(model)
        self.costs = CostModel(model, "cost")
        self.ends_in_time = TimeLimit(search, model).allows
        self._unexplained = model.gp.params.unexplained(np.log(model.shares))
        first = _first_stop(model)
        #: How freely to explore, from 0 to 1. It is 0 until a trial has been pruned.
        self.boldness = 0.0
        if first < len(model.shares) - 1:
            self.boldness = boldness(search)
        #: The share of a final loss's variance that the first rung explains.
        self.foresight = float(1 - self._unexplained[0])
        self._inflation = float(np.interp(self.boldness, (0, 1), _INFLATION))
        self._overhead = float(np.interp(maturity(search), (0, 1), PRICE))
        if self.costs.is_known:
            self._overhead *= _COSTED_PRICE
        self._overhead += self.costs.startup / self.costs.usual
        explained = 1 - self._unexplained[first:]
        self._shares = expected_cost(LEADS, model.shares[first:], explained, self._overhead)

    def acquisition(self, units: Array) -> Array:
        """The gain of a new trial at each row."""
        forecast, bar = self.model.with_pending
        mean, variance = forecast(units)
        return self._of_new(units, bar - mean, variance)

    def of_running(self, units: Array, mean: float, variance: float, level: int) -> float:
        """The gain of the rest of a trial that has this forecast at the rung `level`."""
        shares, unexplained = self.model.shares, self._unexplained
        lead = np.array([self.model.incumbent - mean])
        variance *= self._inflation
        leads = np.clip(lead / math.sqrt(variance), LEADS[0], LEADS[-1])
        explained = 1 - unexplained[level + 1 :] / unexplained[level]
        share = expected_cost(leads, shares[level + 1 :] - shares[level], explained, 0.0)
        improvement = log_expected_improvement(lead, np.array([variance]))
        return float((improvement - np.log(share * self._relative_cost(units)))[0])

    @cached_property
    def of_best_new(self) -> float:
        """The gain of about the best trial that could start instead of a running one."""
        model = self.model

        def acqf(units: Array) -> Array:
            mean, variance = model.forecast(units, np.full(len(units), -1))
            return self._of_new(units, model.incumbent - mean, variance)

        tried = model.observations.units
        starts = tried[np.argsort(-acqf(tried), kind="stable")[:4]]
        rng = np.random.default_rng(len(tried))
        rows = optimize_acqf(acqf, model.encoding, starts, rng, rounds=0)
        allowed = (row for row in rows if self._search.constraint(model.encoding.point(row)))
        return float(acqf(next(allowed, rows[-1])[None])[0])

    def _of_new(self, units: Array, lead: Array, variance: Array) -> Array:
        variance = variance * self._inflation
        share = np.interp(lead / np.sqrt(variance), LEADS, self._shares) - self._overhead
        gain = log_expected_improvement(lead, variance)
        gain += FEASIBILITY_EXPONENT * self._failures.log_prob_feasible(units)
        gain -= np.log(self._overhead + share * self._relative_cost(units))
        return gain - TOO_LONG * ~self.ends_in_time(units)

    def _relative_cost(self, units: Array) -> Array:
        return self.costs.training(units) / self.costs.usual


def gain_of(search: Search, rungs: Rungs, judged: Trial | None = None) -> Gain:
    def build(trials: list[Trial]) -> Gain:
        return Gain(search, Surrogate(search, trials, rungs))

    return reused(search, rungs, build, judged)


def reused(
    search: Search, key: object, build: Callable[[list[Trial]], T], judged: Trial | None
) -> T:
    """What `build` makes of the trials so far, kept for as long as it serves and `key` is equal.

    The trial that is `judged` is left out if it runs alone, so one model serves its proposal and
    all of its rungs. With many workers a model serves several calls, as each adds little to it.
    """
    running = running_trials(search)

    def uses() -> Iterator[T]:
        while True:
            count = 1 + len(running_trials(search)) // _WORKERS_PER_USE
            yield from [build(search.trials)] * count

    if any(trial is not judged for trial in running):
        inputs = key, encoding_of(search), len(running) > _WORKERS_PER_USE
        return next(cached(search, "shared gain", inputs, uses))
    finished = [trial for trial in search.trials if trial not in running]
    known = finished, key, encoding_of(search), list(search.prior)
    return cached(search, "gain", known, lambda: build(finished))


def _first_stop(model: Surrogate) -> int:
    """The earliest level at which a trial has been pruned; the end if none has."""
    pruned = [trial.status == Status.PRUNED for trial in model.observations.trials]
    reached = np.count_nonzero(~np.isnan(model.losses[np.array(pruned)]), axis=1)
    return int(reached[reached > 0].min(initial=len(model.shares))) - 1
