"""Whether a trial at a rung is worth the rest of its training."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtr

from trialrun._model.climb import climb
from trialrun._model.encoding import Array
from trialrun._model.surrogate import Surrogate
from trialrun._space.search import Search, Trial

_BARGAIN = 0.9  # of the gain for each step that the best fresh trial promises


class Prospects:
    """A running trial's, as the model sees them."""

    def __init__(self, search: Search, trial: Trial) -> None:
        self._model = model = Surrogate(search, search.trials)
        self._allowed = search.constraint
        self._row = row = model.evidence.trials.index(trial)
        self._mean, self._variance = model.forecast(model.evidence.units[[row]], np.array([row]))

    @property
    def chance(self) -> float:
        """Of beating the best score."""
        return float(ndtr((self._model.best - self._mean[0]) / math.sqrt(self._variance[0])))

    @property
    def leads(self) -> bool:
        """Whether no trial did better at the latest rung."""
        losses = self._model.evidence.losses
        level = np.count_nonzero(~np.isnan(losses[self._row])) - 1
        return bool(losses[self._row, level] <= np.nanmin(losses[:, level]))

    def is_bargain(self, left: float) -> bool:
        """Whether the share of training that is `left` promises about as much as any fresh start.

        Without this, a search whose every option is a long shot would stop each at once, learn
        nothing of its end, and propose it again.
        """
        model = self._model

        def worth(units: Array) -> Array:
            return model.gain(*model.forecast(units)) + model.safety(units)

        tried = model.evidence.units
        leaders = tried[np.argsort(-worth(tried), kind="stable")[:4]]
        rows = climb(worth, model.encoding, leaders, np.random.default_rng(len(tried)), rounds=0)
        rival = next((row for row in rows if self._allowed(model.encoding.point(row))), rows[-1])
        own = model.gain(self._mean, self._variance)
        return bool(own[0] >= worth(rival[None])[0] + math.log(_BARGAIN * left))
