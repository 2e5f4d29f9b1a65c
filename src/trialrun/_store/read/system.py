"""A run's system readings."""

from contextlib import suppress
from pathlib import Path

from trialrun._store import layout
from trialrun._store.read.history import History
from trialrun._store.read.side_logs import entries_of, side_logs


def system_log(folder: layout.StrPath, attempt: int) -> Path:
    return Path(folder, f"system-{attempt}.jsonl")


def read_system(folder: Path) -> dict[str, History]:
    """A reading's step is its number."""
    import numpy as np

    points: dict[str, list[tuple[float, float]]] = {}
    for _, log in side_logs(folder, layout.SYSTEM_LOG):
        with suppress(OSError):
            for entry in entries_of(log.read_bytes()):
                for name, value in entry.items():
                    if name != "t" and isinstance(value, int | float):
                        points.setdefault(name, []).append((entry["t"], value))
    histories = {}
    for name, pairs in points.items():
        times, values = np.array(pairs, float).T
        size = len(pairs)
        absent = np.full(size, np.nan), np.empty(size, object)
        histories[name] = History(name, np.arange(1, size + 1), values, *absent, times)
    return histories


def last_memory(folder: Path, attempt: int) -> str:
    """The end of a sentence on why a run died, with its last reading; empty if it has none."""
    with (
        suppress(OSError, ValueError, KeyError, TypeError),
        open(system_log(folder, attempt), "rb") as file,
    ):
        file.seek(max(file.seek(0, 2) - 20_000, 0))
        *_, last = entries_of(file.read())
        return (
            f"; at its last reading it held {last['memory_mb']:,.0f} MB, and the machine's memory "
            f"was {last['machine_memory_percent']:.0f}% full"
        )
    return ""
