"""Whether a trial at a rung is worth the rest of its training."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtr

from trialrun._gp.concordance import concordance
from trialrun._gp.gain import gain_of
from trialrun._gp.rungs import Rungs
from trialrun._search.search import Search, Trial

# The share of the best new trial's gain that a running trial must have, where the first rung
# explains none of a final loss, and where it explains all of it.
_LEAST_SHARE = (0.3, 0.9)
_CONCORDANT = 0.85
_LAST_CHANCE = 0.02  # below this a trial is stopped even if there is no time for another


class TrialForecast:
    """The model's forecast of a running trial's final loss."""

    def __init__(self, search: Search, trial: Trial, rungs: Rungs) -> None:
        self._trial = trial
        self._gain = gain_of(search, rungs, trial)
        self._model = model = self._gain.model
        self._curve = model.curve_of(trial)
        self._mean, self._variance = model.forecast_trial(trial, self._curve)

    @property
    def chance(self) -> float:
        """The probability that the trial beats the best score."""
        return float(ndtr((self._model.best - self._mean) / math.sqrt(self._variance)))

    @property
    def leads(self) -> bool:
        """Whether it did better than every other trial at the latest rung."""
        others = [trial is not self._trial for trial in self._model.observations.trials]
        return not (self._model.losses[others, len(self._curve) - 1] <= self._curve[-1]).any()

    def beats_fresh_start(self) -> bool:
        """Whether the rest of its training gains about as much for its cost as a new trial."""
        units = np.array([self._model.encoding.units(self._trial.flags)])
        if not self._gain.ends_in_time(units)[0]:
            return self.chance >= _LAST_CHANCE
        if self._trails_where_order_holds():
            return False
        own = self._gain.of_running(units, self._mean, self._variance, len(self._curve) - 1)
        share = np.interp(self._gain.foresight, (0, 1), np.log(_LEAST_SHARE))
        return bool(own >= self._gain.of_best_new + share)

    def _trails_where_order_holds(self) -> bool:
        """Whether it is in the worse half at a rung after which trials have seldom overtaken.

        This needs no forecast, so a poorly fitted model cannot keep hopeless trials running.
        """
        model, level = self._model, len(self._curve) - 1
        peers = model.losses[~np.isnan(model.losses[:, level]), level]
        trails = int((peers < self._curve[-1]).sum()) > len(peers) / 2
        return trails and concordance(model.losses, model.shares, level) > _CONCORDANT
