"""Refusing a score that would be that of only one of several like trainings."""

import math
import re
from collections.abc import Container, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from trialrun._lifecycle import Ending
from trialrun._run.outcome import Outcome
from trialrun._search.objective import Objective
from trialrun._store.marks import SEEDS, TRAINING, Mark
from trialrun._store.read.points import points_of
from trialrun._store.read.reader import LogReader
from trialrun._store.read.restarts import GivenPoint, count_unnamed, find_starts, is_mean
from trialrun._store.read.summary import summarise
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import rank_of
from trialrun._study.scores.results import TrialResult

_MEANS = ("mean", "average", "avg", "cv")  # before a metric's name


class UnnamedFolds:
    def __init__(self) -> None:
        self._phased: set[str] = set()  # metrics whose trainings have gone on from one another

    def vetted(
        self, attempt: Attempt, outcome: Outcome, result: TrialResult, objective: Objective
    ) -> Outcome:
        """The outcome, or a refusal. A score that the script or the user has chosen stands."""
        if outcome.ending is not Ending.COMPLETED or outcome.returned is not None:
            return outcome
        for name in objective.names:
            own = result if name == objective.name else result.others.get(name)
            problem = _rival_folders(attempt.dir, name, result.fields)
            is_stated = (result.fields.get("stated") or {}).get(name) is not None
            repeats = (result.fields.get("namesakes") or {}).get(name)
            if repeats and are_repeats(repeats) and given_mean(attempt.dir, name) is not None:
                if objective.score == "kept":
                    _state_means(attempt, result, objective)
                else:
                    problem = _refusal(name, len(repeats), _metrics(attempt.dir))
            elif own and objective.score == "kept" and not (problem or is_stated):
                problem = self._like_trainings(attempt, name, own, result, objective)
            if problem:
                return outcome._replace(ending=Ending.REFUSED, error=problem)
        return outcome

    def _like_trainings(
        self, attempt: Attempt, name: str, own: TrialResult, whole: TrialResult, goal: Objective
    ) -> str | None:
        if name in self._phased or len(own.values) < 2:
            return None
        marks = LogReader(attempt.dir).marks(attempt.number)
        if not marks and all(a < b for a, b in pairwise(own.steps)):
            return None
        points = _last_points(attempt.dir, name)
        if own.folds[-1] is not None:
            marks = _counted_from_zero(marks, points[0].time)
        count = count_unnamed(name, points, marks)
        starts = find_starts(points, marks)
        seeds = [mark.name for mark in marks if mark.source == SEEDS]
        has_one_each = len(seeds) == len(points) and len(set(own.steps)) == 1
        if has_one_each and len(set(seeds)) < len(seeds) and own.folds[-1] is None:
            count = len(seeds)
        loops_over_seeds = seeds and (count or own.folds[-1] is not None)
        mean = None
        if loops_over_seeds or starts:
            mean = given_mean(attempt.dir, name)
        if mean is not None:
            trainings = [points[a:b] for a, b in pairwise([0, *starts, len(points)])]
            is_of_several = loops_over_seeds or count or len(starts) > 1
            if is_of_several or is_mean(mean, trainings) or not math.isfinite(mean):
                _state_means(attempt, whole, goal)
                return None
        if not count and len(starts) > 1 and not _is_flat(points):
            self._phased.add(name)  # so a later trial that learns nothing is not taken for folds
        if not count or _counts_epochs(attempt.dir, count):
            return None
        return _refusal(name, count, _metrics(attempt.dir))


def are_repeats(series: Sequence[str]) -> bool:
    """Whether printed series with these names are those of numbered runs or seeds."""
    return all(re.match(r"(?:run|seed|trial)\d+_", name) for name in series)


def given_mean(folder: Path, name: str) -> float | None:
    """The value that the script reports once, after the metric's curve, as in `Mean loss: 0.2`."""
    series = LogReader(folder).series(lambda block: block)
    end = max((block.times[-1] for block in series.get(name, ())), default=math.inf)
    for word in _MEANS:
        points = points_of(series.get(f"{word}_{name}", ()))
        if len(points.values) == 1 and points.times[0] >= end:
            return points.values[0]
    return None


def _state_means(attempt: Attempt, result: TrialResult, objective: Objective) -> None:
    """In the record, and in the `result` that is about to be scored."""
    means = {name: given_mean(attempt.dir, name) for name in (objective.name, *result.others)}
    stated = {name: mean for name, mean in means.items() if mean is not None}
    attempt.log.set(stated=stated)
    result.fields["stated"] = (result.fields.get("stated") or {}) | stated


def _metrics(folder: Path) -> Container[str]:
    return summarise(folder).get("statistics") or ()


def _rival_folders(folder: Path, name: str, fields: dict[str, Any]) -> str | None:
    choices = (fields.get("event_namesakes") or {}).get(name)
    if not choices:
        return None
    reader = LogReader(folder)
    reader.series(lambda block: None, name)
    if reader.sources.get(name) != rank_of("tensorboard"):
        return None
    return (
        f"several of the script's event folders hold {name!r} side by side, and any of them could "
        f"be meant. In its place, name one, such as {' or '.join(choices)}. If they are folds, "
        "name the folders fold1, fold2 and so on."
    )


def _last_points(folder: Path, name: str) -> list[GivenPoint]:
    """Those of the last fold, or those after it."""
    blocks = LogReader(folder).series(lambda each: each, name).get(name, [])
    points: list[GivenPoint] = []
    for block in blocks:
        if block.key[2] == blocks[-1].key[2]:
            rows = zip(block.times, block.values, block.steps, block.epochs, strict=True)
            points += (GivenPoint(*row, None) for row in rows)
        elif blocks[-1].key[2] is None:
            points.clear()
    return points


def _counted_from_zero(marks: list[Mark], start: float) -> list[Mark]:
    """As the positions of the fold that begins at the time `start` are."""
    earlier = [mark for mark in marks if mark.kind == TRAINING and mark.time <= start]
    step: float = 0
    epoch: float = 0
    if earlier:
        step, epoch = earlier[-1].step, earlier[-1].epoch
    return [
        mark._replace(step=max(mark.step - step, 0), epoch=max(mark.epoch - epoch, 0))
        for mark in marks
    ]


def _is_flat(points: list[GivenPoint]) -> bool:
    return len({point.value for point in points}) == 1


def _counts_epochs(folder: Path, trainings: int) -> bool:
    """Whether a metric called `epoch` shows that the steps only count within each epoch."""
    epochs = [point.value for point in _last_points(folder, "epoch")]
    return epochs == sorted(epochs) and len(set(epochs)) >= trainings


def _refusal(name: str, count: int, metrics: Container[str]) -> str:
    totals = [f"{word}_{name}" for word in _MEANS if f"{word}_{name}" in metrics]
    if totals:
        return (
            f"the script reports {name!r} for {count} like trainings, as for folds or seeds, so "
            f"the score would be that of the last alone. In its place, name {totals[0]!r}."
        )
    return (
        f"the script reports {name!r} for {count} like trainings, as for folds or seeds, and names "
        "none of them, so the score would be that of the last alone. To score their mean, print a "
        "line such as `Fold 2` or `Seed 2` with each, or log with fold=2, or print the mean at "
        f"the end as `{name}: 0.25`. If the last training is the one that counts, give "
        "--score last."
    )
