"""Learning curves by formula, each hard in one way. Every optimum lies inside the ranges."""

from __future__ import annotations

import zlib

import numpy as np
from task import Flags, Task

from trialrun.samplers import Range

STEPS = 30


def valley(
    seed: int, flags: int, relevant: int, noise: float = 0.002, epochs: Range | None = None
) -> Task:
    """The loss falls toward a floor that the flags set, at a pace that two of them set."""
    rng = np.random.default_rng(seed)
    centre = rng.uniform(0.15, 0.85, flags)
    weights = np.where(np.arange(flags) < relevant, 3.0, 0.1) * rng.uniform(0.25, 1, flags)
    space = {f"x{index}": Range(0.0, 1.0) for index in range(flags)}

    def curve(values: Flags) -> np.ndarray:
        x = np.array([values[name] for name in space])
        time = np.arange(1, values.get("epochs", STEPS) + 1) / STEPS
        floor = 1 - np.exp(-weights @ (x - centre) ** 2)
        pace = 20 * 3 ** (2 * x[0] - x[1] / 2 - 1)
        overfit = 0.0 if epochs is None else 0.05 * time**2
        luck = np.random.default_rng(zlib.crc32(x.tobytes()))
        luck = luck.normal() + luck.normal(size=len(time))
        return -(floor + (1.2 - floor) / (1 + pace * time) + overfit + noise * luck)

    return Task(space | ({"epochs": epochs} if epochs else {}), curve, STEPS)


def tasks() -> dict[str, Task]:
    return {
        "interior": valley(11, flags=8, relevant=8),
        "noisy": valley(12, flags=6, relevant=4, noise=0.03),
        "24-flags": valley(13, flags=24, relevant=6),
        "epochs-tuned": valley(14, flags=5, relevant=4, epochs=Range(5, 60, integer=True)),
    }
