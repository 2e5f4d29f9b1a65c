"""How an attempt ended, and the one function that records it."""

from __future__ import annotations

import os
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple

from trialrun._errors import FlagError, Pruned, Rejected
from trialrun._lifecycle import Ending

if TYPE_CHECKING:
    from trialrun._store.write.attempt import Attempt

_PACKAGE = os.path.dirname(os.path.dirname(__file__))


class Cause(Enum):
    """Why a run ended, for the cases that need special handling."""

    CTRL_C = auto()
    SYSTEM_EXIT = auto()  # which leaves no traceback
    NO_SCORE = auto()


class Outcome(NamedTuple):
    """An ending, with its details."""

    ending: Ending
    error: str | None = None
    reason: str | None = None
    cause: Cause | None = None
    exit_code: int | None = None
    returned: Any = None
    exception: BaseException | None = None  # only from this process

    def unless_stopped(self, attempt: Attempt) -> Outcome:
        """A script may catch a stop and end well, and its score must not count."""
        request = attempt.stop_request
        if request is None:
            return self
        if request.is_final:
            attempt.log.set(stopped=True)
        return Outcome(Ending.INTERRUPTED, reason=request.reason, exit_code=self.exit_code)


def end_attempt(attempt: Attempt, outcome: Outcome, **results: Any) -> None:
    """Write the attempt's last event. Every run that leaves a record ends here."""
    attempt.end(
        outcome.ending.status,
        error=outcome.error,
        reason=outcome.reason,
        exit_code=outcome.exit_code,
        **results,
    )


def outcome_of(error: BaseException | None, returned: Any = None) -> Outcome:
    """The outcome of code that raised `error`, or that returned if `error` is `None`."""
    if error is None:
        return Outcome(Ending.COMPLETED, returned=returned)
    if isinstance(error, SystemExit):
        return _outcome_of_exit(error, returned)
    if isinstance(error, Pruned):
        return Outcome(Ending.PRUNED, reason=str(error) or "it raised Pruned itself")
    if isinstance(error, Rejected):
        return Outcome(Ending.REJECTED)
    if isinstance(error, FlagError):
        return Outcome(Ending.REFUSED, str(error), exception=error)
    if isinstance(error, KeyboardInterrupt):
        return Outcome(Ending.INTERRUPTED, reason="Ctrl-C", cause=Cause.CTRL_C, exception=error)
    if not isinstance(error, Exception):
        return Outcome(Ending.INTERRUPTED, reason=type(error).__name__, exception=error)
    import traceback

    lines = traceback.format_exception(type(error), error, users_traceback(error))
    return Outcome(Ending.FAILED, "".join(lines).rstrip(), exception=error)


def _outcome_of_exit(error: SystemExit, returned: Any) -> Outcome:
    cause = Cause.SYSTEM_EXIT
    if not error.code:
        return Outcome(Ending.COMPLETED, cause=cause, returned=returned, exception=error)
    if isinstance(error.code, int):
        text = f"exited with code {error.code}"
        return Outcome(Ending.FAILED, text, cause=cause, exception=error)
    return Outcome(Ending.FAILED, str(error.code), exception=error)


def users_traceback(error: BaseException) -> Any:
    """The traceback from the user's first frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_PACKAGE, "<string>")):
        frames = frames.tb_next
    return frames
