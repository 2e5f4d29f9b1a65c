"""Checking what a rerun reads. Another run's output is refused, and a changed input is noted."""

from __future__ import annotations

import filecmp
import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from trialrun._api.recorded_inputs import RecordedInputs
from trialrun._capture.files.reads import FEW_OF_A_KIND
from trialrun._capture.snapshot.snapshot import Snapshot
from trialrun._errors import FlagError
from trialrun._exec.workdir.links import is_within
from trialrun._flags.flag import Given, canonical
from trialrun._lifecycle import Ending
from trialrun._log import logger
from trialrun._run.outcome import Outcome
from trialrun._run.protocol import FileRead, TrialClient
from trialrun._store.files.made import Made, Origin, Program, as_text, is_bookkeeping, is_checkpoint
from trialrun._store.files.written import stamp_at
from trialrun._store.masking.secrets import Secrets
from trialrun._store.record import Record, stored
from trialrun._study.inputs.absences import is_hidden_by
from trialrun._study.inputs.finding import is_exempt
from trialrun._study.leftovers.earlier_files import EarlierFiles, follows
from trialrun._values.formatting import some

if TYPE_CHECKING:
    from trialrun._exec.workdir.isolation import Isolation

_MOST_NAMED = 20
_GOES_ON = re.compile(r"(?i)resum|restor|continue")


class ChangedInputs(TrialClient):
    def __init__(
        self, record: Record, snapshot: Snapshot, given: Given, isolation: Isolation
    ) -> None:
        """`given` are the flags that the user sets for the rerun."""
        summary = stored(record)
        cwd = str(isolation.project.cwd)
        self._record = record
        self._inputs = RecordedInputs(record, snapshot, cwd)
        self._read = self._inputs.read
        self._outputs = self._inputs.outputs
        self._began = self._inputs.began
        self._has_new_flags = bool(given)
        self._restored = snapshot.paths().intersection(isolation.project.frozen)
        self._kinds = Counter(os.path.splitext(path)[1] for path in self._read if path[-1] != "/")
        self._new: list[str] = []  # read by the rerun alone
        #: The inputs that have changed. `on_change` is called whenever the list grows.
        self.changed: list[str] = []
        self.on_change: Callable[[], None] = lambda: None
        words = [(canonical(name), str(each.value)) for name, each in given.items()]
        self._earlier = EarlierFiles(record.dir.parent, Program.of(summary), words)
        self._earlier.share(summary.get("options", {}).get("share", ()))
        # A flag such as `resume` asks to go on from the recorded run's own files.
        self._goes_on = any(_GOES_ON.search(name) for name in given)
        self._hide(isolation, dict(words))
        changed = self._inputs.differing(self._restored, partial(is_hidden_by, isolation))
        olds = (str(value) for name, value in record.flags.items() if canonical(name) in given)
        replaced = [os.path.normpath(os.path.join(cwd, text)) for text in olds if text]
        self._changed([p for p in changed if not any(is_within(p, old) for old in replaced)])

    def _hide(self, isolation: Isolation, given: dict[str, str]) -> None:
        """Hide earlier trainings' outputs, treating every numeric flag as if it had changed."""
        self._earlier.origins.read()
        files = self._earlier.origins.files
        kept = {path for path in files if path in self._read or self._may_have_read(path)}
        if self._goes_on:
            kept.update(path for path in files if files[path].run == self._record.id)
        flags = self._record.flags
        names = {name: each for name, each in flags.items() if isinstance(each, str | bool)}
        text = as_text(names, Secrets())
        self._earlier.hide(isolation, text, given, kept)
        for path in stored(self._record).get("hidden", ()):  # the recorded trial made its own
            if not self._earlier.is_named(os.path.abspath(path), None):
                isolation.hidden.append(path)

    def file_read(self, read: FileRead) -> None:
        path = read.path
        earlier = self._earlier
        if not read.is_older or self._read.get(path) == read.stamp:
            return
        origin = None
        if earlier.is_the_users(read):
            origin = earlier.origins.of(path)
        if not (earlier.is_exempt(path) or earlier.is_named(path, origin)):
            self._check(read, origin)
        if path in self._restored or earlier.is_named(path, origin):
            return
        if path in self._read:
            if self._inputs.has_changed(path):
                self._changed([path])
        elif origin is None and self._is_newer_input(read):
            self._changed([path])

    def _is_newer_input(self, read: FileRead) -> bool:
        """Whether a file that the record does not list is an input that is newer than the run.

        The record lists only a sample of a data set's files.
        """
        path = read.path
        if read.stamp[1] <= self._inputs.ended or not read.is_opened or is_exempt(path):
            return False
        if self._is_its_own(path) or (is_bookkeeping(path) and path in self._outputs):
            return False
        folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
        is_sampled = self._kinds[suffix] >= FEW_OF_A_KIND
        if is_sampled and any(os.path.dirname(each) == folder for each in self._read):
            is_download = self._inputs.may_be_a_download(path)
            return not (is_download and "downloads" in stored(self._record))
        return not (self._has_new_flags or self._inputs.may_be_a_download(path))

    def file_made(self, made: Made) -> None:
        for path in self._new:
            if follows(made.path, path):
                self._refuse(path, "a checkpoint that another training left")

    def explain(self, outcome: Outcome) -> None:
        """Say why a file is missing, if the rerun failed for lack of one that it may not see."""
        if outcome.ending is Ending.FAILED:
            for path, run in self._earlier.missed_in(outcome.error).items():
                logger.info(self._refusal(path, f"an output of run {run}"))

    def _check(self, read: FileRead, origin: Origin | None) -> None:
        path = read.path
        if self._may_have_read(path) or self._is_its_own(path):
            return
        if origin is None:
            if path in self._outputs and path not in self._read:
                self._refuse(path, "which another training left")
            if path not in self._read or read.stamp[1] > self._began:
                self._new.append(path)
        elif origin.run != self._record.id:
            is_constant = not (origin.made.flags or origin.made.is_vague)
            is_remade_alike = is_constant and origin.program == self._earlier.program
            if origin.made.replaces and not is_remade_alike:
                self._refuse(path, f"an output of run {origin.run}")

    def _is_its_own(self, path: str) -> bool:
        """Whether the recorded run wrote a file with the same content, as with a download."""
        with suppress(KeyError, OSError):
            return filecmp.cmp(path, self._outputs[path])
        return False

    def _may_have_read(self, path: str) -> bool:
        """Whether it is old enough, and the record names only a sample of such files."""
        is_sampled = self._kinds[os.path.splitext(path)[1]] >= FEW_OF_A_KIND
        if not is_sampled or path in self._outputs or is_checkpoint(path):
            return False
        stamp = stamp_at(path)
        return stamp is not None and stamp[1] < self._began

    def _refuse(self, path: str, what: str) -> NoReturn:
        raise FlagError(self._refusal(os.path.relpath(path), what))

    def _refusal(self, path: str, what: str) -> str:
        run = self._record.id
        return (
            f"a rerun of {run} may not read {path}, {what}: the recorded run did not read that. "
            "To start afresh, move it away, or leave out the flag that loads it. A rerun cannot "
            "yet start with its run's own files (--with-files), so to go on from those, copy them "
            f"out with `trialrun copy {run} FOLDER --files-only`, and name the copy in a flag, or "
            "put it in place and use `trialrun run`."
        )

    def _changed(self, paths: list[str]) -> None:
        names = [name for name in map(os.path.relpath, paths) if name not in self.changed]
        if not names or len(self.changed) >= _MOST_NAMED:
            return
        logger.info(
            f"{some(names, _MOST_NAMED)} changed since run {self._record.id} began, so this is no "
            "repeat of it. The new run's property `changed_inputs` says so."
        )
        self.changed += names[:_MOST_NAMED]
        self.on_change()
