"""Reading what a trial cost from its record: its seconds, or a metric that grows as it trains."""

from pathlib import Path
from typing import NamedTuple

from trialrun._search.search import Cost
from trialrun._store import layout
from trialrun._store.reader import LogReader
from trialrun._study.config import SECONDS, StudyConfig
from trialrun._study.results import TrialResult


class Costs(NamedTuple):
    duration: Cost | None = None
    cost: Cost | None = None
    problem: str | None = None  # why the cost metric could not be used


def read_costs(folder: Path, result: TrialResult, config: StudyConfig) -> Costs:
    """A run that took several attempts has no costs, as it may have waited or repeated work."""
    if (config.cost is None and config.timeout is None) or result.fields.get("attempt") != 1:
        return Costs()
    try:
        seconds = _seconds(folder, result)
    except (OSError, ValueError, KeyError):
        return Costs()
    times = max((each.times for each in (result, *result.others.values())), key=len)
    duration = split_cost(seconds, times)
    if config.cost is None:
        return Costs(duration, duration)
    blocks = LogReader(folder).series(lambda each: each.values, config.cost).get(config.cost, ())
    values = [float(value) for block in blocks for value in block]
    if not values:
        if config.cost == SECONDS:
            return Costs(duration, duration)
        return Costs(duration, None, "never logged it")
    if not (values == sorted(values) and values[0] >= 0 and 0 < sum(values) < float("inf")):
        return Costs(duration, None, "logged values that do not grow from 0 or more")
    return Costs(duration, split_cost(values[-1], values))


def _seconds(folder: Path, result: TrialResult) -> float:
    """By the monotonic clock. An imported or older run has only the wall clock, which may jump."""
    if "seconds" in result.fields:
        return float(result.fields["seconds"])
    start = layout.read_document(f"{folder}/{layout.HEADER}")["start"]
    return float(result.fields["end"] - start)


def split_cost(total: float, readings: list[float]) -> Cost:
    """Training costs as much before the first reading as between two. The rest is start-up."""
    if len(readings) < 2 or readings[-1] <= readings[0]:
        return Cost(total, 0.0)
    training = (readings[-1] - readings[0]) * len(readings) / (len(readings) - 1)
    return Cost(total, max(total - training, 0.0))
