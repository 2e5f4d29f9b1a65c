"""Whether a trial at a rung is worth the rest of its training."""

from __future__ import annotations

import numpy as np
from scipy.special import ndtr

from trialrun._model.improvement import log_expected_improvement
from trialrun._model.surrogate import Surrogate
from trialrun._space.search import Search, Trial


_XI = 0.0


def prospects(search: Search, trial: Trial) -> tuple[float, float, bool]:
    model = Surrogate(search, search.trials)
    _, now = model.outlook(trial)
    chance = float(ndtr((model.best - _XI - now.mean) / np.sqrt(now.variance))[0])
    losses = model.evidence.losses
    row = model.evidence.trials.index(trial)
    level = max(int((~np.isnan(losses[row])).sum()) - 1, 0)
    leads = bool(losses[row, level] <= np.nanmin(losses[:, level]))
    return chance, float(log_expected_improvement(model.best - now.mean, now.variance)[0]), leads
