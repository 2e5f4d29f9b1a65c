"""One metric's curve in a running trial, as its reports come in."""

from typing import Any

from trialrun._run.protocol import Report
from trialrun._search.search import Curve
from trialrun._store.attempt import Attempt
from trialrun._store.events import SOURCES, rank_of
from trialrun._store.restarts import Restarts
from trialrun._study.results import TrialResult, read_inherited


class ReportedCurve:
    def __init__(self, metric: str, curve: Curve, attempt: Attempt) -> None:
        """`curve` holds the earlier attempts' points, and is changed in place."""
        self._metric, self.curve, self._attempt = metric, curve, attempt
        self.rank, self.restarts = len(SOURCES), Restarts()
        self._lasts: dict[Any, float] = {}  # by fold
        self._inherited = len(curve.steps)

    def add(self, report: Report) -> float | None:
        """Returns its step or epoch; `None` if a more reliable source reports the metric."""
        rank, fold = rank_of(report.source), report.fold
        if rank > self.rank:
            return None
        if rank < self.rank:
            self.rank, self._lasts, self.restarts = rank, {}, Restarts()
        if fold not in self._lasts:
            self._start_series()
        at = report.step if report.epoch is None else report.epoch
        at = self._lasts[fold] = self._lasts.get(fold, 0) + 1 if at is None else at
        self.curve.steps.append(at)
        self.curve.values.append(float(report.value))
        self.curve.folds.append(fold)
        return at

    def _start_series(self) -> None:
        """Rebuild the curve for a new source or fold, which may supersede earlier points."""
        earlier = TrialResult.empty()
        own = slice(self._inherited, None if self._lasts else 0)  # none of another source's
        if self._attempt.number > 1:
            with self._attempt.warn.guard("the earlier attempt's curve"):
                earlier = read_inherited(self._attempt, self._metric, self.rank)
        for column, before in zip(self.curve, earlier.curve, strict=True):
            column[:] = before + column[own]
        self._inherited = len(earlier.steps)
