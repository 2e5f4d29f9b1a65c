"""Importance is right or absent, checked on formulas whose Sobol indices are known."""

import pytest
from numpy.random import default_rng
from simulation import UNIT, run, search_of

import trialrun as tr
from trialrun import samplers
from trialrun._gp.importance import importance

SPACE = dict.fromkeys("abcd", UNIT)


def curves(score):
    return lambda flags: [score(**flags) + 1 / step for step in range(1, 7)]


@pytest.mark.parametrize("sampler", [samplers.Bayesian(), samplers.Random()], ids=repr)
@pytest.mark.parametrize(
    ("score", "variances"),
    [
        (lambda a, b, c, d: 3 * a + 2 * b + c, (9, 4, 1, 0)),
        (lambda a, b, c, d: 8 * (a - 0.5) ** 2 + b, (64 / 180, 1 / 12, 0, 0)),
        (lambda a, b, c, d: 4 * a * b + c, (16 / 36, 16 / 36, 1 / 12, 0)),
    ],
    ids=["linear", "bowl", "product"],
)
def test_shares_are_the_total_indices_on_the_scores_own_scale(score, variances, sampler):
    found = importance(run(search_of(SPACE), 30, curves(score), sampler))
    true = {name: each / sum(variances) for name, each in zip(SPACE, variances, strict=True)}
    assert found.score == pytest.approx(true, abs=0.1) and found.failure == {}
    assert list(found.score.values()) == sorted(found.score.values(), reverse=True)


def test_it_is_absent_with_few_trials_a_constant_score_or_noise():
    rng = default_rng(0)
    for trials, score in (6, lambda a, **_: a), (14, lambda **_: 1), (30, lambda **_: rng.normal()):
        search = run(search_of(SPACE), trials, curves(score), samplers.Random())
        assert importance(search) == ({}, {})


def test_the_flag_that_decides_failure_is_reported_apart():
    def train(run):
        x = run.hp.Float("x", 0, 1)
        if run.hp.Choice("batch", [16, 64, 256]) == 256:
            raise MemoryError
        return x

    study = tr.tune(train, minimize="loss", trials=24, sampler="random", seed=0)
    assert study.importance()["x"] > 0.95
    assert "What decided failure: batch" in study.summary()
