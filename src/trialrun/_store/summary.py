"""A run's folder boiled down to what listing and queries need, in flat memory."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trialrun._store import layout, liveness
from trialrun._store.reader import LogReader, Point, rank_of

Summary = dict[str, Any]

# What a field must be for readers to rely on it. Fields not named here pass as they are.
_SHAPES: dict[str, Any] = {
    **dict.fromkeys(("flags", "inputs", "properties", "model", "context", "left_out"), dict),
    **dict.fromkeys(("id", "name", "status", "script", "study", "note", "error", "reason"), str),
    **dict.fromkeys(("start", "end", "score"), int | float),
    **dict.fromkeys(("tags", "command", "arguments"), list),
    "trial": int,
}


def summarise(folder: Path, read_logs: Callable[[Path], Summary] | None = None) -> Summary:
    """What the folder says. A run that has not ended says `running`: see `settle`."""
    part = layout.HEADER
    summary: Summary = {"id": folder.name}
    try:
        summary |= layout.read_document(folder / part)
        part = "its event logs"
        summary |= (read_logs or _read_logs)(folder)
        if (folder / (part := layout.LABELS)).exists():
            summary |= layout.read_document(folder / part)
        for name, shape in _SHAPES.items():
            if summary.get(name) is not None and not isinstance(summary[name], shape):
                part = f"the field {name!r}"
                del summary[name]
                raise TypeError("it has the wrong type")
    except layout.NewerFormat as error:
        return {"id": folder.name, "status": "damaged", "damage": str(error), "newer": True}
    except (OSError, ValueError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        sound = {k: v for k, v in summary.items() if isinstance(v, _SHAPES.get(k, object))}
        return _archived(folder) | sound | {"status": "damaged", "damage": f"{part}: {cause}"}
    return summary


def _archived(folder: Path) -> Summary:
    """A damaged run can still be archived, and so purged."""
    try:
        return {"archived": layout.read_document(folder / layout.LABELS).get("archived")}
    except (OSError, ValueError, layout.NewerFormat):
        return {}


def _read_logs(folder: Path) -> Summary:
    reader = LogReader(folder)
    tallies: dict[str, _Tally] = {}
    for point in reader.points():
        tally = tallies.get(point.name)
        if tally is None or point.rank < tally.last.rank:
            tallies[point.name] = _Tally(point)
        elif point.rank == tally.last.rank:
            tally.add(point)
    fields = reader.fields
    if reader.attempt <= 1 and "pid" not in fields:
        raise ValueError("the run's first event is missing")
    flags = fields.get("flags") or {}
    statistics = {
        name: [tally.last.value, tally.least, tally.greatest, tally.count, tally.last.step]
        for name, tally in tallies.items()
        # A script that prints its own flags has not measured them.
        if not (
            tally.last.rank == rank_of("printed") and name in flags and tally.echoes(flags[name])
        )
    }
    state = {"status": "running", "attempt": reader.attempt, "last_event": reader.last_time}
    return state | fields | {"statistics": statistics}


class _Tally:
    __slots__ = ("count", "greatest", "last", "least")

    def __init__(self, point: Point) -> None:
        self.last, self.least, self.greatest, self.count = point, point.value, point.value, 1

    def add(self, point: Point) -> None:
        value = point.value
        self.count += 1
        if point.attempt >= self.last.attempt:
            self.last = point
        if value < self.least or self.least != self.least:  # NaN stands only until a number comes
            self.least = value
        if value > self.greatest or self.greatest != self.greatest:
            self.greatest = value

    def echoes(self, flag: Any) -> bool:
        if not isinstance(flag, int | float) or self.least != self.greatest:
            return False
        return abs(self.least - flag) <= 0.05 * abs(flag)  # it may be printed rounded


def settle(folder: Path, summary: Summary) -> Summary:
    """Turn `running` into `lost` if the run's owner is dead."""
    if summary["status"] != "running":
        return summary
    attempt = summary["attempt"]
    if liveness.is_alive(folder / layout.owner_log(attempt), summary.get("locked_on")):
        return summary
    if _ended_since(folder, summary):
        summary = summarise(folder)
        if summary["status"] != "running" or summary["attempt"] != attempt:
            return summary
    reason = "its process died without a word (kill -9, out of memory, or a machine that went down)"
    return summary | {"status": "lost", "reason": reason, "end": summary["last_event"]}


def _ended_since(folder: Path, summary: Summary) -> bool:
    """Whether the owner wrote its last event between our reading and our look at its lock."""
    try:
        with open(folder / layout.owner_log(summary["attempt"]), "rb") as file:
            file.seek(max(file.seek(0, 2) - 1_000_000, 0))
            return b'"set":{"status":' in file.read()
    except OSError:
        return True
