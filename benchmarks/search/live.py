"""Real training, with scikit-learn: noise, overfitting, categories, winners that start slowly."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from sklearn import datasets, metrics
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from task import Flags, Task, log

from trialrun.samplers import Choice, Range

STEPS = 20
DIVERGED = -50.0


def network(every: int = 1) -> Task:
    images, labels = datasets.load_digits(return_X_y=True)
    x, x_val, y, y_val = train_test_split(
        scale(images).astype(np.float32), labels, test_size=0.5, random_state=0
    )
    x, y = x[::every], y[::every]

    def curve(flags: Flags) -> Iterator[float]:
        settings = {name: flags[name] for name in flags.keys() - {"units", "layers"}}
        shape = (flags["units"],) * flags["layers"]
        model = MLPClassifier(shape, random_state=np.random.RandomState(0), **settings)
        for _ in range(STEPS):
            try:
                guesses = model.partial_fit(x, y, classes=range(10)).predict_proba(x_val)
                yield -metrics.log_loss(y_val, guesses)
            except ValueError:
                yield DIVERGED

    space = {
        "learning_rate_init": log(1e-4, 0.3),
        "alpha": log(1e-6, 10.0),
        "batch_size": log(32, 256),
        "units": log(8, 96),
        "layers": Range(1, 3, integer=True),
        "activation": Choice(("relu", "tanh", "logistic")),
        "solver": Choice(("adam", "sgd")),
        "momentum": Range(0.0, 0.95),
    }
    return Task(space, curve, STEPS, needs={"momentum": ("solver", "sgd")})


def boosted_trees(every: int = 1) -> Task:
    """A step is five trees."""
    data = datasets.make_friedman1(1500, noise=1, random_state=0)
    x, x_val, y, y_val = train_test_split(*data, test_size=0.7, random_state=0)
    x, y = x[::every], y[::every]

    def curve(flags: Flags) -> list[float]:
        model = HistGradientBoostingRegressor(
            max_iter=5 * STEPS, max_bins=32, random_state=0, **flags
        )
        stages = list(model.fit(x, y).staged_predict(x_val))[4::5]
        return [-np.mean((guesses - y_val) ** 2) / y_val.var() for guesses in stages]

    space = {
        "learning_rate": log(0.005, 1.0),
        "max_leaf_nodes": log(2, 24),
        "min_samples_leaf": log(2, 100),
        "l2_regularization": log(1e-3, 100.0),
        "max_features": Range(0.1, 1.0),
    }
    return Task(space, curve, STEPS)


def tasks() -> dict[str, Task]:
    """Each task's kin trains on every second row."""
    makers = {"mlp-digits": network, "boosting-friedman": boosted_trees}
    return {name: replace(make(), kin=make(every=2)) for name, make in makers.items()}
