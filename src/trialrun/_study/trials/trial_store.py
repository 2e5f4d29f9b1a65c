"""A study's trials from every command, synchronised with the study's folder.

A number is claimed only by a command that has seen every lower claim. So the total is exact and no
point runs twice, with no lock between commands.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from trialrun._flags.flag import canonical
from trialrun._lifecycle import State, Transition, after_attempt, next_state
from trialrun._search.requirement import is_met
from trialrun._search.search import Point, Search, Trial
from trialrun._status import CUT_OFF, FINISHED, Status
from trialrun._store import layout, liveness
from trialrun._store.write.amending import amend
from trialrun._study.config import StudyConfig
from trialrun._study.events import EndedAttempt, Events, TrialEvent
from trialrun._study.scores.final_values import FinalValues
from trialrun._study.scores.forecast_rule import ForecastRule
from trialrun._study.scores.missing_folds import FoldCheck
from trialrun._study.scores.results import TrialResult, read_foreign
from trialrun._study.space.fingerprints import is_masked
from trialrun._study.trials.attempts import count_attempts
from trialrun._study.trials.costs import Costs, read_costs
from trialrun._study.trials.trial_entry import Claim, TrialEntry
from trialrun._study.writer import StudyWriter

_STORED = (Status.RUNNING, *FINISHED, *CUT_OFF)  # any other status is damage
_ABOUT_TO_START = 60.0  # seconds for which another machine's claim may lack its run


class TrialStore:
    def __init__(
        self, writer: StudyWriter, config: StudyConfig, search: Search, events: Events
    ) -> None:
        self.folder = writer.folder
        self.config = config
        self.search = search
        self._writer = writer
        self._events = events
        self.entries: dict[int, TrialEntry] = {}
        self.highest = 0
        self.waiting: list[TrialEntry] = []
        self.unrepeated: list[TrialEntry] = []  # completed once, with repeats still to run
        self.finished: list[TrialEntry] = []  # first runs, in the order that their results came
        self.reopened = 0  # of those, how many were run again, and so come a second time
        self.foreign: list[TrialEntry] = []  # running under another command
        self.rows: set[str] = set()  # the keys of the listed points that are taken
        self.folds, self.final_values = FoldCheck(), FinalValues()
        self._forecast_rule = ForecastRule(search)
        self._by_id: dict[str, TrialEntry] = {}
        self._released: set[int] = set()  # numbers that others gave up, and may claim again
        self._masked: set[TrialEntry] = set()  # those with a value that is not revealed
        self._refreshed = 0.0

    @property
    def count(self) -> int:
        """Trials that count toward the total."""
        return len(self.search.trials) - sum(entry.trial is not None for entry in self.waiting)

    def load(self, named: bool) -> None:
        claims = {number: self._writer.claimed(number) for number in self.folder.numbers()}
        if not all(claims.values()) or (named and not claims):  # rebuild claims from the runs
            claims |= {n: claim for n, claim in self._claims_of_runs() if not claims.get(n)}
        for number in sorted(claims):
            self.foreign.append(self._enter(number, claims[number] or {}))
        self.sync(thorough=True)

    def sync(self, thorough: bool = False) -> None:
        """Read new claims. Once a second, or if `thorough`, refresh other commands' trials too."""
        while (claim := self._writer.claimed(self.highest + 1)) is not None:
            self.foreign.append(self._enter(self.highest + 1, claim))
        for entry in self.foreign:
            if entry.has_no_params:
                self._read_drawn(entry)
        if thorough or time.monotonic() > self._refreshed + 1:
            self._refresh_foreign()

    def claim_next(self, claim: Claim) -> TrialEntry | None:
        """Take the next number, unless another command has."""
        number = self.highest + 1
        taken = self._writer.claim(number, claim)
        if taken is None:
            return None
        return self._enter(number, taken)

    def _read_drawn(self, entry: TrialEntry) -> None:
        """Another command's trial that draws its values as it runs adds them to its claim."""
        claim = self._writer.claimed(entry.number)
        if claim:
            self.set_params(entry, claim.get("drawn") or self._writer.revealed(entry.point))

    def _refresh_foreign(self) -> None:
        for number in sorted(self._released):
            claim = self._writer.claimed(number)
            if claim:
                self.foreign.append(self._enter(number, claim))
        watched = self.foreign
        self.foreign = []
        self.foreign += [entry for entry in watched if self._still_runs(entry)]
        self._refreshed = time.monotonic()

    def _enter(self, number: int, claim: Claim) -> TrialEntry:
        point = dict(claim.get("point") or {})
        entry = TrialEntry(number, claim, point, next_state(None, Transition.START))
        self.entries[number] = entry
        self._events.emit(TrialEvent(Transition.START, entry, entry.state))
        self.highest = max(self.highest, number)
        self._released.discard(number)
        self._by_id[entry.id] = entry
        self._note_masked(entry)
        if "repeat_of" not in claim:
            entry.trial = Trial(number, entry.point, given="row" in claim)
            self.search.add(entry.trial)
            self.rows.add(claim.get("row", ""))
        elif claim["repeat_of"] in self._by_id:
            first = self._by_id[claim["repeat_of"]]
            entry.first = first
            first.repeats.append(entry)
            self._update_repeats(first)
        return entry

    def set_params(self, entry: TrialEntry, point: Point) -> None:
        entry.point = point
        self._note_masked(entry)
        if entry.trial is not None:
            self.search.tried.remove(entry.trial.flags)
            entry.trial.flags = point
            self.search.tried.add(point)

    def reread_points(self) -> None:
        """The space has changed, so it may now have the values that stored points conceal."""
        for entry in self._masked:
            if entry.state is not State.DROPPED:
                self.set_params(entry, self._writer.revealed(entry.point))

    def record_result(
        self,
        entry: TrialEntry,
        result: TrialResult,
        costs: Costs,
        ended: EndedAttempt | None = None,
    ) -> None:
        """Record the result of an attempt that has ended: `ended`, or another command's."""
        attempts = count_attempts(self.folder.root / entry.id, result.fields)
        entry.attempt = result.fields["attempt"]
        entry.failures = attempts.failures
        self._move(entry, after_attempt(attempts, self.config.retries), ended)
        entry.scores = result.stored_scores(self.config.objective)
        entry.excesses = result.excesses
        entry.readings = result.fields.get("readings") or {}
        if entry.excesses:
            self.search.has_requirement = True
        self._record_flags(entry, result)
        if entry.trial is not None:
            entry.trial.steps, entry.trial.values, entry.trial.folds = result.curve
            entry.trial.curves = result.curves
            entry.trial.excesses = entry.excesses
            entry.trial.duration = costs.duration
            entry.trial.cost = costs.cost
        if entry.state is State.WAITING:
            self.waiting.append(entry)
        self._update_repeats(entry.first or entry)
        if entry.state is State.COMPLETED:
            self._learn_from(entry, result)

    def _move(
        self, entry: TrialEntry, transition: Transition, ended: EndedAttempt | None = None
    ) -> None:
        """The one place where a trial's state changes."""
        state = next_state(entry.state, transition)
        if entry.state is State.WAITING:
            self.waiting.remove(entry)
        entry.state = state
        self._events.emit(TrialEvent(transition, entry, state, ended))

    def _record_flags(self, entry: TrialEntry, result: TrialResult) -> None:
        """A trial that has trained keeps only the flags that it asked for."""
        searched = self.search.space
        asked = {n: v for n, v in result.flags.items() if n in searched or n in entry.point}
        asked = self._writer.revealed(asked)
        for name, value in asked.items():
            if name in entry.point and is_masked(value):
                asked[name] = entry.point[name]
        inputs = set(map(canonical, result.fields.get("inputs", ())))
        entry.was_given = {name: name in inputs for name in asked}
        point = asked if entry.state.has_trained else entry.point | asked
        if repr(point) != repr(entry.point):  # `==` would take True for 1
            self.set_params(entry, point)

    def _learn_from(self, entry: TrialEntry, result: TrialResult) -> None:
        """What a completed trial shows of how the others are to be judged."""
        objective = self.config.objective
        if objective.require:
            curves = {objective.name: result.curve, **result.curves}
            self.final_values.add(entry.point, curves, breaks=not is_met(entry.excesses))
        if objective.score == "kept":
            self._forecast_rule.add(result)
        for number, problem in self.folds.add(entry.number, result):
            self._disqualify(self.entries[number], problem)

    def _disqualify(self, entry: TrialEntry, problem: str) -> None:
        """Fail a completed run that has turned out to lack a fold."""
        failure = {"status": Status.FAILED.value, "error": problem, "score": None, "scores": None}
        amend(self.folder.root / entry.id, "folds", failure)
        self._move(entry, Transition.DISQUALIFY)
        entry.scores = (None,)
        first = entry.first or entry
        if first.trial is not None and first.trial.status == Status.COMPLETED:
            first.trial.status = Status.FAILED.value
            first.trial.score = None
            first.trial.scores = ()
        self._update_repeats(first)
        self.search.cache.clear()  # it assumes that a finished trial never changes

    def resume(self, entry: TrialEntry, is_ours: bool) -> None:
        """This command or another has begun a waiting run's next attempt."""
        self._move(entry, Transition.RESUME)
        entry.attempt += 1
        entry.locked_on = None
        if not is_ours:
            self.foreign.append(entry)

    def hand_over(self, entry: TrialEntry, ended: EndedAttempt) -> None:
        """Track a trial that another command has taken over as a foreign one."""
        self._move(entry, Transition.HAND_OVER, ended)
        entry.locked_on = None
        self.foreign.append(entry)

    def reopen(self, entry: TrialEntry) -> None:
        """Put a failed run first among the waiting."""
        self._move(entry, Transition.REOPEN)
        self.waiting.insert(0, entry)
        trial = (entry.first or entry).trial
        if trial is not None and trial.status != Status.RUNNING:
            trial.status = Status.RUNNING.value
            self.reopened += 1
            self.search.cache.clear()  # it assumes that a finished trial never changes

    def abandon(self, entry: TrialEntry) -> None:
        """Start neither a further attempt nor a repeat of a run, in this command."""
        first = entry.first or entry
        if entry.state is State.WAITING:
            self._move(entry, Transition.ABANDON)
        if first in self.unrepeated:
            self.unrepeated.remove(first)
        if first.trial is not None and first.trial.status == Status.RUNNING:
            first.trial.status = Status.FAILED.value
            self.finished.append(first)

    def without_stopped(self) -> Search:
        """The search counts a trial that the user stopped as pruned, which a summary must not."""
        stopped = {n for n, entry in self.entries.items() if entry.state is State.STOPPED}
        if not stopped:
            return self.search
        trials = [trial for trial in self.search.trials if trial.number not in stopped]
        return replace(self.search, trials=trials, cache={})

    def release(self, entry: TrialEntry, ended: EndedAttempt | None = None) -> None:
        """Undo a claim of our own, whose trial never trained."""
        self.folder.release(entry.number)
        self.drop(entry, ended)
        self.sync()
        if self.highest == entry.number:
            self.highest -= 1

    def drop(self, entry: TrialEntry, ended: EndedAttempt | None = None) -> None:
        self._move(entry, Transition.DROP, ended)
        if entry.trial is not None:
            self.search.tried.remove(entry.trial.flags)
            self.search.trials.remove(entry.trial)
            self.rows.discard(entry.claim.get("row", ""))
            entry.trial = None
        elif entry.first is not None:
            entry.first.repeats.remove(entry)
            self._update_repeats(entry.first)

    def _note_masked(self, entry: TrialEntry) -> None:
        if any(map(is_masked, entry.point.values())):
            self._masked.add(entry)

    def _update_repeats(self, first: TrialEntry) -> None:
        """Finish a point once its first run has failed or been pruned, or all runs have ended."""
        objective = self.config.objective
        trial = first.trial
        runs = [first, *first.repeats][: objective.repeats]
        if first in self.unrepeated:
            self.unrepeated.remove(first)
        if trial is None or trial.status != Status.RUNNING:
            return
        if first.state is State.COMPLETED and len(runs) < objective.repeats:
            self.unrepeated.append(first)
        elif all(run.state.is_finished for run in runs):
            trial.status = first.state.status.value
            if any(run.state is State.FAILED for run in runs):
                trial.status = Status.FAILED.value
            if trial.status == Status.COMPLETED:
                self._score_by_means(trial, runs)
            self.finished.append(first)

    def _score_by_means(self, trial: Trial, runs: list[TrialEntry]) -> None:
        objective = self.config.objective
        by_objective = zip(*(run.scores for run in runs), strict=False)
        means: list[Any] = [objective.over_repeats(scores) for scores in by_objective]
        trial.score = means[0]
        trial.scores = () if None in means else tuple(means)
        fields = [{"excesses": run.excesses, "readings": run.readings} for run in runs]
        trial.excesses = tuple(objective.excesses(fields))

    def _still_runs(self, entry: TrialEntry) -> bool:
        """Look at another command's trial. If it has ended, record its result or drop it."""
        folder = self.folder.root / entry.id
        here = entry.locked_on == liveness.machine()
        if here and liveness.is_alive(folder / layout.owner_log(entry.attempt), entry.locked_on):
            return True  # no need to read its log
        if not folder.exists():
            claim = self.folder.claimed(entry.number)
            if claim and claim.get("id") == entry.id and _about_to_start(claim):
                return True
            if not folder.exists():  # it may have appeared while the claim was read
                self.drop(entry)
                if claim is None or claim.get("id") != entry.claim.get("id"):
                    self._released.add(entry.number)
                return False
        result = read_foreign(folder, self.config.objective, self.config.followed)
        if result is None or result.fields["status"] not in _STORED:
            self.drop(entry)
        elif result.fields["status"] != Status.RUNNING:
            self.record_result(entry, result, read_costs(folder, result, self.config))
        else:
            entry.attempt = result.fields["attempt"]
            entry.locked_on = result.fields.get("locked_on")
            return True
        return False

    def _claims_of_runs(self) -> Iterable[tuple[int, Claim]]:
        from trialrun._store.catalog.catalog import Catalog
        from trialrun._store.record import stored

        name = self.folder.name
        for record in Catalog(self.folder.root).everything:
            if record.study == name and record.trial:
                summary = stored(record)
                claim = {"id": record.dir.name}
                claim |= {name: summary[name] for name in ("repeat_of", "row") if name in summary}
                self.folder.claim(record.trial, claim)
                yield record.trial, claim


def _about_to_start(claim: Claim) -> bool:
    if abs(time.time() - claim.get("time", 0)) > _ABOUT_TO_START:
        return False
    if claim.get("machine") != liveness.machine():
        return True
    import psutil

    return claim["pid"] != os.getpid() and psutil.pid_exists(claim["pid"])
