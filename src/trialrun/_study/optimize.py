"""Keeping workers busy until the study ends."""

import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from trialrun._errors import TrialrunError
from trialrun._exec.job import Worker
from trialrun._exec.pool import LocalWorker
from trialrun._exec.signals import on_stop
from trialrun._exec.workdir.isolation import Isolation
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import outcome_of
from trialrun._study.coordinator import Coordinator
from trialrun._study.running_trial import RunningTrial
from trialrun._study.trials.stopping import StopCause
from trialrun._study.trials.worker_health import WorkerHealth

FIRST_TRIAL_SECONDS = 2.0  # how long to wait for the first trial to declare an unknown space
QUIET_SECONDS = 0.1  # after this long without a new flag, the space is assumed complete


class Interrupted(KeyboardInterrupt):
    """Raised when a signal ends the search, after its trials have stopped."""

    def __init__(self, number: int) -> None:
        self.number = number


class OptimizeLoop:
    def __init__(
        self,
        coordinator: Coordinator,
        workers: Sequence[Worker],
        isolation: Isolation | None,
    ) -> None:
        self._coordinator = coordinator
        self._workers = workers
        self._isolation = isolation
        self.trials: list[RunningTrial | None] = [None] * len(workers)
        self._changed = threading.Condition(coordinator.lock)
        self._signal: int | None = None
        names = [_name(number, worker) for number, worker in enumerate(workers, 1)]
        self._health = WorkerHealth(coordinator, names)

    def run(self, here: bool, tick: Callable[[Sequence[RunningTrial | None]], None]) -> None:
        """Run the study. With `here`, one worker runs in this thread, with no signal handlers."""
        if here:
            self._work(0)
            self._conclude()
            return
        threads = [
            threading.Thread(target=self._guarded, args=(slot,), daemon=True)
            for slot in range(len(self._workers))
        ]
        with on_stop(self._interrupt):
            for thread in threads:
                thread.start()
            for thread in threads:
                while thread.is_alive():
                    thread.join(0.1)
                    tick(self.trials)
        if self._signal is not None:
            raise Interrupted(self._signal)
        self._conclude()

    def _guarded(self, slot: int) -> None:
        try:
            self._work(slot)
        except BaseException as error:
            self._coordinator.abort(error)
        with self._changed:
            self._health.leave(slot)
            self._changed.notify_all()

    def _work(self, slot: int) -> None:
        coordinator = self._coordinator
        while (trial := self._take(slot)) is not None:
            try:
                coordinator.events.deliver()
                outcome = self._workers[slot].execute(coordinator.job(trial))
            except BaseException as error:  # trialrun's error, not the trial's: allow a retry
                coordinator.abort(error)
                outcome = outcome_of(error)._replace(ending=Ending.INTERRUPTED, exception=None)
            outcome = coordinator.tell(trial, outcome)
            with self._changed:
                self.trials[slot] = None
                self._health.after_trial(slot, trial.entry, outcome)
                self._changed.notify_all()
            if outcome.exception is not None and not isinstance(outcome.exception, Exception):
                raise outcome.exception
        coordinator.events.deliver()

    def _take(self, slot: int) -> RunningTrial | None:
        """The worker's next trial, once there is one. `None` if it has no more to do."""
        coordinator = self._coordinator
        with self._changed:
            while self._signal is None and coordinator.fatal_error is None:
                if self._health.is_set_aside(slot):
                    break
                if self._health.must_wait(slot):
                    self._changed.wait()
                elif self._waiting_for_first_trial():
                    self._changed.wait(0.02)
                else:
                    self._health.before_trial(slot)
                    trial = coordinator.ask()
                    if trial is not None:
                        self.trials[slot] = trial
                        return trial
                    if not coordinator.running:
                        break
                    self._changed.wait()  # a running trial may yet leave something to do
            self._changed.notify_all()
            return None

    def _waiting_for_first_trial(self) -> bool:
        """Whether to wait for the first trial, which may declare the space or fetch the data."""
        coordinator = self._coordinator
        now = time.monotonic()
        if coordinator.store.finished:
            return False
        reported = any(trial.progress.reached is not None for trial in coordinator.running)
        if coordinator.running and self._isolation and self._isolation.first_runs_alone(reported):
            return True
        if reported:
            return False
        coordinator.store.sync()
        if coordinator.store.foreign:
            coordinator.space.recall(coordinator.folder.read_space().get("flags"))
        elif not coordinator.running:
            return False
        if coordinator.search.space:
            return now < coordinator.learnt_at + QUIET_SECONDS
        return now < coordinator.stopper.started + FIRST_TRIAL_SECONDS

    def _interrupt(self, number: int) -> None:
        if self._signal is None and number == signal.SIGINT:
            logger.info("stopping: trials may save first. Ctrl-C again kills them.")
        self._signal = self._signal or number
        for worker in self._workers:
            with suppress(OSError):
                worker.interrupt(number)

    def _conclude(self) -> None:
        coordinator = self._coordinator
        if coordinator.fatal_error is not None:
            raise coordinator.fatal_error
        failure, reason = coordinator.last_failure, coordinator.stop_reason
        if failure and reason and reason.cause is StopCause.FAILURES:
            raise TrialrunError(
                f"study {coordinator.folder.name!r} stopped: {reason.text}. "
                f"The last error:\n{failure.error or failure.reason}"
            ) from failure.exception


def _name(number: int, worker: Worker) -> str | None:
    """Ray's workers have no name, as their trials may run on any node."""
    if not isinstance(worker, LocalWorker):
        return None
    if worker.devices:
        return f"worker {number} (GPU {worker.devices})"
    return f"worker {number}"
