"""A search that counts what trials cost, and knows how much time is left."""

import math

import pytest
from numpy.random import default_rng
from simulation import curve, follow, run, search_of

import trialrun as tr
from trialrun import pruners, samplers
from trialrun._gp.stopping_rule import TrialForecast
from trialrun._search.search import Cost, OutOfTime
from trialrun._study.trials.costs import Costs, split_cost


def timed_search(seconds_left, startup=0.0):
    """A training takes 10 s at x = 0 and 100 s at x = 1."""
    search = run(search_of(), 12, sampler=samplers.Random(), pruner=pruners.Never())
    for trial in search.trials:
        trial.cost = trial.duration = Cost(startup + 10 ** (1 + trial.flags["x"]), startup)
    search.seconds_left = lambda: seconds_left
    return search


def test_a_named_cost_makes_the_search_prefer_cheap_trials():
    def train(run):
        size, x = run.hp.Float("size", 1, 1000, sampling="log"), run.hp.Float("x", 0, 1)
        run.log({"loss": abs(x - 0.3) - 0.01 * math.log10(size), "tokens": size})

    def spent(**cost):
        study = tr.tune(train, minimize="loss", trials=16, seed=0, **cost)
        assert study.best.score < 0.02
        return sum(trial.flags["size"] for trial in study.trials[6:])

    assert spent(cost="tokens") < spent() / 2


@pytest.mark.parametrize(
    ("tokens", "problem"), [([], "never logged it"), ([5, 3], "logged values that do not grow")]
)
def test_a_cost_that_cannot_be_used_is_reported_once(tokens, problem, capsys):
    def train(run):
        for count in tokens:
            run.log({"tokens": count})
        return run.hp.Float("x", 0, 1)

    assert len(tr.tune(train, minimize="loss", trials=8, cost="tokens").trials) == 8
    assert capsys.readouterr().err.count(problem) == 1


@pytest.mark.parametrize("cost", ["", 3, ["tokens"]])
def test_a_cost_is_a_name(cost):
    with pytest.raises(tr.UsageError, match="cost is the name of a metric"):
        tr.Study(minimize="loss", cost=cost)


def test_start_up_is_what_the_readings_do_not_explain():
    assert split_cost(37, [31, 33, 35]) == Cost(37, 31)
    assert split_cost(6, [2, 4, 6]) == split_cost(6, [6]) == Cost(6, 0)


def test_no_trial_starts_that_cannot_end_in_time():
    def proposal(*limits):
        return samplers.Bayesian().propose(timed_search(*limits), default_rng(0))

    assert proposal(math.inf)["x"] > 0.5 > 0.33 > proposal(20)["x"]
    for limits in (5, 0), (20, 15):
        with pytest.raises(OutOfTime):
            proposal(*limits)


def test_a_trial_with_a_chance_is_finished_when_no_other_could_be(monkeypatch):
    def stop(seconds_left, chance):
        monkeypatch.setattr(TrialForecast, "chance", chance)
        search, flags = timed_search(seconds_left), {"x": 0.7, "y": 0.6}
        return follow(pruners.Bayesian(), search, curve(flags), flags=flags)

    assert stop(math.inf, 0.05) and not stop(5, 0.05) and stop(5, 0.01)


def test_a_study_says_that_no_trial_fits_in_its_time(monkeypatch):
    monkeypatch.setattr(
        "trialrun._study.trials.evidence.read_costs", lambda *_: Costs(*[Cost(90, 0)] * 2)
    )
    study = tr.tune(lambda run: run.hp.Float("x", 0, 1), minimize="loss", timeout=60)
    assert len(study.trials) == 1
    assert study.stop_reason == "no further trial fits in the time limit of 60 s"
