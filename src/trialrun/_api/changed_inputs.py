"""Checking each file that a rerun reads: another run's output is refused, and a change is named."""

from __future__ import annotations

import filecmp
import os
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from trialrun._capture.files import is_in_data_folder
from trialrun._capture.reads import FEW_OF_A_KIND
from trialrun._errors import FlagError, say, warn
from trialrun._flags.flag import Given, canonical
from trialrun._run.protocol import FileRead, Outcome, TrialClient
from trialrun._status import Status
from trialrun._store.made import Made, Origin, Program, as_text, is_checkpoint
from trialrun._store.outputs import Outputs
from trialrun._store.reader import files_read
from trialrun._store.record import Record, stored
from trialrun._store.secrets import Secrets
from trialrun._store.written import stamp_at
from trialrun._study.earlier_files import EarlierFiles, follows
from trialrun._values.formatting import some

if TYPE_CHECKING:
    from trialrun._exec.workdir.isolation import Isolation

_MOST_NAMED = 20
_GOES_ON = re.compile(r"(?i)resum|restor|continue")


class ChangedInputs(TrialClient):
    def __init__(
        self, record: Record, restored: Collection[str], given: Given, isolation: Isolation | None
    ) -> None:
        """The `restored` files come from the record. What is known now is said at once."""
        summary = stored(record)
        self._record, self._read = record, files_read(record.dir)
        self._known, self._named = {*self._read, *restored}, 0
        self._began = (summary.get("start") or 0) * 1e9
        self._kinds = Counter(os.path.splitext(path)[1] for path in self._read if path[-1] != "/")
        self._new: list[str] = []  # read by the rerun alone
        outputs = Outputs(record.dir)
        cwd = isolation.project.cwd if isolation else os.getcwd()
        self._outputs = {
            os.path.normpath(f"{cwd}/{path}"): outputs.top / name
            for name, (path, _, _) in outputs.files.items()
        }
        words = [(canonical(name), str(each.value)) for name, each in given.items()]
        self._earlier = EarlierFiles(record.dir.parent, Program.of(summary), words)
        self._earlier.share(summary.get("options", {}).get("share", ()))
        self._goes_on = any(map(_GOES_ON.search, given))  # from the recorded run's own files
        if isolation is not None:
            self._hide(isolation, dict(words))
        changed = [p for p in self._read if p not in restored and stamp_at(p) != self._read[p]]
        if summary.get("downloads"):  # which it got from other trials, and now makes itself
            changed = [path for path in changed if not _is_absent_data(path, cwd)]
        if changed:
            self._warn(changed)

    def _hide(self, isolation: Isolation, given: dict[str, str]) -> None:
        """All that came of training is hidden: numbers count as changed, and names as recorded."""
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
        path, earlier = read.path, self._earlier
        if not read.is_older or self._read.get(path) == read.stamp:
            return
        origin = earlier.origins.of(path) if earlier.is_the_users(read) else None
        if not (earlier.is_exempt(path) or earlier.is_named(path, origin)):
            self._check(read, origin)
        is_newer = read.stamp[1] > self._began
        if is_newer and path not in self._known and self._named < _MOST_NAMED:
            self._known.add(path)
            self._named += 1
            self._warn([path])

    def file_made(self, made: Made) -> None:
        for path in self._new:
            if follows(made.path, path):
                self._refuse(path, "a checkpoint that another training left")

    def explain(self, outcome: Outcome) -> None:
        """Say why a file is missing, if the rerun failed for lack of one that it may not see."""
        if outcome.status is Status.FAILED:
            for path, run in self._earlier.missed_in(outcome.error).items():
                say(self._refusal(path, f"an output of run {run}"))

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
        """Whether the recorded run wrote the same, as with a download."""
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

    def _warn(self, paths: list[str]) -> None:
        warn(
            f"{some(list(map(os.path.relpath, paths)), _MOST_NAMED)} changed since run "
            f"{self._record.id} began, and the record has no copy. This rerun reads what is there "
            "now, so its result may differ."
        )


def _is_absent_data(path: str, cwd: str) -> bool:
    return is_in_data_folder(f"{os.path.relpath(path, cwd)}/") and not os.path.exists(path)
