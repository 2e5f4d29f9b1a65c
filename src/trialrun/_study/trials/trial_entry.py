"""What a command knows of one run of its study."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trialrun._lifecycle import State
from trialrun._run.protocol import ABSENT
from trialrun._search.requirement import is_met
from trialrun._search.search import Point, Trial
from trialrun._store.masking.secrets import MASK

Claim = dict[str, Any]  # what a command stores to take a trial number: the point, the run's id...


@dataclass(eq=False)
class TrialEntry:
    """A run of the study. With repeats, a point's first run holds the `trial` for them all."""

    number: int
    claim: Claim
    point: Point
    state: State  # only `TrialStore` changes it
    attempt: int = 1
    failures: int = 0  # how many of its attempts have failed
    locked_on: str | None = None
    scores: tuple[Any, ...] = (None,)
    excesses: tuple[float, ...] = ()
    readings: dict[str, Any] = field(default_factory=dict)  # of the names in the requirement
    was_given: dict[str, bool] = field(default_factory=dict)  # of each flag that it has read
    trial: Trial | None = None
    first: TrialEntry | None = None
    repeats: list[TrialEntry] = field(default_factory=list)

    @property
    def means(self) -> tuple[float, ...]:
        """The point's scores, once all of its runs have completed and if it meets the rules."""
        if self.trial is None or not is_met(self.trial.excesses):
            return ()
        return self.trial.scores

    @property
    def used(self) -> Point:
        """What its earlier attempts, or its point's first run, got. A default is `ABSENT`."""
        first = self.first or self
        used = {}
        for name, value in first.point.items():
            if first.was_given.get(name):
                used[name] = value
            elif name in first.was_given:
                used[name] = ABSENT
        return used

    @property
    def lost_values(self) -> list[str]:
        """The flags of whose value the record has only a mask, and no fingerprint."""
        return [name for name, value in self.point.items() if value == MASK]

    @property
    def repeat(self) -> int:
        """Which of its point's runs it is, from 0."""
        return int(self.claim.get("repeat", 0))

    @property
    def has_no_params(self) -> bool:
        """Whether it began before the space was known, and so samples its point as it runs."""
        return self.claim.get("point") == {}

    @property
    def id(self) -> str:
        return str(self.claim.get("id"))
