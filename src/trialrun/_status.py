"""What a run's record says of it. Public objects hold the plain strings, which equal these."""

from enum import StrEnum


class Status(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    PRUNED = "pruned"
    INTERRUPTED = "interrupted"
    LOST = "lost"
    DAMAGED = "damaged"


TRAINED = (Status.COMPLETED, Status.PRUNED)
FINISHED = (*TRAINED, Status.FAILED)
CUT_OFF = (Status.INTERRUPTED, Status.LOST)
