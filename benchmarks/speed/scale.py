"""Large jobs, most of them beside a tenth of their size. Peak memory stands in brackets."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from measuring import HERE, OURS, TRIALRUN, Cost, Row, cost, program, scratch
from reading import LISTING

LOADING = "import trialrun; trialrun.runs(where='metric0 < 2', sort='metric1')[:50]"


def listing() -> Row:
    with scratch() as folder:
        program(OURS, "stores", "fill_runs", 10**5, folder=folder)
        ours = min(cost(LISTING, folder) for _ in range(5))
        whole = min(cost([OURS, "-c", LOADING], folder) for _ in range(2))
    work = f"Filter and sort 100,000 runs ({ours.megabytes} MB)"
    beside = f"loading every run's summary ({whole.megabytes} MB)"
    return work, ours.seconds, beside, whole.seconds, "5× faster, under 150 MB"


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
    ("Log {:,} points", 10**7, logging),
    ("Index a run of {:,} points", 10**7, indexing),
    ("Read {:,} points", 10**7, series),
    ("A random search of {:,} trials", 10**4, study),
    ("Show a run of {:,} metric names", 5000, names),
]


def measure() -> list[Row]:
    rows = [listing()]
    for work, size, job in JOBS:
        with scratch() as one, scratch() as other:
            small, large = job(size // 10, one), job(size, other)
        ours = f"{work.format(size)} ({large.megabytes} MB)", large.seconds
        tenth = f"a tenth of that ({small.megabytes} MB)", small.seconds
        rows.append((*ours, *tenth, "about 10× as long, or less"))
    return rows
