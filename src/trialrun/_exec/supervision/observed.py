"""Recording the metrics that are seen from outside a script's code: printed, or in event files."""

import math
import re
import time
from collections.abc import Callable, Mapping

from trialrun._capture.printed.reader import PrintedMetrics, Reading
from trialrun._capture.printed.words import is_result
from trialrun._capture.tensorboard.event_reader import SeriesListener
from trialrun._exec.job import Job
from trialrun._run.protocol import Report
from trialrun._store.marks import Mark


class ObservedMetrics(SeriesListener):
    def __init__(
        self, job: Job, patterns: Mapping[str, re.Pattern[str]], report: Callable[[Report], None]
    ) -> None:
        """`report` is given each value of a metric that the search follows."""
        self._attempt = job.attempt
        self._client = job.client
        self._report = report
        self.followed = job.client.followed
        earlier = dict(job.attempt.log.earlier)
        self.printed = PrintedMetrics(
            self.record, patterns, job.client.followed, earlier, self._on_doubt, self.mark
        )
        self._planned: int | None = None  # folds
        self.first_result = math.inf  # by the monotonic clock

    def record(self, reading: Reading) -> None:
        values, step, epoch, fold, source, line, when = reading
        if self._client.reports_itself:
            values = {name: values[name] for name in values if name not in self._client.followed}
        event = self._attempt.log.metrics(values, step, epoch, fold, source, when)
        logged = event["m"]
        values = {name: values[name] for name in values if name in logged}  # less the media
        if (epoch is not None or (step or 0) > 1) and any(map(is_result, values)):
            self.first_result = min(self.first_result, time.monotonic())
        for name in filter(values.__contains__, self._client.followed):
            self._report(Report(name, values[name], step, epoch, fold, source, line, event["t"]))

    def mark(self, mark: Mark, planned: int | None = None) -> None:
        """`planned` is the number of folds, if the script has announced it."""
        if self._client.reports_itself:
            return
        self._attempt.log.mark(mark)
        if self._client.followed:
            self._client.mark(mark)
        if planned is not None and planned != self._planned:
            self._planned = planned
            self._attempt.log.set(folds_planned=planned)

    def note_rivals(self, name: str, choices: list[str]) -> None:
        if name in self.followed:
            self._attempt.log.set(event_namesakes={name: choices})

    def check(self, report: Report) -> None:
        """Take note of a report from any source."""
        if report.metric == self._client.objective and not self._client.reports_itself:
            self.first_result = min(self.first_result, time.monotonic())

    def _on_doubt(self, name: str, choices: list[str]) -> None:
        self._attempt.log.set(namesakes={name: choices})
