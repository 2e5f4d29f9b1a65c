"""A run in progress, as trialrun's own code sees it. Users get its `Run`."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trialrun._errors import Pruned
from trialrun._flags.flag import Flag, Given, canonical
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome, outcome_of
from trialrun._run.protocol import Report, TrialClient
from trialrun._run.resolver import Resolver
from trialrun._run.run import Run
from trialrun._store.marks import TRAINING, Mark
from trialrun._store.masking.secrets import stands_for_secret
from trialrun._store.write.events import TAKEN_OVER, EventLog

# Called with the run's exception and score when it ends. Returning True suppresses the exception.
OnEnd = Callable[[BaseException | None, Any], bool]


class RunState:
    def __init__(
        self,
        log: EventLog,
        given: Callable[[], Given],
        client: TrialClient,
        end: OnEnd = lambda error, score: False,
    ) -> None:
        self.log = log
        self.client = client
        self.end = end
        self.dir = Path(log.folder)
        self.pid = os.getpid()
        self.objective = client.objective
        self.followed = client.followed
        self.resolver = Resolver(given, client, log.set)
        self.pruned: str | None = None  # the reason
        self.joinable = False  # it was launched for a script, whose first `tr.start` joins it
        self.is_inherited = False  # from a command, so nothing has patched its libraries
        self.score: Any = None  # given to `finish` in a run that ends only with its process
        self.position: tuple[int, int] | None = None  # the steps and epochs of its trainings
        self.is_training = False  # in a library's loop, which ends by itself once it is pruned
        self.kept: set[str] = set()  # the metrics that have a restored model's value
        self.trained: Callable[[], Any] | None = None  # gives the last training's model, if known
        self.candidates: list[None] = []  # one for each that a search of the script's is fitting
        self.fold_marks = 0  # how many of this process's marks may have begun a fold
        self.networks = 0  # how many `tr.learn` has saved
        self.cut_off: str | None = None  # the signal that a framework stopped its training for
        self.printed_fold: Callable[[], float | str | None] = client.printed_fold
        self.on_report: Callable[[Report], None] = lambda report: None
        # Given a text that is about to be printed, or values that are about to be logged.
        self.before_report: Callable[[Any], None] = lambda report: None
        self.before_end: list[Callable[[], None]] = []  # these record what they have held back
        self.run = Run(self)

    def outcome(self, error: BaseException | None, returned: Any) -> Outcome:
        """A training that was stopped is not completed, even if the script caught that."""
        outcome = outcome_of(error, returned)
        if outcome.ending is Ending.COMPLETED:
            self.log.settle_blanks()
        if self.pruned is not None and outcome.ending is not Ending.INTERRUPTED:
            return outcome_of(Pruned(self.pruned))
        if self.cut_off is not None and outcome.ending is Ending.COMPLETED:
            return Outcome(Ending.INTERRUPTED, reason=self.cut_off, exception=error)
        return outcome

    def wind_up(self) -> None:
        while self.before_end:
            with logger.guard("the last metrics", self.log):
                self.before_end.pop()()

    def own_dir(self) -> Path:
        """The run's folder, for writing. Raises `Pruned` if a later attempt has taken over."""
        if self.log.is_superseded():
            raise Pruned(TAKEN_OVER)
        return self.dir

    def declare_given(self, ending: bool) -> None:
        for name in self.client.given_names(ending):
            if canonical(name) not in self.resolver.declared:
                self.resolver.declare(Flag(name, origin="given"))
        for name, each in self.resolver.given.items():
            if not ending and each.role == "fixed" and stands_for_secret(name, each.value):
                self.resolver.declared.get(name, Flag(name)).accept(each)  # refuses the mask

    def mute(self) -> None:
        """Stop recording and reporting in a process that duplicates another. It keeps its flags."""
        self.log.mute()
        self.objective = None
        self.followed = ()

    def mark(self, mark: Mark) -> None:
        """A mark with no time gets one after that of the lines that were printed before it."""
        if mark.kind != TRAINING:
            self.fold_marks += 1
        if self.client.reports_itself:
            return
        self.client.printed_fold()
        if not mark.time:
            mark = mark._replace(time=time.time())
        self.log.mark(mark)
        if self.followed and self.pid == os.getpid():
            self.client.mark(mark)

    def report(self, event: dict[str, Any]) -> None:
        """Tell the search of the metrics that it follows in an event. It may raise `Pruned`."""
        if self.pid != os.getpid():  # a forked child records, but only its parent reports
            return
        get = event.get
        values = event["m"]
        for name in self.followed:
            if name not in values:
                continue
            if self.pruned is None:
                place = get("step"), get("epoch"), get("fold"), get("via", "log")
                report = Report(name, float(values[name]), *place, time=get("t", 0))
                self.on_report(report)
                self.pruned = self.client.report(report).reason_to_stop
            if self.pruned is not None:
                raise Pruned(self.pruned)
