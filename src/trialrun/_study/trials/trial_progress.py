"""A running trial's curves so far, and asking the pruner whether it goes on."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from trialrun._run.protocol import CONTINUE, Action, Decision, Report
from trialrun._search.cache import cached_by_results
from trialrun._search.capabilities import Capability
from trialrun._search.requirement import Requirement
from trialrun._search.search import Curve, Trial
from trialrun._status import Status
from trialrun._store.marks import Mark
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import rank_of
from trialrun._study.scores.reported_curve import ReportedCurve
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._values.expression import Name
from trialrun._values.formatting import format_short

if TYPE_CHECKING:
    from trialrun._study.coordinator import Coordinator


class TrialProgress:
    """Call it with the study's lock held."""

    def __init__(self, coordinator: Coordinator, entry: TrialEntry, attempt: Attempt) -> None:
        self._coordinator = coordinator
        self._config = coordinator.config
        self._entry = entry
        self._attempt = attempt
        self.reached: float | None = None  # the furthest step or epoch of an objective's report
        self.latest: dict[str, float] = {}  # each followed metric's last value
        self._printed: dict[str, list[Report]] = {}  # the first two reports from printed lines
        self._curves = {
            name: ReportedCurve(name, self.curve(name), attempt) for name in self._config.followed
        }

    def report(self, report: Report, may_prune: bool) -> Decision:
        """Add the point to its curve, and decide whether the trial goes on."""
        name = report.metric
        reported = self._curves[name]
        position = reported.add(report)
        if position is None:
            return CONTINUE
        self.latest[name] = report.value
        is_objective = name in self._config.objective.names
        if is_objective:
            if self.reached is None or len(reported.curve.steps) > 1:
                self.reached = position
            if report.line:
                self._note_printed(report)

        trial = self._entry.trial
        if trial is None:  # a repeat is never pruned
            return CONTINUE
        if self._config.requirement.rules:
            excesses, _ = self._config.requirement.judge(self._settled_value)
            trial.excesses = tuple(excesses)
        if not (may_prune and self._can_be_judged(name)):
            return CONTINUE
        reason = self._ask_pruner(trial)
        if reason is None:
            return CONTINUE
        place = format_short(position)
        if is_objective and place not in reason:  # a user's pruner may not say where
            axis = "step" if report.epoch is None else "epoch"
            reason += f" (at {axis} {place})"
        return Decision(Action.STOP, reason)

    def mark(self, mark: Mark) -> None:
        for curve in self._curves.values():
            curve.mark(mark)

    def forget(self) -> None:
        """The trial starts over."""
        self.reached = None
        self.latest = {}
        self._printed = {}
        for name, reported in self._curves.items():
            for column in reported.curve:
                column.clear()
            self._curves[name] = ReportedCurve(name, reported.curve, self._attempt)

    def standing(self) -> dict[str, Any]:
        """For a pruned trial's record: what is already known of the requirement."""
        requirement = self._config.requirement
        excesses, _ = requirement.judge(self._settled_value)
        if all(map(math.isnan, excesses)):
            return {}
        unmet = [rule for rule in requirement.rules if self._breaks(rule)]
        readings = requirement.readings(self._settled_value)
        return {"readings": readings, "excesses": excesses, "unmet": unmet or None}

    def close(self) -> None:
        """Show where an objective came from, if that was a single printed line."""
        for name, printed in self._printed.items():
            if len(printed) == 1 and self._curves[name].rank == rank_of(printed[0].source):
                self._coordinator.on_printed(printed[0])

    def curve(self, metric: str) -> Curve:
        """Its lists are those of the search's trial, so the pruner sees each new point."""
        trial = self._entry.trial
        if trial is None:
            return Curve([], [], [])
        if metric == self._config.objective.name:
            return Curve(trial.steps, trial.values, trial.folds)
        return trial.curves.setdefault(metric, Curve([], [], []))

    def _note_printed(self, report: Report) -> None:
        """After two printed values, it is clear that the script does not log the metric too."""
        printed = self._printed.setdefault(report.metric, [])
        if len(printed) < 2:
            printed.append(report)
            if len(printed) == 2:
                self._coordinator.on_printed(printed[0])

    def _can_be_judged(self, metric: str) -> bool:
        config = self._config
        if metric != config.objective.name and not Capability.SEVERAL_OBJECTIVES.of(config.pruner):
            return False
        if self._coordinator.scorer.curves_mislead:
            return False
        return self._curves[metric].can_be_compared(self._usual_folds(metric))

    def _usual_folds(self, metric: str) -> tuple[Any, ...]:
        """Those of the latest completed trial, in order."""
        search = self._coordinator.search

        def find() -> tuple[Any, ...]:
            for trial in reversed(search.trials):
                if trial.status == Status.COMPLETED:
                    curve = trial.curves.get(metric, trial)
                    return tuple(dict.fromkeys(curve.folds))
            return ()

        return cached_by_results(search, ("folds", metric), find)

    def _ask_pruner(self, trial: Trial) -> str | None:
        """The reason to stop the trial, if there is one."""
        try:
            reason: object = self._config.pruner.judge(self._coordinator.search, trial)
        except Exception as error:  # let the trial finish, then end the search with the error
            self._coordinator.abort(error)
            return None
        if reason is True:
            return "the pruner stopped it"
        if not reason:
            return None
        return str(reason)

    def _breaks(self, rule: str) -> bool:
        excesses, _ = Requirement([rule]).judge(self._settled_value)
        return any(excess > 0 for excess in excesses)

    def _settled_value(self, name: Name) -> float:
        """NaN unless it is final. With repeats none is, since the rules apply to the means."""
        if self._config.objective.repeats > 1:
            return math.nan
        return self._coordinator.store.final_values.value(name, self._entry.point, self.latest)
