"""Passing the ledger of files outside the project between a cluster's trials.

Nodes may share a disk or not. So a trial learns what ended trials wrote on any node, and what
running ones write on its own. Trials on two nodes may then use one temporary name at the same time.
"""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from trialrun._store import layout


class LedgerFile:
    def __init__(self, path: Path) -> None:
        self.path, self._offset = path, 0

    def append(self, records: bytes) -> None:
        if records:
            with suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with open(self.path, "ab", buffering=0) as file:
                    file.write(records)

    def news(self) -> list[bytes]:
        """The records that no earlier call has returned."""
        with suppress(OSError), open(self.path, "rb") as file:
            file.seek(self._offset)
            *records, unfinished = file.read().split(b"\0")
            self._offset = file.tell() - len(unfinished)
            return [record + b"\0" for record in records]
        return []


def is_by(run: str, record: bytes) -> bool:
    return record.split(b" ", 2)[1:2] == [os.fsencode(run)]


class LedgerRelay:
    """The coordinator's side, for one attempt."""

    def __init__(self, run: Path) -> None:
        header = layout.read_document(run / layout.HEADER)
        study = quote(str(header.get("study_id") or header.get("study")), safe="")
        self._run, self._folder = run.name, run.parent / layout.CACHE / "outside" / f"ray-{study}"
        self._ended = LedgerFile(self._folder / "ended")
        self._node = self._ended
        self._own = b""

    def of_ended_trials(self) -> bytes:
        return b"".join(self._ended.news())

    def runs_on(self, host: str) -> None:
        self._node = LedgerFile(self._folder / f"on-{quote(host, safe='')}")

    def of_other_trials(self) -> bytes:
        return b"".join(each for each in self._node.news() if not is_by(self._run, each))

    def add_own(self, records: bytes) -> None:
        self._node.append(records)
        self._own += records

    def end(self) -> None:
        self._ended.append(self._own)
