"""When a study ends."""

from __future__ import annotations

import math
import time

from trialrun._space.wording import brief
from trialrun._study.ledger import Entry, Ledger

FIRST_FAILURES = 5  # in a row, before this command has seen a trial succeed
FIRST_WITHOUT_SCORE = 3  # the same, where the cause can hardly lie in the flags
LATER_FAILURES = 20


class Stopper:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._plan = ledger, ledger.plan
        self.started = time.monotonic()
        self.leader: Entry | None = None  # the best as last seen, for those without the lock
        self._loss = math.inf
        self._seen = self._stale = 0
        self._failures = 0
        self._patience: float = FIRST_FAILURES

    @property
    def best(self) -> Entry | None:
        for entry in self._ledger.finished[self._seen :]:
            loss = math.inf if entry.mean is None else self._ledger.search.sign * entry.mean
            self._seen, self._stale = self._seen + 1, self._stale + 1
            if loss < self._loss:
                self.leader, self._loss, self._stale = entry, loss, 0
        return self.leader

    def note(self, status: str, scoreless: bool) -> None:
        """How one of this command's own trials ended."""
        if status in ("completed", "pruned"):
            self._failures = 0
            self._patience = math.inf if self._plan.exhaustive else LATER_FAILURES
        elif status == "failed":
            self._failures += 1
            if scoreless and self._patience == FIRST_FAILURES:
                self._patience = FIRST_WITHOUT_SCORE

    @property
    def failures(self) -> int:
        """How many trials have failed in a row, if that is reason to give up; else 0."""
        return self._failures if self._failures >= self._patience else 0

    def full(self) -> bool:
        return self._plan.trials is not None and self._ledger.count >= self._plan.trials

    def reason(self) -> str | None:
        """Why no further trial should start, other than their number."""
        plan = self._plan
        if plan.timeout is not None and time.monotonic() - self.started >= plan.timeout:
            return f"the time limit of {brief(plan.timeout)} s was reached"
        if self.best is None:
            return None
        if plan.target is not None and self._loss <= self._ledger.search.sign * plan.target:
            return f"the target of {brief(plan.target)} was reached"
        if plan.patience is not None and self._stale >= plan.patience:
            return f"there was no gain in {self._stale} trials"
        return None
