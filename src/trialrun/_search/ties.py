"""Trials that repeat another's curve exactly, because the flags in which they differ do nothing."""

from collections.abc import Sequence

from trialrun._search.search import Trial
from trialrun._status import Status


def twin_of(trial: Trial, trials: Sequence[Trial]) -> Trial | None:
    """The ended trial that trained longest among those whose curve continues that of `trial`."""
    values, count = trial.values, len(trial.values)
    if len(set(values[-2:])) < 2:  # any two trials that are not learning may be equal
        return None
    longer = (t for t in trials if len(t.values) > count and t.values[count - 1] == values[-1])
    twins = [t for t in longer if t.values[:count] == values and t.status != Status.RUNNING]
    return max(twins, key=lambda twin: len(twin.values), default=None)


def tie_of(trial: Trial, trials: Sequence[Trial]) -> Trial | None:
    """The twin of `trial`, if the other `trials` show that it would go on the same way.

    A flag may act late. So two trials must have stayed equal for as long as the twin trained, and
    no two that were equal this far may have parted.
    """
    twin = twin_of(trial, trials)
    if twin is None:
        return None
    count = len(trial.values)
    proven = 0
    longest: dict[tuple[float, ...], Trial] = {}
    for each in sorted(trials, key=lambda each: -len(each.values)):
        start = tuple(each.values[:count])
        if len(set(start[-2:])) < 2:
            continue
        first = longest.setdefault(start, each)
        if first is each:
            continue
        differ = None not in (each.score, first.score) and each.score != first.score
        if differ or each.values != first.values[: len(each.values)]:
            return None
        proven = max(proven, len(each.values))
    if proven < len(twin.values):
        return None
    return twin
