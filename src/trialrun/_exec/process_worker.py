"""The worker that gives each job a process of its own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._capture.files.files import FileRules, copy_files, record_earlier_files
from trialrun._capture.files.journal import Journal
from trialrun._capture.files.making import note_unseen
from trialrun._capture.files.writers import Writers
from trialrun._capture.flags.edits import FOLDER, keep_what_was_written
from trialrun._capture.tensorboard.event_files import Folders
from trialrun._exec.config import ExecConfig
from trialrun._exec.job import Job
from trialrun._exec.job_spec import JobSpec, ReaperSetup
from trialrun._exec.kept_files import keep_outside
from trialrun._exec.supervision.job_process import JobProcess, Starter
from trialrun._exec.supervision.supervisor import Supervisor
from trialrun._exec.targets.target import Target
from trialrun._exec.workdir import strays
from trialrun._exec.workdir.guard.write_guard import GuardRules
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._store import layout
from trialrun._store.files.made import is_bookkeeping
from trialrun._values.formatting import some

if TYPE_CHECKING:
    from trialrun._exec.workdir.isolation import Isolation
    from trialrun._exec.workdir.outside.files import OutsideFiles


class ProcessWorker:
    def __init__(
        self,
        target: Target,
        config: ExecConfig,
        isolation: Isolation | None = None,
        environment: Mapping[str, str] = {},
        starter: Starter | None = None,
    ) -> None:
        """With `isolation`, each job gets a private folder."""
        self._target = target
        self._config = config
        self.isolation = isolation
        self._environment = environment
        self._starter = starter
        self._supervisor: Supervisor | None = None
        self._early: int | None = None  # a signal that may have come before the supervisor existed

    def execute(self, job: Job) -> Outcome:
        with JobProcess(True, self._environment, self._starter) as process:
            return self.supervise(process, job)

    def supervise(self, process: JobProcess, job: Job) -> Outcome:
        if self.isolation is None:
            return self._in_place(process, job)
        return self._isolated(process, job, self.isolation)

    def interrupt(self, signal: int) -> None:
        self._early = signal
        supervisor = self._supervisor  # another thread may clear it
        if supervisor is not None:
            supervisor.interrupt(signal)

    def _in_place(self, process: JobProcess, job: Job) -> Outcome:
        attempt = job.attempt
        cwd = self._target.cwd
        files = self._config.files
        if process.trial:
            files = files.for_a_trial()
        with closing(Writers(attempt, cwd)) as writers:
            if attempt.number > 1 and files.enabled:
                with logger.guard("the earlier attempt's files", attempt.log):
                    record_earlier_files(attempt, cwd, files)
            process.begin(ReaperSetup(attempt.log.successor))
            named = [cwd / each for each in self._config.tensorboard]
            spec = JobSpec(self._target, _rules(job, writers, process))
            outcome, since = self._run(process, job, spec, Folders([], [cwd], named, cwd, writers))
            if outcome.ending is not Ending.REJECTED and not attempt.log.is_superseded():
                source = job.snapshot.paths() if job.snapshot else ()
                with logger.guard("files", attempt.log):
                    unclaimed = copy_files(attempt, cwd, since, files, writers, source)
                    note_unseen(attempt.dir, cwd)
                    if process.trial:
                        keep_outside(job, cwd, since, files, unclaimed)
                if process.trial:
                    _record_strays(job, strays.outside(writers.journal.read()))
        return outcome

    def _isolated(self, process: JobProcess, job: Job, isolation: Isolation) -> Outcome:
        attempt = job.attempt
        cwd = Path(isolation.project.cwd)
        workdir = isolation.open(job, process.folder)
        kept = FileRules()  # keep everything while a further attempt may need it
        ending = Ending.INTERRUPTED
        try:
            writers = Writers(attempt, cwd, Journal(f"{workdir.home}/journal"))
            ledger = isolation.ledger_for(workdir, attempt, process.trial)
            rules = _rules(job, writers, process)._replace(ledger=ledger)
            spec = isolation.begin(process, workdir, self._target, rules)
            named = [(cwd / each).resolve() for each in self._config.tensorboard]
            private = [Path(workdir.private(str(each))) for each in (cwd, *named)]
            folders = Folders(private, [], named, workdir.home, writers)
            outside = isolation.outside(workdir, job, rules)
            outside.on_output = folders.private.append
            outcome, _ = self._run(process, job, spec, folders, outside)
            job.client.review_files(outcome, workdir.private)
            if not job.client.must_start_over:
                ending = outcome.ending
            will_be_retried = outcome.ending is Ending.FAILED and job.retried
            if not outcome.ending.is_cut_off and not will_be_retried:
                kept = self._config.files
            entries = writers.journal.read()
        finally:
            void = isolation.close(workdir, job, ending, kept)
        if void:
            return Outcome(Ending.LOST, reason=void)
        _record_strays(job, strays.outside(entries))
        error = outcome.error
        if error:
            error = error.replace(workdir.tree, "")
        refused = strays.refused(entries, error or "")
        if refused:
            problem = isolation.refusal(refused)
            if outcome.ending is Ending.FAILED:
                error = f"{error}\n{problem}"
            elif outcome.ending.has_trained and not all(map(_can_do_without, refused)):
                # It may have gone on with the user's file in place of its own, or lost its model.
                return Outcome(Ending.FAILED, problem, exit_code=outcome.exit_code)
            else:
                logger.warning(
                    f"run {attempt.dir.name} went on, but {problem}",
                    topic=some(refused),
                    scope=isolation,
                )
        return outcome._replace(error=error)

    def _run(
        self,
        process: JobProcess,
        job: Job,
        spec: JobSpec,
        folders: Folders,
        outside: OutsideFiles | None = None,
    ) -> tuple[Outcome, int]:
        """Return the job's outcome, and its start time by the file system's clock."""
        folders.private.append(job.attempt.dir / layout.FILES)
        supervisor = self._supervisor = Supervisor(process, job, spec, self._config, outside)
        try:
            if self._early is not None:
                supervisor.interrupt(self._early)
            return supervisor.run(folders), supervisor.since
        finally:
            self._supervisor = None
            with logger.guard("files", job.attempt.log):
                keep_what_was_written(f"{process.folder}/{FOLDER}", job.attempt)


def _record_strays(job: Job, paths: list[str]) -> None:
    if paths:
        job.attempt.log.set(wrote_outside=paths)


def _can_do_without(path: str) -> bool:
    """Whether a refused write is harmless. The trial could mistake a user's file for its own."""
    return is_bookkeeping(path) and (path.endswith(".log") or not os.path.isfile(path))


def _rules(job: Job, writers: Writers, process: JobProcess) -> GuardRules:
    """Guard rules that only log the job's writes. `Isolation` adds a private folder's zones."""
    attempt = job.attempt
    run = str(attempt.dir.resolve())
    return GuardRules(run, writers.journal.path, attempt.log.successor, scratch=process.folder)
