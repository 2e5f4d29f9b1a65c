"""A run's folder boiled down to what listing and queries need, in flat memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialrun._store import layout, liveness
from trialrun._store.cursor import Stretch
from trialrun._store.events import rank_of
from trialrun._store.reader import LogReader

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
        summary |= layout.read_document(f"{folder}/{part}")
        part = "its event logs"
        summary |= (read_logs or _read_logs)(folder)
        check_sizes(folder, summary.pop("sizes", None))
        with suppress(FileNotFoundError):
            summary |= layout.read_document(f"{folder}/{(part := layout.LABELS)}")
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


def check_sizes(folder: Path, sizes: Any) -> None:
    for name, size in dict(sizes or {}).items():
        if layout.LOG.fullmatch(name) and (folder / name).stat().st_size < size:
            raise ValueError(f"{name} is shorter than when the run ended")


def _archived(folder: Path) -> Summary:
    """A damaged run can still be archived, and so purged."""
    try:
        return {"archived": layout.read_document(folder / layout.LABELS).get("archived")}
    except (OSError, ValueError, layout.NewerFormat):
        return {}


def _read_logs(folder: Path) -> Summary:
    reader = LogReader(folder)
    tallies: dict[str, _Tally] = {}
    for attempt, stretch in reader.stretches():
        name, rank, _ = stretch.key
        if name not in tallies or rank < tallies[name].rank:
            tallies[name] = _Tally(rank)
        if rank == tallies[name].rank:
            tallies[name].add(attempt, stretch)
    return with_statistics(reader.fields, {n: (t.rank, t.figures) for n, t in tallies.items()})


def with_statistics(fields: Summary, metrics: dict[str, tuple[int, list[float]]]) -> Summary:
    """`metrics` has each one's rank, and its last, least, greatest, count and last step."""
    if fields["attempt"] <= 1 and "pid" not in fields:
        raise ValueError("the run's first event is missing")
    flags, printed = fields.get("flags") or {}, rank_of("printed")
    statistics = {
        name: figures
        for name, (rank, figures) in metrics.items()
        if not (rank == printed and name in flags and _echoes(flags[name], *figures[1:3]))
    }
    return fields | {"statistics": statistics}


def _echoes(flag: Any, least: float, greatest: float) -> bool:
    """A script that prints its own flags, perhaps rounded, has not measured them."""
    constant = isinstance(flag, int | float) and least == greatest
    return constant and abs(least - flag) <= 0.05 * abs(flag)


class _Tally:
    def __init__(self, rank: int) -> None:
        self.rank, self._attempt = rank, 0
        self.figures = [math.nan, math.nan, math.nan, 0, 0]

    def add(self, attempt: int, stretch: Stretch) -> None:
        last, least, greatest, count, step = self.figures
        if attempt >= self._attempt:
            self._attempt, last, step = attempt, stretch.values[-1], stretch.steps[-1]
        if numbers := [each for each in (least, greatest, *stretch.values) if each == each]:
            least, greatest = min(numbers), max(numbers)
        self.figures = [last, least, greatest, count + len(stretch.values), step]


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
