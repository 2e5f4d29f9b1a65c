"""Stopping a search when a trial writes a file that it began from, or that another writes too."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from trialrun._store.files.made import UNKNOWN_FLAGS, Made, is_bookkeeping, pattern_of
from trialrun._store.files.written import stamp_at
from trialrun._study.leftovers.earlier_files import follows
from trialrun._study.leftovers.guarded_search import OWN_FOLDER, GuardedSearch

if TYPE_CHECKING:
    from trialrun._study.running_trial import RunningTrial


class WriteChecks:
    def __init__(self, search: GuardedSearch) -> None:
        self._search = search
        # For each file that no trial was seen to write: its stamp, and those that may have.
        self._unseen: dict[str, tuple[list[int] | None, set[RunningTrial]]] = {}
        self._writers: dict[str, RunningTrial] = {}  # the latest, of each file in the user's folder
        #: For files whose names differ in a number: the latest writer, and the flags behind them.
        self.series: dict[str, tuple[RunningTrial, set[str]]] = {}

    def check(self, trial: RunningTrial, made: Made) -> None:
        search = self._search
        path = made.path
        if trial.probing is not None and not trial.must_start_over:
            trial.probing.note_write(made)
        if made.was_seen and is_bookkeeping(path) and not search.is_private:
            self._check_handed_over(trial, made)
            return
        is_output = made.replaces and self._varies(made) and not search.earlier.is_exempt(path)
        if trial.must_start_over or not is_output:
            return
        if not made.was_seen:
            self._check_unseen_write(trial, path)
            return
        for read in list(trial.files_read):
            if not follows(path, read):
                continue
            if search.probes is not None and search.probes.may_replace(trial, read):
                continue
            written = "it anew" if path == read else os.path.relpath(path)
            search.refuse_reading(trial, read, f"and then writes {written}, as with a checkpoint")
        if search.is_private:
            return
        self.series[pattern_of(path)] = trial, set(made.flags)
        self._check_sole_writer(trial, path, is_read=False)

    def _check_handed_over(self, trial: RunningTrial, made: Made) -> None:
        """A trial in your folder tells of settings or results only if a part of it reads them."""
        if self._search.earlier.is_common(made.path) or not self._varies(made):
            return
        if UNKNOWN_FLAGS in made.flags:
            origin = self._search.earlier.origins.of(made.path)
            if origin is not None and UNKNOWN_FLAGS not in origin.made.flags:
                return  # a run's own process has written it, and no program that it started
        self._check_sole_writer(trial, made.path, is_read=True)

    def _check_sole_writer(self, trial: RunningTrial, path: str, is_read: bool) -> None:
        """If the file `is_read` by its writers, the first may have read the second's."""
        other = self._writers.get(path, trial)
        if other is not trial and (self._search.is_parallel or not other.attempt.ended):
            unranked = [trial, other] if is_read else [trial]
            self._search.refuse(
                unranked,
                f"trials {other.number} and {trial.number} both write {os.path.relpath(path)}, and "
                "trials run side by side, so one could load or record another's. "
                f"{OWN_FOLDER} Or run one trial at a time.",
            )
        self._writers[path] = trial

    def _check_unseen_write(self, trial: RunningTrial, path: str) -> None:
        """The file changed while the trial ran, so one of the running trials has written it."""
        search = self._search
        stamp = stamp_at(path)
        running = {trial, *search.coordinator.running}
        earlier_stamp, writers = self._unseen.get(path, (None, running))
        if stamp == earlier_stamp or not search.is_parallel:
            return
        self._unseen[path] = stamp, writers & running
        if not writers & running:
            search.refuse(
                [trial],
                f"several trials write {os.path.relpath(path)}, and trials run side by side, so "
                f"one could load or record another's. {OWN_FOLDER} Or run one trial at a time.",
                (each.attempt.dir for each in writers),
            )

    def _varies(self, made: Made) -> bool:
        return bool(made.flags.keys() & {*self._search.searched(), UNKNOWN_FLAGS})
