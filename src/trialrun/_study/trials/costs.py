"""Reading what a trial cost from its record: its seconds, or a metric that grows as it trains."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from trialrun._search.search import Cost
from trialrun._store import layout
from trialrun._store.read.reader import LogReader
from trialrun._study.config import SECONDS, StudyConfig
from trialrun._study.scores.results import TrialResult
from trialrun._study.trials.attempts import read_earlier_attempts


class Costs(NamedTuple):
    duration: Cost | None = None
    cost: Cost | None = None
    problem: str | None = None  # why the cost metric could not be used


def read_costs(folder: Path, result: TrialResult, config: StudyConfig) -> Costs:
    """The seconds are those of all attempts. The time between attempts does not count."""
    if config.cost is None and config.timeout is None:
        return Costs()
    earlier = read_earlier_attempts(folder, result.fields["attempt"])
    try:
        seconds = _seconds(folder, result) + sum(attempt.seconds for attempt in earlier)
    except (OSError, ValueError, KeyError):
        return Costs()
    times = max((each.times for each in (result, *result.others.values())), key=len)
    duration = split_cost(seconds, times, [attempt.last_time for attempt in earlier])
    if config.cost is None:
        return Costs(duration, duration)
    blocks = LogReader(folder).series(lambda each: each.values, config.cost).get(config.cost, ())
    values = [float(value) for block in blocks for value in block]
    if not values:
        if config.cost == SECONDS:
            return Costs(duration, duration)
        return Costs(duration, None, "never logged it")
    if earlier:
        values = _running_total(values)
    if not (values == sorted(values) and values[0] >= 0 and 0 < sum(values) < float("inf")):
        return Costs(duration, None, "logged values that do not grow from 0 or more")
    return Costs(duration, split_cost(values[-1], values))


def _seconds(folder: Path, result: TrialResult) -> float:
    """Of the last attempt. An imported or older run has only the wall clock, which may jump."""
    if "seconds" in result.fields:
        return float(result.fields["seconds"])
    pauses = result.fields.get("pauses")
    if pauses:
        _, start = pauses[-1]
    else:
        start = layout.read_document(f"{folder}/{layout.HEADER}")["start"]
    return float(result.fields["end"] - start)


def _running_total(values: list[float]) -> list[float]:
    """A resumed script may count its cost from 0 again."""
    totals = values[:1]
    carried = 0.0
    for before, value in pairwise(values):
        if value < before:
            carried += before
        totals.append(carried + value)
    return totals


def split_cost(total: float, readings: list[float], breaks: Sequence[float] = ()) -> Cost:
    """Training costs as much before the first reading as between two. The rest is start-up.

    An interval that spans one of the `breaks` includes a restart, so it is not measured.
    """
    if len(readings) < 2 or readings[-1] <= readings[0]:
        return Cost(total, 0.0)
    measured = readings[-1] - readings[0]
    intervals = len(readings) - 1
    if breaks:
        for before, after in pairwise(readings):
            if any(before <= each < after for each in breaks):
                measured -= after - before
                intervals -= 1
    if not intervals:
        return Cost(total, 0.0)
    training = measured * len(readings) / intervals
    return Cost(total, max(total - training, 0.0))
