"""Tasks replayed by the surrogate models of YAHPO Gym 1.0.2 (Pfisterer, Schneider and others).

They were fitted to LCBench (Zimmer, Lindauer and Hutter, 2021) and to the rbv2 experiments (Binder,
Pfisterer and Bischl, 2020).
"""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from task import Flags, Task, log

from trialrun.samplers import Choice, Range

# OpenML's task numbers.
LCBENCH = (3945, 34539, 126026, 146212, 167149, 167161, 167181, 167185, 167200)
LCBENCH += (168329, 168331, 168868, 168910, 189862, 189866, 189905, 189908)
XGBOOST = (12, 16, 1501, 40499)


class Surrogate:
    def __init__(self, data: Path, *names: str) -> None:
        import onnxruntime

        folder = next((data / name for name in names if (data / name).is_dir()), None)
        if folder is None:
            sys.exit(f"{data} has no folder {names[0]}. Give the folder of YAHPO Gym's data.")
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        self._model = onnxruntime.InferenceSession(folder / "model.onnx", settings)
        self._codes = json.loads((folder / "encoding.json").read_text())

    def __call__(self, labels: dict[str, object], numbers: list[list[float]]) -> np.ndarray:
        codes = [self._codes[name][str(label)] for name, label in labels.items()]
        inputs = {"x_cat": np.int32([codes] * len(numbers)), "x_cont": np.float32(numbers)}
        return self._model.run(None, inputs)[0]


def lcbench(data: Path) -> dict[str, Task]:
    """Validation accuracy over 50 epochs.

    The ranges are narrower than LCBench's, in whose corners the surrogate predicts accuracies that
    no real run reached.
    """
    predict = Surrogate(data, "lcbench")
    space = {
        "batch_size": log(24, 340),
        "learning_rate": log(2e-4, 5e-2),
        "momentum": Range(0.2, 0.9),
        "weight_decay": Range(0.012, 0.088),
        "num_layers": Range(1, 5, integer=True),
        "max_units": log(88, 740),
        "max_dropout": Range(0.12, 0.88),
    }

    def curve(number: int, flags: Flags) -> np.ndarray:
        epochs = range(2, 52)  # the first point is the untrained network
        return predict({"OpenML_task_id": number}, [[e, *flags.values()] for e in epochs])[:, 1]

    return _related({n: Task(space, partial(curve, n), 50) for n in LCBENCH})


def xgboost(data: Path) -> dict[str, Task]:
    """Accuracy, with no curve. Eight of the fourteen flags depend on the booster."""
    predict = Surrogate(data, "rbv2_xgboost", "xgboost")
    choices = {
        "booster": Choice(("gblinear", "gbtree", "dart")),
        "impute": Choice(("impute.mean", "impute.median", "impute.hist")),
    }
    ranges = {
        "nrounds": log(7, 2981),
        "eta": log(1e-3, 1.0),
        "gamma": log(5e-5, 7.0),
        "lambda": log(1e-3, 1e3),
        "alpha": log(1e-3, 1e3),
        "subsample": Range(0.1, 1.0),
        "max_depth": Range(1, 15, integer=True),
        "min_child_weight": log(2.72, 148.0),
        "colsample_bytree": Range(0.01, 1.0),
        "colsample_bylevel": Range(0.01, 1.0),
        "rate_drop": Range(0.0, 1.0),
        "skip_drop": Range(0.0, 1.0),
    }
    trees = ranges.keys() - {"nrounds", "lambda", "alpha", "subsample"}
    needs = dict.fromkeys(trees, ("booster", "gbtree", "dart"))
    needs |= dict.fromkeys(("rate_drop", "skip_drop"), ("booster", "dart"))

    def curve(number: int, flags: Flags) -> np.ndarray:
        labels = {"task_id": number, "booster": flags["booster"]}
        labels["num.impute.selected.cpo"] = flags["impute"]
        all_data, replication = 1, 10
        row = [*(flags.get(name, 0) for name in ranges), all_data, replication]
        return predict(labels, [row])[:, 0]

    return _related({n: Task(choices | ranges, partial(curve, n), 1, 60, needs) for n in XGBOOST})


def _related(tasks: dict[int, Task]) -> dict[str, Task]:
    """Each task's kin is the one before it."""
    each = list(tasks.values())
    return {str(number): replace(each[at], kin=each[at - 1]) for at, number in enumerate(tasks)}
