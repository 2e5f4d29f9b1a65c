"""Each job at two sizes, one ten times the other. Peak memory stands in brackets."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from measuring import HERE, OURS, TRIALRUN, Cost, Row, cost, program, scratch
from reading import LISTING


def listing(size: int, folder: Path) -> Cost:
    program(OURS, "stores", "fill_runs", size, folder=folder)
    return min(cost(LISTING, folder) for _ in range(4))


def logging(size: int, folder: Path) -> Cost:
    return cost([OURS, HERE / "programs/stores.py", "fill_points", size], folder)


def indexing(size: int, folder: Path) -> Cost:
    logging(size, folder)
    return cost([*TRIALRUN, "ls"], folder)


def series(size: int, folder: Path) -> Cost:
    indexing(size, folder)
    return cost([OURS, "-c", "import trialrun; trialrun.get().history('loss')"], folder)


def study(size: int, folder: Path) -> Cost:
    return cost([OURS, HERE / "programs/trials.py", "trialrun", size], folder)


def names(size: int, folder: Path) -> Cost:
    program(OURS, "stores", "fill_names", size, folder=folder)
    return cost([*TRIALRUN, "show"], folder)


JOBS: list[tuple[str, int, Callable[[int, Path], Cost]]] = [
    ("Filter and sort {:,} runs", 10**5, listing),
    ("Log {:,} points", 10**7, logging),
    ("Index a run of {:,} points", 10**7, indexing),
    ("Read {:,} points", 10**7, series),
    ("A random search of {:,} trials", 10**4, study),
    ("Show a run of {:,} metric names", 5000, names),
]


def measure() -> list[Row]:
    rows = []
    for work, size, job in JOBS:
        with scratch() as one, scratch() as other:
            small, large = job(size // 10, one), job(size, other)
        ours = f"{work.format(size)} ({large.megabytes} MB)", large.seconds
        tenth = f"a tenth of that ({small.megabytes} MB)", small.seconds
        rows.append((*ours, *tenth, "about 10× as long, or less"))
    return rows
