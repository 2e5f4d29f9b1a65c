"""Finding the trials that lack a fold which others have. Their means do not compare."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from trialrun._lifecycle import Ending
from trialrun._run.outcome import Outcome
from trialrun._store.marks import is_fold_key
from trialrun._store.write.events import fold_name
from trialrun._study.scores.results import TrialResult
from trialrun._values.formatting import some

_SETS_THE_FOLDS = re.compile(r"(?i)fold(?!er)|splits|(?<![a-z])cv(?![a-z])|repeats|seeds")


class _Folds(NamedTuple):
    trial: int
    names: frozenset[str]
    flags: Mapping[str, Any]


class FoldCheck:
    def __init__(self) -> None:
        self._completed: dict[frozenset[str], list[_Folds]] = {}

    def vetted(self, outcome: Outcome, result: TrialResult) -> Outcome:
        if outcome.ending is not Ending.COMPLETED:
            return outcome
        problem = self._problem(result)
        if problem:
            return outcome._replace(ending=Ending.FAILED, error=problem)
        return outcome

    def _problem(self, result: TrialResult) -> str | None:
        own = _folds_of(0, result)
        if not own.names:
            return None
        planned = result.fields.get("folds_planned")
        if len(own.names) == 1 and any(map(is_fold_key, own.flags)):  # a flag has chosen that one
            planned = None
        if isinstance(planned, int) and len(own.names) < planned:
            return _explain(f"{planned - len(own.names)} of its {planned} folds")
        for names, others in self._completed.items():
            if not own.names < names:
                continue
            for other in others:
                problem = _lack(own, other)
                if problem:
                    return problem
        return None

    def add(self, trial: int, result: TrialResult) -> Iterator[tuple[int, str]]:
        """Take in a completed trial. Yields each trial that now proves to lack a fold, and why."""
        own = _folds_of(trial, result)
        if not own.names:
            return
        problem = self._problem(result)
        if problem:
            yield trial, problem
            return
        for names, others in self._completed.items():
            if not names < own.names:
                continue
            for other in list(others):
                problem = _lack(other, own)
                if problem:
                    others.remove(other)
                    yield other.trial, problem
        self._completed.setdefault(own.names, []).append(own)


def _folds_of(trial: int, result: TrialResult) -> _Folds:
    names = frozenset(fold_name(fold) for fold in set(result.folds) if fold is not None)
    return _Folds(trial, names, result.flags if names else {})


def _lack(own: _Folds, other: _Folds) -> str | None:
    """`None` if a flag gives the two their different folds."""
    for name, value in own.flags.items():
        others = other.flags.get(name, value)
        are_counts = (value, others) == (len(own.names), len(other.names))
        if value != others and (_SETS_THE_FOLDS.search(name) or (are_counts and name in "kK")):
            return None
    return _explain(f"fold {some(sorted(other.names - own.names))}, as trial {other.trial} has")


def _explain(what: str) -> str:
    return (
        f"it has no value for {what}, so its mean cannot be compared. "
        "See in its output why the script skipped that."
    )
