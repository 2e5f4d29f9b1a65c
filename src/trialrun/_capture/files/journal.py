"""A list of the paths that a job's processes wrote, which they append to as they go."""

import os
from contextlib import suppress
from time import time
from typing import Literal

# "moved" is the new name of a file, or of a folder with all that it holds. A "clash" is a write
# that was refused because the file is not the trial's own, and a "contested" file is one that a
# running trial has opened too. A "read-only" database was opened for reading alone. A "traced"
# file's origin is known from the source, and "flows" gives a flag that goes into a file, then a
# space and the path; "after" likewise gives one that was used before the write. For an "explained"
# file, those are all that may go into it. "renamed" gives two paths, a line each. The job has
# started a "fetcher", with the flag that is given, or another "program". The kinds from "folder" on
# describe the job itself.
Kind = Literal[
    "wrote",
    "moved",
    "shared",
    "refused",
    "clash",
    "contested",
    "read-only",
    "traced",
    "flows",
    "after",
    "explained",
    "renamed",
    "fetcher",
    "program",
    "folder",
    "project",
    "log",
    "machine",
    "end",
]
Entries = dict[Kind, dict[str, float]]  # the latest time for each path

_REPEAT_SECONDS = 1.0


class Journal:
    def __init__(self, path: str) -> None:
        self.path = path
        self._noted: dict[tuple[Kind, str], float] = {}
        self._entries: Entries = {}
        self._offset = 0

    def create(self) -> None:
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o666))

    def note(self, kind: Kind, path: str = "") -> None:
        now = time()
        if now < self._noted.get((kind, path), 0) + _REPEAT_SECONDS:
            return
        if len(self._noted) > 10_000:
            self._noted.clear()
        self._noted[kind, path] = now
        with suppress(OSError):
            file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
            try:
                os.write(file, os.fsencode(f"{now} {kind} {path}\0"))
            finally:
                os.close(file)

    def read(self) -> Entries:
        with suppress(OSError), open(self.path, "rb") as file:
            file.seek(self._offset)
            *records, unfinished = file.read().split(b"\0")
            self._offset = file.tell() - len(unfinished)
            for record in records:
                with suppress(ValueError):
                    when, kind, path = os.fsdecode(record).split(" ", 2)
                    self._entries.setdefault(kind, {})[path] = float(when)  # type: ignore[arg-type]
        return self._entries


def last_write(entries: Entries, path: str) -> float | None:
    times = [entries.get(kind, {}).get(path) for kind in ("wrote", "shared")]
    while len(path) > 1:
        times.append(entries.get("moved", {}).get(path))
        path = os.path.dirname(path)
    return max(filter(None, times), default=None)
