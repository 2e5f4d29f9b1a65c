"""How good a model does each tuner hand back for the same amount of training?

Training is counted in steps, so the machine and its load do not matter. See docs/tuner.md.
"""

from __future__ import annotations

import argparse
import json
import sys
import warnings
from contextlib import suppress
from pathlib import Path

import formulas
import live
import shapes
import yahpo
from regret import Results, table
from task import Meter, Spent, Task
from threadpoolctl import threadpool_limits
from tuners import PEERS, VARIANTS, Tuner

# Each suite's tasks, given the folder of YAHPO's data, and its number of seeds.
SUITES = {
    "live": (lambda data: live.tasks(), 10),
    "formulas": (lambda data: formulas.tasks(), 5),
    "plateau": (lambda data: shapes.tasks(shapes.plateau), 3),
    "optimisers": (lambda data: shapes.tasks(shapes.optimisers), 3),
    "annealed": (lambda data: shapes.tasks(shapes.annealed), 3),
    "sized": (lambda data: shapes.tasks(shapes.sized), 3),
    "lcbench": (yahpo.lcbench, 3),
    "xgboost": (yahpo.xgboost, 8),
}
REPLAYED = ("lcbench", "xgboost")
REFERENCES = ("optuna_default", "random_search")  # regret is defined by them


def search(tuner: Tuner, task: Task, seed: int) -> list[float]:
    meter = Meter(task)
    with suppress(Spent):
        tuner(meter, seed)
    return [*meter.bests(), meter.spent / (task.trainings * task.steps)]


def measure(tuner: Tuner, tasks: dict[str, Task], seeds: range, kept: Path | None) -> Results:
    """With `kept`, a search that this file holds is not run again."""
    done = json.loads(kept.read_text()) if kept and kept.exists() else {}
    for name, task in tasks.items():
        for seed in seeds:
            if (key := f"{name} {seed}") not in done:
                done[key] = search(tuner, task, seed)
                if kept:
                    kept.parent.mkdir(parents=True, exist_ok=True)
                    kept.write_text(json.dumps(done))
    return {name: [done[f"{name} {seed}"] for seed in seeds] for name in tasks}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python benchmarks/search", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", help=f"of {', '.join(SUITES)}; by default all that can be run")
    add("--yahpo", type=Path, metavar="FOLDER", help="YAHPO Gym's data, for lcbench and xgboost")
    add("--tuners", nargs="+", choices=VARIANTS, default=["trialrun"])
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    add("--seeds", type=int, help="how many, for each task")
    add("--first-seed", type=int, default=0)
    add("--keep", type=Path, metavar="FOLDER", help="store each search there, and reuse it")
    given = parser.parse_args()
    for suite in given.suites:
        if suite not in SUITES:
            parser.error(f"a suite is one of {', '.join(SUITES)}, got {suite!r}")
        if suite in REPLAYED and not given.yahpo:
            parser.error(f"{suite} replays YAHPO Gym's data: give its folder with --yahpo")
    if given.seeds is not None and given.seeds < 1:
        parser.error(f"--seeds is a number from 1 up, got {given.seeds}")
    given.suites = given.suites or [s for s in SUITES if given.yahpo or s not in REPLAYED]
    return given


def run_suite(suite: str, given: argparse.Namespace) -> None:
    load, count = SUITES[suite]
    tasks = load(given.yahpo)
    seeds = range(given.first_seed, given.first_seed + (given.seeds or count))

    def results(name: str) -> Results:
        print(f"{suite}: running {name}", file=sys.stderr)
        kept = given.keep and given.keep / f"{suite}-{name}.json"
        return measure((PEERS | VARIANTS)[name], tasks, seeds, kept)

    has_kin = all(task.kin for task in tasks.values())
    ours = {n: results(n) for n in given.tuners if has_kin or "related" not in n}
    peers = {n: results(n) for n in PEERS if n in given.peers or n in REFERENCES}
    print(f"\n{suite}: {len(tasks)} tasks × {len(seeds)} seeds\n", *table(ours, peers), sep="\n")


if __name__ == "__main__":
    options = arguments()
    warnings.simplefilter("ignore")  # trainings that diverge, and Optuna's experimental parts
    with threadpool_limits(1):
        for each in options.suites:
            run_suite(each, options)
