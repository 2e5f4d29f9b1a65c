"""Hyperparameter importance."""

import numpy as np

from trialrun._gp.rungs import build_rungs
from trialrun._gp.surrogate import Surrogate
from trialrun._search.best_trials import has_score
from trialrun._search.search import Search
from trialrun._status import Status

_DRAWS = 256
_LEAST_TRIALS = 6


def importance(search: Search) -> dict[str, float]:
    """Each searched flag's share of the effect on the score, largest first; `{}` if unknown.

    A flag's effect is its total Sobol index in the model: how much the forecast score changes when
    that flag alone is drawn again.
    """
    scores = {trial.score for trial in search.trials if has_score(trial)}
    informative = sum(has_score(t) or t.status == Status.PRUNED for t in search.trials)
    if len(scores) < 2 or informative < _LEAST_TRIALS or search.size == 1:
        return {}
    model = Surrogate(search, search.trials, build_rungs(search, search.trials))
    encoding, rng = model.encoding, np.random.default_rng(0)
    first, second = (encoding.snap(rng.random((_DRAWS, len(encoding.names)))) for _ in range(2))
    base = model.forecast(first)[0]
    effects = {}
    for column, name in enumerate(encoding.names):
        if encoding.domains[column].size > 1:
            changed = first.copy()
            changed[:, column] = second[:, column]
            effects[name] = float(np.mean((model.forecast(changed)[0] - base) ** 2))
    total = sum(effects.values())
    if not total > 1e-12:
        return {}
    return {name: effects[name] / total for name in sorted(effects, key=lambda n: -effects[n])}
