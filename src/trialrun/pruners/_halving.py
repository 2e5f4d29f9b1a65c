"""Successive halving and Hyperband, asynchronous: no trial waits for another."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from trialrun._search.search import Search, Trial
from trialrun._search.training_length import fold_of
from trialrun._values.validation import check_number
from trialrun.pruners._curves import (
    PEERS,
    curve_of,
    length_of,
    may_be_over,
    own_curve,
    shown,
    where,
)

_RUNGS = 3  # below the full length, when the first is not given
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True, kw_only=True)
class _Halving:
    min_steps: float | None = None
    factor: float = 3

    def __post_init__(self) -> None:
        check_number("factor", self.factor, 1.5, 1000, example=3)
        if self.min_steps is not None:
            check_number("min_steps", self.min_steps, 1e-6, 1e15, example=1)

    def _first_rung(self, search: Search) -> float | None:
        if self.min_steps is not None:
            return self.min_steps
        training = length_of(search)
        if training is None:
            return None
        rung = (training.origin + training.length) / self.factor**_RUNGS
        if rung > 0:
            return rung
        return None

    def _rung_reached(self, search: Search, trial: Trial, first: float) -> float | None:
        """The highest rung that the latest report was the first to reach."""
        steps = own_curve(search, trial).steps
        reached = None
        rung = first
        while rung <= steps[-1] < math.inf:
            reached = rung
            rung = rung * self.factor
        if reached is not None and (len(steps) == 1 or steps[-2] < reached):
            return reached
        return None

    def _judge(
        self, search: Search, trial: Trial, rung: float, rivals: Iterable[Trial]
    ) -> str | None:
        fold = fold_of(trial, -1)
        far = (t for t in rivals if t.steps and (fold is not None or t.steps[-1] >= rung))
        bests = []
        for rival in islice(far, PEERS):
            curve = curve_of(search, rival, fold)
            index = bisect_left(curve.steps, rung)
            if rival is not trial and index < len(curve.steps):
                bests.append(curve.bests[index])
        if len(bests) < 2 or may_be_over(search, trial):
            return None
        keep = math.ceil((len(bests) + 1) / self.factor)
        own = own_curve(search, trial).bests[-1]
        bar = sorted(bests)[keep - 1]
        if own <= bar:
            return None
        return (
            f"its best value by {where(trial)} was {shown(search, own)}; only the best {keep} of "
            f"the {len(bests) + 1} trials that got there go on (cutoff {shown(search, bar)})"
        )


@dataclass(frozen=True, kw_only=True)
class SuccessiveHalving(_Halving):
    """At each rung, only the best one in `factor` of the trials that reached it goes on.

    Rungs lie at `min_steps`, `min_steps * factor`, and so on. By default they lie at a 27th, a 9th
    and a 3rd of a completed trial's length.
    """

    def judge(self, search: Search, trial: Trial) -> str | None:
        first = self._first_rung(search)
        if first is None:
            return None
        rung = self._rung_reached(search, trial, first)
        if rung is None:
            return None
        return self._judge(search, trial, rung, reversed(search.trials))


@dataclass(frozen=True, kw_only=True)
class Hyperband(_Halving):
    """Successive halving in `brackets` separate groups of trials, each starting one rung later.

    The later brackets get fewer trials, and let slow starters train longer.

    `min_steps` and `factor` are as in `SuccessiveHalving`.
    """

    brackets: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_number("brackets", self.brackets, 1, 16, whole=True, example=4)

    def judge(self, search: Search, trial: Trial) -> str | None:
        first = self._first_rung(search)
        if first is None:
            return None
        rung = self._rung_reached(search, trial, first)
        if rung is None:
            return None
        # Hyperband's shares of the trials, which give each bracket about the same training.
        weights = [self.factor**rungs / (rungs + 1) for rungs in reversed(range(self.brackets))]
        borders = [sum(weights[: i + 1]) / sum(weights) for i in range(self.brackets)]

        def bracket(each: Trial) -> int:
            return bisect_left(borders, each.number * _GOLDEN % 1)

        own = bracket(trial)
        if round(math.log(rung / first, self.factor)) < own:
            return None
        rivals = (each for each in reversed(search.trials) if bracket(each) == own)
        reason = self._judge(search, trial, rung, rivals)
        if reason is None:
            return None
        return f"{reason} in bracket {own + 1}"
