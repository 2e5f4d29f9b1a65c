"""Deciding how a job ended, from what it reported, what was done to it, and its exit code."""

import signal
from enum import Enum, auto
from typing import assert_never

from trialrun._exec.signals import STOPS, signal_name
from trialrun._lifecycle import Ending
from trialrun._run.outcome import Cause, Outcome
from trialrun._store.read.terminal_text import folded

_TAIL_BYTES = 2000


class Intervention(Enum):
    """What the supervisor did to a job. The first of these that applies decides the ending."""

    HALT = auto()  # it ends so, whatever the script does next
    PRUNE_IN_CALL = auto()  # `log` has raised in one of its processes
    PRUNE_BY_SIGNAL = auto()  # it only prints, so it may finish before the signal arrives
    WARN = auto()  # a scheduler's SIGUSR1 was passed on, and the script decides what to do


class JobEnding:
    def __init__(self, is_trial: bool) -> None:
        self._is_trial = is_trial
        self._interventions: dict[Intervention, Outcome] = {}
        self._reported: Outcome | None = None
        self._tail = b""

    @property
    def is_halted(self) -> bool:
        return Intervention.HALT in self._interventions

    @property
    def is_reported(self) -> bool:
        return self._reported is not None

    def intervene(self, intervention: Intervention, outcome: Outcome) -> None:
        """`outcome` is what the intervention is to bring about. The first of a kind is kept."""
        self._interventions.setdefault(intervention, outcome)

    def report(self, outcome: Outcome) -> None:
        """One of the job's processes says how it ended. The first failure is kept."""
        if self._reported is None or self._reported.ending is Ending.COMPLETED:
            self._reported = outcome

    def note_output(self, data: bytes) -> None:
        self._tail = (self._tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def outcome(self, code: int) -> Outcome:
        own = self._own_outcome(code)
        for intervention in Intervention:
            if intervention in self._interventions and self._decides(intervention, own):
                return self._interventions[intervention]
        if Intervention.WARN in self._interventions and self._has_finished(own):
            return own._replace(reason="it was sent SIGUSR1, and may have stopped early")
        return own

    def _decides(self, intervention: Intervention, own: Outcome) -> bool:
        match intervention:
            case Intervention.HALT | Intervention.PRUNE_IN_CALL:
                return True
            case Intervention.PRUNE_BY_SIGNAL:
                return self._reported is None or self._reported.ending is not Ending.COMPLETED
            case Intervention.WARN:
                # The script may have saved and stopped early, and a search must not rank that.
                may_be_unfinished = self._is_trial or own.cause is Cause.SYSTEM_EXIT
                return self._has_finished(own) and may_be_unfinished
            case _:
                assert_never(intervention)

    def _has_finished(self, own: Outcome) -> bool:
        return self.is_reported and own.ending is Ending.COMPLETED

    def _own_outcome(self, code: int) -> Outcome:
        """How the job ended by its own account."""
        reported = self._reported
        if reported is not None and reported.ending is not Ending.COMPLETED:
            if reported.cause is Cause.SYSTEM_EXIT:
                return self._with_tail(reported)
            return reported
        if code == 0:
            return reported or Outcome(Ending.COMPLETED)
        if code > 0:
            return self._with_tail(Outcome(Ending.FAILED, f"exited with code {code}"))
        if -code in STOPS:
            return interrupted_by(-code)
        if -code == signal.SIGKILL:
            reason = "killed by SIGKILL: by kill -9, or for lack of memory"
            return Outcome(Ending.LOST, reason=reason)
        return self._with_tail(Outcome(Ending.FAILED, f"crashed with {signal_name(-code)}"))

    def _with_tail(self, outcome: Outcome) -> Outcome:
        """Prepend the last printed lines to an error that has no traceback."""
        tail = "".join(folded([self._tail])).strip().splitlines()[-5:]
        return outcome._replace(error="\n".join([*tail, outcome.error or ""]))


def interrupted_by(number: int) -> Outcome:
    if number == signal.SIGINT:
        return Outcome(Ending.INTERRUPTED, reason=signal_name(number), cause=Cause.CTRL_C)
    return Outcome(Ending.INTERRUPTED, reason=signal_name(number))
