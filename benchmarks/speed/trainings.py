"""What `trialrun run` adds to a training, with each library that it hooks.

Two processes, one under `trialrun run` and one under `python`, take turns to train. The first
turn, which includes the imports, is not counted. `BENCH_LIBRARIES` names some of the libraries.
With `BENCH_CLOCK=cpu`, the times are those of the script's processor, for a busy machine.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from measuring import HERE, OURS, TRIALRUN, Row, least, scratch

import trialrun as tr

TURNS = 5
# For each library: the work, and a metric that must have been recorded.
LIBRARIES = {
    "catboost": ("CatBoost, 4,000 rounds", "validation_RMSE"),
    "xgboost": ("XGBoost, 150 rounds", "validation_0-rmse"),
    "lightgbm": ("LightGBM, 400 rounds", "valid_0_l2"),
    "keras": ("Keras, 168 steps", "batch_loss"),
    "lightning": ("Lightning, 112 steps", "batch_loss"),
    "transformers": ("Transformers, 112 steps", "grad_norm"),
    "stable_baselines3": ("Stable-Baselines3, 1,024 steps", "rollout/ep_rew_mean"),
    "accelerate": ("Accelerate, logging each of 200 steps", "loss"),
    "wandb": ("W&B, logging each of 200 steps", "loss"),
    "mlflow": ("MLflow, logging 20 of 200 steps", "loss"),
    "matplotlib": ("Matplotlib, saving 4 plots in 200 steps", None),
}


@contextmanager
def trainer(command: list[str], folder: Path, results: set[float]) -> Iterator[Callable[[], float]]:
    """Start the script. Yields what trains once, adds to `results`, and returns the seconds."""

    def train() -> float:
        process.stdin.write(b"\n")
        process.stdin.flush()
        for line in process.stdout:
            if line.startswith(b"figures "):
                seconds, processor, result = json.loads(line.removeprefix(b"figures "))
                results.add(result)
                return processor if os.environ.get("BENCH_CLOCK") == "cpu" else seconds
        raise RuntimeError(f"{command} failed:\n{errors.read_text()[-3000:]}")

    shutil.copy(HERE / "programs/training.py", folder)
    errors = folder / ".errors"
    with (
        open(errors, "wb") as file,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"HOME": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=file,
        ) as process,
    ):
        yield train
        process.communicate()


def compare(library: str) -> Row:
    work, metric = LIBRARIES[library]
    results: set[float] = set()
    with scratch() as recorded, scratch() as plain:
        with (
            trainer([*TRIALRUN, "run", "training.py", "--", library], recorded, results) as ours,
            trainer([OURS, "training.py", library], plain, results) as theirs,
        ):
            with ThreadPoolExecutor() as pool:  # both import at once
                for first_turn in [pool.submit(ours), pool.submit(theirs)]:
                    first_turn.result()
            seconds = least(TURNS, ours, theirs)
        [run] = tr.runs(dir=recorded / "trialruns")
        assert metric in run.metrics if metric else run.plots, f"{library} was not recorded"
    assert len(results) == 1, f"{library} trained differently: {results}"
    return f"Train with {work}", seconds[0], "`python`", seconds[1], "at most 1.03× as long"


def measure() -> Iterator[Row]:
    return map(compare, os.environ.get("BENCH_LIBRARIES", "").split() or LIBRARIES)
