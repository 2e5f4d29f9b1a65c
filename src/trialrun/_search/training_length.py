"""How long a trial trains. Scripts do not declare it, so it is inferred from completed trials."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from trialrun._search.search import Search, Trial
from trialrun._status import Status
from trialrun._values.conversion import is_number

_MOST_CURVES = 24  # the latest completed trials, from which the length is inferred


def fold_of(trial: Trial, index: int) -> Any:
    return trial.folds[index] if trial.folds else None


@dataclass(frozen=True)
class TrainingLength:
    """The steps that a full training runs through."""

    origin: float  # the step at which no training has been done
    length: float  # from the origin to the last step of the longest training
    folds: tuple[Any, ...]  # in order, where one is trained after another
    ends: frozenset[float]  # the steps at which trials are known to have finished
    flag: str | None = None  # a flag that sets the length: factor * value ** power
    factor: float = 1.0
    power: int = 1

    def length_of(self, trial: Trial) -> float:
        if self.flag:
            value: float | None = trial.flags.get(self.flag)
            if value and is_number(value):
                return self.factor * value**self.power
        return self.length

    def progress(self, trial: Trial, index: int) -> float:
        """The share of its training that `trial` had done at its report `index`."""
        share = (trial.steps[index] - self.origin) / self.length_of(trial)
        if not self.folds:
            return share
        fold = fold_of(trial, index)
        done = len(self.folds)
        if fold in self.folds:
            done = self.folds.index(fold)
        return (done + min(share, 1.0)) / len(self.folds)

    def may_be_over(self, trial: Trial) -> bool:
        """Whether the latest report could be the last, so that stopping would save nothing."""
        if self.folds and fold_of(trial, -1) != self.folds[-1]:
            return False
        if self.flag:
            return self.progress(trial, -1) > 0.95
        return trial.steps[-1] in self.ends


def completed_curves(trials: Sequence[Trial]) -> list[Trial]:
    """The latest trials that show a whole training, longest first."""
    whole = (
        trial
        for trial in reversed(trials)
        if trial.status == Status.COMPLETED and trial.steps and math.isfinite(trial.values[-1])
    )
    return sorted(islice(whole, _MOST_CURVES), key=lambda trial: -trial.steps[-1])


def infer_length(search: Search, whole: Sequence[Trial]) -> TrainingLength | None:
    if not whole:
        return None
    longest = whole[0]
    origin = _origin(longest.steps)
    lengths = [max(trial.steps) - origin for trial in whole]
    if min(lengths) <= 0:
        return None
    folds = tuple(dict.fromkeys(longest.folds))
    changes = sum(a != b for a, b in zip(longest.folds, longest.folds[1:], strict=False))
    if len(folds) < 2 or changes >= len(folds):  # folds trained side by side advance as one
        folds = ()
    ends = frozenset(trial.steps[-1] for trial in whole)
    return TrainingLength(origin, max(lengths), folds, ends, *_length_rule(search, whole, lengths))


def guess_length(leader: Trial, reports: int) -> TrainingLength | None:
    """Before any trial has completed: twice what `leader` had done after so many `reports`."""
    origin = _origin(leader.steps)
    done = leader.steps[reports - 1] - origin
    if not done > 0 or any(fold is not None for fold in leader.folds):
        return None
    return TrainingLength(origin, 2 * done, (), frozenset())


def _origin(steps: Sequence[float]) -> float:
    first = steps[0]
    gap = next((step - first for step in steps if step > first), 1.0)
    if first > 0:
        return max(first - gap, 0.0)
    return first - gap


def _length_rule(
    search: Search, whole: Sequence[Trial], lengths: Sequence[float]
) -> tuple[str | None, float, int]:
    """The flag to which lengths are proportional (`epochs`), or inversely so (`batch_size`)."""
    varied = max(lengths) > 1.2 * min(lengths)
    for name in search.space:
        values: list[Any] = [trial.flags.get(name) for trial in whole]
        if not all(is_number(value) and value > 0 for value in values):
            continue
        if values == lengths:
            return name, 1.0, 1
        if not varied or len(whole) < 3:
            continue
        for power in (1, -1):
            factors = [n / value**power for n, value in zip(lengths, values, strict=True)]
            if max(factors) < 1.1 * min(factors):
                return name, min(factors), power
    return None, 1.0, 1
