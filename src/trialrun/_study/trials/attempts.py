"""Reading what a run's earlier attempts came to."""

from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._lifecycle import Attempts
from trialrun._status import Status
from trialrun._store.read.resuming import reader_before


class EarlierAttempt(NamedTuple):
    has_failed: bool  # else it was cut off
    seconds: float
    last_time: float  # of its last event


def read_earlier_attempts(folder: Path, attempt: int) -> list[EarlierAttempt]:
    """Those before this one. An attempt that cannot be read is left out."""
    found: list[EarlierAttempt] = []
    if attempt == 1:
        return found
    with suppress(OSError, ValueError):
        reader = reader_before(folder, attempt)
        reader.series(lambda block: None, only="")
        for cursor in reader.cursors.values():
            if cursor.last_time is None:
                continue
            by_wall_clock = max(cursor.last_time - cursor.fields["began"], 0)
            seconds = cursor.fields.get("seconds", by_wall_clock)  # a killed one has no `seconds`
            has_failed = cursor.fields.get("status") == Status.FAILED
            found.append(EarlierAttempt(has_failed, seconds, cursor.last_time))
    return found


def count_attempts(folder: Path, fields: dict[str, Any]) -> Attempts:
    """Of a run whose last attempt has ended with these fields."""
    last, count = Status(fields["status"]), fields["attempt"]
    failures = sum(each.has_failed for each in read_earlier_attempts(folder, count))
    if last is Status.FAILED:
        failures += 1
    return Attempts(
        last,
        failures,
        cut_offs=count - failures,
        was_stopped=bool(fields.get("stopped")),
        may_retry=not fields.get("no_retry"),
    )
