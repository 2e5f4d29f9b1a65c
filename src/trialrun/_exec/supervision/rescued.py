"""After a supervisor's death: ending its trial, and recording the output that it had not."""

import math
import os
import pickle
import select
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._capture.console_writer import ConsoleLog
from trialrun._capture.printed.bars import PrintedLines
from trialrun._exec.supervision.observed import ObservedMetrics
from trialrun._exec.supervision.rescue import Progress, RescueSetup
from trialrun._run.protocol import TrialClient
from trialrun._store import layout
from trialrun._store.json import loads
from trialrun._store.marks import Mark
from trialrun._store.masking.secrets import Secrets
from trialrun._store.read.resuming import read_earlier
from trialrun._store.read.terminal_text import chunks_of
from trialrun._store.write.events import EventLog

_DRAIN_SECONDS = 2.0  # a daemon that a single run has started may keep its streams open


class _ReplayedLog(EventLog):
    """Drops the events that the supervisor has logged itself."""

    logged_already: float = math.inf

    def mark(self, mark: Mark) -> None:
        if not self.logged_already:
            super().mark(mark)

    def _write(self, line: bytes, now: float) -> bool:
        if self.logged_already == math.inf:
            return True
        if self.logged_already and _is_from_output(line):
            self.logged_already -= 1
            return True
        return super()._write(line, now)


class _DeadAttempt(NamedTuple):
    """What the console and the printed metrics need of an `Attempt`."""

    dir: Path
    number: int
    log: EventLog


class _DeadJob(NamedTuple):
    attempt: _DeadAttempt
    client: TrialClient


def main() -> None:
    notes, progress_notes, spool, *streams = map(int, sys.argv[1:])
    setup: RescueSetup = pickle.loads(_content(notes))
    progress = Progress(*pickle.loads(_content(progress_notes)))
    if setup.group:  # its reaper does so too, unless that was killed as well
        with suppress(OSError):
            os.killpg(setup.group, signal.SIGKILL)
    unread = _content(spool)[progress.spooled :] + _drain(streams)
    if unread:
        _record(unread, setup, progress)


def _content(descriptor: int) -> bytes:
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


def _drain(streams: list[int]) -> bytes:
    poller = select.poll()
    data = bytearray()
    left = len(streams)
    for stream in streams:
        poller.register(stream, select.POLLIN)
    deadline = time.monotonic() + _DRAIN_SECONDS
    while left and time.monotonic() < deadline:
        for stream, _ in poller.poll(100):
            chunk = b""
            with suppress(OSError):  # how a pseudo-terminal ends
                chunk = os.read(stream, 1 << 16)
            data += chunk
            if not chunk:
                poller.unregister(stream)
                left -= 1
    return bytes(data)


def _record(unread: bytes, setup: RescueSetup, progress: Progress) -> None:
    """The console is read from its start, since a line's meaning depends on those before it.

    An unfinished line is not read: its last number may lack digits.
    """
    folder = Path(setup.folder)
    log = _ReplayedLog(setup.folder, setup.attempt, Secrets(setup.secrets))
    if log.is_superseded():
        return
    log.earlier = read_earlier(folder, before=setup.attempt)
    client = TrialClient()
    client.followed = setup.followed
    client.reports_itself = setup.reports_itself
    job: Any = _DeadJob(_DeadAttempt(folder, setup.attempt, log), client)
    console = ConsoleLog(job.attempt)
    console.go_back(progress.console)
    console.write(unread)
    console.close()

    printed = ObservedMetrics(job, setup.patterns, lambda report: None).printed
    lines = PrintedLines(setup.followed)
    size, _, held = progress.console
    with log.guard("printed metrics", "printed"):
        for chunk in chunks_of([folder / layout.console_log(setup.attempt)]):
            printed.feed(lines.feed(chunk[:size]))
            size = max(size - len(chunk), 0)
        with open(folder / layout.owner_log(setup.attempt), "rb") as file:
            file.seek(progress.logged)
            log.logged_already = sum(map(_is_from_output, file))
        printed.feed(lines.feed(held + unread))


def _is_from_output(line: bytes) -> bool:
    with suppress(ValueError):
        return loads(line).get("via") in ("printed", "pattern")
    return False
