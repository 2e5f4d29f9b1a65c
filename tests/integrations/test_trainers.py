"""Boosting and Hugging Face's `Trainer`: a run is scored by the model that it keeps."""

import json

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
