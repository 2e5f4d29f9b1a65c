"""Reading a trial's curve, flags and score from its folder."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._errors import UsageError
from trialrun._flags.flag import canonical
from trialrun._search.domains import domain_from_json
from trialrun._search.objective import Objective
from trialrun._search.score.judging import Evidence, Judgement, NotMeasured
from trialrun._search.score.model_events import ModelEvent
from trialrun._search.score.points import Points
from trialrun._search.search import Curve, Search, Trial
from trialrun._status import FINISHED, Status
from trialrun._store import layout
from trialrun._store.catalog.ranking import results_of
from trialrun._store.files.model_log import read_model_events
from trialrun._store.read.cursor import MetricBlock
from trialrun._store.read.points import points_of
from trialrun._store.read.reader import LogReader, check_start, list_logs
from trialrun._store.read.summary import check_sizes, mark_lost_if_dead
from trialrun._store.record import Record, stored
from trialrun._store.studies import StudyFolder
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import fold_name
from trialrun._values.conversion import is_number


class TrialResult(NamedTuple):
    fields: dict[str, Any]
    steps: list[float]
    values: list[float]
    folds: list[Any]
    times: list[float]
    epochs: list[float | None]
    folder: Path | None = None
    others: Mapping[str, Any] = {}  # a result for each of the other metrics that were read

    @classmethod
    def empty(cls) -> "TrialResult":
        return cls({}, [], [], [], [], [])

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

    @property
    def points(self) -> Points:
        return Points(self.values, self.steps, self.epochs, self.times, self.folds)

    def judgement(self, objective: Objective, stated: Mapping[str, float] = {}) -> Judgement:
        """`stated` are the values that the trial returned."""
        curves = {name: each.points for name, each in self.others.items()}
        curves[objective.name] = self.points
        fields, folder = self.fields, self.folder

        def kept(fold: Any) -> dict[str, float]:
            if fold is None:
                return _numbers(fields.get("kept"))
            return _numbers((fields.get("kept_by_fold") or {}).get(fold_name(fold)))

        attempt = fields.get("attempt", 1)
        every_attempt = None
        if folder is not None and attempt > 1:
            every_attempt = partial(_every_attempt, folder, set(curves))
        evidence = Evidence(
            stated=_numbers(fields.get("stated")) | dict(stated),
            kept=kept,
            is_restored=not fields.get("kept_as_file"),
            summaries=fields.get("summaries") or {},
            models=partial(_model_events, folder),
            phases=partial(_phases, folder, attempt),
            last_of=partial(_last_value, folder),
            every_attempt=every_attempt,
        )
        return Judgement(objective, curves, evidence)

    def final_values(
        self, objective: Objective, stated: Mapping[str, float] = {}
    ) -> dict[str, float | None]:
        """Each metric that was read, where the run is judged. `None` if it has no value there."""
        judgement = self.judgement(objective, stated)
        values: dict[str, float | None] = dict.fromkeys((objective.name, *self.others))
        for name in values:
            with suppress(NotMeasured):
                values[name] = judgement.value(name)
        return values

    def scores(self, objective: Objective) -> list[float | None]:
        values = self.final_values(objective)
        return [values[name] for name in objective.names]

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


def _numbers(values: Any) -> dict[str, float]:
    if not isinstance(values, dict):
        return {}
    return {name: float(value) for name, value in values.items() if is_number(value)}


def read_result(
    folder: Path, objective: Objective, required: Iterable[str] = (), everything: bool = False
) -> TrialResult:
    """With the curves of further objectives and of the `required` metrics, or of `everything`."""
    first, *others = dict.fromkeys((*objective.names, *required))
    reader = LogReader(folder)
    only = None if others or everything else first
    series = reader.series(lambda block: block, only)
    names = dict.fromkeys(others)
    if everything:
        names |= dict.fromkeys(series)
    results = {name: _result({}, series.get(name, ())) for name in names if name != first}
    return _result(reader.fields, series.get(first, ()))._replace(folder=folder, others=results)


def _model_events(folder: Path | None) -> Sequence[ModelEvent]:
    if folder is None:
        return ()
    return read_model_events(folder)


def _phases(folder: Path | None, attempt: int) -> list[float]:
    if folder is None:
        return []
    return [mark.time for mark in LogReader(folder).marks(attempt) if mark.continues]


def _last_value(folder: Path | None, name: str) -> float | None:
    if folder is None:
        return None
    values = points_of(LogReader(folder).series(lambda block: block, name).get(name, ())).values
    return values[-1] if values else None


def _every_attempt(folder: Path, names: Collection[str]) -> dict[str, Points]:
    """All the points, also those from after the checkpoint that a later attempt resumed."""
    blocks: dict[str, list[MetricBlock]] = {name: [] for name in names}
    ranks: dict[str, int] = {}
    for number, logs in sorted(list_logs(folder).items()):
        reader = LogReader(folder)
        # The reader must know of a later attempt, which may name the fold that this one began.
        reader.logs = {max(reader.logs): {}, number: logs}
        for _, block in reader.blocks():
            name, rank, _ = block.key
            if name in blocks:
                blocks[name].append(block)
                ranks[name] = min(rank, ranks.get(name, rank))
    return {
        name: points_of(block for block in own if block.key[1] == ranks[name])
        for name, own in blocks.items()
    }


def read_inherited(attempt: Attempt, metric: str, rank: int) -> TrialResult:
    """The points of one source that still count from the attempts before this one."""
    found = sorted(LogReader(attempt.dir).blocks(metric), key=lambda pair: pair[0])
    return _result({}, (b for number, b in found if number < attempt.number and b.key[1] == rank))


def _result(fields: dict[str, Any], blocks: Iterable[MetricBlock]) -> TrialResult:
    values, positions, epochs, times, folds = points_of(blocks)
    return TrialResult(fields, positions, values, folds, times, epochs)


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
    score = "last" if objective.score == "kept" else objective.score  # until trials show otherwise
    return Search(sign=objective.sign, score=score, **more)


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
            whole = means.get(record)
            if whole:
                trial.score = whole.scores[0]
                trial.scores = tuple(whole.scores)
                trial.excesses = tuple(whole.excesses)
            search.add(trial)
    return search
