"""How a command learns of its trials' writes to the user's files."""

import os
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from trialrun._exec.workdir.folders.folder import Workdir
from trialrun._exec.workdir.folders.mirror import Room
from trialrun._exec.workdir.guard.ledger import Ledger

# Most other paths are data sets, which must cost next to nothing.
FOR_OUTPUTS, FOR_OTHERS = Room(5_000, 256 * 2**20), Room(200, 4 * 2**20)


class Loss(NamedTuple):
    """A write that should have been stopped."""

    path: str
    was_the_users: bool
    whereabouts: str  # a sentence on what the file held


class WriteWatch(ABC):
    """All of a command's trials share one, from their own threads."""

    label: ClassVar[str]  # follows the private folder's means in the record
    reads_changed_files: ClassVar[bool]  # to see how; that moves their access times

    @abstractmethod
    def begin(self, run: str, ledger: Ledger) -> None:
        """Before the run can write."""

    @abstractmethod
    def paths_beside(self, workdir: Workdir) -> list[str]:
        """Those beside the project that must be shown as if a flag named them."""

    @abstractmethod
    def room_for(self, path: str, is_output: bool) -> Room:
        """How much of a path outside the project is mirrored for a trial."""

    @abstractmethod
    def add_links(self, workdir: Workdir) -> None:
        """Before the run can write through its links. Raises if that could lose a file."""

    @abstractmethod
    def stamps_behind(self, workdir: Workdir) -> dict[str, list[int]]:
        """Of the files that a job could change unseen through its links. No copy is kept."""

    @abstractmethod
    def add_place(self, run: str, path: str) -> None:
        """The run has put this path together, and may be about to hand it to native code."""

    @abstractmethod
    def add_open_files(self, run: str, pid: int) -> None:
        """Now and then, while the run's processes are at work."""

    @abstractmethod
    def end(self, run: str) -> tuple[list[str], list[Loss]]:
        """What the run made, and what it replaced, without the guard's knowledge."""


class HeldWrites(WriteWatch):
    """The kernel holds each write until the guard has seen it, so nothing is left to look for."""

    label = ""
    reads_changed_files = False

    def begin(self, run: str, ledger: Ledger) -> None:
        pass

    def paths_beside(self, workdir: Workdir) -> list[str]:
        return []

    def room_for(self, path: str, is_output: bool) -> Room:
        if not os.path.isdir(path):  # SQLite and `resolve` would follow a link to the file
            return FOR_OTHERS
        room = FOR_OUTPUTS if is_output else FOR_OTHERS
        return room._replace(bytes=0)

    def add_links(self, workdir: Workdir) -> None:
        pass

    def stamps_behind(self, workdir: Workdir) -> dict[str, list[int]]:
        return {}

    def add_place(self, run: str, path: str) -> None:
        pass

    def add_open_files(self, run: str, pid: int) -> None:
        pass

    def end(self, run: str) -> tuple[list[str], list[Loss]]:
        return [], []
