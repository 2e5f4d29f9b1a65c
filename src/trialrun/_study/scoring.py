"""Deriving a trial's status and score from its outcome."""

import math
import time
from collections.abc import Mapping
from typing import Any

from trialrun._errors import FlagError, UsageError, Warner, suggest
from trialrun._run.protocol import Cause, Outcome
from trialrun._search.objective import Objective
from trialrun._search.requirement import Requirement, metric_of
from trialrun._status import Status
from trialrun._store.attempt import Attempt
from trialrun._store.events import single_numbers
from trialrun._store.query import Names
from trialrun._store.record import Record
from trialrun._store.summary import summarise
from trialrun._study.config import StudyConfig
from trialrun._study.results import TrialResult
from trialrun._values.expression import Name


class _NoScore(Exception):
    pass


class Scorer:
    def __init__(self, config: StudyConfig, warn: Warner) -> None:
        self._config, self._objective, self._warn = config, config.objective, warn
        self._previous: tuple[float, float] | None = None
        self._agreement = 0

    def score(
        self, attempt: Attempt, outcome: Outcome, result: TrialResult
    ) -> tuple[Outcome, dict[str, Any]]:
        """The outcome, and the fields to record: the scores, and how the requirement is met."""
        if outcome.status is not Status.COMPLETED:
            return outcome, {}
        try:
            returned = self._returned(outcome.returned)
            standing = self._scores(attempt, outcome, result, returned)
            if self._objective.require:
                standing |= self._requirement(attempt, result, standing, returned)
        except _NoScore as problem:
            error, cause = str(problem), Cause.NO_SCORE
            return outcome._replace(status=Status.FAILED, error=error, cause=cause), {}
        except (FlagError, TypeError) as problem:
            status = Status.REFUSED if isinstance(problem, FlagError) else Status.FAILED
            return outcome._replace(status=status, error=str(problem)), {}
        return outcome, standing

    def _scores(
        self, attempt: Attempt, outcome: Outcome, result: TrialResult, returned: dict[str, float]
    ) -> dict[str, Any]:
        """For each objective, the returned value, or else its logged curve's score."""
        names = self._objective.names
        curves = result.scores(self._objective) if result.fields else [None] * len(names)
        logged = {name: x for name, x in zip(names, curves, strict=True) if x is not None}
        if names[0] in returned and names[0] in logged:
            self._compare(returned[names[0]], logged[names[0]])
        scores = logged | returned
        for name in (name for name in names if name and name not in scores):
            raise _NoScore(_no_score(name, attempt, outcome))
        if self._objective.further or returned.keys() - set(names):
            known = logged.keys() | {name for name, each in result.others.items() if each.values}
            if unlogged := {name: returned[name] for name in returned if name not in known}:
                attempt.log.metrics(unlogged)  # so that queries and charts have them
        if not self._objective.further:
            return {"score": scores.get(names[0])}
        return {"score": scores[names[0]], "scores": {name: scores[name] for name in names}}

    def _returned(self, value: Any) -> dict[str, float]:
        """By metric. A wrong number of values is a fault of the code, and ends the search."""
        names, is_sequence = self._objective.names, isinstance(value, tuple | list)
        if value is None:
            return {}
        if isinstance(value, dict) and value.keys() & set(self._config.followed):
            given = {name: value[name] for name in self._config.followed if name in value}
        elif is_sequence and names[1:] and not self._config.has_ordered_objectives:
            raise FlagError(
                f"a trial returned {value!r:.80}, whose order is unclear when some objectives are "
                f"minimised and some maximised. Return a dict with {', '.join(names)}, or log them."
            )
        else:
            values = value if is_sequence and names[1:] else [value]
            given = dict(zip(names, values, strict=True)) if len(values) == len(names) else {}
        numbers = {name: float(each) for name, each in single_numbers(given).items()}
        if not names[0] or 0 < len(numbers) == len(given):
            return numbers
        wanted = f"a number for each of {', '.join(names)}," if names[1:] else "one number"
        problem = f"a trial returns {wanted} or None, got {value!r:.80}."
        if is_sequence and not names[1:]:
            problem += " The study has one objective: name the others too, or only log them."
        raise (FlagError if is_sequence or not given else TypeError)(problem)

    def _requirement(
        self,
        attempt: Attempt,
        result: TrialResult,
        standing: dict[str, Any],
        returned: dict[str, float],
    ) -> dict[str, Any]:
        ending = {"status": Status.COMPLETED, "end": time.time()}
        record = Record(attempt.dir, summarise(attempt.dir) | standing | ending)
        values = final_values(result, self._objective) | returned
        try:
            return judge_record(self._config.requirement, record, values)
        except UsageError as error:
            problem = str(error).replace("no run has a", "the trial has no")
            raise _NoScore(f"the requirement cannot be checked: {problem}") from None

    def _compare(self, returned: float, logged: float) -> None:
        if self._previous is not None:
            together = (returned - self._previous[0]) * (logged - self._previous[1])
            if together and math.isfinite(together):
                self._agreement += 3 if together > 0 else -1
        self._previous = returned, logged
        if self._agreement <= -2:
            metric, direction = self._objective.metric, self._objective.direction
            self._warn(
                "against",
                f"the values returned run against the logged {metric!r}: as one rises, "
                f"the other falls. The study will {direction} both, so it prunes its best "
                f"trials. Return {metric} itself, or nothing.",
            )


def final_values(result: TrialResult, objective: Objective) -> dict[str, float | None]:
    """Each objective's score, and each other metric's last value, as a score would take it."""
    if not result.fields:
        return {}
    last = {name: each.score(Objective(name)) for name, each in result.others.items()}
    return last | dict(zip(objective.names, result.scores(objective), strict=True))


def judge_record(
    requirement: Requirement, record: Record, values: Mapping[str, float | None]
) -> dict[str, Any]:
    """The fields to store. A metric's plain name is its entry in `values`; else as in a query."""
    names = Names([record])

    def value_of(name: Name) -> Any:
        value = None if name.statistic else values.get(metric_of(name))
        is_metric = all(scope == "metrics" for scope, _ in names.meanings(name))
        return value if value is not None and is_metric else names.getter(name)(record)

    readings = requirement.readings(value_of)
    excesses, unmet = requirement.judge_readings(readings)
    return {"readings": readings, "excesses": excesses, "unmet": unmet or None}


def _no_score(metric: str, attempt: Attempt, outcome: Outcome) -> str:
    hint = f"It logged no metric: log {metric} with tr.log, or print `{metric}: 0.25`."
    if logged := summarise(attempt.dir).get("statistics"):
        hint = suggest(metric, logged, "metrics", "It logged")
        if outcome.exit_code is not None:
            hint += f" If it prints that, read it with --metric '{metric}=REGEX'."
    return f"the trial gave no score: it never logged {metric!r}, nor returned a number. {hint}"
