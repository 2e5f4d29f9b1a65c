"""Telling a cache or a checkpoint from an input, by starting a trial over without it.

If the script then makes the file from its flags, no trial sees the user's. If it fails, or does
not make it, the file is an input, and the trial starts over with it. So a trial is never scored
while it lacks a file that the script does not make.
"""

from __future__ import annotations

import filecmp
import os
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from trialrun._exec.workdir.outputs import evidence
from trialrun._exec.workdir.outputs.downloads import LEAST_BYTES
from trialrun._lifecycle import Ending
from trialrun._run.outcome import Outcome
from trialrun._store.files.made import UNKNOWN_FLAGS, Made, is_bookkeeping, is_checkpoint
from trialrun._study.leftovers.suspects import Finding, Suspect

_MOST_FAILURES = 2  # a trial may fail for its own flags, so one failure does not settle it

Place = Callable[[str], str]  # where the trial has its own version of one of the user's paths


@dataclass
class Probe:
    """A suspect that a trial lacks, and the writes that have taken its place."""

    suspect: Suspect
    writes: list[Made] = field(default_factory=list)


class Probing:
    """What one trial tries to do without. This outlasts the trial's fresh starts."""

    def __init__(
        self,
        run: Path,
        searched: Callable[[], set[str]],
        given: Collection[str],
        is_vouched: Callable[[Suspect], bool],
    ) -> None:
        """`is_vouched` tells whether this trial would make the very bytes that the user has."""
        self._is_vouched = is_vouched
        self._run, self._searched_now, self._fixed = run, searched, given
        self._probes: list[Probe] = []
        self._missed: dict[Suspect, bool] = {}  # it failed without; whether the error said so
        self._remade: list[Suspect] = []  # hidden too, as earlier trials have settled
        self._waiting: list[Suspect] = []  # met while another was still in doubt
        self._used: set[Suspect] = set()
        self._written: dict[str, Made] = {}
        self.must_start_over = False

    @property
    def _searched(self) -> set[str]:
        return {*self._searched_now(), UNKNOWN_FLAGS}

    @property
    def _given(self) -> set[str]:
        return self._searched.union(self._fixed)

    @property
    def is_in_doubt(self) -> bool:
        """Whether the trial may yet have to start over, so that its reports decide nothing."""
        return bool(self._waiting) or not all(map(self._varies, self._probes))

    @property
    def is_tentative(self) -> bool:
        return bool(self._probes)

    def begin(self, remade: Iterable[Suspect]) -> set[str]:
        """The paths that this start of the trial lacks."""
        self.must_start_over = False
        self._waiting = []
        self._used = set()
        self._written = {}
        suspects = [probe.suspect for probe in self._probes]
        self._probes = [Probe(each) for each in suspects if each.finding is Finding.OPEN]
        self._remade = [each for each in remade if not self._is_vouched(each)]
        return {path for each in self._hidden() for path in each.paths}

    def lacks(self, suspect: Suspect) -> bool:
        return suspect in self._hidden()

    def meet(self, suspect: Suspect) -> None:
        """The trial is about to use the user's file."""
        if self.lacks(suspect):
            self._settle(suspect, Finding.REACHABLE)
        elif suspect.finding is Finding.REMADE:
            if not self._is_vouched(suspect):
                self.must_start_over = True
        elif suspect.finding is not Finding.OPEN or suspect in self._missed:
            self._used.add(suspect)
        elif suspect not in self._waiting:
            self._waiting.append(suspect)
            self._try_the_next()

    def note_write(self, made: Made) -> None:
        self._written[made.path] = made
        for probe in self._probes:
            suspect = probe.suspect
            is_in_its_place = suspect.holds(made.path) or suspect.is_replaced_by(made.path)
            if is_in_its_place and made.is_download and not self._given & made.flags.keys():
                self._settle(suspect, Finding.CONSTANT)  # before it is fetched again
                return
            if suspect.is_replaced_by(made.path):
                probe.writes.append(made)
        if self._probes and self._varies(self._probes[-1]):
            self._try_the_next()

    def review(self, outcome: Outcome, place: Place, point: evidence.Point) -> None:
        """Learn from a start that has ended by itself. It may have to start over even so."""
        for probe in self._probes:
            self._add_unseen_writes(probe, place)
        if outcome.ending is Ending.FAILED:
            self._after_failure(outcome.error or "", place)
            return
        if not outcome.ending.has_trained:
            self.must_start_over = self.is_in_doubt
            if outcome.ending is Ending.LOST and self.is_in_doubt:
                self._after_failure("", place)
            return
        is_complete = outcome.ending is Ending.COMPLETED
        for probe in self._probes:
            self._judge(probe, place, is_complete)
        self._probes = [each for each in self._probes if each.suspect not in self._missed]
        if self._waiting and not self.must_start_over:
            self._probes.append(Probe(self._waiting[0]))
            self.must_start_over = True
        if not self.must_start_over:
            self._note_evidence(place, point, is_complete)

    def _note_evidence(self, place: Place, point: evidence.Point, is_complete: bool) -> None:
        """The trial's result stands, so later trials may go by what it has shown."""
        for suspect in self._hidden():
            for made in self._written.values():
                if suspect.holds(made.path):
                    flags = made.used if made.is_vague else made.flags
                    suspect.flows.update(flags)
            if not any(map(suspect.holds, self._written)):  # nothing shows how it was made
                suspect.flows.update(point)
            if suspect.witnesses is not None and self._has_made_the_same(suspect, place):
                suspect.witnesses.append(point)
            elif is_complete:
                suspect.witnesses = None
        for suspect, is_named in self._missed.items():
            suspect.failures += 1
            if suspect.finding is Finding.OPEN and (is_named or suspect.failures >= _MOST_FAILURES):
                suspect.finding = Finding.NEEDED
        for suspect in self._used:
            suspect.used_by.add(self._run)

    def is_needed(self, suspect: Suspect) -> bool:
        """Whether the script fails without it."""
        if suspect.finding is Finding.OPEN:
            return suspect in self._missed
        return suspect.finding is Finding.NEEDED

    def _hidden(self) -> list[Suspect]:
        return [*self._remade, *(each.suspect for each in self._probes)]

    def _settle(self, suspect: Suspect, finding: Finding) -> None:
        suspect.finding = finding
        self.must_start_over = True

    def _try_the_next(self) -> None:
        """One at a time, since the script may need the second in order to make the first."""
        if self._waiting and all(each.writes for each in self._probes) and not self.must_start_over:
            self._probes.append(Probe(self._waiting[0]))
            self.must_start_over = True

    def _judge(self, probe: Probe, place: Place, is_complete: bool) -> None:
        suspect = probe.suspect
        if not probe.writes:
            if suspect.finding is Finding.REMADE:  # as another trial has shown meanwhile
                return
            self.must_start_over = True
            if not is_complete:
                self._missed[suspect] = False
            elif suspect.finding is Finding.OPEN:
                has_widened = suspect.asks_for_folder and suspect.widen()
                if not has_widened:
                    suspect.finding = Finding.OPTIONAL
            return
        is_same = _are_same(suspect.files(), place)
        is_searched = any(self._comes_of(made, self._searched) for made in probe.writes)
        if is_searched or (self._varies(probe) and not is_same):
            suspect.finding = Finding.REMADE
        elif suspect.finding is not Finding.REMADE:
            suspect.finding = Finding.CONSTANT
            varied = (each for each in self._written.values() if self._comes_of(each, self._given))
            suspect.made_with = {each.path for each in varied} - suspect.paths
            if not is_same:  # as with a split that was drawn once
                self.must_start_over = True

    def _after_failure(self, error: str, place: Place) -> None:
        """Unless the trial has made what it lacked, the failure may be for want of it."""
        for probe in reversed(self._probes):
            suspect = probe.suspect
            places = (place(made.path) for made in probe.writes)
            has_content = any(os.path.isfile(each) and os.path.getsize(each) for each in places)
            if suspect.is_store or not (has_content and self._varies(probe)):
                names = map(os.path.basename, (suspect.file, min(suspect.paths)))
                last_line = error.rstrip().rpartition("\n")[2]
                may_be_the_folder = suspect.asks_for_folder or "FileExistsError" in last_line
                has_widened = may_be_the_folder and suspect.widen()
                if not has_widened:
                    self._missed[suspect] = any(name in last_line for name in names)
                    self._probes.remove(probe)
                self.must_start_over = True
                return
        self._try_the_next()

    def _add_unseen_writes(self, probe: Probe, place: Place) -> None:
        """By native code or another program."""
        file = probe.suspect.file
        if not probe.writes and os.path.isfile(place(file)):
            probe.writes.append(Made(file, is_vague=True))

    def _has_made_the_same(self, suspect: Suspect, place: Place) -> bool:
        """The user's other files too, since the script may make several if one is missing."""
        files = suspect.files()
        others = (
            path for path in self._written if not (is_bookkeeping(path) or is_checkpoint(path))
        )
        is_worth_it = sum(map(os.path.getsize, files)) >= LEAST_BYTES and not suspect.is_store
        return is_worth_it and _are_same([*files, *filter(os.path.isfile, others)], place)

    def _varies(self, probe: Probe) -> bool:
        """Whether the trial's own file may rightly differ from the user's."""
        if probe.suspect.is_stale and any(not made.is_random for made in probe.writes):
            return True
        return any(self._comes_of(made, self._given) for made in probe.writes)

    @staticmethod
    def _comes_of(made: Made, flags: set[str]) -> bool:
        return made.is_vague or not flags.isdisjoint(made.flags)


def _are_same(paths: Iterable[str], place: Place) -> bool:
    try:
        return all(filecmp.cmp(path, place(path), shallow=False) for path in paths)
    except OSError:
        return False
