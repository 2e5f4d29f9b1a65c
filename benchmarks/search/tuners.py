"""The contestants. Each searches until its meter is spent, or it has had its trials."""

from __future__ import annotations

import tempfile
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import optuna
from optuna import pruners, samplers
from task import Meter, Task

import trialrun as tr
from trialrun.samplers import Choice, Range

ENDLESS = 100_000  # trials: the meter ends the search first
Tuner = Callable[..., None]

optuna.logging.set_verbosity(optuna.logging.ERROR)


def _steps(meter: Meter, run: tr.Run) -> Iterator[float]:
    def ask(name: str, domain: Range | Choice) -> Any:
        if isinstance(domain, Choice):
            return run.hp.Choice(name, list(domain))
        declare = run.hp.Int if domain.integer else run.hp.Float
        return declare(name, domain.low, domain.high, sampling=domain.sampling)

    flags = meter.task.flags(ask)
    for step, score in meter.train(flags):
        if meter.task.cost:
            run.log({"work": step * meter.task.cost(flags)}, step=step)
        if meter.task.steps > 1:  # else there is no curve, only a result
            run.log({"score": score}, step=step)
        yield score


def trialrun(
    meter: Meter,
    seed: int,
    trials: int = ENDLESS,
    learn_from: Task | None = None,
    pruner: str | None = None,
) -> None:
    """`tr.tune` with its defaults. With `learn_from`, warm-started from 20 trials of that task."""

    def objective(meter: Meter, run: tr.Run) -> float:
        *_, score = _steps(meter, run)
        return score

    with tempfile.TemporaryDirectory() as folder:
        tune = partial(tr.tune, maximize="score", trials=trials, dir=folder, verbose=False)
        tune = partial(tune, pruner=pruner, cost=meter.task.cost and "work")
        if learn_from:
            tune(
                partial(objective, Meter(learn_from)), seed=seed + 1000, study="earlier", trials=20
            )
        tune(partial(objective, meter), seed=seed, warm_start=learn_from and "earlier")


def trialrun_in_turns(meter: Meter, seed: int, trials: int = ENDLESS, workers: int = 4) -> None:
    """Simulated workers of equal speed: each open trial trains one step in its turn."""

    def trial(run: tr.Run) -> Generator[bool]:
        with run:
            scores = []
            for score in _steps(meter, run):
                scores.append(score)
                yield True
            run.finish(scores[-1])

    with tempfile.TemporaryDirectory() as folder:
        cost = meter.task.cost and "work"
        study = tr.Study(maximize="score", trials=trials, cost=cost, seed=seed, dir=folder)
        running: deque[Generator[bool]] = deque()
        try:
            while True:
                if len(running) < workers:
                    with suppress(tr.Exhausted):
                        running.appendleft(trial(study.ask()))
                if not running:
                    return
                if next(current := running.popleft(), False):
                    running.append(current)
        finally:
            for each in running:
                each.close()


def _optuna(sampler: Any, pruner: Callable[[int], Any]) -> Tuner:
    def ask(trial: optuna.Trial, name: str, domain: Range | Choice) -> Any:
        if isinstance(domain, Choice):
            return trial.suggest_categorical(name, domain.values)
        suggest = trial.suggest_int if domain.integer else trial.suggest_float
        return suggest(name, domain.low, domain.high, log=domain.sampling == "log")

    def objective(meter: Meter, trial: optuna.Trial) -> float:
        flags = meter.task.flags(partial(ask, trial))
        for step, score in meter.train(flags):
            trial.report(score, step)
            if step < meter.task.length(flags) and trial.should_prune():
                raise optuna.TrialPruned
        return score

    def tuner(meter: Meter, seed: int, trials: int = ENDLESS) -> None:
        optuna.create_study(
            direction="maximize",
            sampler=sampler(seed=seed),
            pruner=pruner(meter.task.steps),
            study_name=f"s{seed}",  # Hyperband deals trials to brackets by it
        ).optimize(partial(objective, meter), trials)

    return tuner


PEERS = {
    "optuna_default": _optuna(samplers.TPESampler, lambda _: pruners.MedianPruner()),
    "optuna_gp": _optuna(samplers.GPSampler, lambda _: pruners.NopPruner()),
    "optuna_tpe_hyperband": _optuna(samplers.TPESampler, partial(pruners.HyperbandPruner, 1)),
    "optuna_tpe_halving": _optuna(
        samplers.TPESampler, lambda _: pruners.SuccessiveHalvingPruner(1)
    ),
    "random_search": _optuna(samplers.RandomSampler, lambda _: pruners.NopPruner()),
}
VARIANTS: dict[str, Tuner] = {
    "trialrun": trialrun,
    "trialrun_4_workers": trialrun_in_turns,
    "trialrun_median": partial(trialrun, pruner="median"),
    "trialrun_warm_related": lambda meter, seed: trialrun(meter, seed, learn_from=meter.task.kin),
    "trialrun_warm_misled": lambda meter, seed: trialrun(
        meter, seed, learn_from=meter.task.turned()
    ),
    "trialrun_20_trials": partial(trialrun, trials=20),
    "trialrun_20_trials_4_workers": partial(trialrun_in_turns, trials=20),
    "trialrun_20_trials_warm_related": lambda meter, seed: trialrun(
        meter, seed, 20, meter.task.kin
    ),
    "trialrun_20_trials_warm_misled": lambda meter, seed: trialrun(
        meter, seed, 20, meter.task.turned()
    ),
    "optuna_default_20_trials": partial(PEERS["optuna_default"], trials=20),
}
