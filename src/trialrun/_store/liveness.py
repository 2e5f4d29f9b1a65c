"""Detecting a crashed run by its lock or heartbeat.

The process that owns an attempt holds a lock on its log, which the kernel drops the moment that
it dies. Locks cannot be trusted between machines, so it also touches the log as a heartbeat.
"""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from io import FileIO
from pathlib import Path

from trialrun._store.layout import LOG, draft_in

if sys.platform != "win32":
    import fcntl

BEAT_SECONDS = 10.0
LOOK_SECONDS = 0.5
SILENT_SECONDS = 120.0  # well past the minute for which NFS may cache a file's times

_beating: dict[str, Callable[[], None]] = {}  # by log, with what to call at each look
_thread_pid = 0


def host_name() -> str:
    if hasattr(os, "uname"):
        return os.uname().nodename
    return os.environ.get("COMPUTERNAME", "")


@cache
def machine() -> str:
    """An id for the kernel that holds this process's locks. Host names are often not unique."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return host_name()


def hold(file: FileIO) -> str | None:
    """Lock an owner's log until it closes. Returns the machine on which that lock can be seen."""
    with suppress(OSError):
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_EX)
            return machine()
    return None


def is_alive(log: Path, locked_on: str | None) -> bool:
    try:
        with open(log, "rb") as file:  # opening also makes NFS fetch fresh times
            if locked_on == machine() and sys.platform != "win32":
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                return False
            beat = os.fstat(file.fileno()).st_mtime
    except BlockingIOError:
        return True
    except OSError:
        return False
    return _server_time(log.parent.parent) - beat < SILENT_SECONDS


def has_ended(log: Path) -> bool:
    """Whether the owner has written its last event."""
    try:
        with open(log, "rb") as file:
            file.seek(max(file.seek(0, 2) - 1_000_000, 0))
            return b'"set":{"status":' in file.read()
    except OSError:
        return True


def _server_time(folder: Path) -> float:
    """The time on the file server, which stamps the heartbeats. The local clock may differ."""
    with suppress(OSError), draft_in(folder) as probe:
        probe.touch()
        return probe.stat().st_mtime
    return time.time()


def start_beating(log: str, look: Callable[[], None]) -> None:
    global _thread_pid
    if _thread_pid != os.getpid():  # the first run of this process, which may be a fork
        _thread_pid = os.getpid()
        _beating.clear()
        threading.Thread(target=_beat, name="trialrun-heartbeat", daemon=True).start()
    _beating[log] = look


def stop_beating(log: str) -> None:
    _beating.pop(log, None)


def _beat() -> None:
    while True:
        due = time.monotonic() + BEAT_SECONDS
        while time.monotonic() < due:
            time.sleep(min(LOOK_SECONDS, BEAT_SECONDS))
            for look in list(_beating.values()):
                look()
        for log in _beating.copy():
            with suppress(OSError):
                os.utime(log)
                for entry in os.scandir(os.path.dirname(log)):
                    if LOG.fullmatch(entry.name):
                        with open(entry, "rb") as file:
                            os.fsync(file.fileno())
