"""Deriving a trial's status and score from its outcome."""

import math
import time
from collections.abc import Mapping
from typing import Any

from trialrun._errors import FlagError, UsageError, suggest
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Cause, Outcome
from trialrun._search.objective import Objective
from trialrun._search.requirement import Requirement, metric_of
from trialrun._search.score.judging import Judgement, NotMeasured, curve_score
from trialrun._status import Status
from trialrun._store.catalog.query import Names
from trialrun._store.read.summary import summarise
from trialrun._store.record import Record
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import single_numbers
from trialrun._study.config import StudyConfig
from trialrun._study.scores.results import TrialResult, read_result
from trialrun._values.expression import Name

_CONTRADICTIONS = 4


class _NoScore(Exception):
    pass


class Scorer:
    def __init__(self, config: StudyConfig) -> None:
        self._config = config
        self._previous: tuple[float, float] | None = None  # a returned score, and its curve's
        self._agreement = 0

    @property
    def _objective(self) -> Objective:
        return self._config.objective

    @property
    def curves_mislead(self) -> bool:
        """Whether the values that trials return may run against their logged curves."""
        return self._agreement < 0

    def score(
        self, attempt: Attempt, outcome: Outcome, result: TrialResult
    ) -> tuple[Outcome, dict[str, Any]]:
        """The outcome, and the fields to record: the scores, and how the requirement is met."""
        if outcome.ending is not Ending.COMPLETED:
            return outcome, {}
        try:
            returned = self._returned(outcome.returned)
            judgement = result.judgement(self._objective, returned)
            values: dict[str, float | None] = {}
            for name in self._config.followed:
                if name in returned:
                    values[name] = returned[name]
                else:
                    values[name] = judgement.value(name)
            standing = self._scores(attempt, outcome, values)
            self._take_returned(attempt, result, returned)
            if self._objective.require:
                standing |= self._requirement(attempt, standing, values)
            with logger.guard("the point that is scored", attempt.log):
                standing |= self._point(attempt, judgement, returned)
        except (_NoScore, NotMeasured) as problem:
            error = str(problem)
            return outcome._replace(ending=Ending.FAILED, error=error, cause=Cause.NO_SCORE), {}
        except FlagError as problem:
            return outcome._replace(ending=Ending.REFUSED, error=str(problem)), {}
        except TypeError as problem:
            return outcome._replace(ending=Ending.FAILED, error=str(problem)), {}
        return outcome, standing

    def _scores(
        self, attempt: Attempt, outcome: Outcome, values: Mapping[str, float | None]
    ) -> dict[str, Any]:
        names = self._objective.names
        for name in names:
            if name and values[name] is None:
                raise _NoScore(_no_score(name, attempt, outcome))
        if not self._objective.further:
            return {"score": values.get(names[0])}
        return {"score": values[names[0]], "scores": {name: values[name] for name in names}}

    def _take_returned(
        self, attempt: Attempt, result: TrialResult, returned: dict[str, float]
    ) -> None:
        name = self._objective.name
        if name in returned and result.values:
            sign, rule = self._objective.sign, self._objective.score
            self._compare(returned[name], curve_score(sign, rule, result.values, result.folds))
        if self._objective.further or returned.keys() - {name}:
            curves = {name: result.curve, **result.curves}
            unlogged = {each: returned[each] for each in returned if not curves[each].values}
            if unlogged:
                attempt.log.metrics(unlogged)  # so that queries and charts have them

    def _point(
        self, attempt: Attempt, judgement: Judgement, returned: dict[str, float]
    ) -> dict[str, Any]:
        """Where the trial was judged. If that is not its end, with every metric's value there."""
        point = judgement.describe()
        if not judgement.is_at_the_end:
            result = read_result(attempt.dir, self._objective, everything=True)
            point["metrics"] = result.final_values(self._objective, returned)
        return {"judged": point} if point else {}

    def _returned(self, value: Any) -> dict[str, float]:
        """By metric. A wrong number of values is a fault of the code, and ends the search."""
        if value is None:
            return {}
        names = self._objective.names
        has_several = len(names) > 1
        is_sequence = isinstance(value, tuple | list)
        if isinstance(value, dict) and value.keys() & set(self._config.followed):
            given = {name: value[name] for name in self._config.followed if name in value}
        elif is_sequence and has_several and not self._config.has_ordered_objectives:
            raise FlagError(
                f"a trial returned {value!r:.80}, whose order is unclear when some objectives are "
                f"minimised and some maximised. Return a dict with {', '.join(names)}, or log them."
            )
        else:
            values = value if is_sequence and has_several else [value]
            given = {}
            if len(values) == len(names):
                given = dict(zip(names, values, strict=True))
        numbers = {name: float(each) for name, each in single_numbers(given).items()}
        if not names[0] or 0 < len(numbers) == len(given):
            return numbers
        wanted = "one number"
        if has_several:
            wanted = f"a number for each of {', '.join(names)},"
        problem = f"a trial returns {wanted} or None, got {value!r:.80}."
        if is_sequence and not has_several:
            problem += " The study has one objective: name the others too, or only log them."
        if is_sequence or not given:
            raise FlagError(problem)
        raise TypeError(problem)

    def _requirement(
        self, attempt: Attempt, standing: dict[str, Any], values: Mapping[str, float | None]
    ) -> dict[str, Any]:
        ending = {"status": Status.COMPLETED, "end": time.time()}
        record = Record(attempt.dir, summarise(attempt.dir) | standing | ending)
        try:
            return judge_record(self._config.requirement, record, values)
        except UsageError as error:
            problem = str(error).replace("no run has a", "the trial has no")
            raise _NoScore(f"the requirement cannot be checked: {problem}") from None

    def _compare(self, returned: float, logged: float) -> None:
        """A pair of trials that agree counts for more, since a noisy pair can disagree."""
        if self._previous is not None:
            together = (returned - self._previous[0]) * (logged - self._previous[1])
            if together and math.isfinite(together):
                self._agreement += 3 if together > 0 else -1
        self._previous = returned, logged
        if self._agreement <= -_CONTRADICTIONS:
            metric, direction = self._objective.metric, self._objective.direction
            raise FlagError(
                f"the values returned run against the logged {metric!r}: as one rises, the other "
                f"falls. The study cannot {direction} both. Return {metric} itself, or nothing."
            )


def judge_record(
    requirement: Requirement, record: Record, values: Mapping[str, float | None]
) -> dict[str, Any]:
    """The fields to store. A metric's plain name is its entry in `values`; else as in a query."""
    names = Names([record])

    def value_of(name: Name) -> Any:
        is_metric = all(scope == "metrics" for scope, _ in names.meanings(name))
        if is_metric and not name.statistic:
            value = values.get(metric_of(name))
            if value is not None:
                return value
        return names.getter(name)(record)

    readings = requirement.readings(value_of)
    excesses, unmet = requirement.judge_readings(readings)
    return {"readings": readings, "excesses": excesses, "unmet": unmet or None}


def _no_score(metric: str, attempt: Attempt, outcome: Outcome) -> str:
    hint = f"It logged no metric: log {metric} with tr.log, or print `{metric}: 0.25`."
    logged = summarise(attempt.dir).get("statistics")
    if logged:
        hint = suggest(metric, logged, "metrics", "It logged")
        if outcome.exit_code is not None:
            hint += f" If it prints that, read it with --metric '{metric}=REGEX'."
    return f"the trial gave no score: it never logged {metric!r}, nor returned a number. {hint}"
