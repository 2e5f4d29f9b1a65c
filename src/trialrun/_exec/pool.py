"""Choosing and preparing the workers of a search."""

import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from trialrun._capture.snapshot import Snapshot
from trialrun._exec import preload
from trialrun._exec.config import ExecConfig
from trialrun._exec.devices import VISIBLE, device_slots, thread_limits
from trialrun._exec.in_process import FunctionWorker
from trialrun._exec.job import Worker
from trialrun._exec.job_process import Starter
from trialrun._exec.process_worker import ProcessWorker
from trialrun._exec.target import FunctionTarget, ScriptTarget, Target
from trialrun._exec.workdir.isolation import Isolation
from trialrun._exec.workdir.project import project_of


class LocalWorker(ProcessWorker):
    """A worker that keeps its machine and devices, so that failures can be traced to it."""

    @property
    def devices(self) -> str | None:
        return self._environment.get(VISIBLE[-1])


class WorkerPool:
    def __init__(self, target: Target, config: ExecConfig, cleanup: ExitStack) -> None:
        self._target, self._config, self._cleanup = target, config, cleanup
        is_script = isinstance(target, ScriptTarget)
        self.in_process = not (is_script or config.needs_subprocess)
        self.is_private = config.ray is not None or (is_script and not config.in_place)
        self.isolation: Isolation | None = None
        self.starter: Starter | None = None
        self._slots: list[dict[str, str]] = []  # each worker's environment
        if config.ray is None:
            slots = device_slots(config.gpus, config.gpus_per_trial, config.workers)
            limits = thread_limits(len(slots) * (config.ranks or 1), config.cpus_per_trial)
            self._slots = [limits | slot for slot in slots]

    def start_fork_server(self) -> str | None:
        """Start the fork server if one is wanted. Returns the reason if it cannot be used."""
        config = self._config
        if self.in_process or config.cold or config.ray is not None or config.ranks:
            return None
        if sys.platform != "linux":
            return "forking is safe only on Linux"
        modules, problem = preload.modules_for(self._target)
        if problem is None:
            from trialrun._exec.forkserver import ForkServer

            shared = {name: value for name, value in self._slots[0].items() if name not in VISIBLE}
            server = self._cleanup.enter_context(ForkServer(modules, shared))
            if (problem := server.problem()) is None:
                self.starter = server.start
        return problem

    def workers(self, snapshot: Snapshot, runs: Path, words: str) -> list[Worker]:
        """Create the workers. `words` is the given flag values, as text."""
        target, config, enter = self._target, self._config, self._cleanup.enter_context
        if isinstance(target, FunctionTarget):
            if self.in_process and callable(target.function):
                return [FunctionWorker(target.function, config.patterns)]
            target = target.pickled_into(enter(tempfile.TemporaryDirectory()))
        if config.ray is not None:
            from trialrun._exec.ray.backend import RayCluster

            return enter(RayCluster(config.ray, config)).workers(target, snapshot)
        if self.is_private and isinstance(target, ScriptTarget):
            project = project_of(target, snapshot, runs, words, config.share)
            self.isolation = Isolation(project, self.starter)
        return [LocalWorker(target, config, self.isolation, s, self.starter) for s in self._slots]
