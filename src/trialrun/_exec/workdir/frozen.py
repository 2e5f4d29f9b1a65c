"""Source as it was when the command began."""

import os
from contextlib import suppress
from time import time_ns

from trialrun._store.layout import holds

Frozen = tuple[bytes, int, int]  # the content, the mode, and the time in nanoseconds


def freeze(path: str, data: bytes) -> Frozen:
    """Freeze a file. Changed content gets another mtime, so that Python ignores a stale .pyc."""
    with suppress(OSError):
        stat = os.stat(path)
        earlier = 0 if holds(path, data) else 10**10
        return data, stat.st_mode & 0o777 | 0o200, stat.st_mtime_ns - earlier
    return data, 0o644, time_ns()


def read_frozen(path: str) -> Frozen:
    with open(path, "rb") as file:
        stat = os.fstat(file.fileno())
        return file.read(), stat.st_mode & 0o777, stat.st_mtime_ns


def write_frozen(place: str, file: Frozen) -> None:
    data, mode, changed = file
    os.makedirs(os.path.dirname(place), exist_ok=True)
    with open(place, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as opened:
        opened.write(data)
    os.chmod(place, mode)
    os.utime(place, ns=(changed, changed))
