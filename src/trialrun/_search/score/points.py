"""A metric's points: which is the last, how folds combine, and which goes with another metric's."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from trialrun._search.objective import mean

T = TypeVar("T")


class Points(NamedTuple):
    """In the order in which they were recorded. A position is an epoch, or else a step."""

    values: list[float]
    positions: list[float]
    epochs: list[float | None]
    times: list[float]
    folds: list[Any]

    def at(self, indices: Sequence[int]) -> Points:
        if len(indices) == len(self.values):
            return self
        columns: list[Any] = [[column[index] for index in indices] for column in self]
        return Points(*columns)

    def by_fold(self) -> dict[Any, Points]:
        return {fold: self.at(indices) for fold, indices in indices_by_fold(self.folds).items()}

    def describe(self, index: int) -> str:
        unit = "step" if self.epochs[index] is None else "epoch"
        return f"{unit} {self.positions[index]:.10g}"


NO_POINTS = Points([], [], [], [], [])


def indices_by_fold(folds: Sequence[Any]) -> dict[Any, Sequence[int]]:
    """Points with no fold count only if they come after all the folds."""
    if not folds:
        return {}
    if folds.count(None) == len(folds):
        return {None: range(len(folds))}
    found: dict[Any, list[int]] = {}
    for index, fold in enumerate(folds):
        if fold is not None:
            found.pop(None, None)
        found.setdefault(fold, []).append(index)
    return dict(found)


def over_folds(parts: Mapping[Any, T], value_of: Callable[[Any, T], float]) -> float:
    """The mean over the folds, unless the script has given a total after them."""
    if None in parts:
        return value_of(None, parts[None])
    return mean([value_of(fold, part) for fold, part in parts.items()])


def last_training(points: Points) -> Sequence[int]:
    """The indices of the last training's points, in the order of their positions.

    An evaluation that arrives late fills a gap. A position that comes a second time, or that
    goes back to the start, begins another training.
    """
    positions = points.positions
    has_one_unit = points.epochs.count(None) in (0, len(positions))
    if has_one_unit and positions == sorted(positions):
        return range(len(positions))
    start = 0
    seen = {positions[0]}
    furthest = positions[0]
    for index in range(1, len(positions)):
        position = positions[index]
        changes_unit = (points.epochs[index] is None) != (points.epochs[index - 1] is None)
        goes_back = position < furthest and (position in seen or position <= 1)
        if changes_unit or goes_back:
            start = index
            seen = set()
            furthest = position
        elif positions[index - 1] < positions[start] and position < furthest:
            start = index - 1
            seen = {positions[start]}
            furthest = position
        seen.add(position)
        furthest = max(furthest, position)
    return sorted(range(start, len(positions)), key=positions.__getitem__)


def last_value(points: Points) -> float:
    return points.values[last_training(points)[-1]]


def value_beside(lead: Points, index: int, other: Points) -> float | None:
    """The value that `other` had at a point of `lead`. `None` if it was not measured there.

    A metric that is only logged before or after the training, such as a size, has its last value.
    """
    times, moment = other.times, lead.times[index]
    if len(times) == 1:
        return other.values[0]
    if lead.times.count(moment) == 1 and times.count(moment) == 1:  # one call logged both
        return other.values[times.index(moment)]
    first, last = bisect_left(times, lead.times[0]), bisect_right(times, lead.times[-1])
    if first == last and 0 < first < len(times):
        return last_value(other)
    if other.positions == lead.positions:
        return other.values[index]
    if sorted(other.positions) == sorted(lead.positions):
        return other.values[other.positions.index(lead.positions[index])]
    if first == last:
        return last_value(other)
    if len(times) == len(lead.times):
        return other.values[index]
    return _nearest_value(lead, index, other)


def _nearest_value(lead: Points, index: int, other: Points) -> float | None:
    """Of the values that came between the reports before and after this one."""
    times, moment = other.times, lead.times[index]
    start, end = 0, len(times)
    if index > 0:
        start = bisect_right(times, lead.times[index - 1])
    if index + 1 < len(lead.times):
        end = bisect_left(times, lead.times[index + 1])
    near = range(start, end)
    same = [each for each in near if other.positions[each] == lead.positions[index]]
    if not same and set(other.positions) < set(lead.positions):  # it is measured less often
        near = range(0)
    if near:
        nearest = min(same or near, key=lambda each: abs(times[each] - moment))
        return other.values[nearest]
    after = bisect_right(times, moment)
    if after == len(times):
        return last_value(other)
    if after > 0 and other.values[after - 1] == other.values[after]:
        return other.values[after]
    return None
