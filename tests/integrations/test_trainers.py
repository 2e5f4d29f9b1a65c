"""Boosting and Hugging Face's `Trainer`: a run is scored by the model that it keeps."""

import json

import pytest

import trialrun as tr

BOOSTING = """
import catboost, json, lightgbm, pickle, numpy as np, trialrun as tr, xgboost
draw = np.random.default_rng(0)
x = draw.normal(size=(120, 3))
y = x[:, 0] + draw.normal(size=120)
train, valid, kept = (x[:80], y[:80]), (x[80:], y[80:]), []

def with_xgboost(run):
    model = xgboost.XGBRegressor(early_stopping_rounds=3).fit(*train, eval_set=[valid])
    kept.append(model.best_score)

def with_lightgbm(run):
    stop = lightgbm.early_stopping(3)
    model = lightgbm.LGBMRegressor(learning_rate=0.5)
    model.fit(*train, eval_set=[valid], callbacks=[stop])
    kept.append(model.best_score_["valid_0"]["l2"])

def with_catboost(run):
    model = catboost.CatBoostRegressor(30, 0.5, metric_period=1).fit(*train, eval_set=valid)
    kept.append(model.best_score_["validation"]["RMSE"])
    model.save_model("model.cbm")
    assert "callbacks" not in catboost.CatBoostRegressor().load_model("model.cbm").get_params()

def with_folds(run):
    for fold in (1, 2):
        print("Fold", fold)
        model = xgboost.XGBRegressor(early_stopping_rounds=3, max_depth=fold)
        kept.append(model.fit(*train, eval_set=[valid], verbose=False).best_score / 2)
    kept.append(kept.pop() + kept.pop())

def with_a_refit(run):
    data, params = lightgbm.Dataset(x, y), {"objective": "l2", "learning_rate": 0.5}
    found = lightgbm.cv(params, data, stratified=False, callbacks=[lightgbm.early_stopping(3)])
    kept.append(found["valid l2-mean"][-1])
    pickle.loads(pickle.dumps(lightgbm.train))(params, data, 3, valid_sets=[data])

def with_cv(run):
    stop = run.hp.Choice("stop", [3, 0]) or None
    found = xgboost.cv({}, xgboost.DMatrix(x, y), 30, early_stopping_rounds=stop)
    kept.append(found["test-rmse-mean"].iloc[-1])

tr.tune(with_xgboost, minimize="validation_0-rmse", trials=1)
tr.tune(with_lightgbm, minimize="valid_0_l2", trials=1)
tr.tune(with_catboost, minimize="validation_RMSE", trials=1)
tr.tune(with_folds, minimize="validation_0-rmse", trials=1)
tr.tune(with_a_refit, minimize="valid_l2", trials=1)
tr.tune(with_cv, minimize="test-rmse", sampler="grid")
json.dump(kept, open("kept.json", "w"))
"""


def test_boosting_with_early_stopping_is_scored_by_its_best_round(project):
    project.python("-c", BOOSTING)
    trials, kept = tr.runs()[::-1], json.loads((project.dir / "kept.json").read_text())
    assert [trial.score for trial in trials] == kept
    assert not any(trial.score in trial.metrics.values() for trial in trials[:-1])


def test_the_trainer_is_scored_by_its_best_checkpoint_and_not_by_a_test_set(project, offline):
    code = """
        import torch, transformers
        lr = 0.1
        class Line(torch.nn.Linear):
            def forward(self, labels):
                return {"loss": ((super().forward(labels**0) - labels) ** 2).mean()}
        train, valid, test = ([{"labels": torch.tensor([x])}] for x in (9.0, 3.0, 100.0))
        settings = transformers.TrainingArguments(
            "out", num_train_epochs=4, eval_strategy="epoch", save_strategy="epoch", optim="sgd",
            learning_rate=lr, max_grad_norm=0, load_best_model_at_end=True, use_cpu=True,
        )
        trainer = transformers.Trainer(Line(1, 1), settings, None, train, valid)
        trainer.train()
        trainer.evaluate(test)
        trainer.eval_dataset = test
        trainer.evaluate()
        open("best.txt", "w").write(repr(trainer.state.best_metric))
    """
    project.write("train.py", code)
    project.cli("tune", "lr=0.1,0.11", "--minimize", "eval_loss", "--trials", "1")
    record = tr.get()
    assert record.score == float(record.files["best.txt"].read_text()) < record.metrics["eval_loss"]
    assert record.history("eval_loss").epochs.tolist() == [1, 2, 3, 4]
    assert record.metrics["other_eval_loss"] > 1000 and record.model["parameters"] == 2


def test_the_trainers_own_validation_set_gives_the_score_whenever_it_is_evaluated(project, offline):
    code = """
        import torch, transformers
        lr = 0.1
        class Labels(torch.nn.Linear):
            def forward(self, labels):
                return {"loss": labels.mean() + 0 * self.weight.sum()}
        train, valid, test = ([{"labels": torch.tensor([x])}] for x in (1.0, 2.0, 3.0))
        settings = transformers.TrainingArguments("out", max_steps=1, use_cpu=True)
        trainer = transformers.Trainer(Labels(1, 1), settings, None, train, valid)
        trainer.train()
        for data in (train, test, None, test):
            trainer.evaluate(data)
    """
    project.write("train.py", code)
    project.cli("tune", "lr=0.1,0.11", "--minimize", "eval_loss", "--trials", "1")
    assert tr.get().score == 2 and tr.get().history("other_eval_loss").values.tolist() == [1, 3]


FOLDS_NAMED_AFTER = """
import numpy as np, trialrun as tr, xgboost
depth = 1
def train(run=None):
    x = np.arange(8.0).reshape(8, 1)
    for fold in (1, 2, 3):
        model = xgboost.XGBRegressor(n_estimators=1, n_jobs=1)
        model.fit(x, x * fold, eval_set=[(x, x * fold)], verbose=False)
        print(f"Fold {fold} rmse: {fold}")
"""


def test_folds_that_are_named_after_their_trainings_are_averaged(project):
    project.write("train.py", f"{FOLDS_NAMED_AFTER}train()")
    call = "tr.tune(train, minimize='validation_0-rmse', trials=1)"
    project.cli("tune", "depth=1,2", "--minimize", "validation_0-rmse", "--trials=1")
    project.python("-c", FOLDS_NAMED_AFTER + call)
    for run in tr.runs():
        history = run.history("validation_0-rmse")
        assert history.folds.tolist() == [1, 2, 3]
        assert run.score == pytest.approx(history.values.mean())
    project.cli("tune", "depth=1,2", "--minimize", "rmse")
    assert tr.get().score == 2


def test_folds_that_are_named_late_do_not_affect_a_printed_or_returned_score(project):
    printing = f"{FOLDS_NAMED_AFTER}        print('val_loss:', fold ** 3)\n"
    project.write("train.py", f"{printing}train()")
    project.cli("tune", "depth=1,2", "--minimize", "val_loss", "--trials=1")
    assert tr.get().score == 12
    call = "    return 7\ntr.tune(train, minimize='validation_0-rmse', trials=1)"
    project.python("-c", FOLDS_NAMED_AFTER + call)
    assert tr.get().score == 7


def test_a_wrong_parameter_of_xgboost_is_no_fault_in_recording(project):
    code = "import xgboost\nxgboost.train({'objective': 'no'}, xgboost.DMatrix([[1]], [1]))"
    project.write("train.py", code)
    assert "could not record" not in project.cli("run", code=1).stderr
    assert "XGBoostError" in tr.get().error


def test_catboost_is_scored_by_the_trees_that_it_had_to_keep(project):
    code = """
        import catboost, numpy as np, trialrun as tr
        x = np.arange(20.0).reshape(20, 1)
        def train(run):
            model = catboost.CatBoostRegressor(9, 0.3, best_model_min_trees=5, verbose=0)
            model.fit(x, x, eval_set=(x, -x))
            run.log({"kept": np.sqrt(np.mean((model.predict(x) + x[:, 0]) ** 2))})
        tr.tune(train, minimize="validation_RMSE", trials=1)
    """
    project.python(project.write("train.py", code))
    assert abs(tr.get().score - tr.get().metrics["kept"]) < 1e-6
