"""Long logs as they were parsed, kept on disk. It is only a cache, so every fault is survived."""

from __future__ import annotations

import zlib
from array import array
from contextlib import suppress
from pathlib import Path

from trialrun import __version__
from trialrun._store import layout
from trialrun._store.encoding import dumps, loads
from trialrun._web.reading.confine import confined
from trialrun._web.reading.logs import Logs


def _name(folder: Path) -> str:
    return f"_cache/{folder.name}/curves"


def load(folder: Path) -> dict[int, Logs]:
    """Each attempt's logs. The file is a line of JSON, and then the points as raw doubles."""
    path, attempts = confined(folder.parent, _name(folder)), {}
    with suppress(OSError, ValueError, TypeError, KeyError, EOFError, MemoryError):
        with open(path or "", "rb") as file:
            contents = loads(file.readline())
            checksum = 0
            for number, places, fields, last_time, sizes in contents["attempts"]:
                logs = attempts[int(number)] = Logs(dict(places), dict(fields), {}, last_time)
                for name, rank, fold, size in sizes:
                    points = logs.points[name, rank, fold] = array("d")
                    points.fromfile(file, size)
                    checksum = zlib.crc32(points, checksum)
        if (contents["version"], contents["checksum"]) == (__version__, checksum):
            return attempts
    return {}


def save(folder: Path, attempts: dict[int, Logs]) -> None:
    root = folder.parent
    path = root / _name(folder)
    data = b"".join(points for logs in attempts.values() for points in logs.points.values())
    contents = [
        [number, logs.places, logs.fields, logs.last_time]
        + [[[*key, len(points)] for key, points in logs.points.items()]]
        for number, logs in attempts.items()
    ]
    header = {"version": __version__, "checksum": zlib.crc32(data), "attempts": contents}
    with suppress(OSError, RuntimeError):
        # Not beside a run that was copied among the user's own files, and not through a link.
        if (root / layout.MARKER).exists() and path.resolve().is_relative_to(root.resolve()):
            path.parent.mkdir(parents=True, exist_ok=True)
            layout.replace_file(path, dumps(header) + data)
