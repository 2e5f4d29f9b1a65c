"""Families of tasks by formula, with the shapes that mislead tuners. Each seed gives a new task."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Iterator

import numpy as np
from task import Flags, Task, log

from trialrun.samplers import Choice, Range

STEPS = 30
TIME = np.arange(1, STEPS + 1) / STEPS
TASKS = 8  # of each family


def _luck(flags: Flags) -> np.random.Generator:
    """The same point always trains the same way."""
    return np.random.default_rng(zlib.crc32(repr(flags).encode()))


def plateau(seed: int) -> Task:
    """Most of the space stays at chance: the rate must be in a window, and two penalties small."""
    rng = np.random.default_rng(seed)
    space = {"rate": log(1e-7, 1.0), "l1": log(1e-8, 1.0), "l2": log(1e-8, 1.0)}
    space |= {f"minor{index}": log(1e-4, 1.0) for index in range(4)}
    best, limits, minor = rng.uniform(0.3, 0.8), rng.uniform(0.35, 0.6, 2), rng.random(4)

    def curve(flags: Flags) -> np.ndarray:
        rate, l1, l2, *rest = (space[name].to_unit(flags[name]) for name in space)
        held = np.prod(1 / (1 + np.exp((np.array([l1, l2]) - limits) / 0.04)))
        gain = held * math.exp(-(((rate - best) / 0.12) ** 2) - 0.4 * sum((rest - minor) ** 2))
        luck = _luck(flags)
        gain *= math.exp(0.05 * luck.normal())
        unstable = 0.5 * math.expm1(8 * max(rate - best - 0.2, 0))
        learnt = 0.5 * gain * (1 - np.exp(-5 * TIME * 10 ** (2 * (rate - best))))
        return learnt - 0.69 - unstable + 0.002 * luck.normal(size=STEPS)

    return Task(space, curve, STEPS)


def optimisers(seed: int) -> Task:
    """Each optimiser has its own best rate and its own floor. Readings spike, and some diverge."""
    rng = np.random.default_rng(seed)
    names = ("sgd", "adam", "lion")
    rates = dict(zip(names, rng.uniform(-5, -1.5, 3), strict=True))
    floors = dict(zip(names, rng.permutation([0.20, 0.26, 0.32]), strict=True))
    dropout = rng.uniform(0.1, 0.5)
    space: dict[str, Range | Choice] = {
        "optimiser": Choice(names),
        "rate": log(1e-6, 1.0),
        "dropout": Range(0.0, 0.6),
        "loaders": Range(1, 8, integer=True),
        "format": Choice(("png", "jpeg")),
    }

    def curve(flags: Flags) -> np.ndarray:
        off, luck = math.log10(flags["rate"]) - rates[flags["optimiser"]], _luck(flags)
        floor = floors[flags["optimiser"]] + 0.6 * (flags["dropout"] - dropout) ** 2
        floor += 1.5 * off**2 / (6 + off**2)
        pace = 60 * 1.5**off * (1 - flags["dropout"])
        losses = floor + (2.3 - floor) / (1 + pace * TIME) ** 1.5 + 0.003 * luck.normal(size=STEPS)
        losses[:-1] *= 1 + (luck.random(STEPS - 1) < 0.05)
        return -np.where((off > 2) & (TIME > 0.1), np.nan, losses)

    return Task(space, curve, STEPS)


def annealed(seed: int) -> Task:
    """The expected loss of SGD on a noisy quadratic, with a warm-up and a cosine decay.

    A high rate keeps the loss high until it decays, and then ends best, so the curves cross.
    """
    rng = np.random.default_rng(seed)
    curvatures = 10 ** rng.uniform(-0.5, 0.5) * np.geomspace(1e-3, 1, 24)
    noise, best_decay = 10 ** rng.uniform(0, 0.7), rng.uniform(-4.5, -2.5)
    space: dict[str, Range | Choice] = {
        "rate": log(1e-3, 10.0),
        "warmup": Range(0.01, 0.4),
        "final_rate": log(1e-3, 1.0),
        "weight_decay": log(1e-6, 0.1),
        "batch": log(8, 256),
    }

    def curve(flags: Flags) -> Iterator[float]:
        errors, updates = np.ones(len(curvatures)), 640 / flags["batch"]  # between two readings
        overfit = 0.004 * (math.log10(flags["weight_decay"]) - best_decay) ** 2
        for done, luck in zip(TIME, _luck(flags).normal(size=STEPS), strict=True):
            decay = max(0.5 + 0.5 * math.cos(math.pi * done), flags["final_rate"])
            step = flags["rate"] * min(done / flags["warmup"], 1) * decay * curvatures
            kept = np.abs(1 - step) ** (2 * updates)
            floor = noise / flags["batch"] * step / curvatures / (2 - step)
            errors = floor + (errors - floor) * kept
            yield -(np.mean(errors * curvatures**0.5) + overfit * done) * (1 + 0.005 * luck)

    return Task(space, curve, STEPS)


def sized(seed: int) -> Task:
    """A step's cost varies 75-fold with the model's size, and the largest is not the best."""
    rng = np.random.default_rng(seed)
    space: dict[str, Range | Choice] = {
        "width": log(32, 1024),
        "depth": Range(1, 6, integer=True),
        "rate": log(1e-5, 0.1),
        "dropout": Range(0.0, 0.6),
    }
    enough, rate, dropout = rng.uniform(200, 900), rng.uniform(-4, -2), rng.uniform(0.1, 0.5)

    def curve(flags: Flags) -> np.ndarray:
        size = math.log(flags["width"] * flags["depth"] / enough)
        off = math.log10(flags["rate"]) - rate + 0.15 * size
        floor = 0.2 + 0.03 * (math.exp(-size) + size) + 0.08 * off**2
        floor += 0.5 * (flags["dropout"] - dropout) ** 2
        return -(floor + 1 / (1 + 40 * 1.6**off * TIME) + 0.002 * _luck(flags).normal(size=STEPS))

    def cost(flags: Flags) -> float:
        return float((50 + flags["width"] * flags["depth"]) / 1050)

    return Task(space, curve, STEPS, cost=cost)


def tasks(family: Callable[[int], Task]) -> dict[str, Task]:
    return {str(seed): family(seed) for seed in range(TASKS)}
