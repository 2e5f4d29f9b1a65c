"""Recording the metrics that are seen from outside a script's code: printed, or in event files."""

import math
import re
import time
from collections.abc import Callable, Mapping
from functools import partial

from trialrun._capture.printed.folds import Fold
from trialrun._capture.printed.reader import PrintedMetrics, Reading
from trialrun._capture.printed.words import is_result
from trialrun._exec.job import Job
from trialrun._run.protocol import Report
from trialrun._store.restarts import Restarts


class ObservedMetrics:
    def __init__(
        self, job: Job, patterns: Mapping[str, re.Pattern[str]], report: Callable[[Report], None]
    ) -> None:
        """`report` is given each value of a metric that the search follows."""
        self._attempt, self._client, self._report = job.attempt, job.client, report
        earlier = dict(job.attempt.log.earlier)
        self.printed = PrintedMetrics(
            self.record, patterns, job.client.followed, earlier, self._on_doubt
        )
        self.doubt: Callable[[str], None] = partial(job.client.warn_once, "restart")  # of a score
        self._restarts = Restarts()
        self._folds: set[Fold] = set()
        self._was_before_folds = False
        self.first_result = math.inf  # by the monotonic clock

    def record(self, reading: Reading) -> None:
        values, step, epoch, fold, source, line = reading
        if self._client.reports_itself:
            values = {name: values[name] for name in values if name not in self._client.followed}
        logged = self._attempt.log.metrics(values, step, epoch, fold, source)["m"]
        values = {name: values[name] for name in values if name in logged}  # less the media
        if (epoch is not None or (step or 0) > 1) and any(map(is_result, values)):
            self.first_result = min(self.first_result, time.monotonic())
        for name in filter(values.__contains__, self._client.followed):
            self._report(Report(name, values[name], step, epoch, fold, source, line))
        if self._client.objective is None and fold is None:
            for each in filter(is_result, values):
                if warning := self._restarts.warning(each, (step or 0) if epoch is None else epoch):
                    self._attempt.warn("restart", warning)

    def check(self, report: Report) -> None:
        """Warn if what the script prints casts doubt on the objective's curve."""
        name, fold = self._client.objective, self.printed.folds.fold
        if report.metric != name or self._client.reports_itself:
            return
        self.first_result = min(self.first_result, time.monotonic())
        if report.source != "printed" and report.fold is None:
            self._check_trailing_folds(name)
        is_unfolded = report.fold is None and report.source in ("log", "tensorboard")
        if is_unfolded and fold is not None and fold not in self._folds:
            self._folds.add(fold)
            if len(self._folds) == 2:
                self.doubt(
                    f"the script prints folds, but logs {name!r} with none, so a score is that of "
                    "the last alone. Log with fold=K: the score is then their mean.",
                )

    def _check_trailing_folds(self, name: str) -> None:
        folds = self.printed.folds
        if folds.is_late and self._was_before_folds:
            self.doubt(
                f"the script names each fold only after its training, so {name!r} has no folds, "
                "and a score is its last value. Print a line such as `Fold 2` before each "
                "training: the score is then their mean.",
            )
        self._was_before_folds |= not folds.is_late
        folds.has_trained = True

    def _on_doubt(self, name: str, choices: list[str]) -> None:
        self._attempt.log.set(namesakes={name: choices})
