"""Which run wrote a file in the user's folder. It is a cache: without it, less can be said."""

import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trialrun._store import layout
from trialrun._store.json import dumps, loads

_MOST_FILES = 1_000  # the latest


class Written(NamedTuple):
    run: str
    stamp: list[int]
    was_input: bool  # the run read the file before it wrote it


def stamp_of(stat: os.stat_result) -> list[int]:
    return [stat.st_size, stat.st_mtime_ns]


def folder_stamp(path: str) -> list[int] | None:
    """A stamp of the names in a folder, and not of its time, which a private copy changes."""
    with suppress(OSError):
        names = sorted(os.listdir(path))
        return [len(names), zlib.crc32(os.fsencode("/".join(names)))]
    return None


def stamp_at(path: str) -> list[int] | None:
    """The stamp of a file, or of a folder if `path` ends with a slash."""
    with suppress(OSError, ValueError):
        if path.endswith("/"):
            return folder_stamp(path)
        return stamp_of(os.stat(path))
    return None


def recall_written(root: Path) -> dict[str, Written]:
    """By absolute path."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        return {path: Written(*each) for path, each in loads(_file(root).read_bytes()).items()}
    return {}


def remember_written(root: Path, files: Mapping[str, Written]) -> None:
    known = [each for each in recall_written(root).items() if each[0] not in files]
    latest = {path: list(each) for path, each in [*known, *files.items()][-_MOST_FILES:]}
    with suppress(OSError):
        _file(root).parent.mkdir(exist_ok=True)
        layout.replace_file(_file(root), dumps(latest))


def _file(root: Path) -> Path:
    return root / layout.CACHE / "written.json"
