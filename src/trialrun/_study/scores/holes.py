"""Keeping a trial from being ranked on curves that lack points.

A point is missing if the record was cut, as by a full disk. It may also be missing between two
attempts, if a script had saved a checkpoint and was killed with the lines still in its own buffer.
And points with no step or epoch are replaced by a later attempt's, though that may have resumed.
"""

from itertools import pairwise
from typing import Any, NamedTuple

from trialrun._lifecycle import Ending, Transition, after_attempt
from trialrun._run.outcome import Outcome
from trialrun._search.objective import Objective
from trialrun._status import Status
from trialrun._store import layout
from trialrun._store.read.reader import LogReader
from trialrun._store.read.resuming import reader_before
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.cuts import EVERY_SOURCE, Cut, marked_cuts
from trialrun._store.write.events import rank_of
from trialrun._store.write.rewinding import forget_files
from trialrun._study.config import StudyConfig
from trialrun._study.trials.attempts import count_attempts

_FROM_OUTPUT = (rank_of("printed"), rank_of("pattern"))


class _AttemptPoint(NamedTuple):
    attempt: int
    fold: Any
    step: float
    epoch: float | None
    value: float


def unless_holed(
    attempt: Attempt,
    outcome: Outcome,
    fields: dict[str, Any],
    config: StudyConfig,
) -> Outcome:
    """A completed trial fails, or runs again from the start, if a followed curve lacks points."""
    if outcome.ending is not Ending.COMPLETED:
        return outcome
    cuts = marked_cuts(attempt.dir) | attempt.log.cuts
    if attempt.number == 1 and not cuts and not any(fields.get("lacks_last", {}).values()):
        return outcome
    for metric in config.followed:
        reader = LogReader(attempt.dir)
        points, rank = _points(reader, metric)
        relevant = sorted(cut for cut in cuts if _concerns(cut, rank))
        if relevant and relevant[-1].attempt == attempt.number:
            error = (
                f"the trial gave no score: its record may lack values of {metric!r} "
                f"({relevant[-1].describe()}). Fix that, and run it again."
            )
            return outcome._replace(ending=Ending.FAILED, error=error)
        if points and _lacks_last(reader, metric, points[-1].attempt):
            error = f"the trial gave no score: its last value of {metric!r} was no number."
            return outcome._replace(ending=Ending.FAILED, error=error)
        if not points:
            if outcome.returned is not None or metric in (fields.get("stated") or {}):
                continue
            rank = rank_of("printed")  # a killed attempt may have had all its lines in its buffer
        problem = _hole(reader, points, rank, relevant, attempt.number)
        if problem is None and metric == config.objective.name:
            problem = _lost_best(reader, points, config.objective)
        if problem is None:
            continue
        problem = f"its curve of {metric!r} may lack points, since {problem}"
        attempts = count_attempts(attempt.dir, {"status": Status.LOST, "attempt": attempt.number})
        if after_attempt(attempts, config.retries) is Transition.FAIL:
            error = f"the trial gave no score: {problem}."
            return outcome._replace(ending=Ending.FAILED, error=error)
        forget_files(attempt)
        attempt.log.set(starts_over=True)
        reason = f"{problem}. It runs again from the start"
        return Outcome(Ending.LOST, reason=reason, exit_code=outcome.exit_code)
    return outcome


def _points(reader: LogReader, metric: str) -> tuple[list[_AttemptPoint], int | None]:
    """The points that count, in order, and the rank of their source."""
    blocks = sorted(reader.blocks(metric), key=lambda pair: pair[0])
    rank = reader.sources.get(metric)
    points = [
        _AttemptPoint(number, block.key[2], step, epoch, value)
        for number, block in blocks
        if block.key[1] == rank
        for step, epoch, value in zip(block.steps, block.epochs, block.values, strict=True)
    ]
    return points, rank


def _lacks_last(reader: LogReader, metric: str, since: int) -> bool:
    later = (cursor.fields for number, cursor in reader.cursors.items() if number >= since)
    return any(fields.get("lacks_last", {}).get(metric) for fields in later)


def _concerns(cut: Cut, rank: int | None) -> bool:
    if cut.source == EVERY_SOURCE or rank is None:
        return True
    if cut.source == "printed":
        return rank in _FROM_OUTPUT
    return rank == rank_of(cut.source)


def _hole(
    reader: LogReader, points: list[_AttemptPoint], rank: int | None, cuts: list[Cut], latest: int
) -> str | None:
    """Why the curve may lack points from an earlier attempt, if it may."""
    doubts = {}
    for number, cursor in reader.cursors.items():
        if number < latest and rank in _FROM_OUTPUT and _was_killed(cursor.fields):
            doubts[number] = f"attempt {number} was killed before all of its output was read"
    for cut in cuts:
        doubts[cut.attempt] = f"the record of attempt {cut.attempt} was cut ({cut.describe()})"
        if any(point.attempt == cut.attempt for point in points):
            return doubts[cut.attempt]
    restarts = [each for each, cursor in reader.cursors.items() if "starts_over" in cursor.fields]
    for number, doubt in sorted(doubts.items()):
        before = [point for point in points if point.attempt <= number]
        after = [point for point in points if point.attempt > number]
        is_replaced = not before and number < max(restarts, default=0)
        if not is_replaced and not _goes_on(before, after):
            return doubt
    return None


def _lost_best(reader: LogReader, points: list[_AttemptPoint], objective: Objective) -> str | None:
    """Why the best point may be lost, if points with no step have replaced an attempt's."""
    if objective.score == "last" or not points or points[0].attempt == 1:
        return None
    first = points[0]
    is_counted = all(point.epoch is None and point.step == at for at, point in enumerate(points, 1))
    has_files = any((reader.folder / layout.FILES).glob("*"))
    if not (is_counted and has_files) or "starts_over" in _fields(reader, first.attempt - 1):
        return None
    replaced, _ = _points(reader_before(reader.folder, first.attempt), objective.name)
    if len(points) == 1 == len(replaced) or not replaced or replaced[0].value == first.value:
        return None
    best = min(objective.loss(point.value) for point in points)
    if all(objective.loss(point.value) >= best for point in replaced):
        return None
    return f"attempt {first.attempt} may have resumed, and its values have no epoch or step"


def _fields(reader: LogReader, attempt: int) -> dict[str, Any]:
    if attempt not in reader.cursors:
        return {}
    return reader.cursors[attempt].fields


def _was_killed(fields: dict[str, Any]) -> bool:
    if fields.get("exit_code") is None:
        return fields.get("status") in (None, Status.LOST)
    return bool(fields["exit_code"] < 0)


def _goes_on(before: list[_AttemptPoint], after: list[_AttemptPoint]) -> bool:
    """Whether `after` begins no further from the end of `before` than other points lie apart."""
    if not after:
        return False
    points = [*before, *after]
    by_epoch = all(point.epoch is not None for point in points)

    def place(point: _AttemptPoint) -> float:
        if by_epoch:
            return point.epoch or 0
        return point.step

    pairs = [(a, b) for a, b in pairwise(points) if (a.attempt, a.fold) == (b.attempt, b.fold)]
    stride = max((place(b) - place(a) for a, b in pairs), default=0) or 1
    first = after[0]
    if not before:  # a single value is a final result
        return len(after) == 1 or place(first) <= stride
    if first.fold == before[-1].fold:
        return place(first) - place(before[-1]) <= stride
    others = [place(point) for point in points if point.fold != before[-1].fold]
    return place(before[-1]) >= max(others) and place(first) <= min(map(place, points))
