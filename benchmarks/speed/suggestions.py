"""What the default tuner's decisions cost as a study grows, on one thread, with eight flags."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable
from statistics import mean

import numpy as np
import optuna
from measuring import Row

from trialrun import pruners, samplers
from trialrun.samplers import Range, Search, Trial

NAMES = [f"x{index}" for index in range(8)]
EPOCHS = 20
CYCLE = 16  # suggestions in a row, of which one also refits the model


def curve(flags: dict[str, float]) -> list[float]:
    floor = sum((value - 0.3) ** 2 for value in flags.values())
    return [floor + 1 / epoch for epoch in range(1, EPOCHS + 1)]


def points(count: int) -> list[dict[str, float]]:
    rows = np.random.default_rng(0).random((count, len(NAMES))).tolist()
    return [dict(zip(NAMES, row, strict=True)) for row in rows]


def complete(search: Search, flags: dict[str, float]) -> None:
    values, steps = curve(flags), [*range(1, EPOCHS + 1)]
    number = len(search.trials) + 1
    search.add(Trial(number, flags, "completed", values[-1], steps, values, [None] * EPOCHS))


def search_of(count: int) -> Search:
    search = Search(dict.fromkeys(NAMES, Range(0.0, 1.0)))
    for flags in points(count):
        complete(search, flags)
    return search


def study_of(count: int, **options: object) -> optuna.Study:
    study = optuna.create_study(**options)
    space = dict.fromkeys(NAMES, optuna.distributions.FloatDistribution(0, 1))
    for flags in points(count):
        values = curve(flags)
        reports = dict(enumerate(values, 1))
        study.add_trial(
            optuna.trial.create_trial(
                params=flags, distributions=space, value=values[-1], intermediate_values=reports
            )
        )
    return study


def steady(times: int, work: Callable[[], object]) -> float:
    """The mean CPU time, after a first call that loads code and fills caches."""
    costs = []
    for _ in range(times + 1):
        began = time.process_time()
        work()
        costs.append(time.process_time() - began)
    return mean(costs[1:])


def ours(count: int) -> float:
    search, rng = search_of(count), np.random.default_rng(0)
    return steady(2 * CYCLE, lambda: complete(search, samplers.Bayesian().propose(search, rng)))


def theirs(count: int, times: int) -> float:
    study = study_of(count, sampler=optuna.samplers.GPSampler(seed=0))

    def objective(trial: optuna.Trial) -> float:
        return curve({name: trial.suggest_float(name, 0, 1) for name in NAMES})[-1]

    return steady(times, lambda: study.optimize(objective, 1))


def two_objectives(count: int) -> tuple[float, float]:
    def scores(flags: dict[str, float]) -> tuple[float, float]:
        return curve(flags)[-1], sum((value - 0.7) ** 2 for value in flags.values())

    def add(flags: dict[str, float]) -> None:
        first, _ = both = scores(flags)
        search.add(Trial(len(search.trials) + 1, flags, "completed", first, scores=both))

    def objective(trial: optuna.Trial) -> tuple[float, float]:
        return scores({name: trial.suggest_float(name, 0, 1) for name in NAMES})

    search = Search(dict.fromkeys(NAMES, Range(0.0, 1.0)), further={"other": 1})
    study, rng = optuna.create_study(directions=["minimize"] * 2), np.random.default_rng(0)
    for flags in points(count):
        add(flags)
        study.enqueue_trial(flags)
    study.optimize(objective, count)
    study.sampler = optuna.samplers.GPSampler(seed=0)
    ours = steady(8, lambda: add(samplers.Bayesian().propose(search, rng)))
    return ours, steady(4, lambda: study.optimize(objective, 1))


def reports() -> tuple[float, float]:
    search, pruner = search_of(1000), pruners.Bayesian()
    trial = Trial(1001, {}, steps=[11, 12], values=[1.0, 1.0], folds=[None, None])  # between rungs
    search.add(trial)
    other = study_of(1000).ask()
    other.report(1.0, 12)
    return steady(10_000, lambda: pruner.judge(search, trial)), steady(20, other.should_prune)


def measure() -> list[Row]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    at_1000, (report, their_report) = ours(1000), reports()
    front, their_front = two_objectives(200)
    return [
        ("A suggestion at 100 trials", ours(100), "Optuna's GP", theirs(100, 8), "faster"),
        ("A suggestion at 1,000 trials", at_1000, "Optuna's GP", theirs(1000, 2), "30× faster"),
        ("A suggestion at 10,000 trials", ours(10_000), "at 1,000", at_1000, "2× as long at most"),
        ("With two objectives, at 200 trials", front, "Optuna's GP", their_front, "faster"),
        ("A report that decides nothing", report, "Optuna's median", their_report, "microseconds"),
    ]
