"""Holding a changed flag back from the search for a moment, since the script may restore it."""

import math
import time

from trialrun._run.protocol import Effect, FlagChange
from trialrun._values.conversion import identity

HOLD_SECONDS = 5.0


class PendingChanges:
    def __init__(self) -> None:
        self._changes: list[FlagChange] = []
        self._due = math.inf

    def add(self, change: FlagChange) -> None:
        if identity(change.value) == identity(change.given) and change.effect is not Effect.NONE:
            self._changes = [each for each in self._changes if each.name != change.name]
            return
        self._changes.append(change)
        wait = 0 if change.effect is Effect.NONE else HOLD_SECONDS  # nothing has kept the old value
        self._due = min(self._due, time.monotonic() + wait)

    def take(self, only_due: bool) -> list[FlagChange]:
        if only_due and time.monotonic() < self._due:
            return []
        changes = self._changes
        self._changes = []
        self._due = math.inf
        return changes
