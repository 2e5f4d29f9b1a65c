"""Which reports of a metric belong to the models that a plain training loop has left.

A script may save a model just after it reports the model's result, or just before. The files of
one name, apart from its digits, are saved by one line of the script, so they all do the same.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from enum import StrEnum
from itertools import pairwise
from typing import Any, NamedTuple

from trialrun._search.score.model_names import Likeness, likeness, likeness_of, says_best
from trialrun._search.score.points import Points

IN_MEMORY = "(memory) "  # begins the name of a copy that is no file
UNREPORTED = "(unreported) "  # begins that of a best model whose own result may not be on the curve

_CLOCKS_DIFFER = 0.05  # seconds between a file's time and that of a line printed beside it
_LEAST_TRAINING = 0.01  # seconds between reports, below which a busy machine's delays dominate
_NEGLIGIBLE = 0.01  # of a value: an improvement that a script may pass over
_CLEARLY = 3  # times nearer to one of two reports


class Use(StrEnum):
    SAVED = "saved"
    COPIED = "copied"  # in memory, so it is left only if it is loaded in the end
    CLONED = "cloned"  # in memory, as an object of any kind, whose use is not seen
    LOADED = "loaded"
    REMOVED = "removed"
    FOUND = "found"  # at the end: its writing was not seen, so only the file's time is known


class ModelEvent(NamedTuple):
    time: float
    use: Use
    path: str
    has_weights: bool | None = None  # if what was written was seen


Loss = Callable[[float], float]


def models_left(events: Sequence[ModelEvent], lead: Points, loss: Loss) -> dict[int, str]:
    """Each model's path, by the index of its report. A later fold may overwrite an earlier's."""
    reports = _Reports(lead, loss)
    index_of = reports.assign(events)
    latest: dict[str, int] = {}  # the report of the model that each path had last
    left: dict[tuple[Any, str], int] = {}  # by fold and path
    restored: dict[int, str] = {}
    loaded, loaded_in = -1, -1  # the last of those, and the gap between reports in which it was
    for event in events:
        path, gap = event.path, reports.gap(event)
        if event.use is Use.LOADED:
            if path in latest and reports.is_over(latest[path], gap):
                loaded, loaded_in = latest[path], gap
                restored.setdefault(loaded, path)
        elif event.use is Use.REMOVED:
            if path in latest:
                left.pop((lead.folds[latest[path]], path), None)
        elif (index := index_of.get(event)) is not None:
            if gap == loaded_in and index < gap and event.use is not Use.COPIED:
                index = loaded  # nothing has trained since
            latest[path] = index
            if event.use is not Use.COPIED:
                left[lead.folds[index], path] = index
    found = restored | {index: path for (_, path), index in left.items()}
    return {
        index: UNREPORTED + path if path in reports.unreported else path
        for index, path in found.items()
    }


def _number_in(path: str) -> int:
    """The last that ends a name, or 0."""
    numbers = re.findall(r"(?<![.\d])\d{1,15}(?=\.\D|/|$)", path)
    return int(numbers[-1]) if numbers else 0


class _Reports:
    def __init__(self, lead: Points, loss: Loss) -> None:
        self._times, self._folds, self._positions = lead.times, lead.folds, lead.positions
        self._losses = list(map(loss, lead.values))
        self._ends = {fold: index for index, fold in enumerate(lead.folds)}
        self._records: set[int] = set()  # those that beat all before them in their fold
        self._ties: set[int] = set()  # those that equal the best
        self.unreported: set[str] = set()  # the paths of best models from between the reports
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

    def assign(self, events: Sequence[ModelEvent]) -> dict[ModelEvent, int]:
        """The report of each event that made a model."""
        series: dict[str, list[ModelEvent]] = {}
        clones: dict[str, list[ModelEvent]] = {}
        found: dict[ModelEvent, int] = {}
        for event in events:
            if event.use in (Use.SAVED, Use.COPIED):
                series.setdefault(re.sub(r"\d+(\.\d+)?", "", event.path), []).append(event)
            elif event.use is Use.FOUND:
                found |= self._by_file_time(event)
            elif event.use is Use.CLONED:
                clones.setdefault(event.path, []).append(event)
        for saves in series.values():
            found |= self._of_one_series(saves)
        # Weights that are saved in the end show which state the script has kept.
        if not any(each.has_weights and self.gap(each) == len(self._times) for each in events):
            for copies in clones.values():
                found |= self._of_clones(copies)
        return found

    def _of_clones(self, copies: list[ModelEvent]) -> dict[ModelEvent, int]:
        """One line's copies are of a best model if it makes them at the reports that improve."""
        gaps = list(map(self.gap, copies))
        for indices in ([gap - 1 for gap in gaps], gaps):
            is_one_each = len(set(indices).intersection(range(len(self._times)))) == len(gaps)
            if is_one_each and max(gaps) > 0 and self._follows_the_best(set(indices)):
                return dict(zip(copies, indices, strict=True))
        return {}

    def _follows_the_best(self, indices: set[int]) -> bool:
        kept: dict[Any, float] = {}
        for index, (fold, loss) in enumerate(zip(self._folds, self._losses, strict=True)):
            best = kept.get(fold, math.inf)
            if index in indices:
                if loss > best:
                    return False
                kept[fold] = loss
            elif loss + _NEGLIGIBLE * abs(loss) < best and index != self._ends[fold]:
                return False
        return True

    def _of_one_series(self, saves: list[ModelEvent]) -> dict[ModelEvent, int]:
        gaps = list(map(self.gap, saves))
        is_sure = saves[0].use is Use.COPIED or any(
            likeness_of(save.path, save.has_weights) >= Likeness.LIKELY for save in saves
        )
        if max(gaps) == 0:
            if is_sure and len(saves) == len(self._records) > 1:  # the curve was printed afterwards
                return dict(zip(saves, sorted(self._records), strict=True))
            return dict.fromkeys(saves, 0) if self._kept_the_first(saves[0].path) else {}
        last = len(self._times) - 1
        after = [gap - 1 for gap in gaps]
        before = [min(gap, last) for gap in gaps]
        if is_sure and (numbered := self._by_number(saves)) is not None:
            return numbered
        if is_sure and self._outpaces_reports(saves, gaps):
            self.unreported.update(save.path for save in saves)
            return dict(zip(saves, map(self._best_until, before), strict=True))
        if self._is_each_record(after) != self._is_each_record(before):
            indices = after if self._is_each_record(after) else before
        else:
            indices = before if self._precedes_reports(saves, gaps) else after
        is_best = self._is_each_record(indices) or self._is_selective(saves, indices)
        if not is_sure and (not is_best or len(set(indices)) == len(self._times)):
            return {}
        return {save: index for save, index in zip(saves, indices, strict=True) if index >= 0}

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
            if found := {save: index_at[at] for save, at in pairs if at in index_at}:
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
        times, moments = self._times, dict[tuple[int, str], list[float]]()
        for save, gap in zip(saves, gaps, strict=True):
            if 0 < gap < len(times) and self._folds[gap - 1] == self._folds[gap]:
                moments.setdefault((gap, save.path), []).append(save.time)
        has_stopped = max(gaps) < len(times) - 1
        return (has_stopped or says_best(saves[0].path)) and any(
            each[-1] - each[0] > max((times[gap] - times[gap - 1]) / _CLEARLY, _LEAST_TRAINING)
            for (gap, _), each in moments.items()
        )

    def _best_until(self, index: int) -> int:
        return max((each for each in self._records if each <= index), default=index)

    def _precedes_reports(self, saves: Sequence[ModelEvent], gaps: Sequence[int]) -> bool:
        times = self._times
        between = [
            (save.time, gap) for save, gap in zip(saves, gaps, strict=True) if 0 < gap < len(times)
        ]
        # A fold's first report always improves, so a save between two folds tells nothing.
        between = [(time, gap) for time, gap in between if self._folds[gap - 1] == self._folds[gap]]
        since = sum(time - times[gap - 1] for time, gap in between)
        until = sum(times[gap] - time for time, gap in between)
        spans = sorted(later - earlier for earlier, later in pairwise(times))
        is_timed = bool(spans) and spans[len(spans) // 4] > _LEAST_TRAINING
        if gaps == list(range(1, len(times) + 1)):  # one after each report
            return False
        if is_timed and max(since, until) > _CLEARLY * min(since, until):
            return until < since
        if gaps[0] == 0:
            return True
        improving = self._records | self._ties
        follows_records = all(gap - 1 in improving for _, gap in between)
        return not follows_records and all(gap in improving for _, gap in between)

    def _by_file_time(self, event: ModelEvent) -> dict[ModelEvent, int]:
        if likeness(event.path) < Likeness.LIKELY:
            return {}
        distances = [abs(time - event.time) for time in self._times]
        limit = min(distances) + _CLOCKS_DIFFER
        near = [index for index, distance in enumerate(distances) if distance <= limit]
        index = min(near, key=self._losses.__getitem__) if says_best(event.path) else near[-1]
        if index == 0 and self.gap(event) == 0 and not self._kept_the_first(event.path):
            return {}
        return {event: index}

    def _kept_the_first(self, path: str) -> bool:
        """For a file that was written only before the first report, as data or a start may be."""
        if says_best(path):
            return likeness(path) >= Likeness.LIKELY
        return likeness(path) is Likeness.NAMED and self._records == {0}
