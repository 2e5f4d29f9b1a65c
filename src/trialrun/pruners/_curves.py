"""Learning curves for the rule-based pruners, which compare the same fold at any step."""

import math
from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

from trialrun._search.cache import cached_by_results
from trialrun._search.search import Search, Trial
from trialrun._search.training_length import TrainingLength, completed_curves, fold_of, infer_length

PEERS = 100  # a trial is compared with at most this many others, the latest


class LossCurve:
    """One fold of one trial, as losses. NaN and infinities count as infinitely bad."""

    def __init__(self) -> None:
        self.steps: list[float] = []
        self.losses: list[float] = []
        self.bests: list[float] = []  # the lowest loss so far

    def add(self, step: float, loss: float) -> None:
        if not math.isfinite(loss):
            loss = math.inf
        self.steps.append(step)
        self.losses.append(loss)
        if self.bests and self.bests[-1] < loss:
            self.bests.append(self.bests[-1])
        else:
            self.bests.append(loss)

    def best_by(self, step: float) -> float | None:
        """The lowest loss up to `step`, or `None` if the curve does not span that step."""
        if not self.steps or not self.steps[0] <= step <= self.steps[-1]:
            return None
        return self.bests[bisect_right(self.steps, step) - 1]


def curve_of(search: Search, trial: Trial, fold: Any) -> LossCurve:
    """The curve of one fold of `trial`. It is cached, so each point is read only once."""
    kept: dict[Trial, tuple[int, dict[Any, LossCurve]]] = search.cache.setdefault("curves", {})
    read, curves = kept.pop(trial, (0, {}))
    if read > len(trial.steps):
        read, curves = 0, {}
    for index in range(read, len(trial.steps)):
        key = fold_of(trial, index)
        if key not in curves:
            curves[key] = LossCurve()
        curves[key].add(trial.steps[index], search.sign * trial.values[index])
    kept[trial] = (len(trial.steps), curves)
    if len(kept) > 8 * PEERS:
        least_recent = next(iter(kept))
        del kept[least_recent]
    return curves.get(fold) or LossCurve()


def own_curve(search: Search, trial: Trial) -> LossCurve:
    return curve_of(search, trial, fold_of(trial, -1))


def bests_at(search: Search, peers: Iterable[Trial], fold: Any, step: float) -> list[float]:
    """The lowest losses of the peers that got as far as `step` in `fold`, in order."""
    bests = (curve_of(search, peer, fold).best_by(step) for peer in peers)
    return sorted(best for best in bests if best is not None)


def length_of(search: Search) -> TrainingLength | None:
    return cached_by_results(
        search, "schedule", lambda: infer_length(search, completed_curves(search.trials))
    )


def may_be_over(search: Search, trial: Trial) -> bool:
    training = length_of(search)
    return training is not None and training.may_be_over(trial)


def where(trial: Trial) -> str:
    fold = fold_of(trial, -1)
    step = f"step {trial.steps[-1]:.10g}"
    if fold is None:
        return step
    return f"{step} of fold {fold}"


def shown(search: Search, loss: float) -> str:
    """A loss as the user logged it."""
    if not math.isfinite(loss):
        return "not finite"
    return f"{search.sign * loss:.6g}"


def shown_chance(chance: float) -> str:
    if chance >= 0.01:
        return f"{chance:.0%}"
    return "under 1%"
