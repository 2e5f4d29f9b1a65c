"""The contestants, and the meter that charges them for each step."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import optuna
from tasks import Flags, Task

import trialrun as tr
from trialrun.samplers import Choice, Range

ENDLESS = 100_000  # trials: the meter ends the search first


class Spent(BaseException):
    """The budget is used up."""


class Meter:
    def __init__(self, task: Task) -> None:
        self.task, self._spent = task, 0
        #: For each whole training within the limits: the budget's share so far, and its objectives.
        self.results: list[list[float]] = []

    def train(self, flags: Flags) -> Iterator[tuple[int, float]]:
        task = self.task
        for step, loss in enumerate(task.curve(flags), 1):
            self._spent += 1
            if (share := self._spent / (task.steps * task.trainings)) > 1:
                raise Spent
            measures = list(map(float, task.measures(flags)))
            if step == task.steps and all(map(float.__le__, measures, map(float, task.limits))):
                self.results.append([share, float(loss), *measures * (not task.limits)])
            yield step, float(loss)


def trialrun(meter: Meter, seed: int) -> None:
    task = meter.task
    names = [f"measure{at}" for at in range(len(task.limits or task.reference[1:]))]

    def ask(run: tr.Run, name: str, domain: Range | Choice) -> Any:
        if isinstance(domain, Choice):
            return run.hp.Choice(name, list(domain))
        declare = run.hp.Int if domain.integer else run.hp.Float
        return declare(name, domain.low, domain.high, sampling=domain.sampling)

    def train(run: tr.Run) -> None:
        flags = {name: ask(run, name, domain) for name, domain in task.space.items()}
        for step, loss in meter.train(flags):
            run.log({"loss": loss}, step)
        run.log(dict(zip(names, task.measures(flags), strict=True)))

    rules = [f"{name} <= {limit}" for name, limit in zip(names, task.limits, strict=False)]
    goal = {"minimize": ["loss", *names * (not rules)], "require": rules}
    with tempfile.TemporaryDirectory() as folder:
        tr.tune(train, **goal, trials=ENDLESS, seed=seed, dir=folder, verbose=False)


def _optuna(sampler: Any, meter: Meter, seed: int) -> None:
    """With one objective its default pruner is on. With several, Optuna does not prune."""
    task = meter.task

    def ask(trial: optuna.Trial, name: str, domain: Range | Choice) -> Any:
        if isinstance(domain, Choice):
            return trial.suggest_categorical(name, domain.values)
        suggest = trial.suggest_int if domain.integer else trial.suggest_float
        return suggest(name, domain.low, domain.high, log=domain.sampling == "log")

    def objective(trial: optuna.Trial) -> list[float]:
        flags = {name: ask(trial, name, domain) for name, domain in task.space.items()}
        for at, limit in enumerate(task.limits):
            trial.set_constraint(str(at), task.measures(flags)[at] - limit)
        for step, loss in meter.train(flags):
            if task.limits and step < task.steps and sampler is optuna.samplers.TPESampler:
                trial.report(loss, step)
                if trial.should_prune():
                    raise optuna.TrialPruned
        return [loss, *task.measures(flags) * (not task.limits)]

    directions = ["minimize"] * len(task.reference)
    optuna.create_study(directions=directions, sampler=sampler(seed=seed)).optimize(
        objective, ENDLESS
    )


TUNERS: dict[str, Callable[[Meter, int], None]] = {
    "trialrun": trialrun,
    "TPE": partial(_optuna, optuna.samplers.TPESampler),
    # Its default population of 50 would be random search at these budgets.
    "NSGA-II": partial(_optuna, partial(optuna.samplers.NSGAIISampler, population_size=10)),
    "GP": partial(_optuna, optuna.samplers.GPSampler),
}
