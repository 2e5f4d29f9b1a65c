"""A trial in progress, as its search sees it: it asks for flags, and reports its objective."""

from __future__ import annotations

import math
import time
from contextlib import suppress
from itertools import chain
from random import Random
from typing import TYPE_CHECKING, Any

from trialrun._errors import FlagError, Rejected
from trialrun._flags.flag import Flag, FlagValue, canonical, is_seed
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import (
    ABSENT,
    CONTINUE,
    Action,
    Decision,
    Effect,
    FileRead,
    FlagChange,
    Report,
    TrialClient,
)
from trialrun._search.best_trials import warm_start_best
from trialrun._search.cache import cached_by_results
from trialrun._search.capabilities import Capability
from trialrun._search.domains import Domain, ends_of
from trialrun._search.requirement import Requirement
from trialrun._search.search import Curve, Trial
from trialrun._status import Status
from trialrun._store.files.made import Made, Origin
from trialrun._store.marks import Mark
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import TAKEN_OVER, rank_of
from trialrun._study.leftovers.probing import Place, Probing
from trialrun._study.scores.reported_curve import ReportedCurve
from trialrun._study.scores.results import TrialResult
from trialrun._study.space.fingerprints import conceal, is_masked
from trialrun._study.trials.proposals import values_to_try
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._values.expression import Name
from trialrun._values.formatting import format_short

if TYPE_CHECKING:
    from trialrun._study.coordinator import Coordinator


class RunningTrial(TrialClient):
    def __init__(self, coordinator: Coordinator, entry: TrialEntry, attempt: Attempt) -> None:
        self._coordinator, self.entry, self.attempt = coordinator, entry, attempt
        self._store, self._space = coordinator.store, coordinator.space
        config = self._config = coordinator.config
        self._pinned = coordinator.queue.pinned(entry.claim)
        self._used = entry.used  # these hold, even if the ranges have changed since
        self.objective, self.number = config.objective.name, entry.number
        self.followed = config.followed
        self.started = time.monotonic()
        self.reached: float | None = None  # the furthest step or epoch of an objective's report
        self.latest: dict[str, float] = {}  # each followed metric's last value
        self.seeded = False
        self.unread: list[str] = []
        self.refusal: str | None = None  # why the files that it uses rule it out
        self.files_read: dict[str, Origin | None] = {}  # those that it must not write anew
        self.probing: Probing | None = None  # in a private folder, if it can start over
        self._asked: dict[str, Any] = {}
        self._typed_as = dict(self._space.flags)  # what was known when the point was chosen
        self._strayed = False  # left the proposed point, so later values must be checked too
        self._printed: dict[str, list[Report]] = {}  # the first reports from printed lines
        self._curves = {
            name: ReportedCurve(name, self._curve(name), attempt) for name in self.followed
        }

    @property
    def searched(self) -> tuple[str, ...]:  # type: ignore[override]
        specs = self._config.specs if self._config.sampler else ()  # else a cell may be empty
        no_longer = (name for name in self._used if name in self._space.settled)
        return tuple(dict.fromkeys((*specs, *self._pinned, *no_longer)))

    def given_names(self, ending: bool) -> list[str]:
        fixed = (n for n, each in self._config.given.items() if not ending or each.role == "fixed")
        names = list(dict.fromkeys((*self.searched, *fixed)))
        if not ending:
            self._coordinator.read_by_name = True
            return names
        self.unread = [name for name in names if not self._space.is_declared(name)]
        return self.unread

    def varied_flags(self) -> dict[str, Any]:
        listed = {name: each.value for name, each in self._pinned.items()}
        return self.entry.point | listed | {"(repeat)": self.entry.claim.get("repeat", 0) + 1}

    def flags_at_ends(self) -> list[str]:
        domains, point = self._space.domains, self.entry.point
        return [name for name in point if name in domains and point[name] in ends_of(domains[name])]

    def pin(self, name: str, value: Any) -> None:
        """Choose the value of a flag that the trial is about to declare."""
        self._pinned[canonical(name)] = FlagValue(value, "the value chosen for this trial")

    def suggest_value(self, flag: Flag) -> Any:
        name, entry, secrets = canonical(flag.name), self.entry, self.attempt.log.secrets
        with self._coordinator.lock:
            domain = self._coordinator.learn(
                flag, {n: v for n, v in self._asked.items() if n != name}
            )
            keeps_default = self._used.get(name) is ABSENT
            if name in self._pinned:
                value = flag.accept(self._pinned[name])
            elif (
                name in self._used and not keeps_default and self._can_keep(flag, self._used[name])
            ):
                value = self._used[name]
            elif domain is not None and self._config.sampler is not None and not keeps_default:
                value = self._pick(name, flag, domain)
            else:
                is_whole = flag.kind in ("int", "any") and not flag.follows_seed
                return self._seed(name, flag.default or 0) if is_whole else ABSENT
            if (seed := self._seed(name, value)) is not ABSENT:
                value = seed
            self._asked[name], self._typed_as[name] = value, self._space.flags[name]
            if domain is not None and entry.point.get(name, ABSENT) is not value:
                self._store.set_params(entry, {**entry.point, name: value})
                if entry.has_no_params:  # other commands must not take the same point
                    self._store.folder.amend(entry.number, drawn=conceal(entry.point, secrets))
            if (stored := conceal({name: value}, secrets))[name] is not value:
                self.attempt.log.set(fingerprints=stored)
            return value

    def report(self, report: Report) -> Decision:
        trial, name = self.entry.trial, report.metric
        if self.attempt.log.was_superseded:
            return Decision(Action.STOP, TAKEN_OVER)
        if self.refusal is not None:
            return Decision(Action.STOP, self.refusal)
        with self._coordinator.lock:
            if (at := self._curves[name].add(report)) is None:
                return CONTINUE
            self.latest[name] = report.value
            if name in self._config.objective.names:
                is_curve = self.reached is None or len(self._curves[name].curve.steps) > 1
                self.reached = at if is_curve else self.reached
                self._check(report)
            if trial is None:  # a repeat is never pruned
                return CONTINUE
            if self._config.requirement.rules:
                excesses, _ = self._config.requirement.judge(self._settled_value)
                trial.excesses = tuple(excesses)
            if name != self.objective and not Capability.SEVERAL_OBJECTIVES.of(self._config.pruner):
                return CONTINUE
            if self.probing is not None and self.probing.is_in_doubt:
                return CONTINUE
            if self._coordinator.scorer.curves_mislead:
                return CONTINUE
            if not self._curves[name].can_be_compared(self._usual_folds(name)):
                return CONTINUE
            if (reason := self._judge(trial)) is None:
                return CONTINUE
        if name not in self._config.objective.names:
            return Decision(Action.STOP, reason)
        if (place := format_short(at)) not in reason:  # a user's pruner may not say where
            reason += f" (at {'step' if report.epoch is None else 'epoch'} {place})"
        return Decision(Action.STOP, reason)

    def mark(self, mark: Mark) -> None:
        with self._coordinator.lock:
            for curve in self._curves.values():
                curve.mark(mark)

    def forget_reports(self) -> None:
        with self._coordinator.lock:
            self.reached, self.latest, self._printed = None, {}, {}
            for name, reported in self._curves.items():
                for column in reported.curve:
                    column.clear()
                self._curves[name] = ReportedCurve(name, reported.curve, self.attempt)

    def flag_changed(self, change: FlagChange) -> None:
        coordinator, domains = self._coordinator, self._space.domains
        with coordinator.lock:
            is_comparable = change.effect is Effect.NONE or not is_masked(
                [change.given, change.value]
            )
            if canonical(change.name) not in domains or not is_comparable:
                return super().flag_changed(change)
            coordinator.overridden.judge(change, domains, self.entry.point)

    def flag_suspected(self, name: str, where: str) -> None:
        with self._coordinator.lock:
            self._coordinator.ineffective.suspect(canonical(name), where)

    @property
    def must_start_over(self) -> bool:  # type: ignore[override]
        return self.probing is not None and self.probing.must_start_over

    def hidden_paths(self) -> tuple[list[str], bool]:
        with self._coordinator.lock:
            probes = self._coordinator.leftovers.probes
            paths = probes.hidden_from(self) if probes else []
            return paths, self.probing is not None and self.probing.is_tentative

    def review_files(self, outcome: Outcome, place: Place) -> None:
        with self._coordinator.lock:
            self._coordinator.leftovers.review(self, outcome, place)

    def file_read(self, read: FileRead) -> None:
        with self._coordinator.lock:
            self._coordinator.leftovers.check_read(self, read)

    def file_made(self, made: Made) -> None:
        with self._coordinator.lock:
            self._coordinator.leftovers.check_write(self, made)

    def vetted(self, outcome: Outcome) -> Outcome:
        """A trial that started from another run's file has no score, however it ended."""
        if outcome.ending is Ending.FAILED and self.refusal is None:
            error = self._coordinator.leftovers.earlier.with_hint(outcome.error)
            return outcome._replace(error=error)
        if self.refusal is None:
            return outcome
        return outcome._replace(ending=Ending.REFUSED, error=self.refusal, reason=None)

    def warn_once(self, topic: str, message: str) -> None:
        logger.warning(message, topic=topic, scope=self._coordinator)

    def close(self, result: TrialResult) -> None:
        """The attempt has ended with this result."""
        for name, (first, *later) in self._printed.items():
            if not later and self._curves[name].rank == rank_of(first.source):
                self._coordinator.on_printed(first)
        self._coordinator.ineffective.compare(self.entry, result)
        flags, initial = (result.fields.get(part, {}) for part in ("flags", "initial_flags"))
        changed = {canonical(name) for name in initial if initial[name] != flags.get(name)}
        for name in self._asked.keys() - changed if result.values else ():
            self._coordinator.overridden.note_unchanged(name, self._asked[name])

    def standing_so_far(self) -> dict[str, Any]:
        """For a pruned trial's record: what is already known of the requirement."""
        judge = self._config.requirement.judge
        if not any(excess == excess for excess in judge(self._settled_value)[0]):
            return {}
        rules = (Requirement([rule]) for rule in self._config.requirement.rules)
        unmet = [r.rules[0] for r in rules if any(x > 0 for x in r.judge(self._settled_value)[0])]
        readings = self._config.requirement.readings(self._settled_value)
        excesses = judge(self._settled_value)[0]
        return {"readings": readings, "excesses": excesses, "unmet": unmet or None}

    def _settled_value(self, name: Name) -> float:
        """NaN unless it is final. With repeats none is, since the rules apply to the means."""
        if self._config.objective.repeats > 1:
            return math.nan
        return self._store.final_values.value(name, self.entry.point, self.latest)

    def _curve(self, metric: str) -> Curve:
        trial = self.entry.trial
        if trial is None:
            return Curve([], [], [])
        if metric == self.objective:
            return Curve(trial.steps, trial.values, trial.folds)
        return trial.curves.setdefault(metric, Curve([], [], []))

    def _usual_folds(self, metric: str) -> tuple[Any, ...]:
        """Those of the latest completed trial, in order."""
        search = self._store.search

        def find() -> tuple[Any, ...]:
            for trial in reversed(search.trials):
                if trial.status == Status.COMPLETED:
                    curve = trial.curves.get(metric, trial)
                    return tuple(dict.fromkeys(curve.folds))
            return ()

        return cached_by_results(search, ("folds", metric), find)

    def _check(self, report: Report) -> None:
        name = report.metric
        if report.line and len(printed := self._printed.setdefault(name, [])) < 2:
            printed.append(report)
            if len(printed) == 2:  # so no `log` call comes with each printed value
                self._coordinator.on_printed(printed[0])

    def tolerate_failures(self) -> None:
        """The caller counts failed trials itself."""
        self._coordinator.stopper.tolerate_failures()

    def abort(self, error: Exception) -> None:
        self._coordinator.abort(error)

    def _judge(self, trial: Trial) -> str | None:
        try:
            reason: object = self._config.pruner.judge(self._store.search, trial)
        except Exception as error:  # let the trial finish, then end the search with the error
            self.abort(error)
            return None
        if reason is True:
            return "the pruner stopped it"
        if not reason:
            return None
        return str(reason)

    def _can_keep(self, flag: Flag, value: Any) -> bool:
        with suppress(FlagError):
            if not is_masked(value):
                flag.accept(FlagValue(value, "the record", role="default"))
                return True
        run = (self.entry.first or self.entry).id
        self.warn_once(
            f"cannot keep {run}",
            f"run {run} had {flag.name}={format_short(value)}, which is no longer allowed. Trial "
            f"{self.number} goes on from it with another value, so archive both to be safe.",
        )
        return False

    def _seed(self, name: str, first: Any) -> Any:
        """The seed flag's value with repeats: the first run's plus the repeat's index."""
        if self._config.objective.repeats == 1 or not is_seed(name) or type(first) is not int:
            return ABSENT
        self.seeded = True
        return first + self.entry.claim.get("repeat", 0)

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
