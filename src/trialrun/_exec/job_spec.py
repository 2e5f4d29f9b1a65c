"""What a job's own process is told, and what it may ask of its supervisor."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from trialrun._exec.targets.target import FunctionTarget, Target, is_command
from trialrun._exec.workdir.guard.write_guard import GuardRules
from trialrun._exec.workdir.inside.view import PrivateView
from trialrun._flags.flag import Flag, Given
from trialrun._run.channel import RunServer, RunSpec
from trialrun._run.outcome import Outcome

if TYPE_CHECKING:
    from trialrun._exec.job import Job
    from trialrun._exec.supervision.failed_parts import Failure
    from trialrun._exec.workdir.mounts.overlay import Mounts


class JobSpec(NamedTuple):
    target: Target
    guard: GuardRules
    view: PrivateView | None = None  # none in the user's folder
    is_trial: bool = False
    probe: Given | None = None  # if set, it runs with these flags only as far as its parser

    @property
    def tree(self) -> str:
        """The root of the job's private folder; empty in the user's folder."""
        if self.view is None:
            return ""
        return self.view.tree


class ReaperSetup(NamedTuple):
    """What a reaper is sent before it starts its trial."""

    successor: str = ""  # once this file exists, another command has the trial
    mounts: Mounts | None = None
    rules: GuardRules | None = None  # if the kernel is to report each write
    shares_terminal: bool = False
    check: bool = False  # only test whether the mounts and the guard work
    scratch: str = ""  # the job's temporary folder, to delete if the supervisor dies


class JobServer(RunServer):
    """Adds the calls that are available to the job's main process."""

    def job_spec(self) -> JobSpec | None:
        return None

    def add_secrets(self, values: list[str]) -> None: ...

    def add_flags(self, flags: list[Flag], final: bool) -> None: ...

    def forbid_opening(self, path: str, pid: int, refusal: str) -> bool:
        """Refuse the run if the file is opened while that process lives. `False` if it cannot."""
        return False

    def path_computed(self, path: str) -> None:
        """The project's code has made an absolute path, which native code may read or write."""

    def warn(self, topic: str, message: str) -> bool:
        return False

    def part_news(self, news: str | Failure) -> None:
        """The key of a program, a process or a thread that begins, or its failure."""

    def end(self, outcome: Outcome) -> None: ...


def run_spec_of(job: Job, folder: str, target: Target) -> RunSpec:
    return RunSpec(
        folder,
        job.attempt.number,
        dict(job.given()),
        job.attempt.log.secrets.known,
        job.client.objective,
        job.client.searched,
        isinstance(target, FunctionTarget),
        job.attempt.log.earlier,
        is_command(target),
        job.client.followed,
    )
