"""Which reports of a metric belong to the models that a plain training loop has left.

A script may save a model just after it reports the model's result, or just before. The files of
one name, apart from its digits, are saved by one line of the script, so they all do the same.
"""

from __future__ import annotations

import math
import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from trialrun._search.score.compared import Comparisons, Placed, may_skip_reports
from trialrun._search.score.model_events import ModelEvent, Use
from trialrun._search.score.model_names import Likeness, likeness, likeness_of, says_best
from trialrun._search.score.points import Points, indices_by_fold

_CLOCKS_DIFFER = 0.05  # seconds between a file's time and that of a line printed beside it

Loss = Callable[[float], float]


class Model(NamedTuple):
    path: str
    is_between: bool  # it is from an epoch with no report
    value: float | None  # the objective's, if that is known


def models_left(events: Sequence[ModelEvent], lead: Points, loss: Loss) -> dict[int, Model]:
    """Each model, by the index of its report. A later fold may overwrite an earlier's."""
    reports = _Reports(lead, loss)
    events = reports.with_late_saves(events)
    place_of = reports.assign(events)
    latest: dict[str, Placed] = {}  # the model that each path had last
    left: dict[tuple[Any, str], Placed] = {}  # by fold and path
    restored: dict[Placed, str] = {}
    loaded = Placed(-1)  # the last of those
    loaded_in = -1  # the gap in which it was loaded
    kept: Placed | None = None  # the last that a variable has kept
    for event in events:
        path, gap = event.path, reports.gap(event)
        if event.use is Use.LOADED:
            if path in latest and reports.is_over(latest[path].report, gap):
                loaded, loaded_in = latest[path], gap
                restored.setdefault(loaded, path)
        elif event.use is Use.REMOVED:
            if path in latest:
                left.pop((lead.folds[latest[path].report], path), None)
        elif event in place_of:
            placed = place_of[event]
            if event.use is Use.KEPT:
                kept = placed
            elif event.use is not Use.COPIED and placed.report < gap:
                if gap == loaded_in:  # nothing has trained since
                    placed = loaded
                elif kept and reports.is_result(event, kept):
                    placed = kept
            latest[path] = placed
            if event.use is not Use.COPIED:
                left[lead.folds[placed.report], path] = placed
    paths = restored | {placed: path for (_, path), placed in left.items()}
    return _best_at_each_report(paths, lead, loss)


def _best_at_each_report(paths: dict[Placed, str], lead: Points, loss: Loss) -> dict[int, Model]:
    """A model whose value is not known comes first, since it may be the best."""

    def rank(model: Model) -> float:
        return -math.inf if model.value is None else loss(model.value)

    found: dict[int, Model] = {}
    for placed, path in paths.items():
        index = placed.report
        model = Model(path, placed.is_between, lead.values[index])
        if placed.is_between:
            model = model._replace(value=placed.value)
        found[index] = min(model, found.get(index, model), key=rank)
    return found


def _number_in(path: str) -> int:
    """The last that ends a name, or 0."""
    numbers = re.findall(r"(?<![.\d])\d{1,15}(?=\.\D|/|$)", path)
    return int(numbers[-1]) if numbers else 0


def _is_surely_a_model(save: ModelEvent) -> bool:
    """Anything else counts only if it is made when a best model would be."""
    if save.use is Use.SAVED:
        return likeness_of(save.path, save.has_weights) >= Likeness.LIKELY
    return save.use is Use.COPIED or save.guard is not None  # with no source, there is no guard


def _may_stop_short(positions: Sequence[float]) -> bool:
    """Whether the training may go on after its last report, as after those at 0, 10 and 20."""
    intervals = {b - a for a, b in pairwise(positions)}
    return positions[0] <= 1 and len(intervals) == 1 and min(intervals) > 1


def _at_reports(indices: dict[ModelEvent, int]) -> dict[ModelEvent, Placed]:
    return {event: Placed(index) for event, index in indices.items()}


class _Reports:
    def __init__(self, lead: Points, loss: Loss) -> None:
        self._lead = lead
        self._times = lead.times
        self._folds = lead.folds
        self._positions = lead.positions
        self._loss = loss
        self._losses = [loss(value) for value in lead.values]
        self._ends = {fold: index for index, fold in enumerate(lead.folds)}
        self._records: set[int] = set()  # those that beat all before them in their fold
        self._ties: set[int] = set()  # those that equal the best
        self._in_loop: set[str] = set()  # the paths that are saved before a training ends
        bests: dict[Any, float] = {}
        for index, fold in enumerate(lead.folds):
            best = bests.get(fold, math.inf)
            if self._losses[index] < best:
                self._records.add(index)
                bests[fold] = self._losses[index]
            elif self._losses[index] == best:
                self._ties.add(index)

    def gap(self, event: ModelEvent) -> int:
        """How many reports came before it."""
        return bisect_right(self._times, event.time)

    def is_over(self, index: int, gap: int) -> bool:
        """Whether the training that made this report had ended by then."""
        return gap > self._ends[self._folds[index]]

    def with_late_saves(self, events: Sequence[ModelEvent]) -> list[ModelEvent]:
        """A file is saved anew if it was written only after a further report."""
        opened = {each.path: self.gap(each) for each in events if each.use is Use.SAVED}
        found = []
        for event in events:
            if event.use is not Use.FINISHED:
                found.append(event)
            elif self.gap(event) != opened.get(event.path):
                found.append(event._replace(use=Use.SAVED))
        return found

    def is_result(self, save: ModelEvent, kept: Placed) -> bool:
        """Whether a file holds the model that its training has kept in memory."""
        is_after = self.gap(save) == self._ends[self._folds[kept.report]] + 1
        is_in_loop = save.guard is not None or save.path in self._in_loop
        return is_after and not is_in_loop and not re.search("last|latest", save.path.lower())

    def assign(self, events: Sequence[ModelEvent]) -> dict[ModelEvent, Placed]:
        """The place of each event that made a model."""
        series: dict[tuple[str, str | None], list[ModelEvent]] = {}
        found: dict[ModelEvent, Placed] = {}
        for event in events:
            if event.use in (Use.SAVED, Use.COPIED, Use.KEPT):
                name = event.path
                if event.use is not Use.KEPT:
                    name = re.sub(r"\d+(\.\d+)?", "", name)
                series.setdefault((name, event.guard), []).append(event)
            elif event.use is Use.FOUND:
                found |= _at_reports(self._by_file_time(event))
        for (_, guard), saves in series.items():
            if not all(self.gap(save) - 1 in self._ends.values() for save in saves):
                self._in_loop.update(save.path for save in saves)
            own = [event for event in events if event.guard == guard]
            places = self._places(saves, [event for event in own if event.use is Use.COMPARED])
            if saves[0].use is Use.KEPT and guard is not None:
                settled_in = {self.gap(event) for event in own if event.use is Use.SETTLED}
                places |= self._with_unseen_ends(places, settled_in)
            found |= places
        return found

    def _places(self, saves: list[ModelEvent], seen: list[ModelEvent]) -> dict[ModelEvent, Placed]:
        """`seen` has the values that their guard compared at the reports."""
        is_told_later = self.gap(saves[-1]) == 0 and len({each.value for each in seen}) < 2
        if saves[0].value is None or (is_told_later and len(saves) > 1):
            return self._of_one_series(saves)
        usual = [max(index, 0) for index in self._usual_reports(saves)]
        placed = Comparisons(seen, self._lead, self._loss).place(saves, usual)
        return dict(zip(saves, placed, strict=True))

    def _with_unseen_ends(
        self, places: dict[ModelEvent, Placed], settled_in: set[int]
    ) -> dict[ModelEvent, Placed]:
        """New places for the last copies of folds whose variable the next fold has reset unseen.

        The script may have kept a further model after such a fold's last report.
        """
        last_saves = {self._folds[placed.report]: save for save, placed in places.items()}
        indices = indices_by_fold(self._folds)
        found = {}
        for fold, save in last_saves.items():
            end = self._ends[fold]
            if fold is None or end + 1 in settled_in or end + 1 == len(self._times):
                continue
            if save.is_oftener and _may_stop_short([self._positions[at] for at in indices[fold]]):
                found[save] = Placed(end, is_between=True)
                continue
            placed = places[save]
            if save.is_early or (placed.is_between and placed.value is None):
                continue
            loss = self._losses[placed.report]
            if placed.value is not None:
                loss = self._loss(placed.value)
            was_best = all(loss <= self._losses[at] for at in indices[fold][:-1])
            if was_best and self._losses[end] < loss:
                found[save] = Placed(end)
        return found

    def _of_one_series(self, saves: list[ModelEvent]) -> dict[ModelEvent, Placed]:
        gaps = list(map(self.gap, saves))
        is_sure = any(_is_surely_a_model(save) for save in saves)
        is_named_best = saves[0].use is Use.KEPT or says_best(os.path.basename(saves[0].path))
        has_one_name = len({save.path for save in saves}) == 1
        if is_sure and is_named_best and has_one_name and may_skip_reports(saves, self._lead):
            return self._between_reports(saves)
        if max(gaps) == 0:
            return self._before_all_reports(saves, is_sure)
        if is_sure:
            numbered = self._by_number(saves)
            if numbered is not None:
                return _at_reports(numbered)
            if self._outpaces_reports(saves, gaps):
                return self._between_reports(saves)
        indices = self._usual_reports(saves)
        is_best = self._is_each_record(indices) or self._is_selective(saves, indices)
        if not is_sure and (not is_best or len(set(indices)) == len(self._times)):
            return {}
        return {save: Placed(at) for save, at in zip(saves, indices, strict=True) if at >= 0}

    def _between_reports(self, saves: list[ModelEvent]) -> dict[ModelEvent, Placed]:
        last = len(self._times) - 1
        return {save: Placed(min(self.gap(save), last), is_between=True) for save in saves}

    def _before_all_reports(
        self, saves: list[ModelEvent], is_sure: bool
    ) -> dict[ModelEvent, Placed]:
        """The curve may have been printed afterwards."""
        if is_sure and len(saves) == len(self._records) > 1:
            return _at_reports(dict(zip(saves, sorted(self._records), strict=True)))
        if saves[0].value is not None:
            return {saves[-1]: Comparisons((), self._lead, self._loss).find(saves[-1])}
        if self._kept_the_first(saves[0].path):
            return dict.fromkeys(saves, Placed(0))
        return {}

    def _usual_reports(self, saves: Sequence[ModelEvent]) -> list[int]:
        """Those just before the saves, or else those just after them."""
        gaps = list(map(self.gap, saves))
        after = [gap - 1 for gap in gaps]
        before = [min(gap, len(self._times) - 1) for gap in gaps]
        orders = {save.is_early for save in saves} - {None}
        is_in_order = len(orders) == 1 and saves[0].guard is not None
        if not is_in_order:
            fitting = [indices for indices in (after, before) if self._is_each_record(indices)]
            if len(fitting) == 1:
                return fitting[0]
        if gaps == list(range(1, len(self._times) + 1)):  # one after each report
            return after
        if len(orders) == 1:
            is_early = orders.pop()
        else:
            is_early = self._seems_early(gaps)
        return before if is_early else after

    def _is_each_record(self, indices: Sequence[int]) -> bool:
        """Whether these are just the reports that improved, but for a final save."""
        optional = self._ties.union(self._ends.values())
        return set(indices) - optional == self._records - optional

    def _by_number(self, saves: Sequence[ModelEvent]) -> dict[ModelEvent, int] | None:
        """For files that are saved at a fixed interval and named by their positions, where few
        positions are reported. A model from between two reports was never measured.
        """
        positions = self._positions
        numbers = [_number_in(save.path) for save in saves]
        is_periodic = len({b - a for a, b in pairwise(sorted(set(numbers)))}) == 1
        if not is_periodic or any(b - a < 2 for a, b in pairwise(positions)):
            return None
        bounds = [-math.inf, *positions, math.inf]
        for number, gap in zip(numbers, map(self.gap, saves), strict=True):
            if not bounds[gap] - 1 <= number <= bounds[gap + 1] + 1:
                return None
        index_at = {position: index for index, position in enumerate(positions)}
        for offset in (0, 1, -1):  # one of the two may count from 0
            pairs = zip(saves, (number + offset for number in numbers), strict=True)
            found = {save: index_at[at] for save, at in pairs if at in index_at}
            if found:
                return found
        return {}

    def _is_selective(self, saves: Sequence[ModelEvent], indices: Sequence[int]) -> bool:
        """Whether a file is replaced at no fixed interval, as the best by another measure is."""
        fold = self._folds[indices[-1]]
        pairs = zip(saves, indices, strict=True)
        own = {index: save.path for save, index in pairs if self._folds[index] == fold}
        intervals = [b - a for a, b in pairwise(sorted(own.keys() - {self._ends[fold]}))]
        if not intervals or len(set(own.values())) > 1:
            return False
        return len(set(intervals[1:])) > 1 or self._ends[fold] - max(own) > intervals[-1]

    def _outpaces_reports(self, saves: Sequence[ModelEvent], gaps: Sequence[int]) -> bool:
        """Whether a best model is replaced between reports, as when few epochs are printed."""
        counts = Counter(zip(gaps, (save.path for save in saves), strict=True))
        once = min(counts.values())  # one save may open its file several times
        if may_skip_reports(saves, self._lead):
            once = min(once, 2)
        within = {gap for gap in gaps if 0 < gap < len(self._times)}
        within = {gap for gap in within if self._folds[gap - 1] == self._folds[gap]}
        has_stopped = max(gaps) < len(self._times) - 1
        is_best = has_stopped or says_best(saves[0].path)
        return is_best and any(count > once for (gap, _), count in counts.items() if gap in within)

    def _seems_early(self, gaps: Sequence[int]) -> bool:
        """For saves whose source was not seen."""
        if gaps[0] == 0:
            return True
        # A fold's first report always improves, so a save between two folds tells nothing.
        between = [gap for gap in gaps if 0 < gap < len(self._times)]
        between = [gap for gap in between if self._folds[gap - 1] == self._folds[gap]]
        improving = self._records | self._ties
        follows_records = all(gap - 1 in improving for gap in between)
        return not follows_records and all(gap in improving for gap in between)

    def _by_file_time(self, event: ModelEvent) -> dict[ModelEvent, int]:
        if likeness(event.path) < Likeness.LIKELY:
            return {}
        distances = [abs(time - event.time) for time in self._times]
        limit = min(distances) + _CLOCKS_DIFFER
        near = [index for index, distance in enumerate(distances) if distance <= limit]
        index = near[-1]
        if says_best(event.path):
            index = min(near, key=self._losses.__getitem__)
        if index == 0 and self.gap(event) == 0 and not self._kept_the_first(event.path):
            return {}
        return {event: index}

    def _kept_the_first(self, path: str) -> bool:
        """For a file that was written only before the first report, as data or a start may be."""
        if says_best(path):
            return likeness(path) >= Likeness.LIKELY
        return likeness(path) is Likeness.NAMED and self._records == {0}
