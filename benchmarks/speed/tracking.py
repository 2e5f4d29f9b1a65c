"""System readings, media, and importing."""

from __future__ import annotations

from pathlib import Path

from measuring import OURS, TRIALRUN, Cost, Row, cost, program, scratch

WATCHED = 60  # seconds


def listing(count: int) -> float:
    return float(program(OURS, "stores", "list_media", count))


def importing(tool: str, count: int, folder: Path) -> Cost:
    store = program(OURS, "stores", f"{tool.lower()}_store", count, folder=folder)
    return cost([*TRIALRUN, "import", store], folder)


def measure() -> list[Row]:
    sampling = program(OURS, "stores", "sample_system", WATCHED)
    work = "Processor time for the system readings of 5 processes"
    rows: list[Row] = [(work, sampling, "1% of a core", WATCHED / 100, "less")]
    linear = "about 10× as long, or less"
    rows.append(("List 100,000 media", listing(10**5), "a tenth of that", listing(10**4), linear))
    for tool in ("MLflow", "Optuna", "TensorBoard"):
        with scratch() as one, scratch() as other:
            small, large = importing(tool, 1000, one), importing(tool, 10_000, other)
        ours = f"Import 10,000 runs from {tool} ({large.megabytes} MB)", large.seconds
        rows.append((*ours, f"a tenth of that ({small.megabytes} MB)", small.seconds, linear))
    return rows
