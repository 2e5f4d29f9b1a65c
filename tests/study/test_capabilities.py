"""A study asks a sampler or a pruner what it can do, so one that wraps another loses nothing."""

import pytest

import trialrun as tr


class Wrapper:
    def __init__(self, inner):
        self.inner = inner

    def __getattr__(self, name):
        return getattr(self.inner, name)


def curve(run):
    x, y = run.hp.Float("x", 0, 1), run.hp.Float("y", 0, 1)
    for epoch in range(1, 33):
        run.log({"loss": (x - 0.3) ** 2 + y + 1 / epoch}, epoch)


def test_a_wrapped_default_tuner_makes_the_same_decisions():
    def decisions(**algorithms):
        study = tr.Study(minimize="loss", trials=100, seed=0, **algorithms)
        for _ in range(6):
            with study.ask() as run:
                curve(run)
        return [(trial.flags, trial.reason) for trial in study.trials]

    wrapped = {"sampler": Wrapper(tr.samplers.Bayesian()), "pruner": Wrapper(tr.pruners.Bayesian())}
    assert decisions(**wrapped) == decisions()
    assert any("opening probe" in (reason or "") for _, reason in decisions(**wrapped))


def test_a_wrapped_grid_runs_in_order_and_needs_no_objective():
    algorithms = {"sampler": Wrapper(tr.samplers.Grid()), "pruner": Wrapper(tr.pruners.Never())}
    study = tr.tune(lambda run: run.hp.Int("n", 1, 4), **algorithms)
    assert [trial.flags["n"] for trial in study.trials] == [1, 2, 3, 4]


def test_a_sampler_that_claims_nothing_needs_an_objective():
    class Middle:
        def propose(self, search, rng):
            return {}

    with pytest.raises(tr.UsageError, match="needs a metric"):
        tr.tune(curve, sampler=Middle(), trials=2)
    Middle.capabilities = ["ignores_scores"]
    assert len(tr.tune(curve, sampler=Middle(), trials=2).trials) == 2


def test_an_exhaustive_sampler_is_never_replaced_by_the_grid():
    class Own:
        capabilities = ("exhaustive",)
        propose = None

    with pytest.raises(tr.UsageError, match="needs `count"):
        tr.tune(curve, sampler=type("Own", (Own,), {"propose": print})(), minimize="loss")
    counted = type("Own", (Own,), {"propose": print, "count": len})()
    with pytest.raises(tr.UsageError, match="sample is for a grid"):
        tr.tune(curve, sampler=counted, minimize="loss", sample=0.5)
