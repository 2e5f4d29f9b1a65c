"""The worker that runs a script."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trialrun._workers.job import Job, Outcome
from trialrun._workers.process import Process
from trialrun._workers.script import Script
from trialrun._workers.supervisor import Capture, Supervisor

if TYPE_CHECKING:
    from trialrun._flags.interface import Interface


def script_spec(script: Script, interface: Interface | None) -> dict[str, Any]:
    """What the child needs to know of its script."""
    known: dict[str, Any] = {}
    if interface is not None:
        known = {name: getattr(interface, name) for name in ("patterns", "dynamic", "parser")}
        known["flags"] = list(interface.flags)
    return {
        "path": str(script.path),
        "module": script.module,
        "label": script.label,
        "arguments": list(script.arguments),
        "cwd": str(script.cwd),
        "interface": known,
        "environment": {},
    }


class ScriptWorker:
    def __init__(self, script: Script, interface: Interface | None, capture: Capture) -> None:
        self.script, self.interface, self.capture = script, interface, capture
        self._supervisor: Supervisor | None = None
        self._early: int | None = None

    def execute(self, job: Job) -> Outcome:
        # No window may hold a trial up.
        with Process(trial=True, environment={"MPLBACKEND": "Agg", **job.environment}) as process:
            return self.supervise(process, job)

    def supervise(self, process: Process, job: Job) -> Outcome:
        spec = script_spec(self.script, self.interface)
        supervisor = self._supervisor = Supervisor(process, job, spec, self.capture)
        if self._early is not None:
            supervisor.interrupt(self._early)
        try:
            return supervisor.run()
        finally:
            self._supervisor = None

    def interrupt(self, signal: int) -> None:
        self._early = signal
        if (supervisor := self._supervisor) is not None:
            supervisor.interrupt(signal)
