"""Finding the TensorBoard event files that a job writes."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trialrun._capture.files.writers import Writer, Writers
from trialrun._capture.printed.reader import Emit
from trialrun._capture.snapshot.walk import walk
from trialrun._capture.tensorboard.event_reader import EventReader, SeriesListener
from trialrun._log import logger
from trialrun._store.write.attempt import Attempt
from trialrun._store.write.cuts import Cut

_SCAN_SHARE = 50  # looking for new files takes at most this fraction of the time: 1 in 50


class Folders(NamedTuple):
    """Where a job writes, as its supervisor sees it."""

    private: list[Path]
    common: list[Path]  # others may write there too
    named: list[Path]  # shared too, but the user gave them with --tensorboard
    clock: Path  # a folder on the disk whose clock stamps its files
    writers: Writers


def _creation(path: str) -> list[list[int]]:
    """A file's name starts with the second of its creation. Numbered folders break a tie."""
    folder, name = os.path.split(path)
    second = re.findall(r"\d+", name)[:1]
    return [list(map(int, second)), list(map(int, re.findall(r"\d+", folder)))]


class EventFiles:
    """Reads the job's events after `since`. An unknown writer's count only in a named folder."""

    def __init__(
        self, folders: Folders, since: int, emit: Emit, attempt: Attempt, listener: SeriesListener
    ) -> None:
        self._folders, self._attempt = folders, attempt
        self._since = since / 1e9
        self._reader = EventReader(emit, self._since, listener=listener)
        self._foreign: set[str] = set()
        self._offsets = self._reader.offsets
        self._next_scan = time.monotonic() + 0.2

    def poll(self, pid: int, last: bool = False) -> None:
        if last or time.monotonic() >= self._next_scan:
            started = time.monotonic()
            self._scan(pid, last)
            now = time.monotonic()
            self._next_scan = now + (now - started) * _SCAN_SHARE
        for path in self._offsets:
            with suppress(OSError):
                self._reader.read_on(path)
        if last:
            self._reader.finish()

    def _scan(self, pid: int, last: bool) -> None:
        private, common, named_folders, _, writers = self._folders
        for path in sorted(self._find(private), key=_creation):
            self._offsets.setdefault(path, 0)
        named = list(self._find(named_folders))
        paths = [path for path in (*self._find(common), *named) if path not in self._foreign]
        for path, writer in writers.tell(sorted(paths, key=_creation), pid).items():
            is_ours = writer in (Writer.THIS_RUN, Writer.AGAIN)
            if is_ours or (writer is Writer.UNSEEN and path in named):
                self._offsets.setdefault(path, 0)
                continue
            was_read = self._offsets.pop(path, 0) > 0
            if writer in (Writer.ANOTHER, Writer.SEVERAL):
                self._foreign.add(path)
            if was_read and path in self._foreign:  # its curves end early, or hold foreign points
                cut = Cut(self._attempt.number, "tensorboard", "SharedEventFile")
                cut.mark(self._attempt.dir)
            if writer is Writer.SEVERAL or (last and writer is not Writer.ANOTHER):
                logger.warning(
                    f"the events in {path} are not recorded ({writer.value}). If they are this "
                    "run's, write them to tr.run_dir(), or give --tensorboard FOLDER.",
                    topic="tensorboard writer",
                    scope=self._attempt.log,
                )

    def _find(self, folders: list[Path]) -> Iterator[str]:
        for folder in folders:
            for _, entry in walk(folder, lambda path: None, {}, self._since):
                if "tfevents" in entry.name and entry.stat().st_ctime >= self._since:
                    yield entry.path
