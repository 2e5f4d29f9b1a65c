"""What to start next: a pending repeat, a listed point, the defaults, or a proposal."""

from collections import ChainMap, deque
from random import Random

from trialrun._errors import UsageError
from trialrun._flags.flag import Flag, FlagValue
from trialrun._search.best_trials import warm_start_best
from trialrun._search.search import Point
from trialrun._study.space.candidates import Candidate
from trialrun._study.space.search_space import SearchSpaceTracker
from trialrun._study.trials.proposals import any_allowed, propose
from trialrun._study.trials.trial_entry import Claim, TrialEntry
from trialrun._study.trials.trial_store import TrialStore
from trialrun.samplers._grid import sample_size


class TrialQueue:
    def __init__(
        self, space: SearchSpaceTracker, store: TrialStore, rng: Random, edited: bool
    ) -> None:
        self._space = space
        self._store = store
        self._config = store.config
        self._search = store.search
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
        config = self._config
        counts = [config.trials]
        points = [self._typed(row) for row in self._queue]  # so that a bad cell raises now
        if config.sampler is None:
            counts.append(len([point for point in points if self._search.constraint(point)]))
        elif self._search.space:
            counts.append(config.grid_size(self._search))
        return min((count for count in counts if count), default=None)

    def add(self, key: str, first: bool = False) -> None:
        """Queue a trial whose caller will pin its values. It may repeat a point."""
        if first:
            self._queue.appendleft(Candidate({}, key))
        else:
            self._queue.append(Candidate({}, key))

    def pinned(self, claim: Claim) -> ChainMap[str, FlagValue]:
        """A view of the row, whose columns may yet be renamed. Writing to it leaves the row."""
        row = self._rows.get(claim.get("row", ""))
        if row is None:
            return ChainMap()
        return ChainMap({}, row.values)

    def next(self, rejections: int, busy: bool) -> Claim | None:
        """The claim for a new run, if there is anything to run.

        `rejections` counts the trials just dropped, so that the same point is not proposed again.
        """
        if self._store.unrepeated:
            return self._repeat_of(self._store.unrepeated[0])
        listed = self._next_listed()
        if listed is not None:
            return listed
        config, search = self._config, self._search
        if config.sampler is None:
            self._check_constraint()
            return None
        while self.checks:
            point = self.checks.popleft()
            if search.allows(point):
                return {"point": point}

        is_opening = not (search.trials or config.exhaustive or rejections)
        if not search.space:  # the space is unknown until a trial declares it
            if config.exhaustive and search.trials:
                return None
            return {"point": {}, "defaults": is_opening}
        if is_opening:
            return self._defaults(Random(f"{search.seed} {rejections}"))
        proposal = propose(config.sampler, search, self._store.highest + 1, rejections)
        if proposal is not None:
            return {"point": proposal}
        if self._may_explore and not busy and self._space.recalled.difference(config.specs):
            self._may_explore = False
            return {"point": {}}
        self._check_constraint()
        return None

    def used_up(self) -> str:
        if self._config.sampler is None:
            return "every candidate has been tried"
        if self._config.sample is not None:
            return "the sample is complete"
        return "the space is used up: every allowed combination has been tried"

    def _repeat_of(self, first: TrialEntry) -> Claim:
        taken = {each.repeat for each in first.repeats}
        repeat = next(k for k in range(1, self._config.objective.repeats) if k not in taken)
        claim = {"point": first.point, "repeat_of": first.id, "repeat": repeat}
        if "row" in first.claim:
            claim["row"] = first.claim["row"]
        return claim

    def _next_listed(self) -> Claim | None:
        """A row leaves the queue only once it is taken, as its claim may fail."""
        while self._queue:
            row = self._queue[0]
            point = self._typed(row)
            if row.key not in self._store.rows and self._search.constraint(point):
                searched = {name: point[name] for name in point if name in self._search.space}
                return {"point": searched, "row": row.key, "defaults": True}
            self._queue.popleft()
        return None

    def _defaults(self, rng: Random) -> Claim | None:
        search = self._search
        point = any_allowed(search, rng)
        if point is None:
            self._check_constraint()
            return None
        defaults = {name: self._space.flags[name].default for name in point}
        known = {n: v for n, v in defaults.items() if v is not None and v in search.space[n]}
        for wanted in (point | warm_start_best(search) | known, point | known):
            if search.allows(wanted):
                return {"point": wanted, "defaults": True}
        return {"point": point}

    def _check_constraint(self) -> None:
        """Nothing is left to run. If nothing has run either, the constraint allows no point."""
        if not self._search.trials and self._config.constraint is not None:
            space = " ".join(f"{name}={domain}" for name, domain in self._search.space.items())
            rule = self._config.constraint
            shown = f" {rule!r}" if isinstance(rule, str | tuple) else ""
            raise UsageError(
                f"no combination of {space:.300} satisfies the constraint{shown}. "
                "Loosen it, or widen the ranges."
            )

    def _typed(self, row: Candidate) -> Point:
        flags = self._space.flags
        return {name: flags.get(name, Flag(name)).accept(each) for name, each in row.values.items()}
