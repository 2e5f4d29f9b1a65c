"""The rungs: the few moments of a training at which curves are summarised and compared."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field

from trialrun._model.schedule import Schedule, fold_of, learn_schedule, witnesses
from trialrun._space.search import Search, Trial

_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 0.35, 0.5, 0.7)
_SLACK = 1e-9


@dataclass(frozen=True)
class Ladder:
    """Rungs as shares of a full training. Without curves there are none."""

    schedule: Schedule | None = field(default=None)
    rungs: tuple[float, ...] = ()

    def passed(self, trial: Trial, index: int) -> int:
        """How many rungs `trial` had reached at its report `index`."""
        if self.schedule is None:
            return 0
        return bisect_left(self.rungs, self.schedule.progress(trial, index) + _SLACK)

    def nearest(self, share: float) -> int:
        """The rung that is closest to `share`, counted from 1."""
        return 1 + min(range(len(self.rungs)), key=lambda rung: abs(self.rungs[rung] - share))

    def losses(self, search: Search, trial: Trial) -> list[float]:
        """The loss at each rung that `trial` has reached; infinite where it had diverged."""
        reports = range(len(trial.steps))
        losses = []
        for rung in range(1, len(self.rungs) + 1):
            index = bisect_left(reports, rung, key=lambda i: self.passed(trial, i))
            if index == len(reports):
                break
            losses.append(loss_at(search, trial, index))
        return losses


def build_ladder(search: Search, trials: Sequence[Trial]) -> Ladder:
    whole = witnesses(trials)
    schedule = learn_schedule(search, whole)
    if schedule is None:
        return Ladder()
    longest = whole[0]
    reports = range(len(longest.steps))
    rungs = set()
    for share in _SHARES:  # moved to the nearest real report, so that no two rungs share one
        after = bisect_left(reports, share, key=lambda i: schedule.progress(longest, i))
        near = [schedule.progress(longest, i) for i in (after - 1, after) if i in reports]
        rungs.add(min(near, key=lambda progress: abs(progress - share)))
    return Ladder(schedule, tuple(sorted(rung for rung in rungs if 0 < rung < 0.8)))


def loss_at(search: Search, trial: Trial, index: int) -> float:
    """The loss at a report, steadied against noise and averaged over the folds so far."""
    if fold_of(trial, index) is None:
        return _steadied(search, trial.values[: index + 1])
    curves: dict[object, list[float]] = {}
    for fold, value in zip(trial.folds[: index + 1], trial.values, strict=False):
        curves.setdefault(fold, []).append(value)
    return sum(_steadied(search, curve) / len(curves) for curve in curves.values())


def _steadied(search: Search, values: Sequence[float]) -> float:
    if search.score == "best":
        return min((search.sign * v for v in values if math.isfinite(v)), default=math.inf)
    # The better of the last two stretches, so that one bad epoch decides nothing.
    width = max(len(values) // 10, 1)
    means = [
        search.sign * sum(value / len(stretch) for value in stretch)
        for stretch in (values[-width:], values[-2 * width : -width])
        if stretch
    ]
    return min(filter(math.isfinite, means), default=math.inf)
