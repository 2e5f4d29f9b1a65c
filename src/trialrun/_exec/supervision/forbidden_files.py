"""Noticing that a program opens the user's file, where it could not be given the edited copy."""

import os
import sys
from typing import NamedTuple

_IN_OPEN = 0x20
_IN_ONESHOT = 0x80000000


class _Ban(NamedTuple):
    events: int  # an inotify descriptor
    pid: int
    refusal: str


class ForbiddenFiles:
    """The kernel does not say who opened a file, so each ban lasts only as long as its program."""

    def __init__(self) -> None:
        self._bans: list[_Ban] = []

    def add(self, path: str, pid: int, refusal: str) -> bool:
        """Returns whether the file can be watched."""
        if sys.platform != "linux":
            return False
        import ctypes

        libc = ctypes.CDLL(None)
        events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if events < 0:
            return False
        mask = ctypes.c_uint32(_IN_OPEN | _IN_ONESHOT)
        if libc.inotify_add_watch(events, os.fsencode(path), mask) < 0:
            os.close(events)
            return False
        self._bans.append(_Ban(events, pid, refusal))
        return True

    def refusal(self, has_ended: bool) -> str | None:
        """The refusal of a ban that has been broken, if any."""
        refusal = None
        for ban in list(self._bans):
            is_over = has_ended or not os.path.exists(f"/proc/{ban.pid}")
            if _was_opened(ban):
                refusal = ban.refusal
            if is_over:
                os.close(ban.events)
                self._bans.remove(ban)
        return refusal


def _was_opened(ban: _Ban) -> bool:
    try:
        event = os.read(ban.events, 4096)
    except BlockingIOError:
        return False
    return bool(int.from_bytes(event[4:8], sys.byteorder) & _IN_OPEN)
