"""The default pruner."""

import math
from dataclasses import dataclass
from itertools import islice

from trialrun._gp.initial_design import PROBE, boldness, is_probe
from trialrun._gp.objective_views import has_front
from trialrun._gp.rungs import Rungs, can_model, rungs_of
from trialrun._search.cache import running_trials
from trialrun._search.capabilities import Capability
from trialrun._search.search import Search, Trial
from trialrun._search.ties import tie_of
from trialrun._values.validation import check_number
from trialrun.pruners._curves import PEERS, shown_chance, where
from trialrun.pruners._front import judge_by_front

_CHANCE = (0.1, 0.6)  # at the start of a frugal search, and once it is mature
_EARLY_STOPS = 2  # for each worker, before any trial has completed
_PEERS = 2  # other trials that must have reached a rung before a trial is judged there


@dataclass(frozen=True, kw_only=True)
class Bayesian:
    """Stops a trial whose modelled chance of beating the best has fallen below `chance`.

    It judges at a few rungs of a training, and at no step below `warmup_steps`. A trial that leads
    at a rung always goes on. By default `chance` grows from 0.1 towards 0.6 as trials end.
    """

    chance: float | None = None
    warmup_steps: float = 0
    capabilities = (Capability.PROBES.value, Capability.SEVERAL_OBJECTIVES.value)

    def __post_init__(self) -> None:
        if self.chance is not None:
            check_number("chance", self.chance, 0, 1, example=0.1)
        check_number("warmup_steps", self.warmup_steps, 0, example=3)

    def judge(self, search: Search, trial: Trial) -> str | None:
        if has_front(search):
            return judge_by_front(search, trial, self._least_chance(search), self.warmup_steps)
        rungs = rungs_of(search)
        last = len(trial.steps) - 1
        rung = rungs.settled(search, trial, last)
        if rungs.training is None or rung <= rungs.settled(search, trial, last - 1):
            return None
        if trial.steps[-1] < self.warmup_steps or rungs.training.may_be_over(trial):
            return None
        if not search.space or (rungs.is_guess and not _may_stop_early(search, trial)):
            return None
        if rungs.losses(search, trial)[-1:] == [math.inf]:
            return f"it had diverged by {where(trial)}"
        twin = tie_of(trial, search.trials[-PEERS:])
        if twin is not None:
            return f"up to {where(trial)} it repeated the curve of trial {twin.number}"
        others = (t for t in reversed(search.trials) if t is not trial)
        peers = list(islice((t for t in others if rungs.passed(t, -1) >= rung), _PEERS))
        probe = is_probe(search, trial) and rungs.shares[rung - 1] >= PROBE
        least_peers = 1 if probe else _PEERS
        if len(peers) < least_peers or not can_model(search, rungs):
            return None
        return self._consult(search, trial, rungs, probe)

    def _least_chance(self, search: Search) -> float:
        if self.chance is not None:
            return self.chance
        first, mature = _CHANCE
        if not search.frugal:
            return first
        return first + (mature - first) * boldness(search) ** 2

    def _consult(self, search: Search, trial: Trial, rungs: Rungs, probe: bool) -> str | None:
        from trialrun._gp.stopping_rule import TrialForecast

        forecast = TrialForecast(search, trial, rungs)
        if forecast.leads:
            return None
        if probe:
            return f"it was an opening probe, ended at {where(trial)}"
        if forecast.chance >= self._least_chance(search):
            return None
        if forecast.beats_fresh_start():
            return None
        chance = shown_chance(forecast.chance)
        return f"at {where(trial)} its chance of beating the best was {chance}"


def _may_stop_early(search: Search, trial: Trial) -> bool:
    """Before any trial has completed: a few for each worker, and none that the user chose."""
    workers = len(running_trials(search))
    is_chosen = trial.given or trial is search.trials[0]
    return not is_chosen and len(search.trials) - workers < _EARLY_STOPS * workers
