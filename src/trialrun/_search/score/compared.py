"""Using the value that a script compared with its running best, when it kept a model.

That is the model's own result. It tells whether the model is from between two reports, and, if it
is the objective, what the model scores there.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from trialrun._search.score.model_events import ModelEvent, Use
from trialrun._search.score.points import Points

_SCALES = (1, 100, 0.01)  # one of the two may be a percentage
_MOSTLY = 0.75  # of the reports must agree; a final one may be of a restored model


class Placed(NamedTuple):
    """Where a model stands on the curve."""

    report: int  # the index of its own, or else of one beside it in its fold
    is_between: bool = False
    value: float | None = None  # the objective's, for a model from between the reports


class Comparisons:
    """Those of one guard."""

    def __init__(
        self, seen: Sequence[ModelEvent], lead: Points, loss: Callable[[float], float]
    ) -> None:
        """`seen` has the values that the guard's variable had at the reports."""
        self._lead = lead
        self._loss = loss
        self._at: dict[int, list[float]] = {}  # by the index of the report that followed
        for event in seen:
            self._at.setdefault(self._gap(event), []).append(abs(event.value or 0))
        shown = [Decimal(repr(each)).normalize() for each in lead.values if math.isfinite(each)]
        self._last_place = min((int(each.as_tuple().exponent) for each in shown), default=0)
        self._digits = max((len(each.as_tuple().digits) for each in shown), default=1)

    def place(self, saves: Sequence[ModelEvent], usual: Sequence[int]) -> list[Placed]:
        """`usual` has the report of each save, if every epoch has one."""
        values = [save.value or 0 for save in saves]
        gaps = [self._gap(save) for save in saves]
        scale = next((each for each in _SCALES if self._is_the_objective(each)), None)
        nears = self._near(values, gaps)
        if scale is None and not self._skips_reports(saves, values, gaps):
            if saves[0].use is not Use.KEPT:
                return [Placed(own) for own in usual]
            return [self._in_own_fold(own, near) for own, near in zip(usual, nears, strict=True)]
        factor = None
        if scale is not None:
            factor = scale * self._sign([scale * value for value in values])
        placed = []
        for value, gap, own, near in zip(values, gaps, usual, nears, strict=True):
            if factor is None:
                # The guard's metric may be measured only after the objective's report.
                if own in (gap - 1, gap) and self._was_seen(value, own, own + 1):
                    placed.append(Placed(own))
                else:
                    placed.append(Placed(near, is_between=True))
                continue
            reports = [at for at in (own, gap - 1, gap) if self._shows(at, factor * value)]
            if reports:
                placed.append(Placed(reports[0]))
            else:
                placed.append(Placed(near, is_between=True, value=factor * value))
        return placed

    def find(self, save: ModelEvent) -> Placed:
        """By its value alone, for a curve that was reported after the training."""
        for index in range(len(self._lead.values)):
            if self._shows(index, save.value or 0):
                return Placed(index)
        return Placed(0, is_between=True)

    def _in_own_fold(self, own: int, near: int) -> Placed:
        """The copy that a fold starts with is not one of the fold before."""
        folds = self._lead.folds
        if near > own and folds[near] != folds[own]:
            return Placed(near)
        return Placed(own)

    def _gap(self, event: ModelEvent) -> int:
        return bisect_right(self._lead.times, event.time)

    def _shows(self, index: int, value: float) -> bool:
        """Whether that report is this value, apart from its sign and its rounding."""
        if not 0 <= index < len(self._lead.values):
            return False
        shown = abs(self._lead.values[index])
        place = self._last_place
        if 0 < shown < math.inf:  # as in 1.25e-03
            place = max(place, math.floor(math.log10(shown)) + 1 - self._digits)
        return math.isclose(shown, abs(value), rel_tol=1e-6, abs_tol=0.51 * 10.0 ** min(place, 0))

    def _is_the_objective(self, scale: float) -> bool:
        agree = [
            any(self._shows(index, scale * value) for value in values)
            for index, values in self._at.items()
            if index < len(self._lead.values)
        ]
        return sum(agree) > _MOSTLY * len(agree)

    def _was_seen(self, value: float, *reports: int) -> bool:
        return any(abs(value) in self._at.get(index, ()) for index in reports)

    def _skips_reports(
        self, saves: Sequence[ModelEvent], values: Sequence[float], gaps: Sequence[int]
    ) -> bool:
        for (gap, value), (next_gap, next_value) in pairwise(zip(gaps, values, strict=True)):
            if gap == next_gap > 0 and value != next_value:  # two models with no report between
                return True
        if not self._at:
            return saves[0].use is Use.KEPT and may_skip_reports(saves, self._lead)
        return saves[-1].is_oftener and any(
            {gap - 1, gap} <= self._at.keys() and not self._was_seen(value, gap - 1, gap, gap + 1)
            for value, gap in zip(values, gaps, strict=True)
            if gap < len(self._lead.values) - 1
        )

    def _sign(self, values: Sequence[float]) -> int:
        """A script may compare a loss's negative. The models that it keeps get better."""
        lead = self._lead.values
        trend = _trend(pairwise(map(self._loss, values)))
        if trend and (min(values) < 0 < max(values) or min(lead) < 0 < max(lead)):
            return -trend
        best = min(lead, key=self._loss)
        return 1 if abs(values[-1] - best) <= abs(values[-1] + best) else -1

    def _near(self, values: Sequence[float], gaps: Sequence[int]) -> list[int]:
        """The report before each save; or the next, once the running best has started again."""
        last = len(self._lead.values) - 1
        folds = [self._lead.folds[max(gap - 1, 0)] for gap in gaps]
        pairs = zip(pairwise(values), pairwise(folds), strict=True)
        trend = _trend(pair for pair, (one, other) in pairs if one == other)
        found = []
        restarted_in = 0
        for at, gap in enumerate(gaps):
            if at and (values[at] - values[at - 1]) * trend < 0:
                restarted_in = gap
            if gap == restarted_in:
                found.append(min(gap, last))
            else:
                found.append(gap - 1)
        return found


def may_skip_reports(saves: Sequence[ModelEvent], lead: Points) -> bool:
    """Whether both the source and the curve say that only some epochs are reported."""
    return saves[-1].is_oftener and all(b - a != 1 for a, b in pairwise(lead.positions))


def _trend(changes: Iterable[tuple[float, float]]) -> int:
    """1 if they mostly rise, -1 if they mostly fall, and else 0."""
    balance = 0
    for before, after in changes:
        if after > before:
            balance += 1
        elif after < before:
            balance -= 1
    return max(-1, min(balance, 1))
