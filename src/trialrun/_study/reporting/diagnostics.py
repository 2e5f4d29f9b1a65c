"""Warnings about a search that is probably misconfigured."""

from trialrun._errors import FlagError, UsageError, nearest
from trialrun._flags.scan.script_flags import read_script_flags
from trialrun._flags.standalone import main_script
from trialrun._lifecycle import State
from trialrun._log import logger
from trialrun._status import TRAINED, Status
from trialrun._study.coordinator import Coordinator
from trialrun._study.events import TrialEvent
from trialrun._values.formatting import headline


class StudyWarnings:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator = coordinator
        self._config = coordinator.config
        self._completed = 0
        self._has_curves = False  # whether any trial has logged a metric more than once
        self._unread: list[str] = []

    def on_event(self, event: TrialEvent) -> None:
        if event.ended is None:
            return
        trial, entry = event.ended.trial, event.entry
        if entry.trial is not None:
            curves = [entry.trial.steps, *(each.steps for each in entry.trial.curves.values())]
            if any(len(steps) > 1 for steps in curves):
                self._has_curves = True
        if event.state is not State.COMPLETED:
            return
        self._completed += 1
        self._unread = trial.flags.unread
        if self._config.objective.repeats > 1 and not trial.flags.is_seeded:
            logger.warning(
                "repeats set the flag `seed`, and the code declares none. They differ only if it "
                "leaves its randomness unseeded.",
                topic="seed",
                scope=self._coordinator,
            )
        if self._completed == 3:  # by now, most branches have been taken
            self.finish()

    def check_results(self) -> None:
        """When the search ends. Early trials may tie only because they lie on a plateau."""
        trials = self._coordinator.search.trials
        failure = self._coordinator.last_failure
        is_command = self._coordinator.header["command"][0] == "trialrun"  # it ends with an error
        if failure and not is_command and not any(trial.status in TRAINED for trial in trials):
            cause = headline(failure.error or failure.reason or "")
            logger.warning(
                f"every trial failed, so there is no best. The last error: {cause}",
                topic="failed",
                scope=self._coordinator,
            )
        is_broken = any(excess > 0 for trial in trials for excess in trial.excesses)
        if is_broken and not is_command and not self._coordinator.stopper.front:
            logger.warning(
                "no trial meets the requirement, so there is no best.",
                topic="unmet",
                scope=self._coordinator,
            )
        completed = [trial for trial in trials if trial.status == Status.COMPLETED]
        if len(completed) < 2 or not self._config.objective.metric or not completed[0].flags:
            return
        curve = completed[0].values
        ends = completed[0].scores, completed[0].excesses
        same = all(t.values == curve and (t.scores, t.excesses) == ends for t in completed)
        if same and all(trial.values == curve[: len(trial.values)] for trial in trials):
            logger.warning(
                f"all {len(completed)} completed trials have identical results, so none is really "
                f"the best. Check that the script uses {', '.join(completed[0].flags)}, and that "
                "it does not resume from a checkpoint.",
                topic="identical",
                scope=self._coordinator,
            )

    def finish(self) -> None:
        coordinator, config, space = self._coordinator, self._config, self._coordinator.space
        if not self._completed:
            return
        self._check_names()
        if not space.domains and config.objective.repeats == 1:
            logger.warning(
                "no flag is being searched, so every trial is alike. Give one a range, as in "
                "lr=1e-4..1e-1:log, or declare it with hp.Float.",
                topic="space",
                scope=self._coordinator,
            )
        # No warning if the function only returns its score and no pruner was requested.
        logs_once = any(trial.steps for trial in coordinator.search.trials[-3:])
        if config.prunes and not self._has_curves and (config.pruner_was_given or logs_once):
            logger.warning(
                f"the pruner can never act: no trial has logged {config.objective.metric!r} more "
                "than once. Log it as training goes, or switch pruning off with the pruner 'none'.",
                topic="pruner",
                scope=self._coordinator,
            )

    def _check_names(self) -> None:
        """A flag that was given, or is in the constraint, and that no trial reads may be a typo."""
        coordinator, space = self._coordinator, self._coordinator.space
        declared = [name for name in space.flags if space.is_declared(name)]
        unread = []
        if not coordinator.read_by_name:
            unread = [name for name in self._unread if name not in declared]
        for name in (*unread, *sorted(coordinator.constraint.names.difference(space.flags))):
            close = nearest(name, declared)
            hint = f" Did you mean {close!r}?" if close else ""
            where = "was given" if name in unread else "is in the constraint"
            if close and self._is_never_declared(name):
                problem = f"flag {name!r} {where}, but the code declares no such flag.{hint}"
                coordinator.abort(FlagError(problem))
            else:
                problem = f"flag {name!r} {where}, but no trial has asked for it so far.{hint}"
                logger.warning(problem, topic=name, scope=coordinator)

    def _is_never_declared(self, name: str) -> bool:
        """Whether a function's source shows that no branch of it can ask for this flag."""
        script = main_script()
        if "function" not in self._coordinator.header or script is None:
            return False
        try:
            found = read_script_flags(script, script.name)
        except (OSError, UsageError):
            return False
        return found.declares and not (found.dynamic or found.accepts(name))
