"""Stopping a trial that falls behind the completed ones."""

import math
from dataclasses import dataclass
from itertools import islice

from trialrun._search.cache import cached_by_results
from trialrun._search.search import Search, Trial
from trialrun._search.training_length import fold_of
from trialrun._status import Status
from trialrun._values.validation import check_number
from trialrun.pruners._curves import PEERS, bests_at, may_be_over, own_curve, shown, where


@dataclass(frozen=True, kw_only=True)
class _Behind:
    startup_trials: int = 5
    warmup_steps: float = 0
    min_trials: int = 2

    def __post_init__(self) -> None:
        check_number("startup_trials", self.startup_trials, 0, whole=True, example=5)
        check_number("warmup_steps", self.warmup_steps, 0, example=3)
        check_number("min_trials", self.min_trials, 1, whole=True, example=2)

    def _judge(self, search: Search, trial: Trial, keep: float, bar_name: str) -> str | None:
        step = trial.steps[-1]
        curve = own_curve(search, trial)
        if step < self.warmup_steps or not _is_due(len(curve.steps)):
            return None
        count = max(PEERS, self.startup_trials, self.min_trials)
        peers = cached_by_results(search, ("completed", count), lambda: _completed(search, count))
        if len(peers) < self.startup_trials:
            return None
        bests = bests_at(search, peers, fold_of(trial, -1), step)
        if len(bests) < self.min_trials:
            return None
        place = keep / 100 * (len(bests) - 1)
        low, high = bests[math.floor(place)], bests[math.ceil(place)]
        if high in (low, math.inf):
            bar = high
        else:
            bar = low + (high - low) * (place % 1)
        if curve.bests[-1] <= bar or may_be_over(search, trial):
            return None
        return (
            f"its best value by {where(trial)} was {shown(search, curve.bests[-1])}, worse than "
            f"{shown(search, bar)}, {bar_name} of {len(bests)} completed trials"
        )


def _is_due(reports: int) -> bool:
    """Whether to judge now: at each of the first 128 reports, then about every 1% of reports."""
    interval = 1 << max(reports.bit_length() - 7, 0)
    return reports % interval == 0


def _completed(search: Search, count: int) -> list[Trial]:
    return list(islice((t for t in reversed(search.trials) if t.status == Status.COMPLETED), count))


@dataclass(frozen=True, kw_only=True)
class Median(_Behind):
    """Stops a trial whose best value so far is worse than the completed trials' median there.

    It waits for `startup_trials` completed trials, judges no step below `warmup_steps`, and needs
    `min_trials` of them to have reached the step in question.
    """

    def judge(self, search: Search, trial: Trial) -> str | None:
        return self._judge(search, trial, 50, "the median")


@dataclass(frozen=True)
class Percentile(_Behind):
    """Like `Median`, but a trial must be among the best `percentile` per cent to go on.

    `startup_trials`, `warmup_steps` and `min_trials` are as in `Median`.
    """

    percentile: float = 25

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("percentile", self.percentile, 0, 100, example=25)

    def judge(self, search: Search, trial: Trial) -> str | None:
        return self._judge(
            search, trial, self.percentile, f"the bar for the best {self.percentile:g}%"
        )
