"""Whose code this thread is in."""

import sys
from collections.abc import Iterator
from types import FrameType

from trialrun._flags.modules import is_installed


def callers() -> Iterator[FrameType]:
    """Innermost first, without trialrun's own."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if package_of(frame) != "trialrun":
            yield frame
        frame = frame.f_back


def users_frames() -> list[FrameType]:
    return list(filter(is_the_users, callers()))


def library_frames() -> Iterator[FrameType]:
    """Those between the user's innermost frame and here."""
    for frame in callers():
        if is_the_users(frame):
            return
        yield frame


def is_the_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    return not is_installed(file) or file.startswith("<ipython")


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
