"""One command's coordinator: `ask` starts a trial, and `tell` ends it."""

import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from random import Random
from typing import Any

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._errors import FlagError, TrialrunError, UsageError
from trialrun._exec.job import Job
from trialrun._flags.flag import Flag, canonical
from trialrun._flags.scan.script_flags import ScriptFlags
from trialrun._lifecycle import Ending, State, leaves_no_record
from trialrun._log import logger
from trialrun._run.outcome import Cause, Outcome, end_attempt
from trialrun._run.protocol import Report
from trialrun._search.domains import Domain
from trialrun._search.search import OutOfTime
from trialrun._store import layout
from trialrun._store.write.events import TAKEN_OVER
from trialrun._study.config import StudyConfig
from trialrun._study.events import EndedAttempt, Events
from trialrun._study.inputs.program import Work
from trialrun._study.inputs.watch import InputWatch
from trialrun._study.leftovers.leftovers import Leftovers
from trialrun._study.running_trial import RunningTrial
from trialrun._study.scores.results import TrialResult, search_for
from trialrun._study.scores.scoring import Scorer
from trialrun._study.space.dependent_domains import DependentDomains
from trialrun._study.space.ineffective import IneffectiveFlags
from trialrun._study.space.overridden import OverriddenFlags
from trialrun._study.space.param_constraint import ParamConstraint, rule_out_earlier_trials
from trialrun._study.space.search_space import SearchSpaceTracker
from trialrun._study.trials.evidence import AttemptEvidence, EvidenceReader
from trialrun._study.trials.stopping import StopCause, Stopper, StopReason
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._study.trials.trial_queue import TrialQueue
from trialrun._study.trials.trial_store import TrialStore
from trialrun._study.writer import StudyWriter

MAX_REJECTIONS = 100  # in a row


class Coordinator:
    """Thread-safe. Nothing is written until `open`."""

    def __init__(
        self,
        config: StudyConfig,
        snapshot: Snapshot,
        header: dict[str, Any],
        flags: ScriptFlags | None = None,
    ) -> None:
        self.config = config
        self.snapshot = snapshot
        self.secrets = snapshot.secrets  # the logger masks these in the study's warnings
        self.lock = threading.RLock()
        self.events = Events(self.lock)

        self.space = SearchSpaceTracker(config, flags)
        self.constraint = ParamConstraint(config.constraint, self.space.settled)
        self.dependent = DependentDomains()
        self.search = search_for(
            config.objective, space=self.space.domains, budget=config.trials, frugal=config.frugal
        )
        self.search.constraint = self._allows
        self.overridden = OverriddenFlags()
        self.ineffective = IneffectiveFlags(self)
        self.scorer = Scorer(config)
        self.writer = StudyWriter(self.space, snapshot, header)
        self.header = self.writer.header

        self.on_printed: Callable[[Report], None] = lambda report: None
        self.running: list[RunningTrial] = []
        self.rejections = 0  # trials in a row that were dropped before they trained
        self.learnt_at = 0.0  # the monotonic time at which a trial last changed the space
        self.read_by_name = False  # whether a trial has read flags without declaring them
        self.fatal_error: BaseException | None = None  # ends the search, and is then raised
        self.stop_reason: StopReason | None = None
        self.last_failure: Outcome | None = None

    def open(
        self, root: Path, work: Work | None = None, prepare: Callable[[], None] = lambda: None
    ) -> None:
        """Create or resume the study. Without `work`, the inputs are reviewed once it is known."""
        config, search = self.config, self.search
        self.leftovers = Leftovers(self, root)
        if config.warm_start is not None:
            from trialrun._study.opening.warm_start import read_warm_start

            search.prior = read_warm_start(config, root)

        opened = self.writer.open(root)
        self.folder = opened.folder
        self._is_new = opened.is_new
        if not opened.is_new:
            search.score = search_for(config.objective).score  # it may now be the study's rule
            self.space.recall(self.folder.read_space().get("flags"), opened.is_edited)
        if config.seed is None:
            search.seed = opened.settings.get("seed", 0)
        else:
            search.seed = config.seed

        self.store = TrialStore(self.writer, config, search, self.events)
        self.store.load(named=config.name is not None)
        rule_out_earlier_trials(self.store, self.constraint)

        self.inputs = InputWatch(self.store, self.snapshot, opened.settings.get("start", 0))
        prepare()  # it decides which files the trials see
        self.inputs.review(work, opened.changes)  # it raises, unless the user accepts them
        self.writer.accept_changes()

        self._evidence = EvidenceReader(config, self.inputs, self.abort)
        self.stopper = Stopper(self.store)
        search.seconds_left = self.stopper.seconds_left
        self.queue = TrialQueue(self.space, self.store, Random(search.seed), opened.is_edited)
        self.writer.write_space()

    def ask(self) -> RunningTrial | None:
        """The next trial, or `None` with `stop_reason` set. A running trial may yet change that."""
        with self.lock:
            self.store.sync()
            trial = self._next_trial()
            if trial is None:  # another command's trial may have ended, and left work to do
                self.store.sync(thorough=True)
                trial = self._next_trial()
            if trial is not None:
                self.stop_reason = None
                self.running.append(trial)
            return trial

    def job(self, trial: RunningTrial) -> Job:
        retried = trial.entry.failures < self.config.retries
        return Job(trial.attempt, self.snapshot, lambda: self.config.given, trial, retried)

    def learn(self, flag: Flag, before: Mapping[str, Any]) -> Domain | None:
        """The flag's range in a trial that has read these flags `before` it."""
        name = canonical(flag.name)
        domain = self.space.declare(flag, may_depend=bool(before))
        if domain is not None and domain != self.space.domains[name]:
            is_new_rule = self.dependent.add(before, name, domain)
            if is_new_rule and self.config.exhaustive:
                # A grid has only so many rules to learn, so these rejections will end.
                self.rejections = min(self.rejections, 1)
        if self.space.changed:
            self.learnt_at = time.monotonic()
            self.store.reread_points()
            self.writer.write_space()
        return domain

    def tell(self, trial: RunningTrial, outcome: Outcome) -> Outcome:
        """End the trial's attempt, deliver the events, and return the outcome as it is recorded."""
        if trial.attempt.log.is_superseded():
            outcome = self._hand_over(trial)
        else:
            evidence = self._evidence.read(trial.entry, trial.attempt, outcome, trial.started)
            with self.lock:
                outcome = self._conclude(trial, evidence)
        self.events.deliver()
        return outcome

    def reopen(self, entry: TrialEntry) -> None:
        """Give a failed run a further attempt, before any other, so that it does not count."""
        if entry.state is State.FAILED:
            self.stopper.forgive()
            self.store.reopen(entry)

    def abort(self, error: BaseException) -> None:
        """End the search with the first such error, once its running trials have ended."""
        if self.fatal_error is None:
            self.fatal_error = error

    def close(self) -> None:
        """Delete a new study that started no trial, so that it cannot block the next command."""
        if self._is_new and not self.folder.numbers():
            self.folder.delete()

    def _allows(self, point: Mapping[str, Any]) -> bool:
        return self.constraint(point) and self.dependent.allows(point)

    # Starting a trial

    def _next_trial(self) -> RunningTrial | None:
        while True:
            waiting = self._first_waiting()
            is_owed = waiting is not None or bool(self.store.unrepeated)
            self.stop_reason = self.stopper.reason(is_owed)
            if self.stop_reason or self.fatal_error:
                return None
            error = self.inputs.before_trial()
            if error:
                self.abort(error)
                return None
            if waiting is None:
                trial = self._start_new()
            else:
                trial = self._resume(waiting)
            if trial is not None or self.stop_reason:
                return trial
            self.store.sync()  # another command was quicker

    def _first_waiting(self) -> TrialEntry | None:
        """A study that has all its trials resumes only repeats, which add none."""
        is_full = self.stopper.full()
        for entry in self.store.waiting:
            if not is_full or entry.trial is None:
                return entry
        return None

    def _start_new(self) -> RunningTrial | None:
        try:
            claim = self.queue.next(self.rejections, busy=bool(self.running))
        except OutOfTime:
            self.stop_reason = self.stopper.out_of_time()
            return None
        if claim is None:
            self.stop_reason = StopReason(StopCause.EXHAUSTED, self.queue.used_up())
            return None
        entry = self.store.claim_next(claim | {"id": layout.new_id()})
        if entry is None:
            return None
        try:
            attempt = self.writer.create_run(entry)
        except TrialrunError:
            self.store.release(entry)
            raise
        return RunningTrial(self, entry, attempt)

    def _resume(self, entry: TrialEntry) -> RunningTrial | None:
        lost = entry.lost_values
        if lost:
            logger.info(
                f"run {entry.id} is not resumed: its record masks {lost[0]!r}. A new trial starts."
            )
            self.store.drop(entry)
            return None
        attempt = self.writer.resume_run(entry)
        self.store.resume(entry, is_ours=attempt is not None)
        if attempt is None:
            return None
        return RunningTrial(self, entry, attempt)

    # Ending an attempt

    def _conclude(self, trial: RunningTrial, evidence: AttemptEvidence) -> Outcome:
        """Score the attempt, end its record, and move its trial on."""
        attempt, entry = trial.attempt, trial.entry
        outcome, result, costs = evidence
        self.running.remove(trial)
        outcome = trial.vetted(outcome)
        outcome = self.store.folds.vetted(outcome, result)
        outcome, standing = self.scorer.score(attempt, outcome, result)
        if outcome.ending is Ending.REFUSED:
            self.abort(FlagError(outcome.error))

        has_results = bool(result.values) or outcome.returned is not None
        if leaves_no_record(outcome.ending, attempt.number, has_results):
            self._discard(trial, outcome)
            return outcome

        outcome = _as_recorded(outcome)
        pruned_at = None
        if outcome.ending is Ending.PRUNED:
            pruned_at = _furthest_step(result)
            standing = trial.progress.standing()
        end_attempt(attempt, outcome, **standing, pruned_at=pruned_at)

        last_fields = {"status": outcome.ending.status, "attempt": attempt.number, **standing}
        recorded = result._replace(fields=result.fields | last_fields)
        self.store.record_result(entry, recorded, costs, EndedAttempt(trial, outcome))
        if costs.problem and outcome.ending is Ending.COMPLETED:
            self._warn_of_cost(entry, costs.problem)
        trial.close(result)
        self.rejections = 0
        self.stopper.note(entry.state, scoreless=outcome.cause is Cause.NO_SCORE)
        if entry.state is State.FAILED:
            self.last_failure = outcome
        return outcome

    def _discard(self, trial: RunningTrial, outcome: Outcome) -> None:
        """Delete the run of a trial that never trained, and free its number."""
        trial.attempt.discard()
        self.store.release(trial.entry, EndedAttempt(trial, outcome))
        self.rejections += 1
        if self.rejections > MAX_REJECTIONS:
            problem = f"{MAX_REJECTIONS} trials in a row turned out to be forbidden or repeats."
            self.abort(UsageError(f"{problem} Loosen the constraint, or widen the ranges."))

    def _hand_over(self, trial: RunningTrial) -> Outcome:
        """Give up a trial that another command has taken over."""
        outcome = Outcome(Ending.INTERRUPTED, reason=TAKEN_OVER)
        end_attempt(trial.attempt, outcome)
        with self.lock:
            self.running.remove(trial)
            self.store.hand_over(trial.entry, EndedAttempt(trial, outcome))
        return outcome

    def _warn_of_cost(self, entry: TrialEntry, problem: str) -> None:
        logger.warning(
            f"the cost is {self.config.cost!r}, but trial {entry.number} {problem}, so its cost is "
            f"unknown. Log {self.config.cost} as a running total, or leave out the cost.",
            topic="cost",
            scope=self,
        )


def _as_recorded(outcome: Outcome) -> Outcome:
    """An attempt that was rejected or refused after it had trained keeps its record."""
    if outcome.ending is Ending.REJECTED:
        reason = "a flag that it read late broke the constraint, or made it a duplicate"
        return outcome._replace(ending=Ending.PRUNED, reason=reason)
    if outcome.ending is Ending.REFUSED:
        return outcome._replace(ending=Ending.FAILED)
    return outcome


def _furthest_step(result: TrialResult) -> float | None:
    """The last step of the longest curve."""
    curves = (result.curve, *result.curves.values())
    steps = max((curve.steps for curve in curves), key=len)
    if not steps:
        return None
    return steps[-1]
