"""Each program runs on KerasTuner itself and on the front end, and must behave alike."""

import keras
import keras_tuner as real
import numpy as np
import pytest

import trialrun as tr
from trialrun.compat import keras_tuner as ours

X = np.linspace(-1, 1, 16, dtype="float32").reshape(8, 2)
Y = X.sum(axis=1, keepdims=True)
PLACE = {"directory": "results", "project_name": "mine"}


@pytest.fixture(params=[real, ours], ids=["keras_tuner", "trialrun"])
def kt(request):
    return request.param


def build(hp):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(hp.Choice("lr", [0.01, 0.3]), 0.1), "mse", run_eagerly=True)
    return model


def test_a_search_gives_the_best_epoch_of_the_best_trial(kt, capsys):
    tuner = kt.BayesianOptimization(build, objective="val_loss", max_trials=2, seed=1, **PLACE)
    tuner.search_space_summary()
    stop = keras.callbacks.EarlyStopping(patience=1)
    tuner.search(X, Y, epochs=3, validation_data=(X, -Y), callbacks=[stop], verbose=0)
    (trial,), (hp,) = tuner.oracle.get_best_trials(1), tuner.get_best_hyperparameters(1)
    history = tuner.hypermodel.build(hp).fit(X, Y, epochs=2, validation_data=(X, -Y), verbose=0)
    first, second = history.history["val_loss"]
    assert trial.score == pytest.approx(first) and first < second and trial.status == "COMPLETED"
    assert tuner.get_best_models(1)[0].evaluate(X, -Y, verbose=0) == pytest.approx(first)
    assert hp.values == {"lr": hp.get("lr")} == {"lr": hp["lr"]}
    tuner.results_summary(1)
    shown = capsys.readouterr().out
    assert "Default search space size: 1" in shown
    assert f"summary\nHyperparameters:\nlr: {hp['lr']}\nScore: {trial.score}" in shown


def test_a_hypermodel_tunes_its_fit_over_a_grid_with_executions(kt):
    fits = []

    class Mine(kt.HyperModel):
        def build(self, hp):
            return build(hp)

        def fit(self, hp, model, x, callbacks, **options):
            fits.append((hp.get("lr"), hp.Boolean("shuffle")))
            model.build((None, 2))
            return {"quality": hp.get("lr") + hp.get("shuffle") + len(fits) % 2}

    tuner = kt.GridSearch(Mine(), kt.Objective("quality", "max"), executions_per_trial=2, **PLACE)
    tuner.search(X, verbose=0)
    assert sorted(fits) == sorted([(lr, on) for lr in (0.01, 0.3) for on in (False, True)] * 2)
    assert tuner.oracle.get_best_trials()[0].score == pytest.approx(1.8)
    assert tuner.get_best_hyperparameters()[0].values == {"lr": 0.3, "shuffle": True}


def searcher(kt, calls, **options):
    class Mine(kt.RandomSearch):
        def run_trial(self, trial, offset):
            hp = trial.hyperparameters
            calls.append(hp.Float("x", -1, 1, default=0.5))
            if hp.Choice("kind", ["plain", "scaled"]) == "scaled":
                with hp.conditional_scope("kind", ["scaled"]):
                    assert hp.Int("scale", 4, 32, step=4) % 4 == 0
            return calls[-1] ** 2 + offset

    tuner = Mine(**PLACE, **options)
    tuner.search(offset=1)
    return tuner


def test_a_project_resumes_or_is_overwritten(kt):
    calls = []
    searcher(kt, calls, max_trials=2)
    tuner = searcher(kt, calls, max_trials=3)
    assert len(calls) == len(tuner.oracle.trials) == 3
    assert tuner.oracle.get_best_trials()[0].score == min(x * x + 1 for x in calls)
    assert list(searcher(kt, calls, max_trials=2, overwrite=True).oracle.trials) == ["0", "1"]
    assert len(calls) == 5


def test_given_hyperparameters_narrow_the_search(kt):
    hp, calls = kt.HyperParameters(), []
    hp.Float("x", 5, 6)
    tuner = searcher(kt, calls, max_trials=3, hyperparameters=hp, tune_new_entries=False)
    assert len(set(calls)) == 3 and all(5 <= x <= 6 for x in calls)
    assert tuner.get_best_hyperparameters()[0].get("x") == min(calls)


def test_failures_in_a_row_end_the_search(kt):
    calls = []

    class Mine(kt.RandomSearch):
        def run_trial(self, trial):
            calls.append(trial.hyperparameters.Float("x", 0, 1))
            raise ValueError("no good")

    with pytest.raises(Exception, match="no good"):
        Mine(max_trials=9, max_consecutive_failed_trials=2, **PLACE).search()
    assert len(calls) == 2


def test_hyperband_keeps_the_schedule_and_goes_on_from_the_best_weights(kt):
    fits = []

    class Mine(kt.HyperModel):
        def build(self, hp):
            model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
            model.compile(keras.optimizers.SGD(hp.Float("lr", 0.01, 0.2)), "mse", run_eagerly=True)
            return model

        def fit(self, hp, model, **options):
            before = model.evaluate(X, Y, verbose=0)
            fits.append((options["initial_epoch"], options["epochs"], before, model.layers[0].name))
            return model.fit(X, Y, validation_data=(X, Y), **options)

    for _ in range(2):  # the second finds nothing left to do
        tuner = kt.Hyperband(Mine(), "val_loss", max_epochs=2, factor=2, **PLACE)
        tuner.search(verbose=0)
    assert [fit[:2] for fit in fits] == [(0, 1), (0, 1), (1, 2), (0, 2), (0, 2)]
    assert {fit[3] for fit in fits} == {"dense"}  # the session was cleared each time
    trials = tuner.oracle.trials
    parent, child = min(trials["0000"], trials["0001"], key=lambda t: t.score), trials["0002"]
    assert child.hyperparameters["tuner/trial_id"] == parent.trial_id
    assert child.hyperparameters["lr"] == parent.hyperparameters["lr"]
    assert fits[2][2] == pytest.approx(parent.score)


def test_updates_at_one_step_are_averaged(kt):
    class Mine(kt.RandomSearch):
        def run_trial(self, trial):
            trial.hyperparameters.Float("x", 0, 1)
            for step, loss in (0, 1), (0, 7), (1, 5), (1, 5):
                self.oracle.update_trial(trial.trial_id, {"loss": loss}, step)

    tuner = Mine(objective="loss", max_trials=1, **PLACE)
    tuner.search()
    assert tuner.oracle.get_best_trials()[0].score == 4


def test_several_objectives_are_added(kt):
    goals = [kt.Objective("loss", "min"), kt.Objective("val_loss", "max")]
    tuner = kt.RandomSearch(build, objective=goals, max_trials=1, **PLACE)
    options = {"epochs": 2, "validation_data": (X, -Y), "verbose": 0}
    tuner.search(X, Y, **options)
    [trial] = tuner.oracle.get_best_trials()
    history = build(trial.hyperparameters).fit(X, Y, **options).history
    assert trial.score == pytest.approx(min(np.subtract(history["loss"], history["val_loss"])))


def test_errors_that_skip_the_retries_or_end_the_search(kt):
    calls = []

    class Mine(kt.GridSearch):
        def run_trial(self, trial):
            calls.append(n := trial.hyperparameters.Int("n", 0, 9))
            raise {0: ValueError, 7: kt.errors.FatalError}.get(n, kt.errors.FailedTrialError)

    with pytest.raises(kt.errors.FatalError):
        Mine(max_retries_per_trial=1, max_consecutive_failed_trials=9, **PLACE).search()
    assert calls == [0, 0, 1, 2, 3, 4, 5, 6, 7]


def test_scikit_learn_models_are_cross_validated(kt):
    from sklearn import linear_model, model_selection

    def ridge(hp):
        return linear_model.Ridge(hp.Choice("alpha", [0.1, 9.0]))

    oracle, folds = (
        kt.oracles.GridSearchOracle(kt.Objective("score", "max")),
        model_selection.KFold(2),
    )
    tuner = kt.SklearnTuner(oracle, ridge, cv=folds, **PLACE)
    tuner.search(X, Y)
    expected = model_selection.cross_val_score(linear_model.Ridge(0.1), X, Y, cv=folds).mean()
    assert tuner.oracle.get_best_trials()[0].score == pytest.approx(expected, rel=1e-4)
    assert tuner.get_best_models()[0].alpha == 0.1


def tuner_of(kt, function, **options):
    class Mine(kt.GridSearch):
        def run_trial(self, trial):
            return function(trial.hyperparameters)

    return Mine(**PLACE, **options)


def test_a_score_of_nan_fails_its_trial(kt):
    tuner = tuner_of(kt, lambda hp: [1.0, np.nan, 2.0][hp.Int("n", 0, 2)])
    tuner.search()
    assert [t.status for t in tuner.oracle.trials.values()] == ["COMPLETED", "FAILED", "COMPLETED"]


@pytest.mark.parametrize("result", [None, "good", {"loss": 1.0}])
def test_a_result_with_no_score_ends_the_search_at_once(kt, result):
    calls = []
    with pytest.raises(kt.errors.FatalTypeError):
        tuner_of(kt, lambda hp: calls.append(hp.Int("n", 0, 5)) or result).search()
    assert calls == [0]


@pytest.mark.parametrize("kinds", [["flat", "deep"], ["deep", "flat"]])
def test_given_hyperparameters_keep_their_conditions(kt, kinds):
    given, seen = kt.HyperParameters(), []
    given.Choice("kind", kinds)
    with given.conditional_scope("kind", ["deep"]):
        given.Int("depth", 2, 3)
    given.Fixed("width", 9, parent_name="kind", parent_values=["flat"])
    tuner = tuner_of(kt, lambda hp: seen.append([*hp.values.values()]) or 1, hyperparameters=given)
    tuner.search()
    assert sorted(seen) == [["deep", 2], ["deep", 3], ["flat", 9]]
    with pytest.raises(KeyError):
        given.get("other")


def test_an_inner_hypermodel_that_is_not_tunable_and_the_summary(kt, capsys):
    class Inner(kt.HyperModel):
        def build(self, hp):
            return hp.Int("inner", 1, 5)

    tuner = tuner_of(kt, lambda hp: Inner(tunable=False).build(hp) + hp.Int("outer", 0, 1))
    tuner.search()
    assert [trial.score for trial in tuner.oracle.trials.values()] == [1, 2]
    tuner.search_space_summary()
    assert "size: 1\nouter" in capsys.readouterr().out


def test_the_hooks_of_a_search_and_of_its_trials_are_called(kt):
    calls = []

    class Space(kt.HyperModel):
        def declare_hyperparameters(self, hp):
            hp.Int("n", 0, 1)

        def build(self, hp):
            return None

    class Mine(kt.GridSearch):
        def run_trial(self, trial):
            return 1 / trial.hyperparameters["n"]

        def on_search_begin(self):
            calls.append("begin")

        def on_trial_begin(self, trial):
            calls.append(trial.status)

        def on_trial_end(self, trial):
            super().on_trial_end(trial)
            calls.append((trial.status, trial.score))

        def on_search_end(self):
            calls.append("end")

    Mine(Space(), **PLACE).search()
    assert calls == ["begin", "RUNNING", ("FAILED", None), "RUNNING", ("COMPLETED", 1), "end"]


def test_what_would_be_ignored_is_refused(monkeypatch):
    class Mine(ours.RandomSearch):
        def _build_and_fit_model(self, trial):
            return 1

    with pytest.raises(tr.UsageError, match="_build_and_fit_model is not supported"):
        Mine(build, "loss")
    monkeypatch.setenv("KERASTUNER_ORACLE_IP", "127.0.0.1")
    with pytest.raises(tr.UsageError, match="KERASTUNER_ORACLE_IP"):
        ours.RandomSearch(build, "loss")


def test_a_callback_that_cannot_be_copied_and_a_loss_that_overrides():
    class Counter(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            next(self.epochs)

    counter = Counter()
    counter.epochs = (epoch for epoch in range(9))
    tuner = ours.GridSearch(build, "loss", loss="mae", **PLACE)
    tuner.search(X, Y, callbacks=[counter], verbose=0)
    assert next(counter.epochs) == 2 and tuner.get_best_models()[0].loss == "mae"


class OwnLoop(ours.Tuner):
    def run_trial(self, trial, losses):
        model = self.hypermodel.build(trial.hyperparameters)
        model.build((None, 2))
        for epoch, loss in enumerate(losses):
            self.on_epoch_begin(trial, model, epoch, logs={})
            for batch in range(2):
                self.on_batch_begin(trial, model, batch, logs={})
                model.layers[0].bias.assign([epoch])
                self.on_batch_end(trial, model, batch, logs={"loss": 7.0})
            self.on_epoch_end(trial, model, epoch, {"loss": loss * trial.hyperparameters["lr"]})


@pytest.mark.filterwarnings("error:Skipping variable loading")
def test_the_calls_of_a_loop_of_your_own_really_report_and_can_prune():
    oracle = ours.oracles.BayesianOptimization(ours.Objective("loss", "min"), max_trials=2)
    pruner = tr.pruners.Threshold(upper=5, warmup_steps=2)
    tuner = OwnLoop(oracle=oracle, hypermodel=build, pruner=pruner, **PLACE)
    tuner.search([300, 100, 200])
    best, pruned = tr.runs(sort="lr", dir="results/mine")
    assert best.history("loss").values.tolist() == [3, 1, 2] and best.score == 1
    assert best.history("loss").steps.tolist() == [2, 4, 6] and best.metrics["batch_loss"] == 7
    assert pruned.status == "pruned" and len(pruned.history("loss")) == 2
    (model,) = tuner.get_best_models(num_models=2)
    assert model.layers[0].bias.numpy() == [1]


def test_fit_is_recorded_once_and_an_override_is_called():
    epochs = []

    class Mine(ours.GridSearch):
        def on_epoch_end(self, trial, model, epoch, logs=None):
            epochs.append(epoch)
            super().on_epoch_end(trial, model, epoch, logs)

    hooks = tr.hooks.for_keras(tr.hooks.StopAt(2))
    Mine(build, "loss").search(X, Y, epochs=5, callbacks=[hooks], verbose=0)
    assert epochs == [0, 1, 0, 1]
    assert [len(record.history("loss")) for record in tr.runs()] == [2, 2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ours.engine, "keras_tuner.engine is not supported"),
        (lambda: ours.BayesianOptimization(build, "loss", beta=9), "beta.* is not supported"),
        (lambda: ours.RandomSearch(build, "quality"), r"Objective\('quality', direction="),
        (lambda: ours.Tuner(real.oracles.HyperbandOracle("loss"), build), "HyperbandOracle"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(call, message):
    with pytest.raises(tr.UsageError, match=message):
        call()
