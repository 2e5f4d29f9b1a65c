"""Choosing the value of each flag that a running trial declares."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from random import Random
from typing import TYPE_CHECKING, Any

from trialrun._errors import FlagError, Rejected
from trialrun._flags.flag import Flag, FlagValue, canonical, is_seed
from trialrun._log import logger
from trialrun._run.protocol import ABSENT
from trialrun._search.best_trials import warm_start_best
from trialrun._search.capabilities import Capability
from trialrun._search.domains import Domain, ends_of
from trialrun._store.write.attempt import Attempt
from trialrun._study.scores.results import TrialResult
from trialrun._study.space.fingerprints import is_masked
from trialrun._study.trials.proposals import values_to_try
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._values.formatting import format_short

if TYPE_CHECKING:
    from trialrun._study.coordinator import Coordinator


class TrialFlags:
    def __init__(self, coordinator: Coordinator, entry: TrialEntry, attempt: Attempt) -> None:
        self._coordinator = coordinator
        self._config = coordinator.config
        self._space = coordinator.space
        self._store = coordinator.store
        self._entry = entry
        self._attempt = attempt
        self.pinned = coordinator.queue.pinned(entry.claim)  # by a listed point, or by `pin`
        self._used = entry.used  # these hold, even if the ranges have changed since
        self._asked: dict[str, Any] = {}  # the values that it has got so far
        self._typed_as = dict(self._space.flags)  # what was known when the point was chosen
        self._has_strayed = False  # it left the proposed point, so later values are checked too
        self.is_seeded = False  # whether it has a flag that takes each repeat's seed
        self.unread: list[str] = []  # once it ends: the given flags that no trial has declared

    def searched(self) -> tuple[str, ...]:
        """The flags that get their values from the search."""
        names: list[str] = []
        if self._config.sampler:  # with candidates alone, an empty cell leaves the default
            names += self._config.specs
        names += self.pinned
        names += [name for name in self._used if name in self._space.settled]
        return tuple(dict.fromkeys(names))

    def find_unread(self) -> list[str]:
        fixed = [name for name, each in self._config.given.items() if each.role == "fixed"]
        names = dict.fromkeys((*self.searched(), *fixed))
        self.unread = [name for name in names if not self._space.is_declared(name)]
        return self.unread

    def varied(self) -> dict[str, Any]:
        """Whatever sets this run apart from the others of its study."""
        listed = {name: each.value for name, each in self.pinned.items()}
        return self._entry.point | listed | {"(repeat)": self._entry.repeat + 1}

    def at_ends(self) -> list[str]:
        """The flags whose value is at an end of their range."""
        domains, point = self._space.domains, self._entry.point
        return [name for name in point if name in domains and point[name] in ends_of(domains[name])]

    def pin(self, name: str, value: Any) -> None:
        self.pinned[canonical(name)] = FlagValue(value, "the value chosen for this trial")

    def choose(self, flag: Flag) -> Any:
        """The flag's value in this trial, or `ABSENT` if the search leaves it alone."""
        name = canonical(flag.name)
        before = {other: value for other, value in self._asked.items() if other != name}
        domain = self._coordinator.learn(flag, before)
        value = self._searched_value(name, flag, domain)
        if value is ABSENT:
            return self._seed_of_unsearched(name, flag)
        if self._takes_seed(name, value):
            value = self._seed_from(value)

        self._asked[name] = value
        self._typed_as[name] = self._space.flags[name]
        entry, writer = self._entry, self._coordinator.writer
        if domain is not None and entry.point.get(name, ABSENT) is not value:
            self._store.set_params(entry, {**entry.point, name: value})
            if entry.has_no_params:
                writer.note_drawn(entry)
        writer.note_value(self._attempt, name, value)
        return value

    def note_unchanged(self, result: TrialResult) -> None:
        """The values that a trial trained with show that the script does not override them."""
        if not result.values:
            return
        final = result.fields.get("flags", {})
        initial = result.fields.get("initial_flags", {})
        changed = {canonical(name) for name in initial if initial[name] != final.get(name)}
        for name in self._asked.keys() - changed:
            self._coordinator.overridden.note_unchanged(name, self._asked[name])

    def _searched_value(self, name: str, flag: Flag, domain: Domain | None) -> Any:
        """A pinned value comes first, then that of an earlier attempt or repeat, then a new one."""
        if name in self.pinned:
            return flag.accept(self.pinned[name])
        if name in self._used:
            used = self._used[name]
            if used is ABSENT or self._can_keep(flag, used):
                return used
        if domain is None or self._config.sampler is None:
            return ABSENT
        return self._pick(name, flag, domain)

    def _can_keep(self, flag: Flag, value: Any) -> bool:
        """Warns if it cannot."""
        if not is_masked(value):
            with suppress(FlagError):
                flag.accept(FlagValue(value, "the record", role="default"))
                return True
        entry = self._entry
        run = (entry.first or entry).id
        logger.warning(
            f"run {run} had {flag.name}={format_short(value)}, which is no longer allowed. Trial "
            f"{entry.number} goes on from it with another value, so archive both to be safe.",
            topic=f"cannot keep {run}",
            scope=self._coordinator,
        )
        return False

    def _pick(self, name: str, flag: Flag, domain: Domain) -> Any:
        """Usually the value in the proposed point. A flag that is new to the space has none."""
        point = self._entry.point
        preferred = []
        if self._entry.claim.get("defaults") and flag.default is not None:
            preferred.append(flag.default)
        if name in point:
            proposed = self._space.retyped(name, point[name], self._typed_as.get(name))
            if name in self._asked:
                if proposed not in domain and name in self._config.specs:
                    raise FlagError(
                        f"flag {name!r} was read from run.flags as {proposed!r} before `hp` "
                        "declared it with another type. Read it through `hp` alone."
                    )
                return proposed
            if proposed in domain and not preferred and not self._has_strayed:
                return proposed
            preferred.append(proposed)
        else:
            earlier_best = warm_start_best(self._store.search)
            if name in earlier_best:
                preferred.append(earlier_best[name])
        return self._draw(name, domain, preferred)

    def _draw(self, name: str, domain: Domain, preferred: list[Any]) -> Any:
        """A value that the sampler did not propose. The `preferred` ones are tried first."""
        search = self._store.search
        self._has_strayed = True
        self._store.sync()
        if name not in self._entry.point:
            self._config.grid_size(search)  # it raises if a grid cannot cover the new flag
        rng = Random(f"{search.seed} {self._entry.number} {self._coordinator.rejections} {name}")
        drawn = values_to_try(domain, rng, Capability.ORDERED.of(self._config.sampler))
        in_domain = (value for value in preferred if value in domain)
        return self._first_allowed(name, chain(in_domain, drawn))

    def _first_allowed(self, name: str, values: Iterable[Any]) -> Any:
        """Raises `Rejected` if each value breaks the constraint, or repeats another trial."""
        entry, search = self._entry, self._store.search
        point = entry.point
        may_repeat = entry.trial is None or "row" in entry.claim  # the user asked for it
        self._store.set_params(entry, {})  # or it would be a repeat of itself
        try:
            for value in values:
                is_new = may_repeat or {**point, name: value} not in search.tried
                if search.constraint({**self._asked, name: value}) and is_new:
                    return value
        finally:
            self._store.set_params(entry, point)
        raise Rejected

    def _seed_of_unsearched(self, name: str, flag: Flag) -> Any:
        """Repeats set the seed flag even if it is not searched. Any other flag is `ABSENT`."""
        first = flag.default or 0
        is_whole = flag.kind in ("int", "any") and not flag.follows_seed
        if is_whole and self._takes_seed(name, first):
            return self._seed_from(first)
        return ABSENT

    def _takes_seed(self, name: str, value: Any) -> bool:
        return self._config.objective.repeats != 1 and is_seed(name) and type(value) is int

    def _seed_from(self, first: int) -> int:
        """A repeat's seed is the first run's, plus the repeat's index."""
        self.is_seeded = True
        return first + self._entry.repeat
