"""Saving what a script printed, and its supervisor had not yet recorded, if the supervisor dies.

A shell waits beside the supervisor, in a session of its own, and holds the script's streams open.
Output goes from a stream to a spool in one system call, so it is never only in the supervisor's
memory. The spool and the notes have no name on any disk, as they hold secrets in clear.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from re import Pattern
from typing import TYPE_CHECKING, NamedTuple

from trialrun._store import layout

if TYPE_CHECKING:
    from trialrun._capture.console_writer import ConsoleLog
    from trialrun._exec.job import Job
    from trialrun._exec.supervision.job_process import JobProcess

# A scheduler signals every process of a job. A line on stdin says that no rescue is needed.
_SHELL = "trap '' INT TERM HUP USR1 USR2; read _ || exec \"$@\""
_BOOT = "from trialrun._exec.supervision import rescued; rescued.main()"
_SPOOL_BYTES = 2**18  # past this, the spool is emptied once all of it is recorded


class RescueSetup(NamedTuple):
    folder: str
    attempt: int
    secrets: Sequence[str]
    patterns: Mapping[str, Pattern[str]]
    followed: tuple[str, ...]
    reports_itself: bool
    group: int  # of a trial's processes; 0 for a single run


class Progress(NamedTuple):
    """The last moment at which all output that had been read was also recorded."""

    spooled: int  # the size of the spool
    logged: int  # the size of the supervisor's event log
    console: tuple[int, bytes, bytes]  # from `ConsoleLog.state`


class Rescuer:
    """The supervisor's side. If it cannot work, as under a limit on files, it stands down."""

    def __init__(
        self,
        process: JobProcess,
        job: Job,
        patterns: Mapping[str, Pattern[str]],
        console: ConsoleLog,
    ) -> None:
        self._process = process
        self._job = job
        self._patterns = patterns
        self._console = console
        self._shell: subprocess.Popen[bytes] | None = None
        self._cleanup = ExitStack()
        self._spooled = 0
        self._told: tuple[int, int] | None = None

    def __enter__(self) -> Rescuer:
        with suppress(OSError):
            self._start()
        for stream in self._process.streams:
            stream.read_with = self._read
        self.update()
        self.note_recorded()
        return self

    def __exit__(self, *error: object) -> None:
        self._stand_down()

    def _read(self, stream: int, size: int) -> bytes:
        """As `os.read`."""
        if self._shell is None:
            return os.read(stream, size)
        try:
            moved = os.splice(stream, self._spool, size, None, self._spooled, os.SPLICE_F_NONBLOCK)
            data = os.pread(self._spool, moved, self._spooled)
        except BlockingIOError:
            raise
        except (OSError, AttributeError):  # a terminal, or not Linux
            data = os.read(stream, size)
            self._write(self._spool, data, self._spooled)
        self._spooled += len(data)
        return data

    def note_recorded(self) -> None:
        """All that was read is now in the console and the event log."""
        self._write_progress()
        if self._shell is not None and self._spooled > _SPOOL_BYTES:
            os.ftruncate(self._spool, 0)
            self._spooled = 0
            self._write_progress()

    def update(self) -> None:
        """Pass on the secrets that are known now, and the trial's process group."""
        attempt, client = self._job.attempt, self._job.client
        secrets = attempt.log.secrets.known
        group = self._process.pid if self._process.trial else 0
        if self._shell is None or self._told == (len(secrets), group):
            return
        self._told = len(secrets), group
        search = dict(self._patterns), client.followed, client.reports_itself
        setup = RescueSetup(str(attempt.dir), attempt.number, secrets, *search, group)
        self._write(self._setup, pickle.dumps(setup), 0)

    def _start(self) -> None:
        import fcntl  # Windows lacks it, and imports this module

        self._setup, self._progress, self._spool = (self._nameless_file() for _ in range(3))
        streams = [stream.reader for stream in self._process.streams]
        shared = [self._setup, self._progress, self._spool, *streams]
        attempt = self._job.attempt
        with open(attempt.dir / layout.console_log(attempt.number), "ab") as console:
            with suppress(OSError):  # the next attempt waits for this lock
                fcntl.flock(console, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SHELL, "sh", sys.executable, "-Pc", _BOOT, *map(str, shared)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[*shared, console.fileno()],
                start_new_session=True,
            )

    def _nameless_file(self) -> int:
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("trialrun")
        else:
            path = f"{self._process.folder}/spool"
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
            os.unlink(path)
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _write_progress(self) -> None:
        log = self._job.attempt.log.file
        if self._shell is not None and log is not None and not log.closed:
            logged = log.seek(0, os.SEEK_END)
            progress = (self._spooled, logged, self._console.state())
            self._write(self._progress, pickle.dumps(progress), 0)

    def _write(self, descriptor: int, data: bytes, offset: int) -> None:
        with suppress(OSError):
            if os.pwrite(descriptor, data, offset) == len(data):
                return
        self._stand_down()

    def _stand_down(self) -> None:
        if self._shell is not None:
            self._shell.communicate(b"\n")
            self._shell = None
        self._cleanup.close()
