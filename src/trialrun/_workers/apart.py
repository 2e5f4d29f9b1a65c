"""The worker that gives each job a process of its own."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from trialrun._workers.job import Job, Outcome
from trialrun._workers.process import Process, Starter
from trialrun._workers.supervisor import Capture, Supervisor

if TYPE_CHECKING:
    from trialrun._workers.view import Project


class ProcessWorker:
    def __init__(
        self,
        spec: dict[str, Any],
        capture: Capture,
        project: Project | None = None,
        environment: Mapping[str, str] = {},
        starter: Starter | None = None,
    ) -> None:
        """`spec` says what to execute. With a `project`, each job gets a private view of it."""
        self._spec, self._capture, self._project = spec, capture, project
        self._environment, self._starter = environment, starter
        self._supervisor: Supervisor | None = None
        self._early: int | None = None

    def execute(self, job: Job) -> Outcome:
        environment = {"MPLBACKEND": "Agg", **self._environment}  # no window may hold a trial up
        with Process(True, environment, self._starter) as process:
            return self.supervise(process, job)

    def supervise(self, process: Process, job: Job) -> Outcome:
        spec, since, view = self._spec, None, None
        if self._project is not None:
            view = self._project.lay_out(job.attempt)
            spec, since = spec | view.spec(spec), view.since
        with ExitStack() as cleanup:
            supervisor = self._supervisor = Supervisor(process, job, spec, self._capture, since)
            cleanup.callback(setattr, self, "_supervisor", None)
            if self._early is not None:
                supervisor.interrupt(self._early)
            outcome = supervisor.run()
        return outcome if view is None else view.close(outcome)

    def interrupt(self, signal: int) -> None:
        self._early = signal
        if (supervisor := self._supervisor) is not None:
            supervisor.interrupt(signal)
