"""The model's mathematics."""

import math
from operator import attrgetter

import numpy as np
import pytest
from scipy import integrate, stats
from simulation import UNIT, add, search_of

from trialrun._gp import kernel
from trialrun._gp.acquisition import log_expected_improvement
from trialrun._gp.conditions import infer_conditions, mask_unused
from trialrun._gp.encoding import Encoding
from trialrun._gp.expected_cost import expected_cost
from trialrun._gp.fit import NegativeLogPosterior
from trialrun._gp.gp import GaussianProcess, TrainingData
from trialrun._gp.observations import select, thin
from trialrun._gp.rungs import build_rungs
from trialrun._gp.warp import log_warp
from trialrun._search.best_trials import best_of
from trialrun.samplers import Choice, Range

SCORE = attrgetter("score")
ENCODING = Encoding({"kind": Choice(("a", "b", "c")), "x": UNIT, "n": Range(1, 9, integer=True)})


def data(rng, count=24):
    trials, levels = np.divmod(rng.permutation(30)[:count], 3)
    features = ENCODING.features(ENCODING.snap(rng.random((10, 3))))[trials]
    log_progress = np.log([0.1, 0.4, 1.0])
    return TrainingData(
        log_progress, levels, trials, features, features[:, :2], rng.normal(size=count)
    )


def rows_of(whole, rows):
    columns = whole.levels, whole.trials, whole.features, whole.trends, whole.losses
    return TrainingData(whole.log_progress, *(column[rows] for column in columns))


@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_matches_finite_differences(seed):
    rng = np.random.default_rng(seed)
    objective = NegativeLogPosterior(data(rng), ENCODING)
    scores = rng.normal(size=len(objective.spreads))
    nudges = 1e-5 * np.eye(len(scores))
    slopes = [(objective(scores + n)[0] - objective(scores - n)[0]) / 2e-5 for n in nudges]
    assert objective(scores)[1] == pytest.approx(slopes, rel=1e-4, abs=1e-5)


def test_a_forecast_is_the_conditional_of_the_joint_normal():
    rng = np.random.default_rng(0)
    whole = data(rng)
    params = NegativeLogPosterior(whole, ENCODING).params(rng.normal(size=11))
    points = params.place(whole)
    near = params.signal * kernel.over_flags(points, points)[0]
    near += params.trial_variance * whole.same_trial
    in_time = whole.spread(params.in_time(whole.log_progress)[0])
    inv_cholesky = params.inv_cholesky(whole, near * in_time)
    precision = inv_cholesky.T @ inv_cholesky
    row = np.flatnonzero(whole.levels == 2)[:1]
    rest = rows_of(whole, np.delete(np.arange(len(whole.levels)), row))
    mean, variance = GaussianProcess(rest, params).forecast(
        whole.features[row], whole.trends[row], whole.trials[row]
    )
    assert variance == pytest.approx(1 / precision[row, row])
    assert mean == pytest.approx(whole.losses[row] - precision[row] @ whole.losses * variance)


def test_a_curve_that_is_newer_than_the_model_is_forecast_as_if_it_were_in_it():
    rng = np.random.default_rng(0)
    whole = data(rng, 30)
    params = NegativeLogPosterior(whole, ENCODING).params(rng.normal(size=11))
    own, others = np.flatnonzero(whole.trials == 4), np.flatnonzero(whole.trials != 4)
    *early, end = own[np.argsort(whole.levels[own])]
    stale, fresh = (GaussianProcess(rows_of(whole, r), params) for r in (others, [*others, *early]))
    expected = fresh.forecast(whole.features[[end]], whole.trends[[end]], whole.trials[[end]])
    assert stale.forecast_curve(rows_of(whole, [*early, end])) == pytest.approx(np.ravel(expected))
    mean, _ = stale.forecast(whole.features[[end]], whole.trends[[end]])
    errors = GaussianProcess(whole, params).held_out_errors()
    assert [errors[end]] == pytest.approx(whole.losses[end] - mean)


def test_a_trial_is_cheaper_the_more_its_first_rung_tells():
    shares, leads = np.array([0.1, 1.0]), np.array([-2.0])
    costs = [expected_cost(leads, shares, np.array([told, 1]), 0)[0] for told in (0, 0.5, 0.99)]
    assert costs[0] == pytest.approx(1) and costs[0] > costs[1] > costs[2] > 0.1


@pytest.mark.parametrize("lead", [-6, -1, 0, 0.5, 4])
def test_expected_improvement(lead):
    exact, _ = integrate.quad(lambda x: x * stats.norm.pdf(x, lead, 2), 0, 50)
    assert log_expected_improvement(np.array([lead]), np.array([4.0])) == pytest.approx(
        math.log(exact)
    )


def test_improvement_still_ranks_the_hopeless():
    logs = log_expected_improvement(-np.logspace(0, 4, 50), np.ones(50))
    assert np.isfinite(logs).all() and (np.diff(logs) < 0).all()


def test_the_warp_keeps_order_and_tames_an_outlier():
    losses = np.array([[1.0], [1.1], [1.3], [1.6], [2.0], [1e200]])
    steps = np.diff(log_warp(losses)(losses)[:, 0])
    assert (steps > 0).all() and steps.max() < 20 * steps.min()


def test_conditions_are_inferred_from_what_trials_asked_for():
    units = ENCODING.snap(np.random.default_rng(0).random((60, 3)))
    asked = units.copy()
    asked[units[:, 0] > 0.6, 1] = np.nan  # x goes unused with kind c
    conditions = infer_conditions(ENCODING, asked[:20])
    np.testing.assert_array_equal(mask_unused(conditions, units), asked)


def test_the_evidence_is_bounded_and_holds_the_best_and_the_latest():
    search = search_of()
    for number in range(3000):
        add(search, [abs(number - 777)])
    chosen = select(search, search.trials)
    assert len(chosen) <= 100 and {search.trials[777], search.trials[-1]} <= set(chosen)
    rows, levels = thin(np.ones((100, 8)), np.zeros(100, dtype=bool))
    assert len(rows) <= 140 and set(rows[levels == 7]) == set(range(100))


def test_the_remembered_best_are_the_true_best_as_a_study_grows():
    search, scores = search_of(), np.random.default_rng(0).integers(200, size=1300)
    for count, score in enumerate(scores.tolist(), 1):
        add(search, [score])
        if count % 64 in (0, 1):
            assert best_of(search, search.trials, 9) == sorted(search.trials, key=SCORE)[:9]
    del search.trials[search.trials.index(min(search.trials, key=SCORE))]
    assert best_of(search, search.trials, 9) == sorted(search.trials, key=SCORE)[:9]


@pytest.mark.parametrize(
    ("flag", "length"), [("epochs", lambda value: value), ("batch", lambda value: 6400 // value)]
)
def test_a_flag_that_sets_the_length_is_found(flag, length):
    search = search_of({"x": UNIT, flag: Range(8, 80, integer=True)})
    for value in (64, 16, 40):
        add(search, [1.0] * length(value), flags={"x": value % 7 / 7, flag: value})
    add(search, [1.0] * (length(32) // 2), flags={"x": 0.5, flag: 32})
    training = build_rungs(search, search.trials[:3]).training
    assert training.progress(search.trials[3], -1) == pytest.approx(0.5)
