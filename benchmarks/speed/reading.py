"""Listing many runs, and reading a long series."""

from __future__ import annotations

from functools import cache

from measuring import OURS, PEERS, TRIALRUN, Row, cost, least, program, scratch

LISTING = [*TRIALRUN, "ls", "--where", "metric0 < 2", "--sort", "metric1", "--limit", "50"]


@cache
def mlflow_listing() -> float:
    return float(program(PEERS, "stores", "mlflow_listing", 1000))


def measure() -> list[Row]:
    with scratch() as folder:
        program(OURS, "stores", "fill_runs", 10_000, folder=folder)
        cold = cost(LISTING, folder).seconds
        [warm] = least(7, lambda: cost(LISTING, folder).seconds)
    with scratch() as folder:
        program(OURS, "stores", "fill_points", 10**6, folder=folder)
        first, again = program(OURS, "stores", "read_points", 10**6, folder=folder)
    aim = "Aim, 10 × 100,000 points", program(PEERS, "stores", "aim_points", 10**5) * 10
    mlflow = "MLflow, 1,000 runs, in process", mlflow_listing()
    return [
        ("Filter and sort 10,000 runs, as a whole command", warm, *mlflow, "faster"),
        ("The same, building the index", cold, *mlflow, ""),
        ("Read a million points, the first time", first, *aim, "5× faster"),
        ("The same, again", again, *aim, ""),
    ]
