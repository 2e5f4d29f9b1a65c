"""The same program under Optuna and under the front end must give the same trials."""

import math
from importlib import import_module

import numpy as np
import optuna as real
import pytest

import trialrun as tr
from trialrun.compat import optuna as ours

pytestmark = pytest.mark.filterwarnings("ignore")
FIELDS = "number", "state", "values", "params", "user_attrs", "intermediate_values", "constraints"


def described(study):
    rows = [[getattr(t, name) for name in (*FIELDS, "distributions")] for t in study.trials]
    for row in rows:
        row[1] = row[1].name
    best = [trial.number for trial in study.best_trials]
    return (
        repr(rows),
        best,
        list(study.trials_dataframe(("number", "value", "params", "user_attrs"))),
    )


def alike(program):
    theirs, mine = program(real), program(ours)
    assert described(mine) == described(theirs)
    return theirs, mine


def two(trial):
    x, y = trial.suggest_float("x", 0, 5), trial.suggest_int("y", 0, 3)
    trial.set_user_attr("sum", x + y)
    return -(x**2) - y, (x - 5) ** 2


@pytest.mark.parametrize("sampler", ["TPESampler", "NSGAIISampler"])
def test_several_directions_with_constraints_and_the_same_draws_for_a_seed(sampler):
    def program(optuna):
        make = getattr(optuna.samplers, sampler)
        chosen = make(seed=3, constraints_func=lambda trial: [trial.user_attrs["sum"] - 4])
        study = optuna.create_study(directions=["maximize", "minimize"], sampler=chosen)
        study.optimize(two, n_trials=16)
        for name in ("best_trial", "direction"):
            with pytest.raises(RuntimeError):
                getattr(study, name)
        return study

    _, mine = alike(program)
    assert all(t.user_attrs["sum"] <= 4 for t in mine.best_trials) and tr.runs(where="unmet")
    again = ours.load_study(study_name=mine.study_name)
    assert described(again) == described(mine) and again.directions == mine.directions


def test_the_default_sampler_learns_a_constraint():
    def objective(trial):
        trial.set_constraint("size", (x := trial.suggest_float("x", 0, 10)) - 3)
        return x

    study = ours.create_study(direction="maximize")
    study.optimize(objective, n_trials=15)
    assert 2.8 < study.best_value <= 3


def test_enqueued_and_added_trials_keep_their_types_and_attributes():
    def objective(trial):
        trial.set_user_attr("kind", type(trial.suggest_categorical("shape", [(1, 2), (3,)])))
        return trial.suggest_categorical("n", [1, 2.5]) + trial.suggest_float("x", 0, 1)

    def program(optuna):
        study = optuna.create_study()
        study.enqueue_trial({"shape": (3,), "n": 1, "x": 7.0, "unused": 0}, {"memo": "baseline"})
        study.enqueue_trial({"shape": (1, 2), "n": 2.5, "x": 0.5})
        assert [trial.state.name for trial in study.trials] == ["WAITING"] * 2
        study.optimize(objective, n_trials=2)
        space = {"x": optuna.distributions.FloatDistribution(0, 1)}
        added = {"params": {"x": 0.25}, "distributions": space, "user_attrs": {"old": True}}
        study.add_trial(optuna.trial.create_trial(value=0.5, **added))
        study.add_trials(study.trials[2:])
        assert objective(study.trials[1]) == 3
        return study

    _, mine = alike(program)
    assert repr(ours.load_study(study_name=mine.study_name).trials[0].params["n"]) == "1"


@pytest.mark.parametrize(
    "make",
    [
        lambda p: p.MedianPruner(2, 1),
        lambda p: p.PercentilePruner(30, 2, 1, 2, n_min_trials=2),
        lambda p: p.ThresholdPruner(lower=0.2, n_warmup_steps=3),
        lambda p: p.SuccessiveHalvingPruner(),
        lambda p: p.SuccessiveHalvingPruner(2, 2, min_early_stopping_rate=1),
        lambda p: p.PatientPruner(p.MedianPruner(2), patience=1),
        lambda p: p.WilcoxonPruner(p_threshold=0.3),
    ],
)
def test_each_pruner_stops_the_same_trials_at_the_same_steps(make):
    curves = np.random.default_rng(1).random((14, 7)) + np.random.default_rng(2).random((14, 1))
    curves[9, 1:] = math.nan

    def program(optuna):
        def objective(trial):
            trial.suggest_int("n", 0, 99)
            for step, value in enumerate(curves[trial.number] - 0.4):
                trial.report(value, step)
                if trial.should_prune():
                    raise optuna.TrialPruned
            return value

        study = optuna.create_study(direction="maximize", pruner=make(optuna.pruners))
        for number in range(len(curves)):
            study.enqueue_trial({"n": number})
        study.optimize(objective, n_trials=len(curves))
        return study

    assert alike(program)[1].get_trials(states=[ours.trial.TrialState.PRUNED])


def test_plots_importances_and_an_integration_callback():
    import xgboost

    x = np.random.default_rng(0).random((60, 2))
    data = xgboost.DMatrix(x, x[:, 0])

    def program(optuna):
        def objective(trial):
            flags = {"eta": trial.suggest_float("eta", 0.01, 0.5), "nthread": 1}
            trial.suggest_int("idle", 1, 9)
            callbacks, log = [optuna.integration.XGBoostPruningCallback(trial, "val-rmse")], {}
            options = {"evals": [(data, "val")], "evals_result": log, "verbose_eval": False}
            xgboost.train(flags, data, 4, callbacks=callbacks, **options)
            return log["val"]["rmse"][-1]

        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
        study.optimize(objective, callbacks=[optuna.study.MaxTrialsCallback(10, states=None)])
        return study

    theirs, mine = alike(program)
    assert mine.get_trials(states=[ours.trial.TrialState.PRUNED])
    assert next(iter(ours.importance.get_param_importances(mine))) == "eta"
    plots = import_module("trialrun.compat.optuna.visualization")
    for name in ("optimization_history", "slice", "parallel_coordinate", "intermediate_values"):
        figure = getattr(real.visualization, f"plot_{name}")(theirs)
        assert getattr(plots, f"plot_{name}")(mine).to_json() == figure.to_json()
