"""What a trial will cost: its start-up, and a whole training, which depends on its flags."""

import math
from functools import cached_property
from statistics import median

import numpy as np

from trialrun._gp.encoding import Array, Mask
from trialrun._gp.observations import Observations
from trialrun._gp.surrogate import Surrogate
from trialrun._search.search import Cost, Search, Trial
from trialrun._status import Status

_SLOPE = 2.0  # the prior on how the logarithm of the cost changes along a flag


class CostModel:
    """Of the trials' `measure`, "cost" or "duration". If none has it, every training costs 1."""

    def __init__(self, model: Surrogate, measure: str) -> None:
        self._model, self._measure = model, measure
        trials = model.observations.trials
        known = {}
        for trial in trials:
            cost = self._whole_training(trial)
            if cost is not None:
                known[trial] = cost
        self.is_known = bool(known)
        self.startup = 0.0
        self.usual = 1.0
        self._gp = None
        if known:
            self.startup = median(cost.startup for cost in known.values())
            self.usual = math.exp(np.mean([math.log(cost.total) for cost in known.values()]))
            self._gp = model.regress(measure, self._log_costs, _SLOPE)

    def training(self, units: Array) -> Array:
        """The cost of a whole training at each row, without the start-up."""
        if self._gp is None:
            return np.ones(len(units))
        features = self._model.features(units)
        costs: Array = self.usual * np.exp(self._gp.forecast(features, _SLOPE * features)[0])
        return costs

    def _whole_training(self, trial: Trial) -> Cost | None:
        """What `trial` would have cost, with `total` for its training alone, had it not stopped."""
        cost: Cost | None = getattr(trial, self._measure)
        training = self._model.rungs.training
        done = 1.0
        if trial.status == Status.PRUNED and training is not None and len(trial.steps) > 1:
            done = min(training.progress(trial, -1), 1.0)
        elif trial.status != Status.COMPLETED:
            return None
        if cost is None or not (done > 0 and cost.total > cost.startup):
            return None
        return Cost((cost.total - cost.startup) / done, cost.startup)

    def _log_costs(self, observations: Observations) -> Array:
        totals = np.full(len(observations.trials), math.nan)
        for row, trial in enumerate(observations.trials):
            cost = self._whole_training(trial)
            if cost is not None:
                totals[row] = cost.total
        logs: Array = np.log(totals)
        if not np.isnan(logs).all():
            logs -= np.nanmean(logs)
        return logs


class TimeLimit:
    def __init__(self, search: Search, model: Surrogate) -> None:
        self._search, self._model = search, model

    def allows(self, units: Array) -> Mask:
        """For each row, whether a trial that starts now should end within the time limit."""
        left = self._search.seconds_left()
        if left == math.inf or not self._durations.is_known:
            return np.ones(len(units), dtype=bool)
        return self._durations.startup + self._durations.training(units) <= left

    @cached_property
    def _durations(self) -> CostModel:
        return CostModel(self._model, "duration")
