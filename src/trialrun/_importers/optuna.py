"""An Optuna store: a SQLite file, or a journal."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from trialrun._errors import UsageError, needed
from trialrun._importers.foreign import (
    ForeignRun,
    ForeignStudy,
    Log,
    Store,
    column,
    digest,
    private_copy,
)
from trialrun._search.domains import Choice, Range, domain_to_json
from trialrun._status import Status
from trialrun._values.conversion import to_jsonable

_STATUSES = {"COMPLETE": Status.COMPLETED, "PRUNED": Status.PRUNED, "FAIL": Status.FAILED}


def _storages() -> Any:
    optuna = needed("optuna", "optuna")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.storages


def from_database(path: Path, scratch: Path) -> Store:
    copy = private_copy(path, scratch)
    storage = _storages().RDBStorage(f"sqlite:///{copy}", skip_compatibility_check=True)
    if storage.get_current_version() != storage.get_head_version():
        storage.upgrade()
    query = "SELECT trial_id FROM trials WHERE study_id = ? ORDER BY number"
    return _store(
        storage, [(s, column(copy, query, s._study_id)) for s in storage.get_all_studies()]
    )


def from_journal(path: Path, scratch: Path) -> Store:
    """Optuna reads a journal whole."""
    storages = _storages()
    backend = storages.journal.JournalFileBackend(str(private_copy(path, scratch)))
    storage = storages.JournalStorage(backend)
    trials = ((s, storage.get_all_trials(s._study_id, False)) for s in storage.get_all_studies())
    return _store(storage, [(study, [t._trial_id for t in each]) for study, each in trials])


def _store(storage: Any, studies: list[tuple[Any, list[int]]]) -> Store:
    def runs() -> Iterator[tuple[str, Any]]:
        for frozen, ids in studies:
            began = None
            with suppress(Exception):  # its first trial is then named as damaged
                began = storage.get_trial(ids[0]).datetime_start
            names = _objective_names(frozen)
            pairs = zip(names, (way.name.lower() for way in frozen.directions), strict=True)
            objectives = dict(sorted(pairs, key=lambda pair: pair[1] == "maximize"))  # as `tune`
            key = digest("optuna", frozen.study_name, began)
            study = ForeignStudy(frozen.study_name, key, objectives, {})
            load = partial(_run, storage, study=study, names=names, domains={})
            for number, id in enumerate(ids):
                yield f"trial {number} of {study.name}", partial(load, id)

    return Store("Optuna", runs(), sum(len(ids) for _, ids in studies))


def _objective_names(frozen: Any) -> list[str]:
    names: list[str] | None = frozen.system_attrs.get("study:metric_names")
    if names:
        return names
    if len(frozen.directions) == 1:
        return ["value"]
    return [f"value_{at}" for at in range(len(frozen.directions))]


def _seconds(time: datetime | None) -> float | None:
    return None if time is None else time.timestamp()


def _run(
    storage: Any, id: int, study: ForeignStudy, names: list[str], domains: dict[str, Choice | Range]
) -> ForeignRun | None:
    trial = storage.get_trial(id)
    if trial.state.name == "WAITING":
        return None
    for name, distribution in trial.distributions.items():
        with suppress(UsageError):
            domains[name] = _widened(domains.get(name), _domain(distribution))
            study.space[name] = domain_to_json(domains[name])

    def read(log: Log) -> dict[str, Any]:
        end = _seconds(trial.datetime_complete)
        start = _seconds(trial.datetime_start) or end or 0
        status = _STATUSES.get(trial.state.name)
        curve = sorted(trial.intermediate_values.items())
        for step, value in curve:  # Optuna keeps no time for these
            log({names[0]: value}, end or start, step, None)
        fields: dict[str, Any] = {"start": start, "end": end, "status": status}
        fields |= {"flags": to_jsonable(trial.params), "properties": to_jsonable(trial.user_attrs)}
        if status == Status.COMPLETED:
            scores = dict(zip(names, trial.values, strict=True))
            last_step, last_value = curve[-1] if curve else (None, None)
            if not curve or last_value != scores[names[0]]:
                log(scores, end or start, last_step, None)
            first, *_ = study.objectives
            fields["score"] = scores[first]
            if len(names) > 1:
                fields["scores"] = {name: scores[name] for name in study.objectives}
        elif status == Status.PRUNED and trial.values and not curve:
            fields["pruned_values"] = list(trial.values)
        listed = dict(enumerate(trial.system_attrs.get("constraints") or ()))
        constraints = sorted(getattr(trial, "constraints", listed).items())
        if constraints:
            fields["excesses"] = [float(excess) for _, excess in constraints]
            fields["unmet"] = [f"constraint {name} <= 0" for name, x in constraints if x > 0]
        distributions = trial.distributions.items()
        return fields | {
            "distributions": {n: {"kind": type(d).__name__, **vars(d)} for n, d in distributions}
        }

    stamp = digest(trial.state.name, trial.values, len(trial.intermediate_values), trial.user_attrs)
    key = digest(study.key, trial.number, trial.datetime_start)  # copies of a study may have parted
    return ForeignRun(key, stamp, study, read, trial.number + 1)


def _domain(distribution: Any) -> Choice | Range:
    if hasattr(distribution, "choices"):
        return Choice(tuple(to_jsonable(distribution.choices)))
    is_whole = type(distribution).__name__.startswith("Int")
    step = distribution.step
    if is_whole and step == 1:
        step = None
    sampling = "log" if distribution.log else "linear"
    return Range(distribution.low, distribution.high, step, sampling, is_whole)


def _widened(was: Choice | Range | None, domain: Choice | Range) -> Choice | Range:
    """A program may change a range between trials. Optuna lets it change nothing else."""
    if isinstance(was, Range) and isinstance(domain, Range) and was.step == domain.step:
        return replace(domain, low=min(was.low, domain.low), high=max(was.high, domain.high))
    return domain
