"""Which processes have a file open for writing."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from trialrun._store.liveness import host_name

if TYPE_CHECKING:
    from psutil import Process


def family(pid: int) -> list[Process]:
    """A process and its descendants; empty if it has exited."""
    import psutil

    with suppress(psutil.Error):
        if pid:
            top = psutil.Process(pid)
            return [top, *top.children(recursive=True)]
    return []


def open_for_writing(processes: Iterable[Process]) -> dict[str, int]:
    import psutil

    found: dict[str, int] = {}
    for process in processes:
        with suppress(psutil.Error, OSError):
            files = (file for file in process.open_files() if getattr(file, "mode", "w") != "r")
            found |= {file.path: process.pid for file in files}
    return found


def writers_of(paths: list[str], ended: int) -> dict[str, int]:
    """The pid that writes each path: the one that has it open, or that an event file's name gives.

    A pid in a name counts only if that process is alive, or is the job's own (`ended`).
    """
    import psutil

    held = open_for_writing(psutil.process_iter())
    named = re.compile(rf"\.tfevents\.\d+\.{re.escape(host_name())}\.([1-9]\d{{0,6}})\.")
    found = {}
    for path in paths:
        real = os.path.realpath(path)
        if real in held:
            found[path] = held[real]
    for path in paths:
        match = named.search(path)
        if match:
            pid = int(match[1])
            if pid == ended or psutil.pid_exists(pid):
                found[path] = pid
    return found
