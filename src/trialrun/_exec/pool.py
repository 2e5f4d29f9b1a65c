"""Choosing and preparing the workers of a search."""

import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._exec.config import ExecConfig
from trialrun._exec.devices import VISIBLE, device_slots, thread_limits
from trialrun._exec.forking import preload
from trialrun._exec.forking.warm_starts import WarmStarts
from trialrun._exec.in_process.runs import FunctionWorker, patched_libraries
from trialrun._exec.job import Job, Worker
from trialrun._exec.process_worker import ProcessWorker
from trialrun._exec.supervision.job_process import JobProcess, Starter
from trialrun._exec.targets.target import FunctionTarget, ScriptTarget, Target
from trialrun._exec.workdir.isolation import Isolation
from trialrun._exec.workdir.plan.project import project_of
from trialrun._flags.flag import Given
from trialrun._flags.ranges import RangeSpec
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._store.write.rewinding import Bookmark, can_rewind, forget_files


class LocalWorker(ProcessWorker):
    """A worker that keeps its machine and devices, so that failures can be traced to it."""

    def __init__(
        self,
        target: Target,
        config: ExecConfig,
        isolation: Isolation | None,
        environment: Mapping[str, str],
        warm: WarmStarts | None,
    ) -> None:
        super().__init__(target, config, isolation, environment)
        self._warm = warm

    def execute(self, job: Job) -> Outcome:
        """Start the trial over if preloaded libraries or the files that it sees do not fit it."""
        attempt, client = job.attempt, job.client
        if not can_rewind(attempt):
            return super().execute(job)
        warm = self._warm if attempt.number == 1 else None
        bookmark = Bookmark(attempt)
        while True:
            starter = warm.start if warm else None
            with JobProcess(True, self._environment, starter) as process:
                outcome = self.supervise(process, job)
            is_mismatched = warm is not None and warm.take_mismatch(process.folder)
            if outcome.ending in (Ending.INTERRUPTED, Ending.PRUNED):
                is_mismatched = False
            if not (is_mismatched or client.must_start_over) or attempt.log.is_superseded():
                return outcome
            if outcome.ending is Ending.INTERRUPTED:  # it lacked what may be an input
                forget_files(attempt)
                return outcome
            bookmark.rewind()
            client.forget_reports()
            if outcome.ending in (Ending.REJECTED, Ending.REFUSED):
                return outcome

    @property
    def devices(self) -> str | None:
        return self._environment.get(VISIBLE[-1])


class WorkerPool:
    def __init__(self, target: Target, config: ExecConfig, cleanup: ExitStack) -> None:
        self._target = target
        self._config = config
        self._cleanup = cleanup
        is_script = isinstance(target, ScriptTarget)
        self.in_process = not (is_script or config.needs_subprocess)
        self.is_private = config.ray is not None or (is_script and not config.in_place)
        self.isolation: Isolation | None = None
        self._warm: WarmStarts | None = None
        self._starter: Starter | None = None
        self._slots: list[dict[str, str]] = []  # each worker's environment
        if config.ray is None:
            slots = device_slots(config.gpus, config.gpus_per_trial, config.workers)
            limits = thread_limits(len(slots) * (config.ranks or 1), config.cpus_per_trial)
            self._slots = [limits | slot for slot in slots]

    def start_fork_server(self, verbose: bool) -> None:
        """Start the fork server if one is wanted. With `verbose`, say why trials are slowed."""
        config = self._config
        if self.in_process or config.cold or config.ray is not None or config.ranks:
            return

        def tell(message: str) -> None:
            if verbose:
                logger.info(message)

        if sys.platform != "linux":
            tell("trials start cold: forking is safe only on Linux.")
            return
        # In place, a trial cannot start over once it has written, and a function may import late.
        modules = preload.modules_for(self._target, in_functions=self.is_private)
        shared = {name: value for name, value in self._slots[0].items() if name not in VISIBLE}
        self._warm = self._cleanup.enter_context(closing(WarmStarts(modules, shared, tell)))
        self._starter = self._warm.start

    def discover_flags(
        self, script: ScriptTarget, runs: Path, given: Given, searched: Mapping[str, RangeSpec]
    ) -> None:
        from trialrun._exec.discover_flags import discover_flags

        discover_flags(script, runs, self._starter, given, searched)
        while self._warm is not None and self._warm.take_mismatch():
            discover_flags(script, runs, self._starter, given, searched)

    def workers(self, snapshot: Snapshot, runs: Path, words: str) -> list[Worker]:
        """Create the workers. `words` is the given flag values, as text."""
        target = self._target
        config = self._config
        enter = self._cleanup.enter_context
        if isinstance(target, FunctionTarget):
            if self.in_process and callable(target.function):
                enter(patched_libraries())
                return [FunctionWorker(target.function, config.patterns, config.files)]
            target = target.pickled_into(enter(tempfile.TemporaryDirectory()))
        if config.ray is not None:
            from trialrun._exec.ray.backend import RayCluster

            return enter(RayCluster(config.ray, config)).workers(target, snapshot)
        if self.is_private and isinstance(target, ScriptTarget):
            project = project_of(target, snapshot, runs, words, config.share)
            self.isolation = Isolation(project, self._starter)
            enter(self.isolation.for_search())
        return [LocalWorker(target, config, self.isolation, s, self._warm) for s in self._slots]
