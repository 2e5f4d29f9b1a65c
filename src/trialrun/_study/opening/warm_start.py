"""A warm start: recorded runs as evidence for a new search."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from trialrun._errors import TrialrunError, UsageError, suggest
from trialrun._search.objective import Objective
from trialrun._search.search import Trial
from trialrun._status import FINISHED, Status
from trialrun._store.catalog.catalog import Catalog
from trialrun._store.record import Record
from trialrun._store.studies import StudyFolder
from trialrun._store.study_names import StudyNames
from trialrun._study.config import StudyConfig
from trialrun._study.scores.results import read_result
from trialrun._study.scores.scoring import judge_record

MAX_RUNS = 1_000  # the newest


def read_warm_start(config: StudyConfig, root: Path) -> list[Trial]:
    @cache
    def sign_in(root: Path, study: str) -> int | None:
        with suppress(TrialrunError):
            return Objective.from_settings(StudyFolder(root, study).settings()).sign
        return None

    trials: list[Trial] = []
    for record in _usable_records(config, root):
        sign = None
        if record.study:
            sign = sign_in(record.dir.parent, record.study)
        trial = _as_trial(record, -len(trials) - 1, config, sign)
        if trial is not None:
            trials.append(trial)
    objective = config.objective
    if not any(trial.score is not None for trial in trials):
        raise UsageError(
            f"a warm start needs completed runs with a score or the metric {objective.metric!r}, "
            f"and {config.warm_start!r:.80} has none. See what it selects with `trialrun ls`."
        )
    return trials


def _usable_records(config: StudyConfig, root: Path) -> list[Record]:
    """Oldest first. The study's own trials are left out, as the search has them anyway."""
    own_study = None
    if config.name:
        own_study = StudyFolder(root, config.name).name
    records = []
    for record in dict.fromkeys(_records(config.warm_start, Catalog(root))):
        is_own = own_study is not None and (record.study, record.dir.parent) == (own_study, root)
        if record.status in FINISHED and not record.archived and not is_own:
            records.append(record)
    records.sort(key=lambda record: str(record.start))
    return records[-MAX_RUNS:]


def _as_trial(record: Record, number: int, config: StudyConfig, sign: int | None) -> Trial | None:
    """`None` if it completed with no score. `sign` is that of its own study's objective."""
    objective = config.objective
    result = read_result(record.dir, objective, config.requirement.metrics)
    score, *further = result.scores(objective)
    if score is None and record.score is not None and sign:
        score = record.score * sign * objective.sign  # another objective is still a hint
    if record.status != Status.COMPLETED:
        score = None
    elif score is None:
        return None
    trial = Trial(number, result.flags, record.status, score, *result.curve)
    trial.curves = result.curves
    if score is not None:
        trial.scores = score, *(math.nan if each is None else each for each in further)
        with suppress(UsageError):  # it may lack a required metric
            standing = judge_record(config.requirement, record, result.final_values(objective))
            trial.excesses = tuple(standing["excesses"])
    return trial


def _records(source: Any, catalog: Catalog) -> Iterable[Record]:
    if isinstance(source, Record):
        return [source]
    if isinstance(source, str):
        if source in catalog.studies() or StudyNames(catalog.root).find(source):
            return catalog.trials(source)
        if not re.search(r"[<>=]| in ", source):
            known = suggest(source, catalog.studies(), "studies")
            raise UsageError(
                f"a warm start is a study or a query; there is no study {source!r}. {known}"
            )
        return catalog.select(where=source)
    source = getattr(source, "trials", source)
    if not isinstance(source, Iterable):
        raise UsageError(f"a warm start is a study, a query or some records; got {source!r:.60}.")
    return [record for each in source for record in _records(each, catalog)]
