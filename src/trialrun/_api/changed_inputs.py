"""Naming each file that a rerun reads, and that is not as it was for the recorded run."""

import os
from collections.abc import Collection

from trialrun._errors import warn
from trialrun._run.protocol import FileRead, TrialClient
from trialrun._store.reader import files_read
from trialrun._store.record import Record, stored
from trialrun._store.written import stamp_at
from trialrun._values.formatting import some

_MOST_NAMED = 20


class ChangedInputs(TrialClient):
    def __init__(self, record: Record, restored: Collection[str]) -> None:
        """The `restored` files come from the record. What is known now is said at once."""
        read = files_read(record.dir)
        self._record, self._known, self._named = record, {*read, *restored}, 0
        changed = [path for path in read if path not in restored and stamp_at(path) != read[path]]
        if changed:
            self._warn(changed)

    def file_read(self, read: FileRead) -> None:
        is_newer = read.stamp[1] > (stored(self._record).get("start") or 0) * 1e9
        if is_newer and read.path not in self._known and self._named < _MOST_NAMED:
            self._known.add(read.path)
            self._named += 1
            self._warn([read.path])

    def _warn(self, paths: list[str]) -> None:
        warn(
            f"{some(list(map(os.path.relpath, paths)), _MOST_NAMED)} changed since run "
            f"{self._record.id} began, and the record has no copy. This rerun reads what is there "
            "now, so its result may differ."
        )
