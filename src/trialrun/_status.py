"""The states of a run. Public objects hold the plain strings, which compare equal to these."""

from enum import StrEnum


class Status(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    PRUNED = "pruned"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    DAMAGED = "damaged"
    # The rest are never stored.
    REJECTED = "rejected"  # its flags turned out to be forbidden, or a repeat
    REFUSED = "refused"  # its flags are bad input
    WAITING = "waiting"  # for a further attempt
    DROPPED = "dropped"  # from its study


OF_RECORDS = (
    Status.RUNNING,
    Status.COMPLETED,
    Status.FAILED,
    Status.PRUNED,
    Status.INTERRUPTED,
    Status.LOST,
    Status.DAMAGED,
)
TRAINED = (Status.COMPLETED, Status.PRUNED)
FINISHED = (*TRAINED, Status.FAILED)
CUT_OFF = (Status.INTERRUPTED, Status.LOST)
