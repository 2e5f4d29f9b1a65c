"""A trial in progress, as its search sees it: it asks for flags, and reports its objective."""

from __future__ import annotations

import time
from itertools import chain
from random import Random
from typing import TYPE_CHECKING, Any

from trialrun._errors import FlagError, Rejected
from trialrun._flags.flag import Flag, canonical, is_seed
from trialrun._run.protocol import (
    ABSENT,
    CONTINUE,
    Action,
    Decision,
    Effect,
    FileRead,
    FlagChange,
    Outcome,
    Report,
    TrialClient,
)
from trialrun._search.best_trials import warm_start_best
from trialrun._search.capabilities import Capability
from trialrun._search.domains import Domain
from trialrun._search.search import Trial
from trialrun._status import Status
from trialrun._store.attempt import Attempt
from trialrun._store.events import SOURCES, TAKEN_OVER, rank_of
from trialrun._store.restarts import Restarts
from trialrun._study.fingerprints import conceal, is_masked
from trialrun._study.proposals import values_to_try
from trialrun._study.results import TrialResult, read_inherited
from trialrun._study.trial_store import TrialEntry
from trialrun._values.formatting import format_short

if TYPE_CHECKING:
    from trialrun._study.coordinator import Coordinator


class RunningTrial(TrialClient):
    def __init__(self, coordinator: Coordinator, entry: TrialEntry, attempt: Attempt) -> None:
        self._coordinator, self.entry, self.attempt = coordinator, entry, attempt
        self._store, self._space = coordinator.store, coordinator.space
        config = self._config = coordinator.config
        self._pinned = coordinator.queue.pinned(entry.claim)
        self.objective, self.number = config.objective.name, entry.number
        self.started = time.monotonic()
        self.latest: tuple[float, float] | None = None  # its last report: step or epoch, and value
        self.seeded, self.outcome = False, Outcome(Status.RUNNING)
        self.unread: list[str] = []
        self.wrote_outside: list[str] = []  # paths that are neither private to it nor shared
        self._asked: dict[str, Any] = {}
        self._typed_as = dict(self._space.flags)  # what was known when the point was chosen
        self._strayed = False  # left the proposed point, so later values must be checked too
        self._rank = len(SOURCES)
        self._restarts = Restarts()
        self._printed: list[Report] = []  # the first reports, while they are from printed lines
        self._lasts: dict[Any, float] = {}  # by fold
        self._inherited = len(entry.trial.steps) if entry.trial else 0  # earlier attempts' points

    @property
    def searched(self) -> tuple[str, ...]:  # type: ignore[override]
        specs = self._config.specs if self._config.sampler else ()  # else a cell may be empty
        return tuple(dict.fromkeys((*specs, *self._pinned)))

    def given_names(self, ending: bool) -> list[str]:
        fixed = (n for n, each in self._config.given.items() if not ending or each.role == "fixed")
        names = list(dict.fromkeys((*self.searched, *fixed)))
        if not ending:
            self._coordinator.read_by_name = True
            return names
        self.unread = [name for name in names if not self._space.is_declared(name)]
        return self.unread

    def suggest_value(self, flag: Flag) -> Any:
        name, entry, secrets = canonical(flag.name), self.entry, self.attempt.log.secrets
        with self._coordinator.lock:
            domain = self._coordinator.learn(
                flag, {n: v for n, v in self._asked.items() if n != name}
            )
            if name in self._pinned:
                value = flag.accept(self._pinned[name])
            elif domain is not None and self._config.sampler is not None:
                value = self._pick(name, flag, domain)
            else:
                return self._seed(name, flag)
            self._asked[name], self._typed_as[name] = value, self._space.flags[name]
            if domain is not None and entry.point.get(name, ABSENT) is not value:
                self._store.set_params(entry, {**entry.point, name: value})
                if entry.has_no_params:  # other commands must not take the same point
                    self._store.folder.amend(entry.number, drawn=conceal(entry.point, secrets))
            if (stored := conceal({name: value}, secrets))[name] is not value:
                self.attempt.log.set(fingerprints=stored)
            return value

    def report(self, report: Report) -> Decision:
        trial, rank, fold = self.entry.trial, rank_of(report.source), report.fold
        if self.attempt.log.was_superseded:
            return Decision(Action.STOP, TAKEN_OVER)
        with self._coordinator.lock:
            if rank > self._rank:
                return CONTINUE
            if rank < self._rank:
                self._rank, self._lasts, self._restarts = rank, {}, Restarts()
            if trial is not None and fold not in self._lasts:
                self._start_series(trial)
            at = report.step if report.epoch is None else report.epoch
            at = self._lasts[fold] = self._lasts.get(fold, 0) + 1 if at is None else at
            self.latest = at, report.value
            self._check(report, at)
            if trial is None:  # a repeat is never pruned
                return CONTINUE
            trial.steps.append(at)
            trial.values.append(float(report.value))
            trial.folds.append(fold)
            if (reason := self._judge(trial)) is None:
                return CONTINUE
        if (place := format_short(at)) not in reason:  # a user's pruner may not say where
            reason += f" (at {'step' if report.epoch is None else 'epoch'} {place})"
        return Decision(Action.STOP, reason)

    def flag_changed(self, change: FlagChange) -> None:
        coordinator, domains = self._coordinator, self._space.domains
        with coordinator.lock:
            is_comparable = change.effect is Effect.NONE or not is_masked(
                [change.given, change.value]
            )
            if canonical(change.name) not in domains or not is_comparable:
                return super().flag_changed(change)
            coordinator.overridden.judge(change, domains, self.entry.point)

    def file_read(self, read: FileRead) -> None:
        if self.attempt.number == 1:  # a later attempt is meant to resume
            self._coordinator.leftovers.check(read)

    def warn_once(self, topic: str, message: str) -> None:
        self._coordinator.warn(topic, message)

    def close(self, result: TrialResult) -> None:
        """The attempt has ended with this result."""
        if len(self._printed) == 1 and self._rank == rank_of(self._printed[0].source):
            self._coordinator.on_printed(self._printed[0])
        flags, initial = (result.fields.get(part, {}) for part in ("flags", "initial_flags"))
        changed = {canonical(name) for name in initial if initial[name] != flags.get(name)}
        for name in self._asked.keys() - changed if result.values else ():
            self._coordinator.overridden.note_unchanged(name, self._asked[name])

    def _check(self, report: Report, at: float) -> None:
        if warning := self._restarts.warning(self._config.objective.name, at, report.fold):
            self.warn_once("restart", warning)
        if report.line and len(self._printed) < 2:
            self._printed.append(report)
            if len(self._printed) == 2:  # so no `log` call comes with each printed value
                self._coordinator.on_printed(self._printed[0])

    def abort(self, error: Exception) -> None:
        self._coordinator.abort(error)

    def _judge(self, trial: Trial) -> str | None:
        try:
            reason: object = self._config.pruner.judge(self._store.search, trial)
        except Exception as error:  # let the trial finish, then end the search with the error
            self.abort(error)
            return None
        return "the pruner stopped it" if reason is True else str(reason) if reason else None

    def _start_series(self, trial: Trial) -> None:
        """Rebuild the curve for a new source or fold, which may supersede earlier points."""
        earlier = TrialResult.empty()
        own = slice(self._inherited, None if self._lasts else 0)  # none of another source's
        if self.attempt.number > 1:
            with self.attempt.warn.guard("the earlier attempt's curve"):
                earlier = read_inherited(self.attempt, self._config.objective, self._rank)
        trial.steps = earlier.steps + trial.steps[own]
        trial.values = earlier.values + trial.values[own]
        trial.folds = earlier.folds + trial.folds[own]
        self._inherited = len(earlier.steps)

    def _seed(self, name: str, flag: Flag) -> Any:
        """The seed flag's value with repeats: the script's default plus the repeat's index."""
        if self._config.objective.repeats == 1 or not is_seed(name):
            return ABSENT
        self.seeded = flag.kind in ("int", "any") and isinstance(flag.default or 0, int)
        return (flag.default or 0) + self.entry.claim.get("repeat", 0) if self.seeded else ABSENT

    def _pick(self, name: str, flag: Flag, domain: Domain) -> Any:
        store, search, point = self._store, self._store.search, self.entry.point
        wanted = []
        if self.entry.claim.get("defaults") and flag.default is not None:
            wanted.append(flag.default)
        if name in point:
            value = self._space.retyped(name, point[name], self._typed_as.get(name))
            if name in self._asked and value not in domain and name in self._config.specs:
                raise FlagError(
                    f"flag {name!r} was read from run.flags as {value!r} before `hp` declared it "
                    "with another type. Read it through `hp` alone."
                )
            if name in self._asked or (value in domain and not (wanted or self._strayed)):
                return value
            wanted.append(value)
        elif name in (earlier := warm_start_best(search)):
            wanted.append(earlier[name])
        self._strayed = True
        store.sync()
        if name not in point:
            self._config.grid_size(search)
        rng = Random(f"{search.seed} {self.number} {self._coordinator.rejections} {name}")
        drawn = values_to_try(domain, rng, Capability.ORDERED.of(self._config.sampler))
        free = self.entry.trial is None or "row" in self.entry.claim  # the user asked for it
        store.set_params(self.entry, {})  # or it would be a repeat of itself
        try:
            for value in chain((each for each in wanted if each in domain), drawn):
                is_new = free or {**point, name: value} not in search.tried
                if search.constraint({**self._asked, name: value}) and is_new:
                    return value
        finally:
            store.set_params(self.entry, point)
        raise Rejected
