"""Looking through a project, once, for what an overlay on it would not cover."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice

import psutil

from trialrun._capture.snapshot.walk import TOOLING
from trialrun._exec.workdir.links import belongs_to_a_tool

TOTAL_ENTRIES = 50_000
FOLDER_ENTRIES = 5_000
LINKS = 1_000
_FILES_CHECKED = 2_000  # files whose owner is checked; every folder's is
_NOBODY = 65534  # the id shown for an owner that the user namespace does not map


class Survey:
    """A bounded breadth-first scan for links, and for files that another user owns."""

    def __init__(self, tops: Iterable[str], skip: Callable[[str], bool]) -> None:
        self.links: dict[str, str] = {}  # with the real path of each one's target
        self.foreign: str | None = None  # a writable path that an overlay could not copy
        queue, room, files = deque(tops), TOTAL_ENTRIES, _FILES_CHECKED
        while queue and room > 0:
            with suppress(OSError), os.scandir(queue.popleft()) as listing:
                for entry in islice(listing, FOLDER_ENTRIES):
                    room -= 1
                    if entry.is_symlink():
                        if len(self.links) < LINKS:
                            self.links[entry.path] = os.path.realpath(entry.path)
                    elif not entry.is_dir():
                        files -= 1
                        if files >= 0:
                            self._check_owner(entry.path)
                    elif not (
                        entry.name in TOOLING or skip(entry.path) or belongs_to_a_tool(entry.path)
                    ):
                        self._check_owner(entry.path)
                        queue.append(entry.path)

    def _check_owner(self, path: str) -> None:
        if self.foreign is None and is_foreign(path) and os.access(path, os.W_OK):
            self.foreign = path


def is_foreign(path: str) -> bool:
    """Whether an overlay cannot copy `path`: a user namespace maps only one user and one group."""
    with suppress(OSError):
        stat = os.stat(path)
        if os.geteuid() == 0:
            return _NOBODY in (stat.st_uid, stat.st_gid)
        return (stat.st_uid, stat.st_gid) != (os.geteuid(), os.getegid())
    return False


def mount_points() -> list[str]:
    """Every mount point. They matter because an overlay hides the mounts below it."""
    return [each.mountpoint for each in psutil.disk_partitions(all=True)]
