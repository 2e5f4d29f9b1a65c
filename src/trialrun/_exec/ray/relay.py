"""Passing the ledger of files outside the project between a cluster's trials.

A trial learns what ended trials wrote on any node, and what running ones write on its own node or
on a network disk. So trials on two nodes may use one name on their local disks at the same time.
"""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from trialrun._exec.workdir.links import is_within
from trialrun._store import layout

_NETWORK_DISKS = re.compile(
    r"nfs|lustre|gpfs|cifs|smb|ceph|beegfs|weka|panfs|fuse(?!blk|.*overlay)"
)


class Records(NamedTuple):
    """Of one trial, by the disk that holds each record's file."""

    local: bytes
    networked: bytes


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


def by_disk(records: list[bytes]) -> Records:
    """On the node where they were written."""
    if not records:
        return Records(b"", b"")
    kinds = _kinds_of_disks()
    local, networked = [], []
    for record in records:
        path = os.fsdecode(record[record.find(b" /") + 1 : -1])
        mount = max((each for each in kinds if is_within(path, each)), key=len, default="")
        if _NETWORK_DISKS.match(kinds.get(mount, "")):
            networked.append(record)
        else:
            local.append(record)
    return Records(b"".join(local), b"".join(networked))


def _kinds_of_disks() -> dict[str, str]:
    import psutil

    with suppress(OSError):
        return {each.mountpoint: each.fstype for each in psutil.disk_partitions(all=True)}
    return {}


class LedgerRelay:
    """The coordinator's side, for one attempt."""

    def __init__(self, run: Path) -> None:
        header = layout.read_document(run / layout.HEADER)
        study = quote(str(header.get("study_id") or header.get("study")), safe="")
        self._run, self._folder = run.name, run.parent / layout.CACHE / "outside" / f"ray-{study}"
        self._ended = LedgerFile(self._folder / "ended")
        self._node = self._ended
        self._networked = LedgerFile(self._folder / "networked")
        self._own = b""

    def of_ended_trials(self) -> bytes:
        return b"".join(self._ended.news())

    def runs_on(self, host: str) -> None:
        self._node = LedgerFile(self._folder / f"on-{quote(host, safe='')}")

    def of_other_trials(self) -> bytes:
        news = [*self._node.news(), *self._networked.news()]
        return b"".join(each for each in news if not is_by(self._run, each))

    def add_own(self, records: Records) -> None:
        self._node.append(records.local)
        self._networked.append(records.networked)
        self._own += records.local + records.networked

    def end(self) -> None:
        self._ended.append(self._own)
