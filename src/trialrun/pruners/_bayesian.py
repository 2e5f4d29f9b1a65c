"""The default pruner."""

from __future__ import annotations

import math
from dataclasses import dataclass

from trialrun._model.ladder import build_ladder
from trialrun._model.memo import remember
from trialrun._model.opening import has_trials_to_spare, opening_size
from trialrun._space.search import Search, Trial
from trialrun.pruners._curves import where

_CHANCE = 0.1
_LEADS = True
_PROBE = 1


@dataclass(frozen=True, kw_only=True)
class Bayesian:
    """Stops a trial when a model of learning curves gives it little chance of beating the best."""

    def judge(self, search: Search, trial: Trial) -> str | None:
        ladder = remember(
            search, "ladder", len(search.trials), lambda: build_ladder(search, search.trials)
        )
        rung = ladder.passed(trial, -1)
        if rung <= (ladder.passed(trial, -2) if len(trial.steps) > 1 else 0):
            return None
        if ladder.schedule is None or ladder.schedule.may_be_over(trial) or not search.space:
            return None
        if has_trials_to_spare(search) and search.trials.index(trial) < opening_size(search):
            return f"screened for {where(trial)}" if rung >= _PROBE else None
        peers = sum(
            t is not trial and bool(t.steps) and ladder.passed(t, -1) >= rung for t in search.trials
        )
        if peers < 2:
            return None
        if not math.isfinite(ladder.losses(search, trial)[-1]):
            return f"it had diverged by {where(trial)}"
        from trialrun._model.verdict import prospects

        chance, _, leads = prospects(search, trial)
        if chance >= _CHANCE or (leads and _LEADS):
            return None
        return f"at {where(trial)} its chance of beating the best was {chance:.0%}"
