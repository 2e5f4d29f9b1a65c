"""Giving each point of a curve its fold, from the marks that the run's sources have left.

A fold may be named before its training, during it or after it, and by another source than the
metric's. Only the whole curve shows which, so no source decides it.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from trialrun._store.marks import (
    AFTER,
    BEFORE,
    FOLD,
    OVER,
    REPEAT,
    RUN,
    SEEDS,
    TRAINING,
    Fold,
    Mark,
)
from trialrun._store.read.restarts import GivenPoint, count_totals, find_starts, is_mean
from trialrun._store.write.events import fold_name

_NAMERS = ("printed", "tracker", "splitter", SEEDS)  # in order of precedence


class Kept(NamedTuple):
    """A metric's value for the model that a training has kept."""

    time: float
    value: Any
    fold: str | None  # if the training knew it


class _FoldSpan(NamedTuple):
    """Consecutive marks that name one fold."""

    name: Fold
    first: float
    last: float
    place: str


class _Visit(NamedTuple):
    """Consecutive points of one fold."""

    fold: Fold
    start: int
    stop: int


def needs_assigning(marks: Sequence[Mark]) -> bool:
    """Event folders that follow one another count, as their points may be read out of order."""
    return any(mark.kind in (FOLD, REPEAT) or mark.source == "tensorboard" for mark in marks)


class FoldAssigner:
    def __init__(self, marks: Sequence[Mark], is_open: bool = False) -> None:
        """`marks` are in order of time. An open curve goes on, so it ends in a fold."""
        self._marks = marks
        self._is_open = is_open
        self._trainings = [mark for mark in marks if mark.kind == TRAINING]

    def assign(self, points: Sequence[GivenPoint], source: str) -> list[GivenPoint]:
        """The points of one metric and source, with their folds and their positions in them."""
        curve = _MarkedCurve(points, self._marks, source, self._is_open)
        folds = curve.with_repeats(curve.best_folds())
        placed: list[GivenPoint] = []
        for fold, start, stop in _visits(folds):
            step = epoch = 0.0
            if fold is not None and points[start].fold is None and source in ("framework", "log"):
                step, epoch = self._offsets(points, start)
            placed += (_moved(point, fold, step, epoch) for point in points[start:stop])
        return placed

    def kept_by_fold(self, points: Sequence[GivenPoint], kept: Sequence[Kept]) -> dict[Fold, Any]:
        """Of a metric's kept values, those of each fold's last training."""
        times = [point.time for point in points]
        lasts = {point.fold: point.time for point in points}
        found = {}
        for time, value, given in kept:
            for index in reversed(range(bisect_right(times, time))):
                fold = points[index].fold
                if given is None or f"/{fold_name(fold)}".endswith(f"/{given}"):
                    if not any(time < mark.time <= lasts[fold] for mark in self._trainings):
                        found[fold] = value
                    break
        return found

    def _offsets(self, points: Sequence[GivenPoint], start: int) -> tuple[float, float]:
        """A run's trainings count on from one another, but each fold counts from zero."""
        first = points[start]
        since = points[start - 1].time if start else first.time
        index = bisect_right(self._trainings, since, key=lambda mark: mark.time)
        if index == len(self._trainings) or self._trainings[index].time > first.time:
            return 0, 0
        mark = self._trainings[index]
        if first.step is None or first.step <= mark.step:  # its library numbers its own steps
            return 0, 0
        return mark.step, mark.epoch


def _moved(point: GivenPoint, fold: Fold, step: float, epoch: float) -> GivenPoint:
    if step and point.step is not None:
        point = point._replace(step=point.step - step)
    if epoch and point.epoch is not None:
        point = point._replace(epoch=round(point.epoch - epoch, 6))
    return point._replace(fold=fold)


def _visits(folds: Sequence[Fold]) -> list[_Visit]:
    visits = []
    start = 0
    for fold, group in groupby(folds):
        stop = start + len(list(group))
        visits.append(_Visit(fold, start, stop))
        start = stop
    return visits


def _spans(marks: Sequence[Mark]) -> list[_FoldSpan]:
    spans = []
    for name, group in groupby((m for m in marks if m.kind == FOLD), key=lambda mark: mark.name):
        own = list(group)
        spans.append(_FoldSpan(name, own[0].time, own[-1].time, own[0].place))
    names = [span.name for span in spans]
    is_counted = len(names) > 2 and marks[0].source != SEEDS
    if is_counted and names[1] in (0, 1) and names[0] not in (0, 1):
        return spans[1:]  # it gave their number, as in `k fold: 5`
    return spans


class _MarkedCurve:
    def __init__(
        self, points: Sequence[GivenPoint], marks: Sequence[Mark], source: str, is_open: bool
    ) -> None:
        self._points = points
        self._marks = marks
        self._source = source
        self._is_open = is_open
        self._is_printed = source in ("printed", "pattern")
        self._starts = find_starts(points, marks)

    def best_folds(self) -> list[Fold]:
        """By the first source of names that divides the curve, or else that names any of it."""
        given = [point.fold for point in self._points]
        if not self._is_printed and any(fold is not None for fold in given):
            return given
        found = []
        if self._source == "tracker":
            found.append(self._by_runs())
        for namer in _NAMERS:
            own = [mark for mark in self._marks if mark.source == namer]
            if needs_assigning(own):
                folds = self._by_marks(own)
                if namer != SEEDS or self._are_trainings(folds, own):
                    found.append(folds)
        return max([*found, given], key=lambda folds: min(len(set(folds) - {None}), 2))

    def _are_trainings(self, folds: Sequence[Fold], seeds: Sequence[Mark]) -> bool:
        """Whether each is one training, from the start. A script may seed each of its epochs."""
        if len(seeds) > 1 and set(folds) <= {None, seeds[-1].name}:  # one for data, one for weights
            return False
        positions: dict[Fold, list[float]] = {}
        for point, fold in zip(self._points, folds, strict=True):
            at = point.step if point.epoch is None else point.epoch
            if fold is not None and at is not None:
                positions.setdefault(fold, []).append(at)
        if not positions:
            return True
        first, *others = positions.values()
        counts_on = any(mark.step for mark in self._marks if mark.kind == TRAINING)
        if not counts_on and any(each[0] > first[-1] for each in others):
            return False
        # If all the seeds are trained again, that may be with other settings.
        first_fold = next(iter(positions))
        visits = [visit for visit in _visits(folds) if visit.fold == first_fold]
        return not any(self._is_repeat(visits[0], again) for again in visits[1:])

    def _by_runs(self) -> list[Fold]:
        """A tracker's run that has one fold has it throughout, whenever it was named."""
        names: dict[str, set[Fold]] = {}
        for mark in self._marks:
            if mark.kind == FOLD and mark.source == "tracker":
                names.setdefault(mark.run, set()).add(mark.name)
        turns = [mark for mark in self._marks if mark.kind == RUN and mark.source == "tracker"]
        if not turns or any(len(each) > 1 for each in names.values()):
            return [None] * len(self._points)
        times = [mark.time for mark in turns]
        runs = (turns[max(bisect_right(times, each.time) - 1, 0)].run for each in self._points)
        fold_of = {run: fold for run, (fold,) in names.items()}
        return [fold_of.get(run) for run in runs]

    def _by_marks(self, marks: Sequence[Mark]) -> list[Fold]:
        spans = _spans(marks)
        firsts = [span.first for span in spans]
        folds = [point.fold for point in self._points]
        gaps: list[list[int]] = [[] for _ in range(len(spans) + 1)]  # before each span, and after
        for index, point in enumerate(self._points):
            if point.fold is None:
                count = bisect_right(firsts, point.time)
                if count and point.time <= spans[count - 1].last:
                    folds[index] = spans[count - 1].name
                else:
                    gaps[count].append(index)
        trailed = self._as_trailers(spans, gaps, list(folds))
        if self._are_trailers(spans, gaps, trailed):
            folds = trailed
        else:
            folds = self._as_headings(spans, gaps, folds, marks)
        named = set(folds) - {None}
        if len(named) > 1 or self._is_open:
            return folds
        names = list(dict.fromkeys(span.name for span in spans))
        if len(names) > 1 and named <= {names[-1]}:  # the curve lies outside the loop over folds
            return self._by_count(names)
        return folds

    def _by_count(self, names: Sequence[Fold]) -> list[Fold]:
        """As many trainings as folds are those folds, though all were named at another time."""
        folds = [point.fold for point in self._points]
        bounds = list(pairwise([0, *self._starts, len(folds)]))
        if len(bounds) not in (len(names), len(names) + 1):
            return folds
        for name, (start, stop) in zip(names, bounds, strict=False):
            folds[start:stop] = [name] * (stop - start)
        if len(bounds) == len(names):
            return self._less_totals(folds)
        return folds

    def _are_trailers(
        self, spans: list[_FoldSpan], gaps: list[list[int]], trailed: list[Fold]
    ) -> bool:
        """Whether each fold's name follows its training, rather than heading it."""
        before, *between, after = gaps
        if spans[0].place == BEFORE or not before or (between and not any(between)):
            return False
        ends_with_total = len(after) == 1 and len(before) > 1
        if spans[0].place == AFTER or not after or ends_with_total:
            return True
        if between and all(self._count_spilt(gap) for gap in between):
            return True
        folds = [self._points[v.start : v.stop] for v in _visits(trailed) if v.fold is not None]
        return len(folds) > 1 and is_mean(self._points[-1].value, folds)

    def _count_spilt(self, gap: list[int]) -> int:
        """The points after a fold's name that still belong to its training."""
        return next((count for count, index in enumerate(gap) if index in self._starts), 0)

    def _as_trailers(
        self, spans: list[_FoldSpan], gaps: list[list[int]], folds: list[Fold]
    ) -> list[Fold]:
        has_spilt = False
        for number, span in enumerate(spans):
            spilt = 0
            if number > 0:
                spilt = self._count_spilt(gaps[number])
            if spilt:
                has_spilt = True
            for index in gaps[number][:spilt]:
                folds[index] = spans[number - 1].name
            for index in gaps[number][spilt:]:
                folds[index] = span.name
        last = spans[-1].name
        tail = gaps[-1]
        spilt = 0
        if has_spilt:
            spilt = self._count_spilt(tail) or len(tail)
        following: Fold = None
        if self._is_open and isinstance(last, int | float):
            following = last + 1
        elif self._is_open:
            following = f"after {last}"
        for index in tail[:spilt]:
            folds[index] = last
        for index in tail[spilt:]:
            folds[index] = following
        if has_spilt:
            return self._less_totals(folds)
        return folds

    def _as_headings(
        self,
        spans: list[_FoldSpan],
        gaps: list[list[int]],
        folds: list[Fold],
        marks: Sequence[Mark],
    ) -> list[Fold]:
        overs = [mark.time for mark in marks if mark.kind == OVER]
        ends = [*(span.first for span in spans[1:]), float("inf")]
        usual: set[int] = set()  # how many such lines a fold has, as in `Overall accuracy: 0.9`
        for number, (span, end) in enumerate(zip(spans, ends, strict=True)):
            own = overs[bisect_left(overs, span.last) : bisect_left(overs, end)]
            is_last = number + 1 == len(spans) or spans[number + 1].name == spans[0].name
            if marks[0].source == "splitter":
                end = min([end, *own])
            elif not is_last:
                usual.add(len(own))
            elif len(usual) == 1:
                end = min([end, *own[max(usual) :]])
            for index in gaps[number + 1]:
                if self._points[index].time < end:
                    folds[index] = span.name
        return self._less_totals(folds)

    def _less_totals(self, folds: list[Fold]) -> list[Fold]:
        """What the last fold has beyond the others is a total, or a training on all the data."""
        visits = [visit for visit in _visits(folds) if visit.fold is not None]
        if self._is_open or len(visits) < 2:
            return folds
        *others, last = visits
        phases = {len(self._starts_in(visit)) for visit in others}
        further = []
        if len(phases) == 1:
            further = self._starts_in(last)[max(phases) :]
        stop = min([last.stop, *further])
        curves = [self._points[visit.start : visit.stop] for visit in others]
        stop -= count_totals(curves, self._points[last.start : stop], self._is_printed)
        for index in range(stop, last.stop):
            folds[index] = self._points[index].fold
        return folds

    def _starts_in(self, visit: _Visit) -> list[int]:
        return [index for index in range(visit.start + 1, visit.stop) if index in self._starts]

    def with_repeats(self, folds: list[Fold]) -> list[Fold]:
        """Folds that are all trained again, as with another seed, are new ones: `2/1`, `2/2`."""
        rounds: list[dict[Fold, _Visit]] = [{}]
        for visit in _visits(folds):
            if visit.fold in rounds[-1]:
                rounds.append({})
            if visit.fold is not None:
                rounds[-1][visit.fold] = visit
        first, *later = rounds
        number = 1
        for visits in later:
            again = next(iter(visits.values()))
            is_whole = len(visits) > 1 or (self._is_open and visits is later[-1])
            if is_whole and again.fold in first and self._is_repeat(first[again.fold], again):
                number += 1
                for fold, start, stop in visits.values():
                    folds[start:stop] = [f"{number}/{fold}".removesuffix(".0")] * (stop - start)
        return folds

    def _is_repeat(self, first: _Visit, again: _Visit) -> bool:
        """Not if the folds are trained side by side, or if a summary lists their results."""
        was, now = self._points[first.start], self._points[again.start]
        is_single = again.stop - again.start == 1 and first.stop - first.start > 1
        if is_single and not self._is_open:
            return False
        if now.fold is None and again.start in self._starts and self._starts[again.start]:
            return True
        if was.epoch is not None and now.epoch is not None:
            return now.epoch <= was.epoch
        if was.step is not None and now.step is not None:
            return now.step <= was.step
        return now.fold is None
