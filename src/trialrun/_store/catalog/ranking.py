"""Ranking a study's recorded trials."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from trialrun._search.objective import Objective, mean_readings
from trialrun._search.requirement import distances, is_met
from trialrun._status import Status
from trialrun._store.record import Record, stored


class Result(NamedTuple):
    """The result of one setting. With repeats, it holds their means and their first trial."""

    record: Record
    scores: list[Any]
    excesses: list[float]
    runs: list[Record]

    @property
    def readings(self) -> dict[str, float]:
        """The numbers that the requirement was checked on."""
        return mean_readings([stored(run) for run in self.runs])


def results_of(trials: Iterable[Record], objective: Objective) -> list[Result]:
    """The results of the settings whose runs have all completed, in the order of their trials."""
    count = objective.repeats  # a point has more if an archived run was replaced, and restored
    groups = _completed_runs(trials, objective)
    return [_result(runs[:count], objective) for runs in groups if len(runs) >= count]


def short_of_repeats(trials: Iterable[Record], objective: Objective) -> list[Record]:
    """The first completed run of each setting that has too few of them to be ranked."""
    return [runs[0] for runs in _completed_runs(trials, objective) if len(runs) < objective.repeats]


def _completed_runs(trials: Iterable[Record], objective: Objective) -> list[list[Record]]:
    if not objective.metric:
        return []
    groups: dict[Any, list[Record]] = {}
    for trial in sorted(trials, key=lambda trial: trial.trial or 0):
        if trial.status == Status.COMPLETED and not trial.archived and trial.score is not None:
            groups.setdefault(stored(trial).get("repeat_of", trial.id), []).append(trial)
    return list(groups.values())


def _result(runs: list[Record], objective: Objective) -> Result:
    scores = [[run.score for run in runs]]
    scores += [[run.scores.get(name) for run in runs] for name, _ in objective.further]
    excesses = objective.excesses([stored(run) for run in runs])
    return Result(runs[0], [objective.over_repeats(each) for each in scores], excesses, runs)


def standings(trials: Iterable[Record], objective: Objective) -> list[tuple[int, Result]]:
    """Those that meet the requirement, best first, each with its level of dominance."""
    results = results_of(trials, objective)
    return objective.rank((each.scores, each) for each in results if is_met(each.excesses))


def ranking(trials: Iterable[Record], objective: Objective) -> list[tuple[float, Record]]:
    """The first objective's scores with their trials, best first."""
    return [(result.scores[0], result.record) for _, result in standings(trials, objective)]


def front_of(trials: Iterable[Record], objective: Objective) -> list[Result]:
    return [result for level, result in standings(trials, objective) if level == 0]


def nearest_miss(trials: Iterable[Record], objective: Objective) -> Result | None:
    """Of the trials that break the requirement, the one that comes closest to it."""
    trials = list(trials)
    results = results_of(trials, objective)
    results += [_result([trial], objective) for trial in trials if trial.status == Status.PRUNED]
    missed = [each for each in results if any(excess > 0 for excess in each.excesses)]
    if not missed:
        return None
    far = distances([each.excesses for each in missed])
    return missed[far.index(min(far))]


def has_diverged(trial: Record) -> bool:
    """Whether one of its scores is not finite."""
    scores = trial.score, *stored(trial).get("scores", {}).values()
    return not all(score is None or math.isfinite(score) for score in scores)
