"""Announcing each transition of a trial to whatever reacts to it."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from trialrun._lifecycle import State, Transition
from trialrun._run.outcome import Outcome
from trialrun._study.trials.trial_entry import TrialEntry

if TYPE_CHECKING:
    from trialrun._study.running_trial import RunningTrial


class EndedAttempt(NamedTuple):
    trial: RunningTrial
    outcome: Outcome


class TrialEvent(NamedTuple):
    transition: Transition
    entry: TrialEntry
    state: State  # after the transition; the entry may have moved on since
    ended: EndedAttempt | None = None  # if one of this command's own attempts caused it


Listener = Callable[[TrialEvent], None]


class Events:
    """Events wait here until the study is consistent again, and are then delivered in order."""

    def __init__(self, lock: threading.RLock) -> None:
        self.listeners: list[Listener] = []  # quick ones, called with the study's lock held
        self.slow_listeners: list[Listener] = []  # called without it, so that trials go on
        self._lock = lock
        self._delivering = threading.RLock()
        self._pending: deque[TrialEvent] = deque()

    def emit(self, event: TrialEvent) -> None:
        if self.listeners or self.slow_listeners:
            self._pending.append(event)

    def deliver(self) -> None:
        """Call it without the study's lock. It returns once all earlier events are delivered."""
        with self._delivering:
            while self._pending:
                event = self._pending.popleft()
                with self._lock:
                    for listener in self.listeners:
                        listener(event)
                for listener in self.slow_listeners:
                    listener(event)
