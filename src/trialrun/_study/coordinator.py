"""One command's coordinator: it starts trials, answers their requests, and records results."""

import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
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
from trialrun._search.domains import Domain, domain_to_json
from trialrun._search.objective import Objective
from trialrun._search.search import OutOfTime
from trialrun._store import layout
from trialrun._store.masking.secrets import MASK
from trialrun._store.studies import StudyFolder
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import TAKEN_OVER
from trialrun._study.config import StudyConfig
from trialrun._study.events import EndedAttempt, Events
from trialrun._study.inputs.program import Work
from trialrun._study.inputs.watch import InputWatch
from trialrun._study.leftovers.leftovers import Leftovers
from trialrun._study.opening import create
from trialrun._study.running_trial import RunningTrial
from trialrun._study.scores.holes import unless_holed
from trialrun._study.scores.namesakes import unless_ambiguous
from trialrun._study.scores.rejudging import rejudge
from trialrun._study.scores.results import TrialResult, read_result, search_for
from trialrun._study.scores.returned import returned_bests, returned_score
from trialrun._study.scores.scoring import Scorer
from trialrun._study.scores.unnamed_folds import UnnamedFolds
from trialrun._study.space.dependent_domains import DependentDomains
from trialrun._study.space.fingerprints import conceal, conceal_domain, conceal_flag
from trialrun._study.space.ineffective import IneffectiveFlags
from trialrun._study.space.overridden import OverriddenFlags
from trialrun._study.space.param_constraint import ParamConstraint, rule_out_earlier_trials
from trialrun._study.space.search_space import SearchSpaceTracker
from trialrun._study.trials.costs import Costs, read_costs
from trialrun._study.trials.stopping import StopCause, Stopper, StopReason
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._study.trials.trial_queue import TrialQueue
from trialrun._study.trials.trial_store import TrialStore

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
        self.config, self.snapshot, self.header = config, snapshot, header
        self.secrets = snapshot.secrets
        self.lock = threading.RLock()
        self.events = Events(self.lock)
        self.space = SearchSpaceTracker(config, flags)
        self.constraint = ParamConstraint(config.constraint, self.space.settled)
        self.search = search_for(
            config.objective, space=self.space.domains, budget=config.trials, frugal=config.frugal
        )
        self.dependent = DependentDomains()
        self.search.constraint = lambda point: (
            self.constraint(point) and self.dependent.allows(point)
        )
        self.overridden = OverriddenFlags()
        self.ineffective = IneffectiveFlags(self)
        self.on_printed: Callable[[Report], None] = lambda report: None
        self.running: list[RunningTrial] = []
        self.rejections = 0
        self.learnt_at = 0.0
        self.read_by_name = False
        self.fatal_error: BaseException | None = None  # ends the search, and is then raised
        self.stop_reason: StopReason | None = None
        self.last_failure: Outcome | None = None
        self._unnamed = UnnamedFolds()
        self.scorer = Scorer(config)

    def open(
        self, root: Path, work: Work | None = None, prepare: Callable[[], None] = lambda: None
    ) -> None:
        """Without `work`, the inputs are reviewed later, once it is known."""
        name, self.leftovers = self.config.name, Leftovers(self, root)
        if self.config.warm_start is not None:
            from trialrun._study.opening.warm_start import read_warm_start

            self.search.prior = read_warm_start(self.config, root)
        settings, edited = create.settings_of(self.space, self.header, self.snapshot), False
        self.created, changes = True, list[str]()
        if name is None:
            self.folder = create.create_unnamed(root, settings)
        else:
            self.folder = StudyFolder(root, name)
            self.created = create.create_named(self.folder, settings)
            if not self.created:
                self._keep_stored_rule(settings)
                is_function = "function" in self.header
                settings, changes, edited = create.check_resume(
                    self.folder, settings, is_function, self.config.accepts_changes
                )
                rejudge(self.folder, self.config.objective)
                self.space.recall(self.folder.read_space().get("flags"), edited)
        self.search.seed = settings.get("seed", 0) if self.config.seed is None else self.config.seed
        self.store = TrialStore(self.folder, self.config, self.search, self.events)
        self.store.load(named=name is not None)
        rule_out_earlier_trials(self.store, self.constraint)
        self.inputs = InputWatch(self.store, self.snapshot, settings.get("start", 0))
        prepare()  # it decides which files the trials see
        self.inputs.review(work, changes)
        if changes:
            self.folder.replace_settings(settings)
        self.stopper = Stopper(self.store)
        self.search.seconds_left = self.stopper.seconds_left
        self.queue = TrialQueue(self.space, self.store, Random(self.search.seed), edited)
        self._write_space()

    def ask(self) -> RunningTrial | None:
        """The next trial, or `None` with `stop_reason` set. A running trial may yet change that."""
        with self.lock:
            for thorough in (False, True):
                self.store.sync(thorough)
                if trial := self._next():
                    self.stop_reason = None
                    self.running.append(trial)
                    return trial
            return None

    def job(self, trial: RunningTrial) -> Job:
        retried = trial.entry.failures < self.config.retries
        return Job(trial.attempt, self.snapshot, lambda: self.config.given, trial, retried)

    def learn(self, flag: Flag, before: Mapping[str, Any]) -> Domain | None:
        """The flag's range in a trial that has read these flags `before` it."""
        name, domain = canonical(flag.name), self.space.declare(flag, bool(before))
        is_part = domain is not None and domain != self.space.domains[name]
        if (
            domain
            and is_part
            and self.dependent.add(before, name, domain)
            and self.config.exhaustive
        ):
            self.rejections = min(self.rejections, 1)  # a grid has only so many rules to learn
        if self.space.changed:
            self.learnt_at = time.monotonic()
            self.store.reveal_choices()
            self._write_space()
        return domain

    def tell(self, trial: RunningTrial, outcome: Outcome) -> Outcome:
        """End the trial's attempt, deliver the events, and return the outcome as it is recorded."""
        if trial.attempt.log.is_superseded():
            outcome = self._hand_over(trial)
        else:
            outcome, result, costs = self._read_result(trial, outcome)
            with self.lock:
                outcome = self._conclude(trial, outcome, result, costs)
        self.events.deliver()
        return outcome

    def _read_result(
        self, trial: RunningTrial, outcome: Outcome
    ) -> tuple[Outcome, TrialResult, Costs]:
        """Read the attempt's record, and check what needs no other trial. This takes no lock."""
        attempt = trial.attempt
        result, costs = TrialResult.empty(), Costs()
        attempt.log.set(seconds=round(time.monotonic() - trial.started, 6))
        with logger.guard("the score", attempt.log):
            result = read_result(attempt.dir, self.config.objective, self.config.followed)
            if outcome.returned is None and result.fields.get("returned"):
                outcome, result = self._with_returned(attempt, outcome, result)
            costs = read_costs(attempt.dir, result, self.config)
        with logger.guard("the score", attempt.log):
            outcome = unless_ambiguous(attempt, outcome, result.fields, self.config.objective.names)
            outcome = unless_holed(attempt, outcome, result.fields, self.config)
        if outcome.ending.has_trained:
            outcome = self._unless_inputs_changed(trial, outcome, result)
        with logger.guard("the folds", attempt.log):
            outcome = self._unnamed.vetted(attempt, outcome, result, self.config.objective)
        return outcome, result, costs

    def _conclude(
        self, trial: RunningTrial, outcome: Outcome, result: TrialResult, costs: Costs
    ) -> Outcome:
        """Score the attempt, end its record, and move its trial on."""
        attempt, entry = trial.attempt, trial.entry
        self.running.remove(trial)
        outcome = self.store.folds.vetted(trial.vetted(outcome), result)
        outcome, standing = self.scorer.score(attempt, outcome, result)
        if outcome.ending is Ending.REFUSED:
            self.abort(FlagError(outcome.error))
        has_results = bool(result.values) or outcome.returned is not None
        if leaves_no_record(outcome.ending, attempt.number, has_results):
            attempt.discard()
            self.store.release(entry, EndedAttempt(trial, outcome))
            self._count_rejection()
            return outcome
        if outcome.ending is Ending.REJECTED:
            reason = "a flag that it read late broke the constraint, or made it a duplicate"
            outcome = outcome._replace(ending=Ending.PRUNED, reason=reason)
        elif outcome.ending is Ending.REFUSED:
            outcome = outcome._replace(ending=Ending.FAILED)
        pruned_at = None
        if outcome.ending is Ending.PRUNED:
            pruned_at = _furthest_step(result)
            standing = trial.standing_so_far()
        end_attempt(attempt, outcome, **standing, pruned_at=pruned_at)

        last_fields = {"status": outcome.ending.status, "attempt": attempt.number, **standing}
        recorded = result._replace(fields=result.fields | last_fields)
        self.store.record_result(entry, recorded, costs, EndedAttempt(trial, outcome))
        if costs.problem and outcome.ending is Ending.COMPLETED:
            self._warn_of_cost(entry, costs.problem)
        trial.close(result)
        self.rejections = 0
        self.stopper.note(entry.state, outcome.cause is Cause.NO_SCORE)
        if entry.state is State.FAILED:
            self.last_failure = outcome
        return outcome

    def reopen(self, entry: TrialEntry) -> None:
        """Give a failed run a further attempt, before any other, so that it does not count."""
        if entry.state is State.FAILED:
            self.stopper.forgive()
            self.store.reopen(entry)

    def abort(self, error: BaseException) -> None:
        """End the search with the first such error, once its running trials have ended."""
        self.fatal_error = self.fatal_error or error

    def close(self) -> None:
        """Delete a new study that started no trial, so that it cannot block the next command."""
        if self.created and not self.folder.numbers():
            self.folder.delete()

    def _with_returned(
        self, attempt: Attempt, outcome: Outcome, result: TrialResult
    ) -> tuple[Outcome, TrialResult]:
        objective = self.config.objective
        if bests := returned_bests(result, objective):
            attempt.log.set(summaries=bests)
            result = read_result(attempt.dir, objective, self.config.followed)
        return outcome._replace(returned=returned_score(result, objective)), result

    def _keep_stored_rule(self, settings: dict[str, Any]) -> None:
        """A command that gives no rule for the score goes on with the study's."""
        stored = self.folder.settings()
        if not self.config.has_score_rule and "source" in stored:
            rule = settings["score"] = Objective.from_settings(stored).score
            self.config.objective = replace(self.config.objective, score=rule)
            self.search.score = search_for(self.config.objective).score

    def _unless_inputs_changed(
        self, trial: RunningTrial, outcome: Outcome, result: TrialResult
    ) -> Outcome:
        """A trial that may have trained on other inputs is not ranked. A resume runs it again."""
        with logger.guard("the trial's inputs", trial.attempt.log):
            if error := self.inputs.after_trial(trial.entry, result.fields):
                self.abort(error)
                reason = "an input of its study changed while it ran"
                return Outcome(Ending.INTERRUPTED, reason=reason, exit_code=outcome.exit_code)
        return outcome

    def _hand_over(self, trial: RunningTrial) -> Outcome:
        """Give up a trial that another command has taken over."""
        outcome = Outcome(Ending.INTERRUPTED, reason=TAKEN_OVER)
        end_attempt(trial.attempt, outcome)
        with self.lock:
            self.running.remove(trial)
            self.store.hand_over(trial.entry, EndedAttempt(trial, outcome))
        return outcome

    def _next(self) -> RunningTrial | None:
        store = self.store
        while True:
            full = self.stopper.full()
            entry = next((e for e in store.waiting if not (full and e.trial)), None)
            self.stop_reason = self.stopper.reason(owed=bool(entry or store.unrepeated))
            if self.stop_reason or self.fatal_error:
                return None
            if error := self.inputs.before_trial():
                self.abort(error)
                return None
            trial = self._start_new() if entry is None else self._retry(entry)
            if trial is not None or self.stop_reason:
                return trial
            store.sync()  # another command was quicker

    def _start_new(self) -> RunningTrial | None:
        try:
            claim = self.queue.next(self.rejections, bool(self.running))
        except OutOfTime:
            self.stop_reason = self.stopper.out_of_time()
            return None
        if claim is None:
            self.stop_reason = StopReason(StopCause.EXHAUSTED, self.queue.used_up())
            return None
        return self._start(claim)

    def _retry(self, entry: TrialEntry) -> RunningTrial | None:
        if names := [name for name, value in entry.point.items() if value == MASK]:
            logger.info(
                f"run {entry.id} is not resumed: its record masks {names[0]!r}. A new trial starts."
            )
            self.store.drop(entry)
            return None
        folder = self.folder.root / entry.id
        attempt = Attempt.claim(folder, entry.attempt + 1, self.snapshot.secrets)
        self.store.resume(entry, is_ours=attempt is not None)
        if attempt is None:
            return None
        return RunningTrial(self, entry, attempt)

    def _start(self, claim: dict[str, Any]) -> RunningTrial | None:
        secrets, number = self.snapshot.secrets, self.store.highest + 1
        claim["id"] = layout.new_id()
        stored = claim | {"point": conceal(claim["point"], secrets)}
        entry = self.store.claim(number, claim, stored)
        if entry is None:
            return None
        header = {**self.header, **self.folder.header(), "trial": number}
        header |= {name: claim[name] for name in ("repeat_of", "row") if name in claim}
        try:
            attempt = Attempt.create(self.folder.root, header, secrets, entry.id)
        except TrialrunError:
            self.store.release(entry)
            raise
        return RunningTrial(self, entry, attempt)

    def _warn_of_cost(self, entry: TrialEntry, problem: str) -> None:
        logger.warning(
            f"the cost is {self.config.cost!r}, but trial {entry.number} {problem}, so its cost is "
            f"unknown. Log {self.config.cost} as a running total, or leave out the cost.",
            topic="cost",
            scope=self,
        )

    def _count_rejection(self) -> None:
        self.rejections += 1
        if self.rejections > MAX_REJECTIONS:
            problem = f"{MAX_REJECTIONS} trials in a row turned out to be forbidden or repeats."
            self.abort(UsageError(f"{problem} Loosen the constraint, or widen the ranges."))

    def _write_space(self) -> None:
        space, self.space.changed = self.space, False
        secrets = self.snapshot.secrets
        domains = {
            name: domain_to_json(conceal_domain(name, each, secrets))
            for name, each in space.domains.items()
        }
        declared = (space.stored_flag(name) for name in space.domains if space.is_declared(name))
        flags = [conceal_flag(flag, secrets).to_json() for flag in declared]
        self.folder.write_space({"trials": self.config.trials, "space": domains, "flags": flags})


def _furthest_step(result: TrialResult) -> float | None:
    """The last step of the longest curve."""
    curves = (result.curve, *result.curves.values())
    steps = max((curve.steps for curve in curves), key=len)
    if not steps:
        return None
    return steps[-1]
