"""Logging, opening a run, importing, and an empty trial."""

from __future__ import annotations

from measuring import OURS, PEERS, Row, cost, least, program, scratch

TRACKERS = {
    "mlflow": "MLflow",
    "aim": "Aim",
    "trackio": "Trackio",
    "wandb": "W&B offline",
    "tensorboardx": "tensorboardX",
}


def measure() -> list[Row]:
    # In turns, since a shared machine's speed drifts by more than these two differ.
    turns = [[program(OURS, "trackers", name) for name in ("trialrun", "bare")] for _ in range(5)]
    ours, bare = (
        {key: min(each[key] for each in results) for key in ("step", "run")}
        for results in zip(*turns, strict=True)
    )
    peers = {label: program(PEERS, "trackers", name) for name, label in TRACKERS.items()}
    step = "Log a step of 3 values"
    rows = [(step, ours["step"], "orjson and `os.write`", bare["step"], "at most 1.5× as long")]
    for key, work in (("step", step), ("run", "Open and close a run")):
        for place, label in enumerate(sorted(peers, key=lambda label: peers[label][key])):
            rows.append((work, ours[key], label, peers[label][key], "" if place else "5× faster"))
    with scratch() as folder:
        imports = least(
            7,
            lambda: cost([OURS, "-c", "import trialrun"], folder).seconds,
            lambda: cost([PEERS, "-c", "import optuna"], folder).seconds,
        )
    rows.append(("Import, as a whole process", imports[0], "Optuna", imports[1], "4× faster"))
    trial = least(
        3,
        lambda: program(OURS, "trials", "trialrun", 300),
        lambda: program(PEERS, "trials", "sqlite", 300),
    )
    return [*rows, ("An empty trial, recorded", trial[0], "Optuna, SQLite", trial[1], "20× faster")]
