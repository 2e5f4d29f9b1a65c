"""How good a Pareto front does each tuner find with the same training? See docs/objectives.md."""

from __future__ import annotations

import argparse
import json
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import optuna
from tasks import Task, tasks
from threadpoolctl import threadpool_limits
from tuners import TUNERS, Meter, Spent

from trialrun._gp.hypervolume import OpenRegion

SHARES = np.arange(1, 21) / 20


def search(tuner: str, task: Task, seed: int, kept: Path | None) -> list[list[float]]:
    if kept and kept.exists():
        return json.loads(kept.read_text())
    meter = Meter(task)
    with suppress(Spent):
        TUNERS[tuner](meter, seed)
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(meter.results))
    return meter.results


def hypervolume(task: Task, results: list[list[float]], share: float = 1) -> float:
    region = OpenRegion(np.array(task.reference, dtype=float))
    for spent, *losses in results:
        if spent <= share:
            region.add(np.array(losses))
    return region.hypervolume


def row(name: str, task: Task, found: dict[str, list[list[list[float]]]]) -> str:
    """Each tuner's hypervolume, as a share of that of all searches' results together."""
    whole = hypervolume(task, [r for searches in found.values() for each in searches for r in each])
    curves = {
        tuner: np.array([[hypervolume(task, each, s) / whole for s in SHARES] for each in searches])
        for tuner, searches in found.items()
    }
    ends = {tuner: each[:, -1] for tuner, each in curves.items()}
    cells = [f"{end.mean():.1%} ± {100 * end.std() / len(end) ** 0.5:.1f}" for end in ends.values()]
    goal = max(end.mean() for tuner, end in ends.items() if tuner != "trialrun")
    enough = SHARES[curves["trialrun"].mean(axis=0) >= goal]
    return f"| {name} | {' | '.join(cells)} | {f'{enough[0]:.0%}' if len(enough) else 'never'} |"


def main() -> None:
    known = tasks()
    parser = argparse.ArgumentParser("python benchmarks/fronts", description=__doc__)
    parser.add_argument("tasks", nargs="*", help=f"of {', '.join(known)}; by default all")
    parser.add_argument("--seeds", type=int, default=5, help="how many, for each task")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="store searches, and reuse them"
    )
    given = parser.parse_args()
    for name in set(given.tasks).difference(known):
        parser.error(f"a task is one of {', '.join(known)}, got {name!r}")
    print(f"| Task | {' | '.join(TUNERS)} | Training to match the best peer |")
    print("|---" * (len(TUNERS) + 2) + "|")
    for name in given.tasks or known:
        found = {
            tuner: [
                search(
                    tuner, known[name], seed, given.keep and given.keep / tuner / f"{name}-{seed}"
                )
                for seed in range(given.first_seed, given.first_seed + given.seeds)
            ]
            for tuner in TUNERS
        }
        print(row(name, known[name], found), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # trainings that diverge, and Optuna's experimental parts
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with threadpool_limits(1):
        main()
