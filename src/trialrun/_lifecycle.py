"""A trial's life: how an attempt can end, the states of a trial, and every move between them.

                 COMPLETE           DISQUALIFY
    START     +-----------> COMPLETED ------+
      |       |  PRUNE                      |
      v       +-----------> PRUNED          |
   RUNNING ---+  STOP                       |
    |   ^     +-----------> STOPPED         |
    |   |     |  FAIL                       v
    |   |     +-------------------------> FAILED
    |   | RESUME                          ^    |
    |   |                        ABANDON  |    | REOPEN
    +-> WAITING --------------------------+    |
  REQUEUE  ^-----------------------------------+

A running or a waiting trial can also be dropped, and a running one handed over.

Nothing here does I/O. `TrialStore` makes each move, and announces it as a `TrialEvent`. With
repeats, each run of a point has a state of its own.
"""

from enum import Enum, auto
from typing import NamedTuple, assert_never

from trialrun._status import Status

FREE_CUT_OFFS = 3  # each further attempt that is interrupted or lost counts as a failure


class Ending(Enum):
    """How one attempt ended."""

    COMPLETED = auto()
    PRUNED = auto()
    FAILED = auto()  # it raised an error, timed out, or left nothing that can be scored
    INTERRUPTED = auto()  # by a signal, a request to stop, or a change to its study's inputs
    LOST = auto()  # it was killed, or some of its results were
    REJECTED = auto()  # its flags turned out to be forbidden, or a repeat
    REFUSED = auto()  # no trial could give a true result, so the search ends

    @property
    def has_trained(self) -> bool:
        return self in (Ending.COMPLETED, Ending.PRUNED)

    @property
    def is_cut_off(self) -> bool:
        return self in (Ending.INTERRUPTED, Ending.LOST)

    @property
    def status(self) -> Status:
        """What the run's record says afterwards."""
        match self:
            case Ending.COMPLETED:
                return Status.COMPLETED
            case Ending.PRUNED | Ending.REJECTED:
                return Status.PRUNED
            case Ending.FAILED | Ending.REFUSED:
                return Status.FAILED
            case Ending.INTERRUPTED:
                return Status.INTERRUPTED
            case Ending.LOST:
                return Status.LOST
            case _:
                assert_never(self)


def leaves_no_record(ending: Ending, attempt: int, has_results: bool) -> bool:
    """A run whose flags were ruled out before it trained is deleted, and its trial is dropped."""
    return ending in (Ending.REJECTED, Ending.REFUSED) and attempt == 1 and not has_results


class State(Enum):
    """Where a trial stands in its study."""

    RUNNING = auto()  # under this command or another
    WAITING = auto()  # for a further attempt, which goes before any new trial
    COMPLETED = auto()  # only such a trial is ranked
    PRUNED = auto()
    STOPPED = auto()  # by the user; samplers see it as pruned
    FAILED = auto()
    DROPPED = auto()  # it does not count, and its point may be tried again

    @property
    def has_trained(self) -> bool:
        return self in (State.COMPLETED, State.PRUNED, State.STOPPED)

    @property
    def is_finished(self) -> bool:
        return self.has_trained or self is State.FAILED

    @property
    def status(self) -> Status:
        """What samplers and pruners are shown."""
        match self:
            case State.RUNNING | State.WAITING:
                return Status.RUNNING
            case State.COMPLETED:
                return Status.COMPLETED
            case State.PRUNED | State.STOPPED:
                return Status.PRUNED
            case State.FAILED | State.DROPPED:
                return Status.FAILED
            case _:
                assert_never(self)


class Transition(Enum):
    START = auto()  # a command has claimed the trial's number
    COMPLETE = auto()
    PRUNE = auto()
    STOP = auto()
    FAIL = auto()  # with no attempt left
    REQUEUE = auto()  # it failed or was cut off, and has an attempt left
    RESUME = auto()  # a command begins that attempt
    HAND_OVER = auto()  # this command seemed dead, so another has begun a further attempt
    DROP = auto()  # its run left no record, is archived or damaged, or lacks a secret to resume
    REOPEN = auto()  # its worker may be at fault, so it runs again on another
    ABANDON = auto()  # it breaks a constraint that was added since it began
    DISQUALIFY = auto()  # a later trial shows that it skipped a fold


_MOVES: dict[tuple[State | None, Transition], State] = {
    (None, Transition.START): State.RUNNING,
    (State.RUNNING, Transition.COMPLETE): State.COMPLETED,
    (State.RUNNING, Transition.PRUNE): State.PRUNED,
    (State.RUNNING, Transition.STOP): State.STOPPED,
    (State.RUNNING, Transition.FAIL): State.FAILED,
    (State.RUNNING, Transition.REQUEUE): State.WAITING,
    (State.RUNNING, Transition.HAND_OVER): State.RUNNING,
    (State.RUNNING, Transition.DROP): State.DROPPED,
    (State.WAITING, Transition.RESUME): State.RUNNING,
    (State.WAITING, Transition.ABANDON): State.FAILED,
    (State.WAITING, Transition.DROP): State.DROPPED,
    (State.COMPLETED, Transition.DISQUALIFY): State.FAILED,
    (State.FAILED, Transition.REOPEN): State.WAITING,
}


def next_state(state: State | None, transition: Transition) -> State:
    if (state, transition) not in _MOVES:
        raise AssertionError(f"{transition} is not possible from {state}")
    return _MOVES[state, transition]


class Attempts(NamedTuple):
    """What a run's record says of its attempts, the last included."""

    last: Status
    failures: int
    cut_offs: int
    was_stopped: bool = False  # by the user, for good
    may_retry: bool = True


def after_attempt(attempts: Attempts, retries: int) -> Transition:
    """The move of a running trial whose attempt has ended."""
    if attempts.was_stopped:
        return Transition.STOP
    match attempts.last:
        case Status.COMPLETED:
            return Transition.COMPLETE
        case Status.PRUNED:
            return Transition.PRUNE
        case Status.FAILED | Status.INTERRUPTED | Status.LOST:
            failures = attempts.failures + max(attempts.cut_offs - FREE_CUT_OFFS, 0)
            if failures <= retries and attempts.may_retry:
                return Transition.REQUEUE
            return Transition.FAIL
        case Status.RUNNING | Status.DAMAGED:
            raise AssertionError(f"no attempt ends as {attempts.last}")
        case _:
            assert_never(attempts.last)
