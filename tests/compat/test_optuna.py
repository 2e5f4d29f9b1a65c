"""Each program runs on Optuna itself and on the front end, and must behave alike."""

import math

import optuna as real
import pytest

import trialrun as tr
from trialrun.compat import optuna as ours

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


@pytest.fixture(params=[real, ours], ids=["optuna", "trialrun"])
def optuna(request):
    return request.param


def square(trial):
    return (trial.suggest_float("x", -10, 10) - 2) ** 2


def states(study):
    return [trial.state.name for trial in study.trials]


def test_a_first_program_and_further_trials(optuna):
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    with pytest.raises(ValueError):
        _ = study.best_value
    study.optimize(square, n_trials=25)
    study.optimize(square, n_trials=5)
    assert [trial.number for trial in study.trials] == list(range(30))
    assert study.best_value == min(trial.value for trial in study.trials) < 0.5
    assert study.best_value == (study.best_params["x"] - 2) ** 2
    assert study.best_trial == study.trials[study.best_trial.number]
    assert study.direction == optuna.study.StudyDirection.MINIMIZE


def test_every_suggestion_with_branches_attributes_and_the_table(optuna):
    def objective(trial):
        kind = trial.suggest_categorical("kind", ["a", None, 3])
        if kind == "a":
            assert trial.suggest_int("even", 0, 10, step=2) % 2 == 0
        assert 1 <= trial.suggest_int("wide", 1, 999, log=True) <= 999
        assert trial.suggest_float("half", 0, 2, step=0.5) % 0.5 == 0
        assert trial.suggest_discrete_uniform("third", 0, 9, 3) % 3 == 0
        assert 1e-5 <= trial.suggest_loguniform("lr", 1e-5, 1e-1) <= 1e-1
        assert trial.suggest_uniform("u", 0, 1) == trial.suggest_uniform("u", 0, 1)
        trial.set_user_attr("seen", [trial.number, kind])
        return trial.params["u"]

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.RandomSampler(seed=1))
    study.set_user_attr("data", "v2")
    study.optimize(objective, n_trials=12)
    assert study.user_attrs == {"data": "v2"}
    assert study.best_value == max(trial.params["u"] for trial in study.trials)
    for trial in study.trials:
        assert ("even" in trial.params) == (trial.params["kind"] == "a")
        assert trial.user_attrs == {"seen": [trial.number, trial.params["kind"]]}
    table = study.trials_dataframe()
    assert " ".join(table.columns) == (
        "number value datetime_start datetime_complete duration params_even params_half "
        "params_kind params_lr params_third params_u params_wide user_attrs_seen state"
    )
    assert set(table.state) == {"COMPLETE"} and table.duration.dt.total_seconds().min() > 0
    assert list(study.trials_dataframe(attrs=("number", "state"))) == ["number", "state"]


@pytest.mark.parametrize("obeys", [True, False])
def test_the_median_pruner_advises_and_the_objective_decides(optuna, obeys):
    levels = [3, 1, 5, 2, 4, 9, 0.5, 3.5, 2.2]

    def objective(trial):
        level = trial.suggest_float("level", 0, 10)
        for step in range(8):
            trial.report(level - step / 10, step)
            if trial.should_prune() and obeys:
                raise optuna.TrialPruned()
        return level - 0.7

    study = optuna.create_study(pruner=optuna.pruners.MedianPruner(n_warmup_steps=3))
    for level in levels:
        study.enqueue_trial({"level": level})
        study.enqueue_trial({"level": level}, skip_if_exists=True)
    study.optimize(objective, n_trials=len(levels))
    assert [trial.params["level"] for trial in study.trials] == levels
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    assert [trial.number for trial in pruned] == [5, 7] * obeys
    for trial in pruned:
        assert list(trial.intermediate_values) == [0, 1, 2, 3]
        assert trial.value == trial.params["level"] - 0.3


def test_enqueueing_reads_no_trial_unless_it_may_skip(monkeypatch):
    study = ours.create_study()
    with monkeypatch.context() as patch:
        patch.setattr(ours.Study, "trials", property(lambda _: pytest.fail("trials were read")))
        study.enqueue_trial({"x": 1.0})
    study.enqueue_trial({"x": 1.0}, True)
    assert states(study) == ["WAITING"]


def test_failures(optuna):
    def objective(trial):
        square(trial)
        return [lambda: 1 / 0, lambda: math.nan, lambda: None, lambda: 1, {}.popitem][
            trial.number
        ]()

    study = optuna.create_study()
    with pytest.raises(KeyError):
        study.optimize(objective, n_trials=9, catch=(ZeroDivisionError,))
    assert states(study) == ["FAIL", "FAIL", "FAIL", "COMPLETE", "FAIL"]


def test_a_stored_study(optuna):
    options = {"study_name": "mine", "storage": "sqlite:///studies.db"}
    optuna.create_study(**options, direction="maximize").optimize(square, n_trials=2)
    with pytest.raises(optuna.exceptions.DuplicatedStudyError):
        optuna.create_study(**options)
    optuna.create_study(**options, load_if_exists=True).optimize(square, n_trials=2)
    study = optuna.load_study(**options)
    study.optimize(square, n_trials=1)
    assert (len(study.trials), study.direction.name) == (5, "MAXIMIZE")
    with pytest.raises(KeyError):
        optuna.load_study(**options | {"study_name": "other"})
    assert not optuna.create_study(study_name="mine").trials


def test_callbacks_stop_threads_and_a_grid(optuna):
    study = optuna.create_study()
    study.optimize(square, callbacks=[lambda study, trial: trial.number == 2 and study.stop()])
    study.optimize(square, n_trials=4, n_jobs=2)
    assert states(study) == ["COMPLETE"] * 7
    study = optuna.create_study(sampler=optuna.samplers.GridSampler({"x": [1.0, 2.0, 5.0]}))
    study.optimize(square, n_trials=9)
    assert sorted(trial.value for trial in study.trials) == [0, 1, 9]


def test_ask_and_tell(optuna):
    study = optuna.create_study()
    first, second = study.ask(), study.ask()
    study.tell(second.number, square(second))
    assert states(study) == ["RUNNING", "COMPLETE"]
    study.tell(first, state=optuna.trial.TrialState.PRUNED)
    assert states(study) == ["PRUNED", "COMPLETE"]


def test_the_old_spellings_and_a_trial_is_a_run():
    def objective(trial):
        level = trial.suggest_uniform("level", 0, 1)
        for step in range(5):
            trial.report(level, step)
            if trial.should_prune(step):
                raise ours.structs.TrialPruned()
        return level

    study = ours.create_study(pruner=ours.pruners.ThresholdPruner(upper=-1, n_warmup_steps=2))
    study.optimize(objective, n_trials=1)
    assert study.trials[0].state == ours.structs.TrialState.PRUNED
    record = tr.get("latest")
    assert record.study == study.study_name and "above the threshold" in record.reason


def test_a_small_space_is_used_up_and_not_repeated(capsys):
    def objective(trial):
        return trial.suggest_int("n", 1, 2) + (
            trial.params["n"] == 2 and trial.suggest_int("m", 1, 2)
        )

    study = ours.create_study()
    study.optimize(objective, n_trials=20)
    assert sorted(trial.value for trial in study.trials) == [1, 3, 4]
    assert "used up" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: ours.artifacts, "optuna.artifacts"),
        (lambda: ours.pruners.HyperbandPruner(bootstrap_count=2), "bootstrap_count"),
        (lambda: ours.create_study(storage=real.storages.InMemoryStorage()), "storage object"),
        (lambda: ours.create_study().set_system_attr, "Study.set_system_attr"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(call, name):
    with pytest.raises(tr.UsageError, match=f"{name}.* is not supported"):
        call()


def test_calls_in_the_first_releases_form_still_work():
    from trialrun.compat import optuna

    study = optuna.create_study()
    for _ in range(2):
        study.enqueue_trial({"x": 0.5}, True)
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=2)
    frame = study.trials_dataframe()
    assert list(frame["params_x"]).count(0.5) == 1 and list(frame["state"]) == ["COMPLETE"] * 2
