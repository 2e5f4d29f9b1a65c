"""Tasks with several objectives, or a requirement. Every objective is minimised."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn import datasets, metrics, model_selection, neural_network, preprocessing

from trialrun.samplers import Choice, Range

Flags = dict[str, Any]
STEPS = 20


@dataclass(frozen=True)
class Task:
    space: dict[str, Range | Choice]
    curve: Callable[[Flags], Iterable[float]]  # of the first objective
    measures: Callable[[Flags], list[float]]  # the others, which are logged once, at the end
    reference: tuple[float, ...]  # from which the hypervolume is measured
    limits: tuple[float, ...] = ()  # if given, the measures are no objectives, and must keep these
    steps: int = 1
    trainings: int = 40


def _cube(width: int) -> dict[str, Range | Choice]:
    return {f"x{at}": Range(0.0, 1.0) for at in range(width)}


def _formula(width: int, values: Callable[[np.ndarray], list[float]], **more: Any) -> Task:
    def of(flags: Flags) -> list[float]:
        return values(np.array(list(flags.values())))

    return Task(_cube(width), lambda f: of(f)[:1], lambda f: of(f)[1:], **more)


def _zdt(x: np.ndarray, ripple: float) -> list[float]:
    """ZDT1 and ZDT3 (Zitzler, Deb and Thiele), with the optimum moved inside the space."""
    distance = 1 + 9 * np.mean((x[1:] - 0.35) ** 2)
    shape = (
        1 - math.sqrt(x[0] / distance) - ripple * x[0] / distance * math.sin(10 * math.pi * x[0])
    )
    return [distance * shape, x[0]]


def _dtlz2(x: np.ndarray) -> list[float]:
    """By Deb, Thiele, Laumanns and Zitzler."""
    radius, (up, across) = 1 + np.sum((x[2:] - 0.6) ** 2), x[:2] * math.pi / 2
    flat = math.cos(up)
    return [
        radius * flat * math.cos(across),
        radius * flat * math.sin(across),
        radius * math.sin(up),
    ]


def _gramacy(x: np.ndarray) -> list[float]:
    """The toy problem of Gramacy and others, with its two constraints."""
    wave = 1.5 - x[0] - 2 * x[1] - 0.5 * math.sin(2 * math.pi * (x[0] ** 2 - 2 * x[1]))
    return [x.sum(), wave, x @ x - 1.5]


def _bowl_on_a_budget(x: np.ndarray) -> list[float]:
    return [np.linspace(0.5, 2, len(x)) @ (x - 0.8) ** 2, math.exp(x[:4].sum())]


def scaling() -> Task:
    """A loss that falls with the model's size, by formula, against its size and its latency."""
    space: dict[str, Range | Choice] = {
        "width": Range(16, 1024, sampling="log", integer=True),
        "depth": Range(1, 8, integer=True),
        "rate": Range(1e-5, 0.3, sampling="log"),
        "dropout": Range(0.0, 0.6),
        "decay": Range(1e-6, 0.1, sampling="log"),
    }

    def curve(flags: Flags) -> np.ndarray:
        luck = np.random.default_rng(zlib.crc32(repr(flags).encode()))
        off = math.log10(flags["rate"] * flags["width"] ** 0.5) + 1.5
        floor = 2 / flags["width"] ** 0.5 + 0.3 / flags["depth"] + 0.08 * off**2
        floor += (flags["dropout"] - 0.2) ** 2 + 0.01 * (math.log10(flags["decay"]) + 4) ** 2
        time = np.arange(1, STEPS + 1)
        return floor + 1 / (1 + 2 * 1.6**off * time) + 0.002 * luck.normal(size=STEPS)

    def measures(flags: Flags) -> list[float]:
        return [flags["width"] * flags["depth"], flags["depth"] * (1 + flags["width"] / 500)]

    return Task(space, curve, measures, (1.2, 4000, 14), steps=STEPS, trainings=20)


def network() -> Task:
    """A real classifier of digits: its loss, its number of weights, and its updates in an epoch."""
    images, labels = datasets.load_digits(return_X_y=True)
    x, x_val, y, y_val = model_selection.train_test_split(
        preprocessing.scale(images).astype(np.float32), labels, test_size=0.5, random_state=0
    )
    space: dict[str, Range | Choice] = {
        "units": Range(4, 96, sampling="log", integer=True),
        "layers": Range(1, 3, integer=True),
        "learning_rate_init": Range(1e-4, 0.3, sampling="log"),
        "alpha": Range(1e-6, 10.0, sampling="log"),
        "batch_size": Range(64, 512, sampling="log", integer=True),
        "activation": Choice(("relu", "tanh", "logistic")),
    }

    def curve(flags: Flags) -> Iterator[float]:
        settings = {name: flags[name] for name in flags.keys() - {"units", "layers"}}
        shape, rng = (flags["units"],) * flags["layers"], np.random.RandomState(0)
        model = neural_network.MLPClassifier(shape, random_state=rng, **settings)
        for _ in range(STEPS):
            model.partial_fit(x, y, classes=range(10))
            yield metrics.log_loss(y_val, model.predict_proba(x_val))

    def measures(flags: Flags) -> list[float]:
        units = flags["units"]
        weights = 75 * units + 10 + (flags["layers"] - 1) * (units + 1) * units
        return [weights, math.ceil(len(x) / flags["batch_size"])]

    return Task(space, curve, measures, (0.6, 8000, 16), steps=STEPS, trainings=20)


def _two(task: Task) -> Task:
    return replace(task, measures=lambda f: task.measures(f)[:1], reference=task.reference[:2])


def _limited(task: Task, limit: float) -> Task:
    return replace(_two(task), reference=task.reference[:1], limits=(limit,))


def tasks() -> dict[str, Task]:
    return {
        "zdt1": _formula(5, lambda x: _zdt(x, 0), reference=(2, 1.1)),
        "zdt3": _formula(4, lambda x: _zdt(x, 1), reference=(2, 1.1)),
        "dtlz2": _formula(5, _dtlz2, reference=(1.2, 1.2, 1.2)),
        "scaling-2": _two(scaling()),
        "scaling-3": scaling(),
        "network-2": _two(network()),
        "network-3": network(),
        "gramacy": _formula(2, _gramacy, reference=(1.0,), limits=(0, 0)),
        "bowl": _formula(6, _bowl_on_a_budget, reference=(1.5,), limits=(5,)),
        "scaling-limit": _limited(scaling(), 300),
        "network-limit": _limited(network(), 1000),
    }
