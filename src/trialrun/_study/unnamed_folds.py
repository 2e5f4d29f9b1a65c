"""Refusing a score that would be only the last of several like trainings."""

from itertools import pairwise
from pathlib import Path

from trialrun._run.protocol import Outcome
from trialrun._search.objective import Objective
from trialrun._status import Status
from trialrun._store.attempt import Attempt
from trialrun._store.reader import LogReader
from trialrun._store.restarts import Point, count_unnamed, find_starts
from trialrun._study.results import TrialResult


class UnnamedFolds:
    def __init__(self) -> None:
        self._phased: set[str] = set()  # metrics whose trainings have gone on from one another

    def vetted(
        self, attempt: Attempt, outcome: Outcome, result: TrialResult, objective: Objective
    ) -> Outcome:
        """The outcome, or a refusal. A score that the script or the user has chosen stands."""
        is_chosen = outcome.returned is not None or objective.score != "kept"
        if outcome.status is not Status.COMPLETED or is_chosen:
            return outcome
        for name in set(objective.names) - self._phased:
            own = result if name == objective.name else result.others.get(name)
            is_stated = (result.fields.get("stated") or {}).get(name) is not None
            if own is None or len(own.values) < 2 or own.folds[-1] is not None or is_stated:
                continue
            if count := self._count(attempt, name, own):
                return outcome._replace(status=Status.REFUSED, error=_refusal(name, count))
        return outcome

    def _count(self, attempt: Attempt, name: str, result: TrialResult) -> int:
        marks = LogReader(attempt.dir).marks(attempt.number)
        if not marks and all(a < b for a, b in pairwise(result.steps)):
            return 0
        points = _unfolded_points(attempt.dir, name)
        count = count_unnamed(name, points, marks)
        if not count and len(find_starts(points, marks)) > 1 and not _is_flat(points):
            self._phased.add(name)  # so a later trial that learns nothing is not taken for folds
        return 0 if count and _counts_epochs(attempt.dir, count) else count


def _unfolded_points(folder: Path, name: str) -> list[Point]:
    """Those after the last fold, if there are any folds."""
    points: list[Point] = []
    for block in LogReader(folder).series(lambda each: each, name).get(name, ()):
        if block.key[2] is not None:
            points.clear()
            continue
        rows = zip(block.times, block.values, block.steps, block.epochs, strict=True)
        points += (Point(*row, None) for row in rows)
    return points


def _is_flat(points: list[Point]) -> bool:
    return len({point.value for point in points}) == 1


def _counts_epochs(folder: Path, trainings: int) -> bool:
    """Whether a metric called `epoch` shows that the steps only count within each epoch."""
    epochs = [point.value for point in _unfolded_points(folder, "epoch")]
    return epochs == sorted(epochs) and len(set(epochs)) >= trainings


def _refusal(name: str, count: int) -> str:
    return (
        f"the script reports {name!r} for {count} like trainings, as for folds or seeds, and names "
        "none of them, so the score would be that of the last alone. To score their mean, print a "
        "line such as `Fold 2` with each, or log with fold=2, or print the mean at the end as "
        f"`{name}: 0.25`. If the last training is the one that counts, give --score last."
    )
