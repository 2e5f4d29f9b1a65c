"""Resuming a study whose earlier trials had each metric read at a point of its own."""

from contextlib import suppress
from typing import Any

from trialrun._errors import UsageError
from trialrun._search.objective import Objective
from trialrun._search.requirement import Requirement
from trialrun._status import Status
from trialrun._store.catalog.catalog import Catalog
from trialrun._store.record import Record, stored
from trialrun._store.studies import StudyFolder
from trialrun._store.write.amending import amend
from trialrun._study.scores.results import read_result
from trialrun._study.scores.scoring import judge_record


def rejudge(folder: StudyFolder, objective: Objective) -> None:
    """So that they compare with the trials to come. Their curves are not changed."""
    if objective.score == "kept" or not (objective.further or objective.require):
        return
    for trial in Catalog(folder.root).trials(folder.name):
        summary = stored(trial)
        if trial.status == Status.COMPLETED and not summary.keys() & {"judged", "imported"}:
            with suppress(UsageError):  # it lacks a required metric
                fields = _standing(trial, objective)
                if fields:
                    amend(trial.dir, "point", fields)


def _standing(trial: Record, objective: Objective) -> dict[str, Any]:
    requirement = Requirement(objective.require)
    result = read_result(trial.dir, objective, everything=True)
    judgement = result.judgement(objective)
    values = result.final_values(objective)
    leader = judgement.leader.name
    was_returned = values[leader] != trial.scores.get(leader)
    lacks_a_score = any(values.get(name) is None for name in objective.names)
    if judgement.is_at_the_end or was_returned or lacks_a_score:
        return {}
    fields: dict[str, Any] = {"judged": judgement.describe() | {"metrics": values}}
    if objective.further:
        fields["score"] = values[objective.name]
        fields["scores"] = {name: values[name] for name in objective.names}
    if objective.require:
        fields |= judge_record(requirement, trial, values)
    return fields
