"""Recording one job that runs in a process of its own."""

import math
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from trialrun._capture.console_writer import ConsoleLog
from trialrun._capture.files.files import file_system_now
from trialrun._capture.files.reads import Sample
from trialrun._capture.printed.bars import PrintedLines
from trialrun._capture.system.monitor import SystemMonitor
from trialrun._capture.tensorboard.event_files import EventFiles, Folders
from trialrun._errors import FlagError, Rejected
from trialrun._exec.config import ExecConfig
from trialrun._exec.job import Job
from trialrun._exec.job_spec import JobServer, JobSpec, run_spec_of
from trialrun._exec.signals import first_stop
from trialrun._exec.supervision.event_loop import run_until_exit
from trialrun._exec.supervision.failed_parts import FailedParts, Failure
from trialrun._exec.supervision.forbidden_files import ForbiddenFiles
from trialrun._exec.supervision.job_ending import Intervention, JobEnding, interrupted_by
from trialrun._exec.supervision.job_process import JobProcess
from trialrun._exec.supervision.observed import ObservedMetrics
from trialrun._exec.supervision.pending_changes import PendingChanges
from trialrun._exec.supervision.rescue import Rescuer
from trialrun._exec.supervision.streams import OutputStream
from trialrun._exec.targets.target import is_command, is_notebook
from trialrun._flags.flag import Flag
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.channel import RunSpec
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import CONTINUE, Decision, FileRead, FlagChange, Report
from trialrun._store.files.made import Made
from trialrun._store.marks import Mark
from trialrun._store.write.events import TAKEN_OVER

if TYPE_CHECKING:
    from trialrun._exec.workdir.outside.files import OutsideFiles

GRACE_SECONDS = 30.0  # to save and stop, once asked to
HURRIED_SECONDS = 3.0  # the same, past a time limit


class Supervisor(JobServer):
    def __init__(
        self,
        process: JobProcess,
        job: Job,
        spec: JobSpec,
        config: ExecConfig,
        outside: "OutsideFiles | None" = None,
    ) -> None:
        self._outside = outside
        self.process = process
        self.job = job
        self.spec = spec
        self.config = config
        self.attempt = job.attempt
        self.client = job.client
        self.console = ConsoleLog(job.attempt)
        self._rescuer = Rescuer(process, job, config.patterns, self.console)
        self.observed = ObservedMetrics(job, config.patterns, self._on_observed)
        self.printed = self.observed.printed
        self.lines = {stream: PrintedLines(job.client.followed) for stream in process.streams}
        self._ending = JobEnding(process.trial)
        self._decision = CONTINUE  # the search's last
        self.kill_at = self.time_out_at = math.inf
        self._grace = GRACE_SECONDS if process.trial else math.inf  # a single run is never hurried
        self.signals = 0
        self._changes = PendingChanges()
        self._child_reads = Sample()
        self._forbidden = ForbiddenFiles()
        self._has_begun = False
        self._is_command = is_command(spec.target)
        self._was_stopped = False
        self._parts = FailedParts(getattr(spec.target, "path", None), self._is_command)

    def run(self, folders: Folders) -> Outcome:
        attempt = self.attempt
        guard = attempt.log.guard
        if self.job.snapshot is not None:
            self.job.snapshot.record(attempt)
        self.since = file_system_now(folders.clock)
        self._writers = folders.writers
        self.events = EventFiles(folders, self.since, self.observed.record, attempt, self.observed)
        monitor = SystemMonitor(attempt, lambda: self.process.pid)
        monitor.count_oom_kills()
        try:
            attempt.on_stop = lambda: None  # the next tick acts on it
            with self._rescuer:
                code = run_until_exit(self.process, self, self._on_output, self._tick)
            attempt.on_stop = None
            with guard("printed metrics", "printed"):
                for lines in self.lines.values():
                    self.printed.feed(lines.close())
                self.printed.close()
                if code == 0:
                    attempt.log.settle_blanks()
        finally:
            self.console.close()
            monitor.close()
        with guard("TensorBoard events", "tensorboard"):
            self.events.poll(self.process.pid, last=True)
        with logger.guard("the logs' sizes", attempt.log):
            attempt.note_sizes()
        self._judge_changes()
        self._judge_outside(has_ended=True)
        outcome = self._ending.outcome(code)
        if attempt.log.is_superseded():
            outcome = Outcome(Ending.INTERRUPTED, reason=TAKEN_OVER)
        outcome = self._with_memory(outcome, monitor)._replace(exit_code=code)
        if is_notebook(self.spec.target) or self.client.objective is not None:
            outcome = self._parts.vetted(outcome)
        if self._was_stopped:
            return outcome.unless_stopped(attempt)
        return outcome

    def interrupt(self, number: int) -> None:
        if number == signal.SIGUSR1:  # the script decides what to do about it
            self._pass_on(number)
            return
        self.signals += 1
        if not self._ending.is_reported:
            self._ending.intervene(Intervention.HALT, interrupted_by(number))
        if self.process.shares_terminal and number == signal.SIGINT:
            # The terminal has already sent SIGINT to the script, and a debugger may continue.
            if self.signals == 2:
                self.process.send(signal.SIGINT)
            elif self.signals > 2:
                self.process.send(signal.SIGKILL)
        elif self.signals > 1 and number == signal.SIGINT:
            self.process.send(signal.SIGKILL)
        else:
            self._stop(number, self._grace)

    def _pass_on(self, number: int) -> None:
        """Signal the script or its ranks alone, since a data loader's workers would die of it."""
        self._ending.intervene(Intervention.WARN, interrupted_by(number))
        self.process.poll()
        if not self.spec.target.ranks:
            self.process.send(number, group=False)
            return
        import psutil

        with suppress(psutil.Error):
            for rank in psutil.Process(self.process.pid).children():
                rank.send_signal(number)

    def _stop(self, number: int, grace: float, group: bool = True) -> None:
        self.process.send(number, group)
        self.kill_at = min(self.kill_at, time.monotonic() + grace)

    def _kill(self) -> None:
        self.process.poll()  # by which its process id becomes known
        self.process.send(signal.SIGKILL)

    def _refuse(self, problem: str) -> None:
        """The job is killed in a moment, even if the script catches the error or the signal."""
        self._ending.intervene(Intervention.HALT, Outcome(Ending.REFUSED, problem))
        self.kill_at = min(self.kill_at, time.monotonic() + HURRIED_SECONDS)

    def job_spec(self) -> JobSpec:
        if self._ending.is_halted and not self._has_begun:
            self._kill()
        self._has_begun = True  # its children ask too
        deadline = time.monotonic() + (self.config.timeout or math.inf)
        self.time_out_at = min(self.time_out_at, deadline)
        return self.spec._replace(is_trial=self.process.trial)

    def run_spec(self) -> RunSpec:
        # A private folder may have replaced a link on the way to the run, so it gets the real path.
        folder = str(self.attempt.dir)
        if self.spec.view is not None:
            folder = self.spec.guard.run
        return run_spec_of(self.job, folder, self.spec.target)

    def given_names(self, ending: bool) -> list[str]:
        return self.client.given_names(ending)

    def suggest_value(self, flag: Flag) -> Any:
        try:
            return self.client.suggest_value(flag)
        except Rejected:
            self._ending.intervene(Intervention.HALT, Outcome(Ending.REJECTED))
            raise
        finally:
            self._rescuer.update()  # the value may be a secret

    def report(self, report: Report) -> Decision:
        if self._is_pruned_by(report, Intervention.PRUNE_IN_CALL):
            self.kill_at = time.monotonic() + 10 * GRACE_SECONDS
            if self._is_command:  # or a shell script would go on to its next line
                self._stop(signal.SIGTERM, GRACE_SECONDS)
        return self._decision

    def flag_changed(self, change: FlagChange) -> None:
        hide = self.attempt.log.secrets.hide_fields
        change = change._replace(given=hide(change.given, change.name))
        change = change._replace(value=hide(change.value, change.name))
        self._changes.add(change)
        self._judge_changes(only_due=True)

    def flag_suspected(self, name: str, where: str) -> None:
        self.client.flag_suspected(name, where)

    def _judge_changes(self, only_due: bool = False) -> None:
        try:
            for change in self._changes.take(only_due):
                self.client.flag_changed(change)
        except FlagError as error:
            self._refuse(str(error))
            self.process.send(signal.SIGTERM)

    def forbid_opening(self, path: str, pid: int, refusal: str) -> bool:
        return self._forbidden.add(path, pid, refusal)

    def _judge_outside(self, has_ended: bool = False) -> None:
        refusal = self._forbidden.refusal(has_ended)
        if refusal:
            self._refuse(refusal)
            self.process.send(signal.SIGTERM)
        if self._outside is None or self._ending.is_halted:
            return
        try:
            self._outside.check_writes(self.process.pid)
            if has_ended:
                self._outside.finish()
        except FlagError as error:
            self._refuse(str(error))

    def private_path(self, name: str, text: str) -> tuple[str, str]:
        if self._outside is None:
            return text, text
        try:
            return self._outside.private_path(name, text)
        except FlagError as error:
            self._refuse(str(error))
            self._kill()  # it must not go on with the user's own path
            raise

    def path_computed(self, path: str) -> None:
        if self._outside is not None:
            self._outside.note_computed(path)

    def has_trained(self, until: float) -> bool:
        return self.observed.first_result < until

    def file_read(self, read: FileRead) -> None:
        if not read.is_opened and (self._was_stopped or self.signals):
            return  # it is saving, and must not be made to start over
        if read.is_unlogged and self._child_reads.admits(read.path):
            self.attempt.log.set(read={read.path: read.stamp})
        if self._outside is not None and (read.is_opened or read.remade_from):
            self._unless_refused(self._outside.check_read, read)
        self._unless_refused(self.client.file_read, read)

    def file_made(self, made: Made) -> None:
        if self._outside is not None:
            self._outside.note_made(made)
        self._unless_refused(self.client.file_made, made)

    def files_sought(self, paths: dict[str, str]) -> None:
        for path, kind in paths.items():
            if self._child_reads.admits(f"{path}/{kind}"):
                self.attempt.log.set(sought={path: kind})

    def _unless_refused(self, check: Callable[[Any], None], use: FileRead | Made) -> None:
        try:
            check(use)
        except FlagError as error:
            self._refuse(str(error))
            raise
        if self.client.must_start_over:
            self._kill()

    def mark(self, mark: Mark) -> None:
        self.client.mark(mark)

    def printed_fold(self) -> float | str | None:
        return self.printed.folds.named

    def warn_once(self, topic: str, message: str) -> None:
        self.client.warn_once(topic, self.attempt.log.secrets.hide(message))

    def add_secrets(self, values: list[str]) -> None:
        self.attempt.log.secrets.add(*values)
        self._rescuer.update()

    def warn(self, topic: str, message: str) -> bool:
        logger.warning(message, topic=topic, scope=self.attempt.log)
        return True

    def part_news(self, news: str | Failure) -> None:
        with logger.guard("TensorBoard events", self.attempt.log):
            self.events.poll(self.process.pid)
        self._parts.hear(news)

    def end(self, outcome: Outcome) -> None:
        self.printed.ignore(outcome.error or "")
        self._ending.report(outcome)
        if self.spec.target.ranks and outcome.ending is not Ending.COMPLETED:
            self._stop(signal.SIGTERM, HURRIED_SECONDS)  # the other ranks wait for this one

    def _is_pruned_by(self, report: Report, intervention: Intervention) -> bool:
        """Pass a report on to the search, unless an earlier one has pruned the trial."""
        self._parts.note_result()
        if self._decision.reason_to_stop is not None:
            return False
        self.observed.check(report)
        self._decision = self.client.report(report)
        reason = self._decision.reason_to_stop
        if reason is None:
            return False
        self._ending.intervene(intervention, Outcome(Ending.PRUNED, reason=reason))
        return True

    def _on_output(self, stream: OutputStream, data: bytes) -> None:
        self.console.write(data)
        self._ending.note_output(data)
        with self.attempt.log.guard("printed metrics", "printed"):
            self.printed.feed(self.lines[stream].feed(data))
        self._rescuer.note_recorded()
        self._parts.read(data)

    def _on_observed(self, report: Report) -> None:
        """The script makes no call that could raise, so a signal stops it."""
        if self.process.code is None:
            is_pruned = self._is_pruned_by(report, Intervention.PRUNE_BY_SIGNAL)
            if is_pruned and not self._ending.is_reported:
                number = signal.SIGTERM if self._is_command else signal.SIGUSR2
                self._stop(number, GRACE_SECONDS, group=self._is_command)
        else:  # too late to prune
            self._parts.note_result()
            self.observed.check(report)
            self.client.report(report)

    def _tick(self) -> None:
        for stream in self.process.streams:
            stream.fit()
        self._rescuer.update()
        with self.attempt.log.guard("TensorBoard events", "tensorboard"):
            self.events.poll(self.process.pid)
        with logger.guard("files", self.attempt.log):
            self._writers.watch(self.process.pid)
        self._judge_changes(only_due=True)
        self._judge_outside()
        is_under_way = not self._ending.is_reported
        can_be_stopped = self.process.pid and not self._was_stopped and is_under_way
        if self.attempt.stop_request and can_be_stopped:
            self._was_stopped = True
            self._stop(first_stop(), self._grace)
        now = time.monotonic()
        if self.attempt.log.is_superseded():
            self.kill_at = now
        if now >= self.time_out_at and is_under_way and not self._ending.is_halted:
            error = f"timed out: it ran past the limit of {self.config.timeout:g} s"
            self._ending.intervene(Intervention.HALT, Outcome(Ending.FAILED, error))
            self._stop(signal.SIGTERM, HURRIED_SECONDS)
        if now >= self.kill_at:
            self.process.send(signal.SIGKILL)

    def _with_memory(self, outcome: Outcome, monitor: SystemMonitor) -> Outcome:
        """A run fails, and is not lost, if the kernel chose a child such as a data loader."""
        is_lost = outcome.ending is Ending.LOST
        if not (is_lost or (outcome.ending is Ending.FAILED and monitor.saw_oom_kill)):
            return outcome
        from trialrun._store.read.system import last_memory

        if not is_lost:
            reason = "just before, the kernel killed a process of this machine for lack of memory"
        elif monitor.saw_oom_kill:
            reason = "the kernel killed it for lack of memory"
        else:
            reason = outcome.reason or ""
        return outcome._replace(reason=reason + last_memory(self.attempt.dir, self.attempt.number))
