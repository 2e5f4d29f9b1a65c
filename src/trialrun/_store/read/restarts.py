"""Where the trainings of one curve begin, and whether they are alike, as folds and seeds are."""

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from trialrun._store.marks import RUN, TRAINING, Fold, Mark

_VALIDATION = r"(?i)(?<![a-z])(val|valid|validation|dev)(?![a-z])"


class GivenPoint(NamedTuple):
    """One value of a metric, with the position and the fold that its source gave."""

    time: float
    value: float
    step: float | None
    epoch: float | None
    fold: Fold


Training = Sequence[GivenPoint]


def find_starts(points: Sequence[GivenPoint], marks: Sequence[Mark]) -> dict[int, Mark | None]:
    """The points that begin a further training, each with the mark that announced it.

    A training begins where the position returns to the start. Evaluations that only arrive out of
    order, and a resume from a later checkpoint, do not go back so far.
    """
    news = _beginnings(marks)
    times = [mark.time for mark in news]
    has_epochs = any(point.epoch is not None for point in points)
    starts: dict[int, Mark | None] = {}
    first = last = None
    seen = 0  # how many of the marks precede the point
    offset = 0.0
    for index, point in enumerate(points):
        at = point.epoch if has_epochs else point.step
        if at is None and has_epochs:
            continue
        before = seen
        seen = bisect_right(times, point.time)
        mark = None
        if seen > before:
            mark = news[seen - 1]
            offset = mark.epoch if has_epochs else mark.step
        if at is None:
            if mark is not None and index:
                starts[index] = mark
            continue
        if at > offset:
            at -= offset
        if first is None or last is None:
            first = at
        elif at <= first and (mark is not None or first < last):
            starts[index] = mark
            first = at
        last = at
    return starts


def _beginnings(marks: Sequence[Mark]) -> list[Mark]:
    found = []
    runs = set()
    for mark in marks:
        if mark.kind == TRAINING:
            found.append(mark)
        elif mark.kind == RUN and mark.run not in runs:
            found.append(mark)
            runs.add(mark.run)
    return found


def count_unnamed(metric: str, points: Sequence[GivenPoint], marks: Sequence[Mark]) -> int:
    """How many like trainings end the curve with no total after them; 0 if it has a last one."""
    starts = find_starts(points, marks)
    trainings = [points[a:b] for a, b in pairwise([0, *starts, len(points)])]
    if len(trainings) < 2 or _ends_with_total(trainings):
        return 0
    has_one_model = all(mark is not None and mark.continues for mark in starts.values())
    if not _start_afresh(trainings, has_one_model):
        return 0
    if len(trainings) > 2:
        return len(trainings)
    if has_one_model:  # a fine-tuning of restored weights may begin near the first one's start
        return 0
    # The second of two may be a refit on all the data, but that would leave none for validation.
    are_runs = all(mark is not None and mark.kind == RUN for mark in starts.values())
    are_as_long = len(trainings[0]) == len(trainings[1])
    if are_as_long and (are_runs or re.search(_VALIDATION, metric)):
        return 2
    return 0


def _start_afresh(trainings: Sequence[Training], has_one_model: bool) -> bool:
    """Whether the later trainings begin near the first one's start.

    A further phase or epoch would go on from where the first one ended.
    """
    start, end = trainings[0][0].value, trainings[0][-1].value
    if start == end or not math.isfinite(start - end):
        return not has_one_model
    firsts = [training[0].value for training in trainings[1:]]
    afresh = sum(abs(value - start) < abs(value - end) for value in firsts)
    if 2 * afresh > len(firsts):
        return True
    # Folds may differ more than a training improves. Then each has the same course, at its level.
    changes = [training[-1].value - training[0].value for training in trainings]
    are_parallel = all(0.75 < change / changes[0] < 1.33 for change in changes)
    jumps = [(b[0].value - a[-1].value) / changes[0] for a, b in pairwise(trainings)]
    return are_parallel and min(jumps) < -0.5


def _ends_with_total(trainings: Sequence[Training]) -> bool:
    *others, last = trainings
    if len(last) == 1:
        return all(len(each) > 1 for each in others) or is_mean(last[0].value, others)
    return count_totals(others, last, is_printed=True) > 0


def count_totals(others: Sequence[Training], last: Training, is_printed: bool) -> int:
    """How many points at the end of the `last` fold are more than the other folds have there."""
    extras = {_count_unplaced(each, is_printed) for each in others}
    own = _count_unplaced(last, is_printed)
    usual = max(extras)
    if len(last) == 1 or not own or extras == {own}:
        return 0
    is_placed = own < len(last)
    if len(extras) == 1 and own > usual and (is_placed or usual == 1):
        return own - usual
    if is_mean(last[-1].value, [*others, last[:-1]]):
        return 1
    return 0


def _count_unplaced(training: Training, is_printed: bool) -> int:
    """How many points at its end have no position beyond that of the point before."""
    # A printed value with no step of its own is given the next one.
    automatic = 1 if is_printed else 0
    for index in range(len(training) - 1, 0, -1):
        before, point = training[index - 1], training[index]
        if point.epoch is not None and point.epoch != before.epoch:
            return len(training) - 1 - index
        if point.step is None or before.step is None:
            continue
        if point.step - before.step > automatic:
            return len(training) - 1 - index
    if training[0].epoch is not None:
        return len(training) - 1
    return len(training)


def is_mean(value: float, trainings: Sequence[Training]) -> bool:
    """Whether `value` is the mean of their last or best values, to the digits that it shows."""
    decimals = len(repr(value).partition(".")[2])
    tolerance = min(max(10.0**-decimals, 1e-6 * abs(value)), 0.01 * abs(value))
    curves = [[point.value for point in training] for training in trainings]
    choices = [each[-1] for each in curves], list(map(min, curves)), list(map(max, curves))
    return any(abs(sum(each) / len(each) - value) <= tolerance for each in choices)
