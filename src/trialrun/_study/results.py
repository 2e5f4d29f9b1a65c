"""Reading a trial's curve, flags and score from its folder."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._errors import UsageError
from trialrun._flags.flag import canonical
from trialrun._search.domains import domain_from_json
from trialrun._search.objective import Objective
from trialrun._search.search import Curve, Search, Trial
from trialrun._status import FINISHED, Status
from trialrun._store import layout
from trialrun._store.attempt import Attempt
from trialrun._store.cursor import MetricBlock
from trialrun._store.events import fold_name
from trialrun._store.ranking import results_of
from trialrun._store.reader import LogReader, check_start
from trialrun._store.record import Record, stored
from trialrun._store.studies import StudyFolder
from trialrun._store.summary import check_sizes, mark_lost_if_dead
from trialrun._values.conversion import is_number


class TrialResult(NamedTuple):
    fields: dict[str, Any]
    steps: list[float]
    values: list[float]
    folds: list[Any]
    times: list[float]
    others: Mapping[str, Any] = {}  # a result for each of the other metrics that were read

    @classmethod
    def empty(cls) -> "TrialResult":
        return cls({}, [], [], [], [])

    @property
    def curve(self) -> Curve:
        return Curve(self.steps, self.values, self.folds)

    @property
    def curves(self) -> dict[str, Curve]:
        return {name: each.curve for name, each in self.others.items()}

    @property
    def excesses(self) -> tuple[float, ...]:
        return tuple(self.fields.get("excesses") or ())

    def stored_scores(self, objective: Objective) -> tuple[Any, ...]:
        further = self.fields.get("scores") or {}
        return self.fields.get("score"), *(further.get(name) for name, _ in objective.further)

    def scores(self, objective: Objective) -> list[float | None]:
        """What each objective's curve scores."""
        first, *further = objective.each
        return [self.score(first), *(self.others[each.name].score(each) for each in further)]

    @property
    def flags(self) -> dict[str, Any]:
        """The flag values that the trial was given, before any parser converted them.

        A searched value that the record masks is given by its fingerprint.
        """
        parts = (
            self.fields.get(part, {})
            for part in ("flags", "initial_flags", "inputs", "fingerprints")
        )
        return {canonical(name): value for part in parts for name, value in part.items()}

    def score(self, objective: Objective) -> float | None:
        kept: Any = (self.fields.get("kept") or {}).get(objective.metric)
        if is_number(kept) and objective.score == "last":  # the weights of that epoch were restored
            return float(kept)
        restored = {}
        if objective.score == "last" and self.folds and self.folds[-1] is not None:
            by_fold = self.fields.get("kept_by_fold") or {}
            for fold in dict.fromkeys(self.folds):
                if is_number(kept := (by_fold.get(fold_name(fold)) or {}).get(objective.metric)):
                    restored[fold] = kept
        return objective.curve_score([*self.values, *restored.values()], [*self.folds, *restored])


def read_result(folder: Path, objective: Objective, required: Iterable[str] = ()) -> TrialResult:
    """With the curves of further objectives, and of the `required` metrics."""

    def read(name: str) -> TrialResult:
        reader = LogReader(folder)
        blocks = reader.series(lambda each: each, name).get(name, ())
        return _result(reader.fields, blocks)

    first, *others = dict.fromkeys((*objective.names, *required))
    return read(first)._replace(others={name: read(name) for name in others})


def read_inherited(attempt: Attempt, metric: str, rank: int) -> TrialResult:
    """The points of one source that still count from the attempts before this one."""
    found = sorted(LogReader(attempt.dir).blocks(metric), key=lambda pair: pair[0])
    return _result({}, (b for number, b in found if number < attempt.number and b.key[1] == rank))


def _result(fields: dict[str, Any], blocks: Iterable[MetricBlock]) -> TrialResult:
    """Trials are compared by epoch where there is one, else by step."""
    result = TrialResult(fields, [], [], [], [])
    for each in blocks:
        pairs = zip(each.steps, each.epochs, strict=True)
        result.steps.extend(step if epoch is None else epoch for step, epoch in pairs)
        result.values.extend(map(float, each.values))
        result.folds.extend([each.key[2]] * len(each.values))
        result.times.extend(each.times)
    return result


def read_foreign(folder: Path, objective: Objective, required: Iterable[str]) -> TrialResult | None:
    """The result of another command's trial. `None` if it is archived or damaged."""
    try:
        layout.read_document(f"{folder}/{layout.HEADER}")
        labels = f"{folder}/{layout.LABELS}"
        if os.access(labels, os.F_OK) and layout.read_document(labels).get("archived"):
            return None
        result = read_result(folder, objective, required)
        check_start(result.fields)
        check_sizes(folder, result.fields.get("sizes"))
        status = mark_lost_if_dead(folder, result.fields)["status"]
        if status not in (result.fields["status"], Status.LOST):  # it ended as we read it
            return read_result(folder, objective, required)
        return result._replace(fields=result.fields | {"status": status})
    except (OSError, ValueError, TypeError, layout.NewerFormat):
        return None


def search_for(objective: Objective, **more: Any) -> Search:
    further = {each.name: each.sign for each in objective.each[1:]}
    more |= {"further": further, "has_requirement": bool(objective.require)}
    return Search(sign=objective.sign, score=objective.score, **more)


def load_search(folder: StudyFolder, records: Iterable[Record]) -> Search:
    """A trial for each setting whose runs have ended. With repeats, it has their means."""
    objective = Objective.from_settings(folder.settings())
    search = search_for(objective)
    with suppress(UsageError, KeyError, TypeError, AttributeError):
        domains = folder.read_space()["space"]
        search.space = {name: domain_from_json(domain) for name, domain in domains.items()}
    records = list(records)
    means = {each.record: each for each in results_of(records, objective)}
    failed = {stored(r).get("repeat_of") for r in records if r.status == Status.FAILED}
    for record in records:
        status = Status.FAILED if record.id in failed else record.status
        awaits_repeats = (
            status == Status.COMPLETED and objective.repeats > 1 and record not in means
        )
        if status not in FINISHED or awaits_repeats or "repeat_of" in stored(record):
            continue
        with suppress(OSError):
            result = read_result(record.dir, objective)
            flags = {name: each for name, each in result.flags.items() if name in search.space}
            trial = Trial(record.trial or 0, flags, status, None, *result.curve)
            trial.curves, trial.excesses = result.curves, result.excesses
            if whole := means.get(record):
                trial.score, trial.scores = whole.scores[0], tuple(whole.scores)
                trial.excesses = tuple(whole.excesses)
            search.add(trial)
    return search
