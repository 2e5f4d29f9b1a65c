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
    objective, study = config.objective, config.name and StudyFolder(root, config.name).name

    @cache
    def sign_in(root: Path, name: str) -> int | None:
        with suppress(TrialrunError):
            return Objective.from_settings(StudyFolder(root, name).settings()).sign
        return None

    records = [
        record
        for record in dict.fromkeys(_records(config.warm_start, Catalog(root)))
        if record.status in FINISHED
        and not record.archived
        and (study is None or (record.study, record.dir.parent) != (study, root))
    ]
    trials: list[Trial] = []
    for record in sorted(records, key=lambda record: str(record.start))[-MAX_RUNS:]:
        result = read_result(record.dir, objective, config.requirement.metrics)
        score, *further = result.scores(objective)
        sign = record.study and sign_in(record.dir.parent, record.study)
        if score is None and record.score is not None and sign:
            score = record.score * sign * objective.sign  # another objective is still a hint
        if record.status != Status.COMPLETED or score is not None:
            score = score if record.status == Status.COMPLETED else None
            number = -len(trials) - 1
            trial = Trial(number, result.flags, record.status, score, *result.curve)
            trial.curves = result.curves
            if score is not None:
                trial.scores = score, *(math.nan if each is None else each for each in further)
                with suppress(UsageError):  # it may lack a required metric
                    values = result.final_values(objective)
                    standing = judge_record(config.requirement, record, values)
                    trial.excesses = tuple(standing["excesses"])
            trials.append(trial)
    if not any(trial.score is not None for trial in trials):
        raise UsageError(
            f"a warm start needs completed runs with a score or the metric {objective.metric!r}, "
            f"and {config.warm_start!r:.80} has none. See what it selects with `trialrun ls`."
        )
    return trials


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
