"""Choosing which of the user's files a search's trials try to do without."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING

from trialrun._exec.workdir.links import is_within
from trialrun._exec.workdir.outputs import evidence
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import FileRead
from trialrun._store.files.made import Origin, is_bookkeeping, is_checkpoint
from trialrun._store.write.rewinding import can_rewind
from trialrun._study.leftovers.earlier_files import EarlierFiles
from trialrun._study.leftovers.probing import Place, Probing
from trialrun._study.leftovers.suspects import Finding, Suspect, Suspects

if TYPE_CHECKING:
    from trialrun._study.running_trial import RunningTrial


class Probes:
    def __init__(
        self,
        earlier: EarlierFiles,
        suspects: Suspects,
        searched: Callable[[], set[str]],
        given: Collection[str],
    ) -> None:
        self._earlier, self._suspects = earlier, suspects
        self._searched, self._given = searched, given
        self._reads: dict[str, FileRead] = {}  # of the files that could be hidden
        self._reported: set[Suspect] = set()

    def hidden_from(self, trial: RunningTrial) -> list[str]:
        """As a trial starts, or starts over: what it lacks besides what the records tell of."""
        if trial.probing is None:
            if not can_rewind(trial.attempt):
                return _relative(path for each in self._remade() for path in each.paths)
            is_vouched = partial(_is_vouched, trial)
            trial.probing = Probing(trial.attempt.dir, self._searched, self._given, is_vouched)
        trial.files_read.clear()
        while True:
            paths = trial.probing.begin(self._remade())
            for read in self._suspects.tested_by_a_shell:
                is_hidden = any(is_within(read.path, each) for each in paths)
                if not (is_hidden or trial.must_start_over or self._earlier.is_common(read.path)):
                    self.settles(trial, read)
            if not trial.must_start_over:
                return _relative(paths)

    def review(self, trial: RunningTrial, outcome: Outcome, place: Place) -> list[Suspect]:
        """A start has ended. Returns what has newly turned out to come of the flags."""
        if trial.probing is None or trial.must_start_over:
            return []
        trial.probing.review(outcome, place, trial.varied_flags())
        new = [each for each in self._remade() if each not in self._reported]
        self._reported.update(new)
        return new

    def settles(self, trial: RunningTrial, read: FileRead) -> bool:
        """Whether probing decides if the trial may use the file. It may have to start over."""
        earlier, suspects = self._earlier, self._suspects
        probing = trial.probing
        path = read.path
        if probing is None or not suspects.can_hide(read) or not earlier.is_the_users(read):
            return False
        origin = earlier.origins.of(path)
        if earlier.is_named(path, origin) and not read.remade_from:
            return False
        self._reads[path] = read
        if read.is_input and not suspects.holding(path):
            return False
        for suspect in suspects.all:
            if path in suspect.made_with and suspect.finding is Finding.CONSTANT:
                suspect.finding = Finding.REMADE  # its absence has the script make this one
                probing.meet(suspect)
        if self._searched().intersection(read.made_from):
            read = read._replace(was_asked=True)
        self._suspect(read, origin)
        known = suspects.holding(path)
        for suspect in known:
            probing.meet(suspect)
        return any(_is_the_scripts(probing, each) for each in known)

    def has_tried(self, path: str) -> bool:
        """Whether a trial has shown what the script does without the file."""
        return any(each.finding is not Finding.REACHABLE for each in self._suspects.holding(path))

    def may_replace(self, trial: RunningTrial, path: str) -> bool:
        """For a file that the trial has read, and now writes from its flags."""
        suspects, probing = self._suspects, trial.probing
        if probing is None or path not in self._reads:
            return False
        self._suspect(self._reads[path]._replace(was_asked=True), None)
        known = suspects.holding(path)
        for suspect in known:
            if suspect.finding is Finding.CONSTANT:
                suspect.finding = Finding.REMADE
            if not probing.lacks(suspect):
                probing.meet(suspect)
        if any(_is_the_scripts(probing, each) for each in known):
            return True
        origin = trial.files_read[path]
        is_anothers = origin is not None and origin.program != self._earlier.program
        is_template = is_anothers or not is_checkpoint(path)
        return is_template and all(map(probing.is_needed, known))

    def _suspect(self, read: FileRead, origin: Origin | None) -> None:
        """Note the file as a suspect, unless it is one, or the record of its making clears it."""
        earlier, path = self._earlier, read.path
        for each in self._suspects.holding(path):
            is_apart = read.was_asked and path not in each.paths and path != each.file
            if each.finding is Finding.REMADE or not is_apart:
                return
        is_stale = False
        if origin is not None and origin.program == earlier.program:
            is_traced = origin.made.replaces and not (read.is_store or is_bookkeeping(path))
            is_stale = earlier.is_stale(origin)
            if origin.made.is_download or (is_traced and not is_stale):
                return
        suspect = self._suspects.add(read, earlier.named)
        if suspect is not None:
            suspect.is_stale = is_stale

    def _remade(self) -> list[Suspect]:
        return [each for each in self._suspects.all if each.finding is Finding.REMADE]


def _relative(paths: Iterable[str]) -> list[str]:
    return sorted(map(os.path.relpath, paths))


def _is_the_scripts(probing: Probing, suspect: Suspect) -> bool:
    """Whether the script makes it, or that is still to be seen."""
    if suspect.finding is Finding.OPEN:
        return not probing.is_needed(suspect)
    return suspect.finding in (Finding.REMADE, Finding.CONSTANT)


def _is_vouched(trial: RunningTrial, suspect: Suspect) -> bool:
    points = suspect.witnesses or []
    point = trial.varied_flags()
    is_check = evidence.needs_check(points, point, trial.flags_at_ends())
    return evidence.covers(points, point, suspect.flows) and not is_check
