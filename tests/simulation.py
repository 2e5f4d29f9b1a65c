"""Searches in memory, as the coordinator runs them."""

import math

from trialrun import pruners, samplers
from trialrun._study.trials.proposals import propose
from trialrun.samplers import Range, Search, Trial

UNIT = Range(0.0, 1.0)
STEPS = 12


def search_of(space=None, **options):
    return Search(dict(space or {"x": UNIT, "y": UNIT}), **{"budget": 30} | options)


def bowl(flags):
    return (flags["x"] - 0.7) ** 2 + (flags["y"] - 0.2) ** 2


def curve(flags):
    return [bowl(flags) + 0.3 / step for step in range(1, STEPS + 1)]


def start(search, flags=None):
    number = len(search.trials) + 1
    scattered = {"x": number * math.sqrt(2) % 1, "y": number * math.sqrt(3) % 1}
    search.add(Trial(number, scattered if flags is None else flags))
    return search.trials[-1]


def follow(pruner, search, values, steps=None, folds=None, flags=None):
    """Run a trial with this curve. If it is pruned, returns the step and the reason."""
    trial = start(search, flags)
    for index, value in enumerate(values):
        trial.steps.append(steps[index] if steps else index + 1)
        trial.values.append(value)
        trial.folds.append(folds and folds[index])
        if reason := pruner.judge(search, trial):
            trial.status = "pruned"
            return trial.steps[-1], reason
    trial.status, trial.score = "completed", trial.values[-1]
    return None


def add(search, values, steps=None, folds=None, flags=None):
    follow(pruners.Never(), search, values, steps, folds, flags)


def run(search, trials, train=curve, sampler=None, pruner=None, forget=False):
    """`train` gives a curve, and may remove the flags that it does not use, or raise."""
    sampler, pruner = sampler or samplers.Bayesian(), pruner or pruners.Bayesian()
    for _ in range(trials):
        if forget:
            search.cache.clear()
        if (flags := propose(sampler, search, len(search.trials) + 1, 0)) is None:
            break
        try:
            values = train(flags)
        except MemoryError:
            start(search, flags).status = "failed"
        else:
            follow(pruner, search, values, flags=flags)
    return search


def decisions(search):
    return [(trial.flags, trial.status, len(trial.steps)) for trial in search.trials]


def best(search):
    return min((t for t in search.trials if t.score == t.score is not None), key=lambda t: t.score)
