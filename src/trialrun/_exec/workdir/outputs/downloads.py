"""Giving later trials a new data file, once earlier ones have shown that no flag changes it.

The file is held beside the private folders until the command ends. It never enters the project,
where it would reach a later search, whose flags it may well depend on.
"""

from __future__ import annotations

import filecmp
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trialrun._capture.files.files import is_in_data_folder
from trialrun._errors import TrialrunError
from trialrun._exec.job import Job
from trialrun._exec.workdir import links
from trialrun._exec.workdir.outputs import evidence
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._store import layout
from trialrun._store.files.written import stamp_at
from trialrun._store.write.labels import set_labels
from trialrun._values.formatting import some

LEAST_BYTES = 1_000  # less than this in all is a marker or a counter, and costs nothing to make
_PATIENCE = 10  # a file that no second trial has written after this many is let go
_REMEDY = "If trials may share the folder, give --share with its path."


@dataclass(eq=False)
class _Witness:
    """A trial that made new data files."""

    point: evidence.Point
    outputs: set[str] | None  # what else would show if it were not written; `None` if pruned


@dataclass
class _File:
    stored: str
    stamp: list[int] | None
    age: int = 0  # the trials that have ended since its first witness
    witnesses: tuple[_Witness, ...] = ()


@dataclass
class _Gift:
    """What one trial began with."""

    files: dict[str, _File] = field(default_factory=dict)
    is_refuted: bool = False


class Downloads:
    """Paths are relative to the working folder."""

    def __init__(self, store: Path, cwd: str, runs: str) -> None:
        self._store, self._cwd = store, cwd
        self._refuted = Path(runs, layout.CACHE, "flag-dependent-files")
        self._lock = threading.Lock()
        self._files: dict[str, _File] = {}
        self._private = set(self._recall_refuted())  # paths that are never given
        self._running: dict[Path, _Gift] = {}
        self._ended: dict[Path, set[str]] = {}  # by run, the files that it did not make itself
        self._is_proven = False  # so a trial that fails is not run again without the files
        self._retried: dict[Path, _Gift] = {}
        self._named: set[str] = set()  # real paths outside, which count as data folders
        self._flows: dict[str, frozenset[str]] = {}

    def add_flows(self, flows: Mapping[str, set[str]]) -> None:
        """The flags that go into each file by its source. Equal bytes show nothing about those."""
        with self._lock:
            for path, flags in flows.items():
                self._flows[path] = self._flows.get(path, frozenset()) | flags

    def add_data_folder(self, real: str) -> None:
        with self._lock:
            self._named.add(real)

    def give(self, job: Job) -> dict[str, str]:
        """The files that this trial may begin with, each with the place where it is stored."""
        if job.attempt.number > 1:
            return {}
        self._retried.pop(job.attempt.dir, None)  # the attempt may be starting over
        point, at_ends = job.client.varied_flags(), job.client.flags_at_ends()
        gift = _Gift()
        with self._lock:
            verdicts: dict[tuple[tuple[_Witness, ...], frozenset[str]], bool] = {}
            for path, file in self._files.items():
                flows = self._flows.get(path, frozenset())
                key = file.witnesses, flows
                if key not in verdicts:
                    points = [each.point for each in file.witnesses]
                    is_check = evidence.needs_check(points, point, at_ends)
                    verdicts[key] = evidence.covers(points, point, flows) and not is_check
                if verdicts[key]:
                    gift.files[path] = file
            if sum(file.stamp[0] for file in gift.files.values() if file.stamp) < LEAST_BYTES:
                return {}
            self._running[job.attempt.dir] = gift
        return {path: file.stored for path, file in gift.files.items()}

    def settle(
        self, job: Job, ending: Ending, wrote: Mapping[str, str], removed: list[str]
    ) -> str | None:
        """Learn from a trial that has ended. Returns the reason if it must be run again.

        `wrote` maps each path that it wrote to the private file.
        """
        run = job.attempt.dir
        with self._lock:
            gift = self._running.pop(run, None)
            given = gift.files if gift else {}
            if gift is not None:
                reason = self._doubt(gift, job, ending, wrote, removed)
                if reason:
                    return reason
                self._ended[run] = given.keys() - wrote.keys()
            earlier = self._retried.pop(run, None)
            if earlier is not None:
                if ending.has_trained:
                    self._withdraw(list(earlier.files), "a trial failed with it, and ran without")
                else:
                    self._is_proven = True
            if ending.has_trained and job.attempt.number == 1:
                self._learn(job, ending, wrote, given)
        return None

    def _doubt(
        self, gift: _Gift, job: Job, ending: Ending, wrote: Mapping[str, str], removed: list[str]
    ) -> str | None:
        """Why the trial may not have done what it would have in a fresh copy of the project."""
        given = list(gift.files)
        reason = f"it began with {some(given)} from earlier trials, and is run again without"
        groups = {file.witnesses for file in gift.files.values()}
        cases = {(file.witnesses, self._flows.get(path, ())) for path, file in gift.files.items()}
        point = job.client.varied_flags()  # it may have declared more since it began
        is_covered = all(
            evidence.covers([each.point for each in w], point, flows) for w, flows in cases
        )
        changed = self._changed(gift, wrote, removed)
        if changed:
            self._withdraw(changed, "a trial changed it")
            return reason
        if gift.is_refuted or not is_covered:
            return reason
        if ending is Ending.FAILED and not self._is_proven:
            self._retried[job.attempt.dir] = gift
            return reason
        if ending is not Ending.COMPLETED:
            return None
        outputs = self._outputs(wrote).difference(given)
        if any(_lacks(outputs, given, group) for group in groups):
            self._withdraw(given, "a trial that found it did not write its other files")
            return reason
        self._is_proven = True
        return None

    def _changed(self, gift: _Gift, wrote: Mapping[str, str], removed: list[str]) -> list[str]:
        changed, gone = [], set(removed)
        for path, file in gift.files.items():
            is_rewritten = path in wrote and not _is_same(wrote[path], file.stored)
            if path in gone or is_rewritten or stamp_at(file.stored) != file.stamp:
                changed.append(path)
        return changed

    def _outputs(self, wrote: Mapping[str, str]) -> set[str]:
        """Data files, and files that the user has too. A script may read either from before."""
        return {path for path in wrote if self._is_data(path) or self._is_users(path)}

    def _is_data(self, path: str) -> bool:
        real = os.path.normpath(f"{self._cwd}/{path}")
        return is_in_data_folder(path) or any(links.is_within(real, each) for each in self._named)

    def _is_users(self, path: str) -> bool:
        return os.path.lexists(os.path.normpath(f"{self._cwd}/{path}"))

    def _learn(
        self, job: Job, ending: Ending, wrote: Mapping[str, str], given: Mapping[str, _File]
    ) -> None:
        outputs = self._outputs(wrote)
        is_whole = ending is Ending.COMPLETED
        witness = _Witness(job.client.varied_flags(), outputs if is_whole else None)
        refuted = []
        for path in outputs - self._private:
            private, file = wrote[path], self._files.get(path)
            if os.path.islink(private) or self._is_users(path):
                continue
            if file is None:
                stored = f"{self._store}/{layout.new_id()}{os.path.splitext(path)[1][:16]}"
                links.put(private, stored)
                self._files[path] = _File(stored, stamp_at(stored), witnesses=(witness,))
            elif _is_same(private, file.stored):
                links.put(file.stored, private)  # the records then hold it once on the disk
                if path not in given:
                    file.witnesses += (witness,)
            else:
                points = [each.point for each in file.witnesses]
                if evidence.covers(points, witness.point, self._flows.get(path, ())):
                    refuted.append(path)
                self._private.add(path)
                self._let_go(path)
        for path, file in list(self._files.items()):
            file.age += 1
            if len(file.witnesses) == 1 and file.age > _PATIENCE:
                self._let_go(path)
        if refuted:
            self._refute(job, refuted)

    def _let_go(self, path: str) -> None:
        """Stop giving a file. One that several trials wrote may be in use, and so stays."""
        file = self._files.pop(path, None)
        if file is not None and len(file.witnesses) == 1:
            os.unlink(file.stored)

    def _withdraw(self, paths: list[str], why: str) -> None:
        self._private.update(paths)
        for path in paths:
            self._let_go(path)
        logger.warning(
            f"each trial now makes {some(paths)} for itself: {why}. {_REMEDY}",
            topic="download",
            scope=self,
        )

    def _refute(self, job: Job, paths: list[str]) -> None:
        """These files differ where the evidence said that they would not."""
        for gift in self._running.values():
            gift.is_refuted |= not gift.files.keys().isdisjoint(paths)
        misled = [run for run, used in self._ended.items() if not used.isdisjoint(paths)]
        if not misled:
            return
        for run in filter(Path.exists, misled):
            set_labels(run, archived=True)
        self._refuted.parent.mkdir(exist_ok=True)
        with open(self._refuted, "ab") as file:
            file.writelines(os.fsencode(f"{self._cwd}/{path}\0") for path in paths)
        job.client.abort(
            TrialrunError(
                f"the first trials wrote the same {some(paths)}, so later ones began with it, but "
                f"trial {job.client.number} wrote another. The runs that began with it are "
                f"archived: {some([run.name for run in misled])}. Resume the study with "
                "--study to run them again; each trial will then make that file for itself."
            )
        )

    def _recall_refuted(self) -> list[str]:
        with suppress(OSError):
            paths = os.fsdecode(self._refuted.read_bytes()).split("\0")
            return [path.removeprefix(f"{self._cwd}/") for path in paths]
        return []


def _lacks(outputs: set[str], given: list[str], witnesses: tuple[_Witness, ...]) -> bool:
    """Whether a trial left out what the witnesses wrote, as when one `if` guards both."""
    others = [each.outputs.difference(given) for each in witnesses if each.outputs is not None]
    if not (others and all(others)):
        return False
    return not outputs or not outputs.issuperset(set.intersection(*others))


def _is_same(private: str, stored: str) -> bool:
    with suppress(OSError):
        return filecmp.cmp(private, stored, shallow=False)
    return False
