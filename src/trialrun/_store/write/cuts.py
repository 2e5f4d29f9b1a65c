"""Marking an attempt whose record lacks values that the script gave.

A mark is an empty file whose name says it all, so any process can leave one on a full disk.
"""

import errno
import os
import re
from contextlib import suppress
from typing import NamedTuple

from trialrun._store import layout

EVERY_SOURCE = "all"


class Cut(NamedTuple):
    attempt: int
    source: str  # one of `events.SOURCES`, or `EVERY_SOURCE`
    cause: str  # the name of an error number, or of an exception's class

    @classmethod
    def by(cls, error: Exception, attempt: int, source: str) -> "Cut":
        cause = errno.errorcode.get(getattr(error, "errno", None) or 0, type(error).__name__)
        return cls(attempt, source, re.sub(r"\W", "_", cause))

    def describe(self) -> str:
        if self.cause in errno.errorcode.values():
            return os.strerror(getattr(errno, self.cause))
        return self.cause

    def mark(self, folder: layout.StrPath) -> None:
        path = f"{folder}/cut-{self.attempt}-{self.source}-{self.cause}"
        try:
            open(path, "ab").close()
        except OSError:  # there is no room even for an empty file
            with suppress(OSError):
                os.rename(f"{folder}/{layout.RESERVE}", path)


def marked_cuts(folder: layout.StrPath) -> set[Cut]:
    matches = (layout.CUT.fullmatch(name) for name in os.listdir(folder))
    return {Cut(int(match[1]), match[2], match[3]) for match in matches if match}
