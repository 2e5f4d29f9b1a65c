"""Ranges and choices that depend on other flags, and choices that are objects."""

from functools import partial
from types import FunctionType

import pytest

import trialrun as tr


def triangle(run):
    return run.hp.Int("b", 1, run.hp.Int("a", 1, 4))


def shrinking(run):
    return run.hp.Int("b", run.hp.Int("a", 1, 4), 4)


def families(run):
    family = run.hp.Choice("family", ["a", "bb", "ccc"])
    return len(run.hp.Choice("variant", [family + str(n) for n in range(len(family))]))


def points(study):
    return sorted(tuple(trial.flags.values()) for trial in study.trials)


@pytest.mark.parametrize(("function", "count"), [(triangle, 10), (shrinking, 10), (families, 6)])
@pytest.mark.parametrize("options", [{}, {"trials": 50, "seed": 0}, {"workers": 2}], ids=str)
@pytest.mark.full
def test_every_point_runs_once(function, count, options):
    by_value = FunctionType(function.__code__, {})  # another process cannot import this module
    found = points(tr.tune(by_value, minimize="y", **options))
    assert len(found) == len(set(found)) == count


def test_a_resumed_study_finishes_the_space():
    tr.tune(triangle, minimize="y", study="s", sampler="grid", trials=7)
    assert len(set(points(tr.tune(triangle, minimize="y", study="s")))) == 10


def test_a_continuous_range_stays_under_its_bound():
    def train(run):
        high = run.hp.Float("high", 0.1, 1)
        return -run.hp.Float("low", 0, high)

    study = tr.tune(train, minimize="y", trials=25, seed=0)
    assert all(trial.flags["low"] <= trial.flags["high"] for trial in study.trials)
    assert study.best.score < -0.8


@pytest.mark.parametrize("workers", [1, 2])
def test_choices_that_are_objects(workers):
    def train(run):
        class Plain:
            def __init__(self, value):
                self.value = value

            def __call__(self):
                return self.value

        choices = [lambda: 1, lambda: 2, Plain(3), Plain(4), partial(Plain(5)), partial(Plain(6))]
        return run.hp.Choice("f", choices)()

    study = tr.tune(train, minimize="y", workers=workers)
    assert sorted(trial.score for trial in study.trials) == [1, 2, 3, 4, 5, 6]
