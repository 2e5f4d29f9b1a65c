"""Reading the logs that lie beside a run's events: those of media, models and system readings."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson


def side_logs(folder: Path, pattern: re.Pattern[str]) -> list[tuple[int, Path]]:
    """Each log with its attempt, the earliest first."""
    with suppress(OSError):
        matches = (pattern.fullmatch(name) for name in os.listdir(folder))
        return sorted((int(match[1]), folder / match[0]) for match in matches if match)
    return []


def entries_of(data: bytes) -> Iterator[dict[str, Any]]:
    """A line that is cut short or damaged is skipped."""
    for line in data.splitlines():
        try:
            entry = orjson.loads(line)
        except ValueError:
            continue
        if isinstance(entry, dict) and isinstance(entry.get("t"), int | float):
            yield entry
