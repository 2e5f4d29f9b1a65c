"""Whose code this thread is in."""

import sys
from collections.abc import Iterator
from types import FrameType

from trialrun._flags.scan.modules import frames_from, is_the_users_code


def callers() -> Iterator[FrameType]:
    """Innermost first, without trialrun's own."""
    return (each for each in frames_from(sys._getframe(1)) if package_of(each) != "trialrun")


def users_frames() -> list[FrameType]:
    return list(filter(is_the_users, callers()))


def library_frames() -> Iterator[FrameType]:
    """Those between the user's innermost frame and here."""
    for frame in callers():
        if is_the_users(frame):
            return
        yield frame


def is_the_users(frame: FrameType) -> bool:
    return is_the_users_code(frame.f_code.co_filename)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
