"""The rules of Optuna's pruners, which differ in detail from those in `tr.pruners`."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from trialrun._status import Status
from trialrun.pruners import Pruner, Search, Trial

_STATUSES = {"COMPLETE": Status.COMPLETED, "PRUNED": Status.PRUNED, "FAIL": Status.FAILED}


class Rule(ABC):
    @abstractmethod
    def judge(self, search: Search, trial: Trial) -> str | None: ...

    def prune(self, study: Any, trial: Any) -> bool:
        """For a pruner of Optuna's that wraps this one."""
        others = [each for each in study.get_trials(deepcopy=False) if each.number != trial.number]
        trials = [_as_ours(each) for each in (*others, trial)]
        sign = 1 if study.direction.name == "MINIMIZE" else -1
        search = Search(sign=sign, trials=trials)
        return bool(trials[-1].steps and self.judge(search, trials[-1]))


def _as_ours(trial: Any) -> Trial:
    curve = dict(sorted(trial.intermediate_values.items()))
    status = _STATUSES.get(trial.state.name, Status.RUNNING)
    return Trial(
        trial.number + 1, {}, status, None, [*curve], [*curve.values()], [None] * len(curve)
    )


@dataclass(frozen=True)
class Native(Rule):
    pruner: Pruner

    def judge(self, search: Search, trial: Trial) -> str | None:
        return self.pruner.judge(search, trial)


def _is_due(trial: Trial, warmup: int, interval: int) -> bool:
    """Whether this is the first report in an interval after the warm-up."""
    spans = [(step - warmup) // interval for step in trial.steps[-2:]]
    return spans[-1] >= 0 and spans[1:] != spans[:1]


@dataclass(frozen=True)
class Percentile(Rule):
    """A trial's best so far, against the completed trials' values at exactly this step."""

    percentile: float
    startup: int
    warmup: int
    interval: int
    least: int

    def judge(self, search: Search, trial: Trial) -> str | None:
        completed = [each for each in search.trials if each.status == Status.COMPLETED]
        if len(completed) < max(self.startup, 1) or not _is_due(trial, self.warmup, self.interval):
            return None
        step, sign = trial.steps[-1], search.sign
        best = min((sign * value for value in trial.values if value == value), default=math.nan)
        if math.isnan(best):
            return f"its values were NaN up to step {step:g}"
        peers = [sign * t.values[t.steps.index(step)] for t in completed if step in t.steps]
        known = [value for value in peers if value == value]
        if len(peers) < self.least or not known:
            return None
        bar = float(np.percentile(known, self.percentile))
        if not best > bar:
            return None
        return f"its best value by step {step:g} was {sign * best:.4g}, worse than {sign * bar:.4g}"


@dataclass(frozen=True)
class Threshold(Rule):
    lower: float
    upper: float
    warmup: int
    interval: int

    def judge(self, search: Search, trial: Trial) -> str | None:
        value = trial.values[-1]
        if not _is_due(trial, self.warmup, self.interval) or self.lower <= value <= self.upper:
            return None
        if value < self.lower:
            side = "below"
        elif value > self.upper:
            side = "above"
        else:  # NaN
            side = "outside"
        return f"its value at step {trial.steps[-1]:g} was {value:.4g}, {side} the threshold"


@dataclass(frozen=True)
class AsynchronousHalving(Rule):
    first: int | None  # the first rung; by default a hundredth of the first completed training
    factor: int
    skipped: int
    bootstrap: int

    def judge(self, search: Search, trial: Trial) -> str | None:
        first = self.first
        rivals = search.trials
        if first is None:  # the trials up to the first completed one meet no rung
            is_whole = [t.status == Status.COMPLETED and bool(t.steps) for t in rivals]
            if True not in is_whole:
                return None
            whole, *rivals = rivals[is_whole.index(True) :]
            first = max(int(max(whole.steps)) // 100, 1)
        rung = first * self.factor**self.skipped
        own = search.sign * trial.values[-1]
        while rung <= trial.steps[-1]:
            was_judged = len(trial.steps) > 1 and trial.steps[-2] >= rung
            if not was_judged:
                at_rung = [_at(search, rival, rung) for rival in rivals]
                losses = sorted(loss for loss in at_rung if not math.isnan(loss))
                kept = max(len(losses) // self.factor, 1)
                if own != own or len(losses) <= self.bootstrap or own > losses[kept - 1]:
                    return f"at step {trial.steps[-1]:g} it was not among the best {kept}"
            rung *= self.factor
        return None


def _at(search: Search, trial: Trial, rung: float) -> float:
    pairs = zip(trial.steps, trial.values, strict=True)
    return next((search.sign * value for step, value in pairs if step >= rung), math.nan)
