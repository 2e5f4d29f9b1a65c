"""Telling a broken worker from bad flags: a trial that it failed is run again on another."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._study.coordinator import Coordinator
from trialrun._study.trials.trial_entry import TrialEntry

FAILURES = 3  # in a row make a worker suspect; twice as many once a trial has trained on it


@dataclass(eq=False)
class _Health:
    name: str | None
    limit: int = FAILURES
    failures: list[TrialEntry] = field(default_factory=list)  # since a trial last trained on it
    error: str = ""
    is_working: bool = False  # its last trial trained
    is_gone: bool = False
    rerun: TrialEntry | None = None

    @property
    def is_suspect(self) -> bool:
        return self.name is not None and len(self.failures) >= self.limit

    def acquit(self, new_limit: int) -> None:
        self.failures = []
        self.rerun = None
        self.limit = new_limit


class WorkerHealth:
    """Call it with the coordinator's lock held. A worker with no name is never suspected."""

    def __init__(self, coordinator: Coordinator, names: Sequence[str | None]) -> None:
        self._coordinator = coordinator
        self._workers = [_Health(name) for name in names]

    def is_set_aside(self, slot: int) -> bool:
        return self._workers[slot].is_gone

    def must_wait(self, slot: int) -> bool:
        """A suspect takes no trial while there is another worker that could check it."""
        others = (each for each in self._workers if not (each.is_suspect or each.is_gone))
        return self._workers[slot].is_suspect and any(others)

    def leave(self, slot: int) -> None:
        self._workers[slot].is_gone = True

    def before_trial(self, slot: int) -> None:
        """If this worker works, queue a suspect's last failure as its next trial."""
        if not self._workers[slot].is_working:
            return
        for worker in self._workers:
            if worker.is_suspect and worker.rerun is None and not worker.is_gone:
                worker.rerun = worker.failures[-1]
                if worker.rerun.state.has_trained:  # a retry has shown it already
                    self._set_aside(worker)
                else:
                    self._coordinator.reopen(worker.rerun)
                    return

    def after_trial(self, slot: int, entry: TrialEntry, outcome: Outcome) -> None:
        own = self._workers[slot]
        own.is_working = outcome.ending.has_trained
        checked = [each for each in self._workers if each.rerun is entry]
        for worker in checked:
            if own.is_working and worker is not own:
                self._set_aside(worker)
            else:  # the flags are at fault
                worker.acquit(2 * worker.limit)
        if own.is_working:
            own.acquit(max(own.limit, 2 * FAILURES))
        elif outcome.ending is Ending.FAILED and not checked:
            own.failures.append(entry)
            own.error = (outcome.error or outcome.reason or "").strip().rpartition("\n")[2]

    def _set_aside(self, worker: _Health) -> None:
        logger.warning(
            f"{worker.name} is set aside: {len(worker.failures)} trials in a row failed on it, and "
            f"trial {worker.failures[-1].number} then ran on another worker. The others will run "
            f"again too. Its last error: {worker.error:.300}"
        )
        for entry in reversed(worker.failures):
            self._coordinator.reopen(entry)
        worker.is_gone = True
        worker.rerun = None
