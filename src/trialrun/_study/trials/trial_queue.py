"""What to start next: a pending repeat, a listed point, the defaults, or a proposal."""

from collections import ChainMap, deque
from random import Random
from typing import Any

from trialrun._errors import UsageError
from trialrun._flags.flag import Flag, FlagValue
from trialrun._search.best_trials import warm_start_best
from trialrun._search.search import Point
from trialrun._study.space.candidates import Candidate
from trialrun._study.space.search_space import SearchSpaceTracker
from trialrun._study.trials.proposals import any_allowed, propose
from trialrun._study.trials.trial_store import TrialStore
from trialrun.samplers._grid import sample_size


class TrialQueue:
    def __init__(
        self, space: SearchSpaceTracker, store: TrialStore, rng: Random, edited: bool
    ) -> None:
        self._space, self._store = space, store
        self._config, self._search = store.config, store.search
        rows = self._config.rows
        if self._config.sampler is None and self._config.sample is not None:
            chosen = rng.sample(range(len(rows)), sample_size(len(rows), self._config.sample))
            rows = [rows[at] for at in sorted(chosen)]
        self._queue = deque(rows)
        self.checks: deque[Point] = deque()  # points that test whether a flag has any effect
        self._rows = {row.key: row for row in self._config.rows}
        # An exhausted space may have been widened in the code, so one more trial is run to check.
        self._may_explore = edited or self._config.trials is not None

    def total(self) -> int | None:
        """How many trials the study will have, as far as that is known."""
        config, counts = self._config, [self._config.trials]
        points = [self._typed(row) for row in self._queue]  # so that a bad cell raises now
        if config.sampler is None:
            counts.append(sum(map(self._search.constraint, points)))
        elif self._search.space:
            counts.append(config.grid_size(self._search))
        return min(filter(None, counts), default=None)

    def add(self, key: str, first: bool = False) -> None:
        """Queue a trial whose caller will pin its values. It may repeat a point."""
        self._queue.insert(0 if first else len(self._queue), Candidate({}, key))

    def pinned(self, claim: dict[str, Any]) -> ChainMap[str, FlagValue]:
        """A view of the row, whose columns may yet be renamed. Writing to it leaves the row."""
        row = self._rows.get(claim.get("row", ""))
        return ChainMap({}, row.values if row else {})

    def next(self, salt: int, busy: bool) -> dict[str, Any] | None:
        """The claim for a new run, if there is anything to run."""
        config, search, store = self._config, self._search, self._store
        if store.unrepeated:
            first = store.unrepeated[0]
            taken = {each.claim.get("repeat") for each in first.repeats}
            repeat = next(k for k in range(1, config.objective.repeats) if k not in taken)
            row = {"row": first.claim["row"]} if "row" in first.claim else {}
            return {"point": first.point, "repeat_of": first.id, "repeat": repeat, **row}
        while self._queue:
            point = self._typed(self._queue[0])
            if self._queue[0].key not in store.rows and search.constraint(point):
                searched = {name: point[name] for name in point if name in search.space}
                return {"point": searched, "row": self._queue[0].key, "defaults": True}
            self._queue.popleft()
        if config.sampler is None:
            return self._nothing_left()
        while self.checks:
            if search.allows(point := self.checks.popleft()):
                return {"point": point}
        opening = not (search.trials or config.exhaustive or salt)  # `salt` counts rejections
        if not search.space:  # the space is unknown until a trial declares it
            pointless = config.exhaustive and search.trials
            return None if pointless else {"point": {}, "defaults": opening}
        number = store.highest + 1
        if opening:
            return self._defaults(Random(f"{search.seed} {salt}"))
        if (proposal := propose(config.sampler, search, number, salt)) is not None:
            return {"point": proposal}
        if self._may_explore and not busy and self._space.recalled.difference(config.specs):
            self._may_explore = False
            return {"point": {}}
        return self._nothing_left()

    def used_up(self) -> str:
        if self._config.sampler is None:
            return "every candidate has been tried"
        if self._config.sample is not None:
            return "the sample is complete"
        return "the space is used up: every allowed combination has been tried"

    def _defaults(self, rng: Random) -> dict[str, Any] | None:
        search = self._search
        point = any_allowed(search, rng)
        if point is None:
            return self._nothing_left()
        defaults = {name: self._space.flags[name].default for name in point}
        known = {n: v for n, v in defaults.items() if v is not None and v in search.space[n]}
        for wanted in (point | warm_start_best(search) | known, point | known):
            if search.allows(wanted):
                return {"point": wanted, "defaults": True}
        return {"point": point}

    def _nothing_left(self) -> dict[str, Any] | None:
        if not self._search.trials and self._config.constraint is not None:
            space = " ".join(f"{name}={domain}" for name, domain in self._search.space.items())
            rule = self._config.constraint
            shown = f" {rule!r}" if isinstance(rule, str | tuple) else ""
            raise UsageError(
                f"no combination of {space:.300} satisfies the constraint{shown}. "
                "Loosen it, or widen the ranges."
            )
        return None

    def _typed(self, row: Candidate) -> Point:
        flags = self._space.flags
        return {name: flags.get(name, Flag(name)).accept(each) for name, each in row.values.items()}
