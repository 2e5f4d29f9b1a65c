"""What a worker is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol

from trialrun._flags.flag import Given
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import TrialClient

if TYPE_CHECKING:
    from trialrun._capture.snapshot.snapshot import Snapshot
    from trialrun._store.write.attempt import Attempt


class Job(NamedTuple):
    attempt: Attempt
    snapshot: Snapshot | None  # none if it has been recorded elsewhere
    given: Callable[[], Given]
    client: TrialClient
    retried: bool = False  # whether it will be retried if it fails


class Worker(Protocol):
    def execute(self, job: Job) -> Outcome:
        """Run the job to its end. The caller ends the attempt."""

    def interrupt(self, signal: int) -> None:
        """Pass a signal on to the job, from any thread. A second one kills it."""
