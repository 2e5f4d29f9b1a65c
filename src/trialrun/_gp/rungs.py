"""The rungs: the few points in a training at which curves are summarised and compared."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from trialrun._search.best_trials import has_score
from trialrun._search.cache import cached, cached_by_results, running_trials
from trialrun._search.objective import window_of
from trialrun._search.score.points import indices_by_fold, over_folds
from trialrun._search.search import Search, Trial
from trialrun._search.training_length import (
    TrainingLength,
    completed_curves,
    fold_of,
    guess_length,
    infer_length,
)

_SHARES = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 0.35, 0.5, 0.7)
_SHORT = 5  # in a training with more reports than this, no trial is judged on its first alone
_SLACK = 1e-9


@dataclass(frozen=True)
class Rungs:
    """Rungs as shares of a full training. Without curves there are none."""

    training: TrainingLength | None = None
    shares: tuple[float, ...] = ()
    is_guess: bool = False  # no trial has completed, so the length is not known

    def passed(self, trial: Trial, index: int) -> int:
        """How many rungs `trial` had reached at its report `index`."""
        if self.training is None or not trial.steps:
            return 0
        return bisect_left(self.shares, self.training.progress(trial, index) + _SLACK)

    def settled(self, search: Search, trial: Trial, index: int) -> int:
        """Like `passed`, but a rung whose value may be a spike waits for the next report."""
        if index < 0:
            return 0
        if _may_be_spike(search, trial, index):
            index -= 1
        return self.passed(trial, index)

    def losses(self, search: Search, trial: Trial) -> list[float]:
        """The loss at each rung that `trial` has reached; infinite where it had diverged."""
        reports = range(len(trial.steps))
        losses = []
        for rung in range(1, len(self.shares) + 1):
            index = bisect_left(reports, rung, key=lambda i: self.passed(trial, i))
            if index == len(reports):
                break
            losses.append(_loss_at(search, trial, index))
        return losses


def rungs_of(search: Search) -> Rungs:
    """The study's rungs. Until a trial completes, they follow the furthest of parallel trials."""
    rungs = cached_by_results(search, "rungs", lambda: build_rungs(search, search.trials))
    if rungs.training is not None:
        return rungs
    running = running_trials(search)
    if len(running) < 2:
        return rungs
    leader = max(running, key=lambda trial: len(trial.steps))
    if len(leader.steps) < 2:
        return rungs
    reports = 1 << (len(leader.steps).bit_length() - 1)  # rounded down to a power of two
    return cached(search, "guess", (leader, reports), lambda: _guess_rungs(leader, reports))


def can_model(search: Search, rungs: Rungs) -> bool:
    """Whether there is a loss to fit: a score, or before any, an early trial's first rung."""
    if not rungs.is_guess:
        return any(map(has_score, search.trials))
    first = running_trials(search)[:8]
    return any(math.isfinite(loss) for trial in first for loss in rungs.losses(search, trial)[:1])


def build_rungs(search: Search, trials: Sequence[Trial]) -> Rungs:
    whole = completed_curves(trials)
    training = infer_length(search, whole)
    if training is None:
        return Rungs()
    longest = whole[0]
    first = 1 if len(longest.steps) > _SHORT else 0
    reports = range(first, len(longest.steps))
    shares = set()
    for share in _SHARES:  # moved to the nearest real report, so that no two rungs share one
        after = reports[0] + bisect_left(
            reports, share, key=lambda i: training.progress(longest, i)
        )
        near = [training.progress(longest, i) for i in (after - 1, after) if i in reports]
        shares.add(min(near, key=lambda progress: abs(progress - share)))
    return Rungs(training, tuple(sorted(rung for rung in shares if 0 < rung < 0.8)))


def _guess_rungs(leader: Trial, reports: int) -> Rungs:
    training = guess_length(leader, reports)
    if training is None:
        return Rungs()
    counts = (reports >> halvings for halvings in range(5))
    shares = {training.progress(leader, count - 1) for count in counts if count > 1}
    return Rungs(training, tuple(sorted(rung for rung in shares if 0 < rung < 0.8)), is_guess=True)


def _may_be_spike(search: Search, trial: Trial, index: int) -> bool:
    """Whether the curve turns for the worse at report `index`."""
    if index < 1 or fold_of(trial, index) is not None:
        return False
    *earlier, before, own = (search.sign * v for v in trial.values[max(index - 2, 0) : index + 1])
    return own > before and not (earlier and before > earlier[0])


def _loss_at(search: Search, trial: Trial, index: int) -> float:
    """The loss at a report, smoothed and averaged over the folds so far."""
    values = trial.values[: index + 1]
    if index + 1 < len(trial.values) and _may_be_spike(search, trial, index):
        between = values[-2] / 2 + trial.values[index + 1] / 2
        values[-1] = min(values[-1], between, key=lambda value: search.sign * value)
    if fold_of(trial, index) is None:
        return _smoothed(search, values)
    parts = indices_by_fold(trial.folds[: index + 1])
    return over_folds(parts, lambda _, own: _smoothed(search, [values[each] for each in own]))


def _smoothed(search: Search, values: Sequence[float]) -> float:
    if search.score == "best":
        return min((search.sign * v for v in values if math.isfinite(v)), default=math.inf)
    # The better mean of the last two windows, so that one bad epoch does not prune a trial.
    width = max(len(values) // 10, min(window_of(search.score), len(values) // 2), 1)
    means = [
        search.sign * sum(value / len(stretch) for value in stretch)
        for stretch in (values[-width:], values[-2 * width : -width])
        if stretch
    ]
    return min(filter(math.isfinite, means), default=math.inf)
