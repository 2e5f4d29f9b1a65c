"""What `trialrun run` adds to a training, with each library that it hooks.

A shared machine's speed drifts by far more than 3%. So the script runs under `trialrun run` and
under `python` at the same time, on one core, where both meet the same drift, and their processor
times are compared. `BENCH_LIBRARIES` names some of the rows, and `BENCH_TURNS` sets their length.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import psutil
from measuring import HERE, OURS, TRIALRUN, scratch

import trialrun as tr

TURNS = int(os.environ.get("BENCH_TURNS", 8))
CONTROL = "control"
# For each library: the work, and a metric that must have been recorded.
LIBRARIES = {
    CONTROL: ("Control: Lightning under `python` twice", None),
    "catboost": ("CatBoost, 4,000 rounds", "validation_RMSE"),
    "xgboost": ("XGBoost, 150 rounds", "validation_0-rmse"),
    "lightgbm": ("LightGBM, 400 rounds", "valid_0_l2"),
    "keras": ("Keras, 168 steps", "batch_loss"),
    "tf_keras": ("`tf_keras`, 168 steps", "batch_loss"),
    "lightning": ("Lightning, 112 steps", "batch_loss"),
    "transformers": ("Transformers, 112 steps", "grad_norm"),
    "stable_baselines3": ("Stable-Baselines3's PPO, 1,024 steps", "rollout/ep_rew_mean"),
    "maskable_ppo": ("MaskablePPO, 512 steps", "rollout/ep_rew_mean"),
    "ars": ("ARS, 5,000 steps", "rollout/ep_rew_mean"),
    "accelerate": ("Accelerate, logging each of 200 steps", "loss"),
    "wandb": ("W&B, logging each of 200 steps", "loss"),
    "mlflow": ("MLflow, logging 20 of 200 steps", "loss"),
    "matplotlib": ("Matplotlib, saving 4 plots in 200 steps", None),
}
# Else glibc returns memory between steps in one process and not in its twin, and the page faults
# set them 3% apart.
STEADY = {
    "MALLOC_TRIM_THRESHOLD_": str(2**30),
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TOP_PAD_": str(2**26),
    "PYTHONHASHSEED": "0",
}
HEADER = (
    "| Training | Under `python` | The script under `run` | With trialrun's own process "
    "| Asleep: `python`, `run` |"
)


class Turn(NamedTuple):
    """One training, in seconds."""

    script: float  # processor time of the script and its children
    own: float  # that of trialrun's own process
    wall: float
    asleep: float  # in which the script's main thread was neither running nor ready to
    result: float


class Trainer:
    """The script, which trains once whenever it is asked."""

    def __init__(self, command: list[str], folder: Path, core: int) -> None:
        shutil.copy(HERE / "programs/training.py", folder)
        self._errors = folder / ".errors"
        with open(self._errors, "wb") as errors:
            self.process = subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *command],
                cwd=folder,
                env=os.environ | STEADY | {"HOME": str(folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                start_new_session=True,  # as `run` gives its script; the core is shared by session
            )
        self._used: dict[int, float] = {}
        self._counted = time.monotonic()

    def train(self) -> list[float]:
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        for line in self.process.stdout:
            if line.startswith(b"figures "):
                return json.loads(line.removeprefix(b"figures "))
        raise RuntimeError(f"{self.process.args} failed:\n{self._errors.read_text()[-3000:]}")

    def turn(self, figures: list[float]) -> Turn:
        """Counts all processor time since the last call."""
        pid, asleep, result = figures
        before, self._used = self._used, processor_times(self.process.pid)
        spent = {each: used - before.get(each, 0) for each, used in self._used.items()}
        script = sum(spent.get(each, 0) for each in processor_times(pid))
        began, self._counted = self._counted, time.monotonic()
        return Turn(script, sum(spent.values()) - script, self._counted - began, asleep, result)


def processor_times(pid: int) -> dict[int, float]:
    """Of a process and each of its descendants. psutil's own are only exact to 10 ms."""
    top, times = psutil.Process(pid), {}
    for process in (top, *top.children(recursive=True)):
        with suppress(OSError):  # it has just ended
            times[process.pid] = time.clock_gettime(~process.pid << 3 | 2)  # clock_getcpuclockid
    return times


def train_together(library: str, core: int) -> list[list[Turn]]:
    """Each turn under `run`, under `python`, and of an idle run. The first has the imports."""
    plain = [OURS, "training.py", "lightning" if library == CONTROL else library]
    under_run = [*TRIALRUN, "run", "training.py", "--"]
    commands = [[*under_run, library], plain, [*under_run, "nothing"]]
    if library == CONTROL:
        commands = [plain, plain, [OURS, "training.py", "nothing"]]
    turns = []
    with scratch() as ours, scratch() as theirs, scratch() as idle:
        with ExitStack() as running, ThreadPoolExecutor() as pool:
            trainers = list(map(Trainer, commands, (ours, theirs, idle), [core] * 3))
            for trainer in trainers:
                running.enter_context(trainer.process)
                running.callback(trainer.process.communicate)
            for _ in range(TURNS + 1):
                figures = list(pool.map(Trainer.train, trainers))
                turns.append(list(map(Trainer.turn, trainers, figures)))
        if library != CONTROL:
            [run], metric = tr.runs(dir=ours / "trialruns"), LIBRARIES[library][1]
            assert metric in run.metrics if metric else run.plots, f"{library} was not recorded"
    assert all(a.result == b.result for a, b, _ in turns), f"{library} trained differently"
    return turns[1:]


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Of the sums, with the standard error over the turns."""
    each = [a / b for a, b in zip(ours, theirs, strict=True)]
    error = statistics.stdev(each) / math.sqrt(len(each))
    return f"{sum(ours) / sum(theirs):.3f} ± {error:.3f}"


def with_own_process(turn: Turn, idle: Turn) -> float:
    """Sharing the core draws a turn out, so trialrun's timers count only for its own length."""
    drawn_out = 1 - turn.script / turn.wall
    return turn.script + turn.own - idle.own * drawn_out


def row(library: str, turns: list[list[Turn]]) -> str:
    ours, theirs, idle = zip(*turns, strict=True)
    plain = [turn.script for turn in theirs]
    asleep = [statistics.median(turn.asleep for turn in side) for side in (theirs, ours)]
    cells = (
        LIBRARIES[library][0],
        f"{statistics.mean(plain):.2f} s",
        ratio([turn.script for turn in ours], plain),
        ratio(list(map(with_own_process, ours, idle)), plain),
        ", ".join(f"{max(0, seconds) * 1e3:.0f} ms" for seconds in asleep),
    )
    return f"| {' | '.join(cells)} |"


def table() -> Iterator[str]:
    """Each core measures one library at a time."""
    cores, free = sorted(os.sched_getaffinity(0)), SimpleQueue[int]()
    for core in cores:
        free.put(core)

    def measure(library: str) -> str:
        core = free.get()
        try:
            return row(library, train_together(library, core))
        finally:
            free.put(core)

    yield from (HEADER, "|---" * 5 + "|")
    with ThreadPoolExecutor(len(cores)) as pool:
        yield from pool.map(measure, os.environ.get("BENCH_LIBRARIES", "").split() or LIBRARIES)
