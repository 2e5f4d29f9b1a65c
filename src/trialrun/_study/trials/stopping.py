"""When a study ends."""

import math
import time
from enum import Enum, auto
from typing import NamedTuple

from trialrun._lifecycle import State
from trialrun._search.pareto import Losses, covers
from trialrun._store.studies import STOPPED
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._study.trials.trial_store import TrialStore
from trialrun._values.formatting import format_short

FIRST_FAILURES = 5  # in a row, before this command has seen a trial succeed
FIRST_WITHOUT_SCORE = 3  # the same, for trials with no score: unlikely to be the flags' fault
LATER_FAILURES = 20


class StopCause(Enum):
    TRIALS = auto()
    LIMIT = auto()  # the time, the target or the patience
    FAILURES = auto()
    EXHAUSTED = auto()


class StopReason(NamedTuple):
    cause: StopCause
    text: str


class Stopper:
    def __init__(self, store: TrialStore) -> None:
        self._store = store
        self._config = store.config
        self.started = time.monotonic()
        self._earlier_request = store.folder.stop_request()
        self._front: dict[TrialEntry, Losses] = {}
        self.leaders: list[TrialEntry] = []  # the last `front`; safe to read without the lock
        self._seen = 0  # how many of the finished trials the front has taken in
        self._stale = 0  # how many of those came after the last gain
        self._failures = 0  # in a row
        self._most_failures: float = FIRST_FAILURES

    @property
    def front(self) -> list[TrialEntry]:
        """The trials that no other beats or matched earlier. The first objective's best leads."""
        if not all(entry.means for entry in self._front):  # a leader has turned out to lack a fold
            self._front = {}
            self.leaders = []
            self._seen = self._stale = 0
        for entry in self._store.finished[self._seen :]:
            losses = self._config.objective.losses(entry.means)
            self._seen += 1
            self._stale += 1
            if losses and not any(covers(each, losses) for each in self._front.values()):
                kept = {e: each for e, each in self._front.items() if not covers(losses, each)}
                self._front = kept | {entry: losses}
                self._stale = 0
                self.leaders = sorted(self._front, key=self._front.__getitem__)
        return self.leaders

    def note(self, state: State, scoreless: bool) -> None:
        """Track consecutive failures among this command's own trials."""
        if state.has_trained:
            self._failures = 0
            self._most_failures = math.inf if self._config.exhaustive else LATER_FAILURES
        elif state is State.FAILED:
            self._failures += 1
            if scoreless and self._most_failures == FIRST_FAILURES:
                self._most_failures = FIRST_WITHOUT_SCORE

    def tolerate_failures(self) -> None:
        self._most_failures = math.inf

    def forgive(self) -> None:
        """Take back a failure that is to be run again."""
        self._stale = max(self._stale - 1, 0)
        self._failures = max(self._failures - 1, 0)

    def full(self) -> bool:
        return self._config.trials is not None and self._store.count >= self._config.trials

    def reason(self, owed: bool) -> StopReason | None:
        """Why no further trial should start. `owed` means that a repeat or retry is pending."""
        text = self._limit_reached()
        if text:
            return StopReason(StopCause.LIMIT, text)
        if self.full() and not owed:
            return StopReason(StopCause.TRIALS, f"it has its {self._config.trials} trials")
        if self._failures >= self._most_failures:
            return StopReason(StopCause.FAILURES, f"{self._failures} trials failed in a row")
        return None

    def seconds_left(self) -> float:
        timeout = self._config.timeout
        if timeout is None:
            return math.inf
        return self.started + timeout - time.monotonic()

    def out_of_time(self) -> StopReason:
        limit = format_short(self._config.timeout)
        return StopReason(StopCause.LIMIT, f"no further trial fits in the time limit of {limit} s")

    def _limit_reached(self) -> str | None:
        config = self._config
        if self._store.folder.stop_request() != self._earlier_request:
            return STOPPED
        if self.seconds_left() <= 0:
            return f"the time limit of {format_short(config.timeout)} s was reached"
        if not self.front:
            return None
        loss = self._front[self.front[0]][0]
        if config.target is not None and loss <= config.objective.loss(config.target):
            return f"the target of {format_short(config.target)} was reached"
        if config.patience is not None and self._stale >= config.patience:
            return f"there was no gain in {self._stale} trials"
        return None
