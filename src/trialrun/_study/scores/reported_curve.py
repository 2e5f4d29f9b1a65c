"""One metric's curve in a running trial, as its reports come in."""

import time
from bisect import insort
from collections.abc import Sequence
from typing import Any

from trialrun._log import logger
from trialrun._run.protocol import Report
from trialrun._search.search import Curve
from trialrun._store.marks import FOLD, OVER, RUN, SEEDS, TRAINING, Mark
from trialrun._store.read.folds import FoldAssigner
from trialrun._store.read.restarts import GivenPoint
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import SOURCES, rank_of
from trialrun._study.scores.results import TrialResult, read_inherited


class ReportedCurve:
    def __init__(self, metric: str, curve: Curve, attempt: Attempt) -> None:
        """`curve` holds the earlier attempts' points, and is changed in place."""
        self._metric = metric
        self.curve = curve
        self._attempt = attempt
        self.rank = len(SOURCES)
        self._points: list[GivenPoint] = []  # as they were reported
        self._marks: list[Mark] = []
        self._named: dict[str, Any] = {}  # the last fold, by the source that named it
        self._first_seed: Mark | None = None
        self._last_start = self._fold_start = 0.0  # the times of the last training, and fold
        self._is_stale = False  # a mark has come since the folds were assigned
        self._assigned = GivenPoint(0, 0, None, None, None)  # the last point, as it was placed
        self._spans: dict[Any, tuple[float, float]] = {}  # each fold's first position, and last
        self._has_restarted = False  # within the last point's fold

    def mark(self, mark: Mark) -> None:
        """Marks that could come with every epoch are taken only once, as each costs a rebuild."""
        if mark.kind == FOLD and self._named.get(mark.source) == mark.name:
            return
        is_printed_over = (mark.kind, mark.source) == (OVER, "printed")
        if is_printed_over and any(
            (each.kind, each.source) == (OVER, "printed") for each in self._marks
        ):
            return
        if mark.source == SEEDS and SEEDS not in self._named:
            if self._first_seed is None:  # it names a fold only if another follows
                self._first_seed = mark
                return
            insort(self._marks, self._first_seed, key=lambda each: each.time)
        if mark.kind == FOLD:
            self._named[mark.source] = mark.name
        if mark.kind in (TRAINING, RUN) and not mark.continues:
            self._last_start = max(self._last_start, mark.time)
        insort(self._marks, mark, key=lambda each: each.time)
        self._is_stale = bool(self._named)

    def add(self, report: Report) -> float | None:
        """Returns its step or epoch; `None` if a more reliable source reports the metric."""
        rank = rank_of(report.source)
        if rank > self.rank:
            return None
        if rank < self.rank:
            self.rank = rank
            self._points = []
        when = report.time or time.time()
        point = GivenPoint(when, float(report.value), report.step, report.epoch, report.fold)
        self._points.append(point)
        is_stale = self._is_stale and (point.fold is None or point.fold not in self._spans)
        if len(self._points) == 1 or is_stale or self._may_change_fold():
            self._rebuild(report.source)
        else:
            self._append(self._like_the_last(point))
        return self.curve.steps[-1]

    def can_be_compared(self, usual: Sequence[Any]) -> bool:
        """Whether the last point's fold is sure. `usual` has a completed trial's folds, in order.

        A training that is not named yet is taken for the first of those.
        """
        folds = self.curve.folds
        if self._points[-1].fold is not None:
            return True
        if not any(fold is not None for fold in (*usual, *self._spans)):
            return True
        if self._has_restarted or self._fold_start < self._last_start <= self._assigned.time:
            return False  # this may be a fold that will be named later
        if list(self._spans) == [None] and usual:
            count = 1 if folds[-2:-1] == [usual[0]] else len(self._points)
            folds[-count:] = [usual[0]] * count
            return True
        return not usual or list(usual[: len(self._spans)]) == list(self._spans)

    def _may_change_fold(self) -> bool:
        before, point = self._points[-2:]
        if point.fold != before.fold:
            return point.fold not in self._spans or _goes_back(point, self._spans[point.fold][0])
        if not self._named:
            return False
        was = before.step if before.epoch is None else before.epoch
        is_late = before.time < self._marks[-1].time < point.time  # as an event file's points are
        return is_late or (was is not None and _goes_back(point, was - 1e-9))

    def _like_the_last(self, point: GivenPoint) -> GivenPoint:
        before, assigned = self._points[-2], self._assigned
        if point.fold != before.fold:
            return point
        step, epoch = point.step, point.epoch
        if step is not None and before.step is not None and assigned.step is not None:
            step += assigned.step - before.step
        if epoch is not None and before.epoch is not None and assigned.epoch is not None:
            epoch += assigned.epoch - before.epoch
        return point._replace(step=step, epoch=epoch, fold=assigned.fold)

    def _append(self, point: GivenPoint) -> None:
        at = point.step if point.epoch is None else point.epoch
        first, last = self._spans.get(point.fold, (at, 0))
        if at is None:
            at = last + 1
        if not self._spans or point.fold != self._assigned.fold:
            self._has_restarted = False
            self._fold_start = point.time
        if first is None:
            first = at
        if point.fold in self._spans and at <= first < last:
            self._has_restarted = True
        self._spans[point.fold] = first, at
        self._assigned = point
        self.curve.steps.append(at)
        self.curve.values.append(point.value)
        self.curve.folds.append(point.fold)

    def _rebuild(self, source: str) -> None:
        """For a new source or fold, which may supersede earlier attempts' points."""
        earlier = TrialResult.empty()
        if self._attempt.number > 1:
            with logger.guard("the earlier attempt's curve", self._attempt.log):
                earlier = read_inherited(self._attempt, self._metric, self.rank)
        for column, before in zip(self.curve, earlier.curve, strict=True):
            column[:] = before
        self._spans = {}
        self._is_stale = False
        self._has_restarted = False
        for point in FoldAssigner(self._marks, is_open=True).assign(self._points, source):
            self._append(point)


def _goes_back(point: GivenPoint, to: float) -> bool:
    at = point.step if point.epoch is None else point.epoch
    return at is not None and at <= to
