"""Telling a study which code its trials run, so that it is not resumed with other code or data."""

from typing import Any

from trialrun._study.coordinator import Coordinator
from trialrun._study.inputs import program
from trialrun._study.inputs.slicing import Slice
from trialrun._study.inputs.statements import calls_in, only_shows

_WAYS_ON = (
    "Undo that, or give create_study another study_name. If the change cannot affect a score, "
    "give create_study or load_study accept_changes=True, once."
)


class ObjectiveWatch:
    """Each method raises `UsageError` if the code or the data is not that of the earlier trials."""

    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._reviewed: program.TrialProgram | None = None
        self._knows_the_code = False

    def before_optimize(self, objective: Any) -> None:
        part = program.slice_of_given(Slice(with_prints=False), objective, "optimize", "func")
        self._review(part, "the objective's code")
        self._knows_the_code = True

    def before_ask(self) -> None:
        """The code is what lies between this `ask` and the `tell`, and what is told."""
        if self._knows_the_code:
            return
        part = Slice(with_prints=False)
        tells = [each for each in calls_in(part.tree, "tell") if each.lineno >= part.line]
        end = min((each.lineno for each in tells), default=part.line)
        part.end_at(end)
        for statement in part.statements:
            is_between = part.line <= statement.lineno <= end
            if is_between and not (only_shows(statement) or part.searches(statement)):
                part.add(statement)
        for tell in tells:
            if tell.lineno != end:
                continue
            for value in [*tell.args[1:2], *(k.value for k in tell.keywords if k.arg == "values")]:
                part.add(value)
        self._review(part, "the code between ask and tell")
        self._knows_the_code = True

    def before_add(self) -> None:
        if self._reviewed is None:
            self._review(Slice(), "")

    def _review(self, part: Slice, label: str) -> None:
        coordinator = self._coordinator
        runs = program.of_slice(part, label, coordinator.snapshot.secrets, _WAYS_ON)
        if runs != self._reviewed:
            self._reviewed = None
            with coordinator.lock:
                coordinator.inputs.review(program.in_process(runs, coordinator.snapshot))
            self._reviewed = runs
