"""Expected hypervolume improvement, times the chance of meeting the requirement, for its cost.

With one objective and a requirement, the hypervolume is the distance from the best score.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.spatial.distance import cdist

from trialrun._gp.costs import CostModel, TimeLimit
from trialrun._gp.encoding import Array
from trialrun._gp.front_model import FrontModel
from trialrun._gp.gain import FEASIBILITY_EXPONENT, PRICE, TOO_LONG, reused
from trialrun._gp.initial_design import maturity
from trialrun._gp.optimize_acqf import optimize_acqf
from trialrun._search.search import Search, Trial
from trialrun._status import Status

_NEAR = 0.01  # of each range
_RADIUS = 0.3  # of each range, around each trial
_STARTS = 12
_ROUNDS = 5
_LEAST_SHARE = 0.5  # of the best new trial's gain, that a running trial must have


class FrontGain:
    def __init__(self, search: Search, trials: list[Trial]) -> None:
        self.front = FrontModel(search, trials)
        self.model = self.front.model
        self.costs = CostModel(self.model, "cost")
        self.ends_in_time = TimeLimit(search, self.model).allows
        self._price = float(np.interp(maturity(search), (0, 1), PRICE))
        self._tried = self.front.units(self.front.trials)
        self._startup = self.costs.startup / self.costs.usual

    def acquisition(self, units: Array) -> Array:
        front = self.front
        gain = front.feasibility.log_prob(units)
        if len(front.front):  # until then, any trial that meets the requirement is a gain
            prospect = front.prospect(front.forecasts(units), front.region_with_pending)
            gain += np.log(prospect.improvement + 1e-300)
        gain += FEASIBILITY_EXPONENT * front.failures.log_prob_feasible(units)
        gain -= np.log(self._price + self._startup + self._relative_cost(units))
        return gain - self._distrust(units) - TOO_LONG * ~self.ends_in_time(units)

    def ranked(self, rng: Generator, rounds: int = _ROUNDS) -> Array:
        """Rows to try, best first. Those beside a trial that did not complete come last."""
        front, features = self.front, self.model.features
        starts = front.units(front.leaders[: max(len(front.front), _STARTS)] or front.trials)
        rows = optimize_acqf(self.acquisition, self.model.encoding, starts, rng, rounds)
        others = [t for t in (*front.trials, *front.running) if t.status != Status.COMPLETED]
        near = cdist(features(rows), features(front.units(others)), "chebyshev") < _NEAR
        return rows[np.argsort(near.any(axis=1), kind="stable")]

    def judge(self, trial: Trial, done: float) -> tuple[float, bool]:
        """A running trial's chance of joining the front, and whether its rest beats a new trial.

        A clause of the requirement that is not known yet is taken to hold: its model knows no more
        than when the trial was proposed, and only trials that end can correct it.
        """
        front = self.front
        if not len(front.front):
            return 1.0, True
        forecasts = front.forecast_trial(trial)
        cost = self._relative_cost(front.units([trial]))[0]
        prospect = front.prospect(forecasts, front.region)
        chance, improvement = prospect.chance[0], prospect.improvement[0]
        gain = improvement / (max(1 - done, 0.01) * cost)
        return float(chance), bool(gain >= _LEAST_SHARE * self._of_best_new or front.leads(trial))

    @cached_property
    def _of_best_new(self) -> float:
        rows = self.ranked(np.random.default_rng(len(self.front.trials)), rounds=0)
        return float(np.exp(self.acquisition(rows[:1]))[0])

    def _distrust(self, units: Array) -> Array:
        """A penalty far from every trial, where high variance would draw the search to corners."""
        ordinal = len(self.model.encoding.ordinal)
        if not ordinal:
            return np.zeros(len(units))
        tried = self.model.features(self._tried)[:, :ordinal]
        far = cdist(self.model.features(units)[:, :ordinal], tried, "chebyshev").min(axis=1)
        return np.asarray((np.maximum(far - _RADIUS, 0) / _RADIUS * 3) ** 2)

    def _relative_cost(self, units: Array) -> Array:
        return self.costs.training(units) / self.costs.usual


def front_gain_of(search: Search, judged: Trial | None = None) -> FrontGain:
    return reused(search, "front", lambda trials: FrontGain(search, trials), judged)
