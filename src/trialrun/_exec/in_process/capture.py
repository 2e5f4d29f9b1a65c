"""The console, printed metrics and files of a run in the caller's own process."""

import os
import re
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from trialrun._capture.console_writer import ConsoleLog
from trialrun._capture.files.files import FileRules, copy_written, file_system_now
from trialrun._capture.files.reads import ReadWatcher
from trialrun._capture.files.writes import absolute_path
from trialrun._capture.printed.bars import PrintedLines
from trialrun._capture.system.monitor import SystemMonitor
from trialrun._errors import Pruned
from trialrun._exec.job import Job
from trialrun._exec.kept_files import changed_outside, outputs_among
from trialrun._exec.supervision.failed_parts import FailedParts
from trialrun._exec.supervision.observed import ObservedMetrics
from trialrun._log import logger
from trialrun._run.protocol import Report
from trialrun._run.state import RunState
from trialrun._store.marks import Fold

Patterns = Mapping[str, re.Pattern[str]]

# After a trial this long, a look through the folder for what native code wrote costs little.
SEARCHED_AFTER_NS = 10**9
_FIRST_TRIALS = 3  # of a study, are followed by a look however short they are

_with_unseen_writes: set[str | None] = set()  # the folders where a look has found something


class Capture:
    """Printed lines are read only in a trial: a caller of `tr.start` logs what it wants kept."""

    def __init__(self, run: RunState, job: Job, patterns: Patterns, files: FileRules) -> None:
        self.run, self.attempt = run, job.attempt
        self._files = files.for_a_trial()
        self._began = time.time_ns()
        self.was_alone = True  # no other run has been open in this process meanwhile
        self._folder = absolute_path(".")
        is_early = job.client.objective is not None and job.client.number <= _FIRST_TRIALS
        self._must_look = is_early or self._folder in _with_unseen_writes
        if self._must_look:
            self._began = file_system_now(job.attempt.dir)
        self._console = ConsoleLog(job.attempt)
        self._reads = ReadWatcher(run)
        self._lines = PrintedLines(job.client.followed)
        self._reports: list[Report] = []  # printed, and not yet passed to the search
        self._thread = threading.get_ident()
        self._lock = threading.RLock()
        self._monitor = SystemMonitor(job.attempt, os.getpid)
        self.parts = FailedParts(None, is_command=False)
        self._job, self._patterns = job, patterns
        self._observed: ObservedMetrics | None = None  # until a trial prints
        self._early: Report | None = None  # the objective's last report before then
        run.printed_fold = self._printed_fold
        run.on_report = self._check

    def write(self, text: str) -> None:
        """Raises `Pruned` as `log` does."""
        data = text.encode(errors="backslashreplace")
        self._console.write(data)
        if self.run.objective is not None and self.run.pid == os.getpid():
            self.run.before_report(text)
            with self._lock, self.attempt.log.guard("printed metrics", "printed"):
                if self._observed is None:
                    self._observed = self._observe()
                self._observed.printed.feed(self._lines.feed(data))
            if threading.get_ident() == self._thread and self._send_reports():
                raise Pruned(self.run.pruned)

    def close(self) -> None:
        self._monitor.close()
        with logger.guard("the files that it read", self.attempt.log):
            self._reads.close()
        if self.run.objective is not None and self._files.enabled:
            with logger.guard("files", self.attempt.log):
                self._keep_files()
        if self._observed:
            with self.attempt.log.guard("printed metrics", "printed"):
                self._observed.printed.feed(self._lines.close())
                self._observed.printed.close()
                pruned = self.run.pruned
                self._send_reports()
                self.run.pruned = pruned  # it has ended by itself, so a stop comes too late
        self._console.close()

    def _keep_files(self) -> None:
        if self._folder is None or self.attempt.log.is_superseded():
            return
        folder = Path(self._folder)
        made = self._reads.writes.files
        written = []
        if made:
            written = outputs_among(made.values(), folder)
        is_long = time.time_ns() - self._began > SEARCHED_AFTER_NS
        if self.was_alone and (is_long or self._must_look):
            changed = changed_outside(self._job, folder, self._began)
            unseen = [path for path in changed if path not in made]
            if copy_written(self.attempt, folder, written, self._files, self._began, unseen, made):
                _with_unseen_writes.add(self._folder)
                self._reads.writes.note_programs_files(folder)
        elif written:
            copy_written(self.attempt, folder, written, self._files)

    def _observe(self) -> ObservedMetrics:
        observed = ObservedMetrics(self._job, self._patterns, self._reports.append)
        if self._early:
            observed.check(self._early)
        return observed

    def _printed_fold(self) -> Fold:
        if self._observed is None:
            return None
        return self._observed.printed.folds.named

    def _check(self, report: Report) -> None:
        self.parts.note_result()
        if self._observed:
            self._observed.check(report)
        elif report.metric == self.run.objective:
            self._early = report

    def _send_reports(self) -> bool:
        """Returns whether the search has pruned the trial at one of them."""
        while self._observed and self._reports and self.run.pruned is None:
            self.parts.note_result()
            report = self._reports.pop(0)
            self._observed.check(report)
            self.run.pruned = self.run.client.report(report).reason_to_stop
            if self.run.pruned is not None:
                return True
        return False
