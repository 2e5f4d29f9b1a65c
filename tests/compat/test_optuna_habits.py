"""What programs take for granted in Optuna holds in the front end too."""

import copy
import io
import logging
import math
import pickle
from importlib import import_module

import optuna as real
import pytest

import trialrun as tr
from trialrun.compat import optuna as ours

pytestmark = pytest.mark.filterwarnings("ignore")
STORED = {"study_name": "mine", "storage": "sqlite:///studies.db"}


@pytest.fixture(params=[real, ours], ids=["optuna", "trialrun"])
def optuna(request):
    return request.param


@pytest.fixture(autouse=True)
def end_open_trials(monkeypatch):
    asked, ask = [], ours.Study.ask
    monkeypatch.setattr(ours.Study, "ask", lambda study: asked.append(ask(study)) or asked[-1])
    yield
    for trial in reversed(asked):
        trial.study.tell(trial, 0, skip_if_finished=True)


def line(trial):
    return trial.suggest_float("x", 0, 1)


def test_a_continuous_range_never_gives_its_bounds(optuna):
    study = optuna.create_study()
    study.optimize(lambda t: line(t) - math.log(t.suggest_float("y", 1, 9, log=True)), n_trials=16)
    assert all(0 < t.params["x"] < 1 and 1 < t.params["y"] < 9 for t in study.trials)
    study.enqueue_trial({"x": 0.0})
    assert line(study.ask()) == 0


def test_more_open_trials_than_points(optuna):
    study = optuna.create_study()
    trials = [study.ask() for _ in range(5)]
    assert {trial.suggest_int("n", 0, 1) for trial in trials} <= {0, 1}


@pytest.mark.parametrize(
    ("values", "best"),
    [
        ([[1], [-math.inf], [0]], [1]),
        ([[math.inf], [math.inf]], [0, 1]),
        ([[math.inf, 0], [math.inf, 1], [3, 2], [4, 2]], [0, 2]),
    ],
)
def test_infinite_values_are_ranked(optuna, values, best):
    study = optuna.create_study(directions=["minimize"] * len(values[0]))
    study.optimize(lambda trial: values[trial.number], n_trials=len(values))
    assert [trial.number for trial in study.best_trials] == best
    assert values[0][1:] or study.best_trial.number == best[0]


@pytest.mark.parametrize(
    ("value", "state"), [(1, "PRUNED"), (None, "COMPLETE"), (math.nan, "COMPLETE"), (1, "RUNNING")]
)
def test_a_state_that_contradicts_the_value_leaves_the_trial_open(optuna, value, state):
    study = optuna.create_study()
    trial = study.ask()
    with pytest.raises(ValueError):
        study.tell(trial, value, optuna.trial.TrialState[state])
    assert study.tell(trial, 2).value == 2
    with pytest.raises(Exception, match=r"finished|ended"):
        line(trial)


def test_params_may_be_changed_by_their_reader(optuna):
    study = optuna.create_study()
    study.optimize(lambda trial: line(trial) + (trial.params.update(jobs=2) or 0), n_trials=1)
    assert list(study.best_params) == ["x"]


def test_steps_are_reported_in_any_order(optuna, capsys):
    study = optuna.create_study()
    trial, steps = study.ask(), [7, 9, 8, 2, 5, 0, 3, 1]
    for step in steps:
        trial.report(step / 2, step)
    assert study.tell(trial, 1).intermediate_values == {step: step / 2 for step in steps}
    assert "warning" not in capsys.readouterr().err


def test_a_pickled_study_goes_on_with_the_same_draws():
    def draws(optuna):
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=1))
        study.optimize(line, n_trials=2)
        study = pickle.loads(pickle.dumps(study))
        study.optimize(line, n_trials=2)
        return [trial.value for trial in study.trials]

    assert draws(ours) == draws(real)


def test_an_enqueued_trial_is_run_once_by_those_that_load_the_study(optuna):
    optuna.create_study(**STORED).enqueue_trial({"x": 0.5}, {"memo": "baseline"})
    workers = [optuna.load_study(**STORED) for _ in range(2)]
    for worker in workers:
        worker.enqueue_trial({"x": 0.5}, skip_if_exists=True)
    for worker in workers:
        worker.optimize(line, n_trials=1)
    first, second = workers[1].trials
    assert (first.value, first.user_attrs) == (0.5, {"memo": "baseline"}) and second.value != 0.5


def test_samplers_and_pruners_are_wrapped_and_subclassed(optuna):
    class Fixed(optuna.samplers.RandomSampler):
        def sample_independent(self, *args):
            return 0.25

    class Always(optuna.pruners.MedianPruner):
        def prune(self, study, trial):
            return not super().prune(study, trial)

    trial = optuna.create_study(sampler=Fixed(), pruner=Always()).ask()
    assert line(trial) == 0.25 and trial.should_prune()
    partly = optuna.samplers.PartialFixedSampler({"x": 0.5}, optuna.samplers.RandomSampler())
    assert line(optuna.create_study(sampler=partly).ask()) == 0.5
    assert isinstance(optuna.samplers.TPESampler(), optuna.samplers.TPESampler)


def test_a_parameter_that_the_grid_lacks(optuna):
    trial = optuna.create_study(sampler=optuna.samplers.GridSampler({"y": [1, 2]})).ask()
    assert trial.suggest_int("only", 3, 3) == 3
    with pytest.raises(ValueError, match="grid"):
        line(trial)


def test_optunas_classes_take_the_study_and_the_trial(optuna):
    study = optuna.create_study()
    study.optimize(line, n_trials=4)
    assert list(optuna.search_space.IntersectionSearchSpace().calculate(study)) == ["x"]
    assert list(optuna.importance.PedAnovaImportanceEvaluator().evaluate(study)) == ["x"]
    assert isinstance(study.ask(), real.trial.BaseTrial)
    assert "plot_slice" in optuna.visualization.__all__


def test_a_handler_gets_a_line_for_each_trial(optuna):
    logger, handler = optuna.logging.get_logger("optuna"), logging.StreamHandler(io.StringIO())
    study = optuna.create_study()
    logger.addHandler(handler)
    try:
        study.optimize(line, n_trials=2)
    finally:
        logger.removeHandler(handler)
    assert handler.stream.getvalue().count("\n") == 2


def test_two_names_that_trialrun_cannot_tell_apart_are_refused():
    trial = ours.create_study().ask()
    trial.suggest_int("a-b", 0, 9)
    with pytest.raises(tr.UsageError, match="one parameter"):
        trial.suggest_int("a_b", 0, 9)


def test_a_running_trial_is_shared_by_copies_and_not_pickled():
    trial = ours.create_study().ask()
    assert copy.deepcopy({"trial": trial})["trial"] is trial
    with pytest.raises(tr.UsageError, match="pickling a running trial is not supported"):
        pickle.dumps(trial)


def test_an_import_is_refused_by_name():
    with pytest.raises(ImportError, match=r"optuna\.storages is not supported"):
        import_module("trialrun.compat.optuna.storages")


def test_a_printed_value_is_no_report(optuna):
    def objective(trial):
        for epoch in range(3):
            print(f"epoch {epoch} policy: 0.1 value: 7.5")
            assert not trial.should_prune()
        return 0.2

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=1.0))
    study.optimize(objective, n_trials=1)
    assert (study.best_value, study.best_trial.intermediate_values) == (0.2, {})
