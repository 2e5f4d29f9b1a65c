"""A trial in progress, as its search sees it: it answers each request of the trial's code.

`TrialFlags` chooses the values of its flags, and `TrialProgress` decides whether it goes on.
"""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from trialrun._flags.flag import Flag, canonical
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import (
    Action,
    Decision,
    Effect,
    FileRead,
    FlagChange,
    Report,
    TrialClient,
)
from trialrun._store.files.made import Made, Origin
from trialrun._store.marks import Mark
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.events import TAKEN_OVER
from trialrun._study.leftovers.probing import Place, Probing
from trialrun._study.scores.results import TrialResult
from trialrun._study.space.fingerprints import is_masked
from trialrun._study.trials.trial_entry import TrialEntry
from trialrun._study.trials.trial_flags import TrialFlags
from trialrun._study.trials.trial_progress import TrialProgress

if TYPE_CHECKING:
    from trialrun._study.coordinator import Coordinator


class RunningTrial(TrialClient):
    """It holds the study's lock while it answers a request that concerns other trials."""

    def __init__(self, coordinator: Coordinator, entry: TrialEntry, attempt: Attempt) -> None:
        self._coordinator = coordinator
        self.entry = entry
        self.attempt = attempt
        self.number = entry.number
        self.objective = coordinator.config.objective.name
        self.followed = coordinator.config.followed
        self.started = time.monotonic()
        self.flags = TrialFlags(coordinator, entry, attempt)
        self.progress = TrialProgress(coordinator, entry, attempt)
        self.refusal: str | None = None  # why the files that it uses rule it out
        self.files_read: dict[str, Origin | None] = {}  # those that it must not write anew
        self.probing: Probing | None = None  # in a private folder, if it can start over

    # Its flags

    @property
    def searched(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.flags.searched()

    def given_names(self, ending: bool) -> list[str]:
        if ending:
            return self.flags.find_unread()
        self._coordinator.read_by_name = True
        return list(dict.fromkeys((*self.searched, *self._coordinator.config.given)))

    def varied_flags(self) -> dict[str, Any]:
        return self.flags.varied()

    def flags_at_ends(self) -> list[str]:
        return self.flags.at_ends()

    def pin(self, name: str, value: Any) -> None:
        """Choose the value of a flag that the trial is about to declare."""
        self.flags.pin(name, value)

    def suggest_value(self, flag: Flag) -> Any:
        with self._coordinator.lock:
            return self.flags.choose(flag)

    def flag_changed(self, change: FlagChange) -> None:
        domains = self._coordinator.space.domains
        with self._coordinator.lock:
            # A supervisor masks the values that it passes on, and all masks look alike.
            has_masks = is_masked([change.given, change.value])
            can_judge = change.effect is Effect.NONE or not has_masks
            if canonical(change.name) in domains and can_judge:
                self._coordinator.overridden.judge(change, domains, self.entry.point)
            else:
                super().flag_changed(change)

    def flag_suspected(self, name: str, where: str) -> None:
        with self._coordinator.lock:
            self._coordinator.ineffective.suspect(canonical(name), where)

    # Its reports

    def report(self, report: Report) -> Decision:
        if self.attempt.log.was_superseded:
            return Decision(Action.STOP, TAKEN_OVER)
        if self.refusal is not None:
            return Decision(Action.STOP, self.refusal)
        with self._coordinator.lock:
            may_start_over = self.probing is not None and self.probing.is_in_doubt
            return self.progress.report(report, may_prune=not may_start_over)

    def mark(self, mark: Mark) -> None:
        with self._coordinator.lock:
            self.progress.mark(mark)

    def forget_reports(self) -> None:
        with self._coordinator.lock:
            self.progress.forget()

    # Its files

    @property
    def must_start_over(self) -> bool:  # type: ignore[override]
        return self.probing is not None and self.probing.must_start_over

    def hidden_paths(self) -> tuple[list[str], bool]:
        with self._coordinator.lock:
            probes = self._coordinator.leftovers.probes
            paths = probes.hidden_from(self) if probes else []
            is_tentative = self.probing is not None and self.probing.is_tentative
            return paths, is_tentative

    def review_files(self, outcome: Outcome, place: Place) -> None:
        with self._coordinator.lock:
            self._coordinator.leftovers.review(self, outcome, place)

    def file_read(self, read: FileRead) -> None:
        with self._coordinator.lock:
            self._coordinator.leftovers.check_read(self, read)

    def file_made(self, made: Made) -> None:
        with self._coordinator.lock:
            self._coordinator.leftovers.check_write(self, made)

    # Its search

    def warn_once(self, topic: str, message: str) -> None:
        logger.warning(message, topic=topic, scope=self._coordinator)

    def tolerate_failures(self) -> None:
        """The caller counts failed trials itself."""
        self._coordinator.stopper.tolerate_failures()

    def abort(self, error: Exception) -> None:
        self._coordinator.abort(error)

    # Its end

    def vetted(self, outcome: Outcome) -> Outcome:
        """A trial that started from another run's file has no score, however it ended."""
        if self.refusal is not None:
            return outcome._replace(ending=Ending.REFUSED, error=self.refusal, reason=None)
        if outcome.ending is Ending.FAILED:
            error = self._coordinator.leftovers.earlier.with_hint(outcome.error)
            return outcome._replace(error=error)
        return outcome

    def close(self, result: TrialResult) -> None:
        """The attempt has ended with this result."""
        self.progress.close()
        self._coordinator.ineffective.compare(self.entry, result)
        self.flags.note_unchanged(result)
