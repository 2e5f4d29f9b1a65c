"""Going on with an imported study, whose objective may have had another name, or none."""

import re
import shlex
from typing import Any

from trialrun._errors import UsageError, suggest
from trialrun._flags.flag import canonical
from trialrun._log import logger
from trialrun._search.objective import Objective
from trialrun._search.requirement import Requirement
from trialrun._status import Status
from trialrun._store.catalog.catalog import Catalog
from trialrun._store.record import Record, read_record, stored
from trialrun._store.studies import StudyFolder
from trialrun._store.write.amending import amend
from trialrun._study.scores.results import read_result
from trialrun._study.scores.scoring import judge_record
from trialrun._study.space.fingerprints import is_masked
from trialrun._values.conversion import format_value

_SCORES_LOG = "events-1-scores.jsonl"
_UNNAMED = re.compile(r"value(_\d+)?")  # as Optuna's objectives are imported


def adopt(
    folder: StudyFolder, was: dict[str, Any], now: dict[str, Any], accepts_changes: bool
) -> dict[str, Any]:
    """Score the imported trials by this command's objective, and make its settings the study's."""
    old, new = Objective.from_settings(was), Objective.from_settings(now)
    remedy = f"start another study that learns from it: --warm-start {shlex.quote(folder.name)}"
    paired = _paired(old, new)
    same_way = [each.direction for each in paired] == [each.direction for each in new.each]
    if (old.metric and not same_way) or new.repeats > 1:
        raise UsageError(
            f"study {folder.name!r} was imported with one run for each point, to "
            f"{old.goal or 'no objective'}. Give it so, or {remedy}."
        )
    names = [each.metric for each in paired if each.metric]
    for before, after in zip(names, new.names, strict=False):
        if before != after and not (accepts_changes or _UNNAMED.fullmatch(before)):
            raise UsageError(
                f"study {folder.name!r} cannot go on, as its scores would not be comparable: its "
                f"objective was {before}, and is now {after}. If those are one measure, give "
                f"--accept-changes. Otherwise {remedy}."
            )
    settings = now | {"imported": was["imported"], "imported_objectives": names}
    trials = [t for t in Catalog(folder.root).trials(folder.name) if t.status == Status.COMPLETED]
    for trial in trials:
        change = _contradiction(trial, now["fixed"])
        if change:
            raise UsageError(
                f"study {folder.name!r} cannot go on, as its scores would not be comparable: "
                f"{change}. Search that flag, or {remedy}."
            )
    if new.metric and trials and not any(_standing(trial, settings) for trial in trials):
        known = suggest(new.name, {name for trial in trials for name in trial.metrics}, "metrics")
        raise UsageError(f"no trial of study {folder.name!r} has {', '.join(new.names)}. {known}")
    scored = 0
    for trial in trials:
        if rescore(trial, settings):
            scored += 1
    folder.replace_settings(settings)
    if new.metric:
        called = ""
        if names and names != new.names:
            called = f", which it called {', '.join(names)}"
        logger.info(
            f"{scored} imported trials now compete on {', '.join(new.names)}{called}. trialrun "
            f"cannot tell whether they ran the same code and data. If not, {remedy}."
        )
    return settings


def _paired(old: Objective, new: Objective) -> list[Objective]:
    """The old objectives in the order of the new: by name, and the rest in their own order."""
    named = {each.name: each for each in old.each}
    rest = [each for each in old.each if each.name not in new.names]
    if len(old.names) != len(new.names):
        return old.each
    return [named.get(name) or rest.pop(0) for name in new.names]


def _contradiction(trial: Record, fixed: dict[str, Any]) -> str:
    for name, old in trial.flags.items():
        new = fixed.get(canonical(name), old)
        was, now = format_value(old), format_value(new)
        if old != new and was != now and not is_masked([old, new]):
            return f"{name} was {was} in trial {trial.trial}, and is now {now}"
    return ""


def rescore(record: Record, settings: dict[str, Any]) -> bool:
    """Add a log with the run's scores under an adopted study's settings, if it has them."""
    (record.dir / _SCORES_LOG).unlink(missing_ok=True)  # of an adoption that was interrupted
    record = read_record(record.dir)
    standing = _standing(record, settings)
    if standing:
        amend(record.dir, "scores", standing)
    return bool(standing)


def _standing(record: Record, settings: dict[str, Any]) -> dict[str, Any]:
    objective = Objective.from_settings(settings)
    summary = stored(record)
    if not objective.metric or record.status != Status.COMPLETED:
        return {}
    names = settings.get("imported_objectives")
    if names:
        scores = [summary.get("scores", {}).get(name, record.score) for name in names]
    else:
        scores = read_result(record.dir, objective).scores(objective)
    if None in scores:
        return {}
    standing: dict[str, Any] = {"score": scores[0]}
    if objective.further:
        standing["scores"] = dict(zip(objective.names, scores, strict=True))
    if objective.require:
        requirement = Requirement(objective.require)
        values = read_result(record.dir, objective, requirement.metrics).final_values(objective)
        values |= dict(zip(objective.names, scores, strict=True))
        try:
            standing |= judge_record(requirement, record, values)
        except UsageError:  # it lacks a required metric
            standing |= {"excesses": [float("nan")], "unmet": list(objective.require)}
        for part in ("excesses", "unmet"):  # the imported constraints still apply
            standing[part] = [*(standing[part] or ()), *summary.get(part, ())]
    return standing
