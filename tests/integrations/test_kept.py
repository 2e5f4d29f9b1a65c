"""A training is scored by the best model that its library keeps, with all that was logged for it.

Each script tries its cases in one process, and takes what it expects from the saved model itself.
"""

from pathlib import Path

import pytest

import trialrun as tr
from trialrun._store.record import stored

pytestmark = pytest.mark.full

OLD_XGBOOST = Path(__file__).parents[2] / ".venv-xgboost-1.7"
PRELUDE = """
import tempfile, numpy as np, trialrun as tr
from pytest import approx
from trialrun._store.record import stored

def trial(train, **objective):
    "The one trial of a search, and the values that it has for its kept model."
    [record] = tr.tune(lambda run: train(), trials=1, **objective).trials
    assert record.status == "completed", record.error
    return record, {n: x for n, x in (stored(record).get("kept") or {}).items() if x is not None}
"""
LIGHTNING_MODULE = """
import os, torch, {} as L
class Counter(L.LightningModule):
    "Its weight counts the steps, and its metrics are functions of that."
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
    def training_step(self, batch):
        self.log("loss", -self.weight, on_step=False, on_epoch=True, batch_size=1)
        self.log("swing", (self.weight - 5).abs())
        return -self.weight
    def validation_step(self, batch):
        self.log("val_loss", (self.weight - 6.5).abs(), on_step=True, on_epoch=True, batch_size=1)
        self.log("acc", self.weight.clamp(max=12), batch_size=1)
        self.log("steps", self.weight + 0, batch_size=1)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1)
Saving = L.callbacks.ModelCheckpoint
def fit(callbacks, ckpt_path=None, model=None, max_epochs=5, **options):
    quiet = dict(logger=False, enable_progress_bar=False, enable_model_summary=False)
    trainer = L.Trainer(max_epochs=max_epochs, callbacks=callbacks, **quiet, **options)
    trainer.fit(model or Counter(), [0] * 4, [0], ckpt_path=ckpt_path)
"""
LIGHTNING = """
def saving(monitor, **options):
    return Saving(tempfile.mkdtemp(dir="."), monitor=monitor, **options)

def steps_in(checkpoint):
    return torch.load(checkpoint.best_model_path)["state_dict"]["weight"].item()

for steps, callbacks, options in [
    (8, [saving("val_loss", save_top_k=3, save_last=True)], {}),
    (8, [saving("val_loss_epoch")], {}),
    (6, [saving("val_loss")], {"val_check_interval": 0.5}),
    (12, [saving("val_loss", every_n_epochs=3)], {}),
    (16, [saving("acc", mode="max", every_n_epochs=2)], {}),  # an unsaved epoch was as good
    (8, [saving("acc", mode="max"), saving("val_loss")], {}),
    (12, [saving("step", mode="max"), saving("acc", mode="max")], {}),
]:
    record, kept = trial(lambda: fit(callbacks, **options), minimize="val_loss")
    assert kept["steps"] == steps_in(callbacks[-1]) == steps, (kept, steps)
    assert record.score == kept["val_loss"] == abs(steps - 6.5)
    assert kept.get("loss") == (None if steps % 4 else 2.5 - steps)
    assert stored(record)["kept_by"] == "Lightning's ModelCheckpoint"

for callbacks in ([saving(None)], [saving("val_loss", save_top_k=0, save_last=True)]):
    record, kept = trial(lambda: fit(callbacks), minimize="val_loss")
    assert (record.score, kept) == (13.5, {})

callbacks = [saving("swing", every_n_train_steps=2)]
assert trial(lambda: fit(callbacks), minimize="loss")[1] == {"swing": 0}

def twice():
    callbacks, model = [saving("val_loss")], Counter()
    for _ in range(2):
        fit(callbacks, model=model)
assert trial(twice, minimize="val_loss")[0].score == 1.5

def folds():
    for fold, interval in enumerate([1.0, 0.5], 1):
        print("Fold", fold)
        fit([saving("val_loss")], val_check_interval=interval)
assert trial(folds, minimize="val_loss")[0].score == 1
"""
KERAS = """
import {} as keras
class Steps(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["late"] = abs(epoch - 3.0)
Saving, Stopping = keras.callbacks.ModelCheckpoint, keras.callbacks.EarlyStopping
x = np.ones((1, 1), "float32")
layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
model = keras.Sequential([keras.Input([1]), layer])
model.compile(keras.optimizers.SGD(1.0), "mae")  # the weight grows by 1 in each epoch

def fit(*callbacks, weight=0):
    model.set_weights([x * weight])
    options = dict(epochs=5, validation_data=(x, x * 2.25), verbose=0)
    model.fit(x, x * 99, callbacks=[Steps(), *callbacks], **options)

def saving(monitor, **options):
    path = tempfile.mkdtemp(dir=".") + "/best.weights.h5"
    options = dict(save_best_only=True, save_weights_only=True, mode="min") | options
    return Saving(path, monitor, **options)

def stopping(monitor, patience):
    return Stopping(monitor, patience=patience, mode="min", restore_best_weights=True)

for weight, by, callbacks in [
    (2, "ModelCheckpoint", [saving("val_loss")]),
    (4, "ModelCheckpoint", [saving("late")]),
    (2, "ModelCheckpoint", [saving("late"), stopping("late", 9), saving("val_loss")]),
    (2, "EarlyStopping", [saving("late"), stopping("val_loss", 9)]),
    (2, "EarlyStopping", [saving("val_loss"), stopping("val_loss", 1)]),
]:
    record, kept = trial(lambda: fit(*callbacks), minimize="val_loss")
    if by == "ModelCheckpoint":
        model.load_weights(callbacks[-1].filepath)
    assert model.get_weights()[0].item() == weight
    assert record.score == kept["val_loss"] == abs(weight - 2.25), (kept, weight)
    assert kept["loss"] == 100 - weight and stored(record)["kept_by"] == f"Keras's {{by}}"
    assert stored(record)["kept_as_file"] == (by == "ModelCheckpoint")
    assert record.model["parameters"] == 1 and record.model["learning_rate"] == 1

for callback in (
    saving("val_loss", save_best_only=False),
    saving("val_loss", initial_value_threshold=0.1),
    Stopping("val_loss", patience=9),
):
    record, kept = trial(lambda: fit(callback), minimize="val_loss")
    assert (record.score, kept) == (2.75, {{}})

def by_its_own_callback():
    copies = []
    def keep(epoch, logs):
        if epoch < 2:
            copies.append(model.get_weights())
    fit(keras.callbacks.LambdaCallback(on_epoch_end=keep))
    model.set_weights(copies[-1])
assert trial(by_its_own_callback, minimize="val_loss")[0].score == 0.25

def twice():
    callback = saving("val_loss")
    fit(callback)
    fit(callback, weight=5)
assert trial(twice, minimize="val_loss")[0].score == 0.25

def with_a_worse_phase():
    fit(saving("val_loss"))
    fit(stopping("val_loss", 9), weight=5)
assert trial(with_a_worse_phase, minimize="val_loss")[0].score == 0.25

def folds_with_one_callback():
    callback = saving("val_loss")
    for fold, weight in enumerate([0, 5], 1):
        print("Fold", fold)
        fit(callback, weight=weight)
record, _ = trial(folds_with_one_callback, minimize="val_loss")
assert "val_loss" not in stored(record)["kept_by_fold"].get("2", {{}})  # it never saved fold 2

def refit():
    fit(stopping("val_loss", 9))
    model.fit(x, x, verbose=0)
assert trial(refit, minimize="val_loss")[0].score == 0.25

def fine_tune():
    fit(stopping("val_loss", 9))
    fit()
assert trial(fine_tune, minimize="val_loss")[0].score == 2.75

def folds():
    for fold, weight in enumerate([0, 2], 1):
        print("Fold", fold)
        hook = tr.hooks.EarlyStopping("val_loss", 9, restore=True)
        own = keras.__name__ == "keras"
        fit(tr.hooks.for_keras(hook) if own else saving("val_loss"), weight=weight)
assert trial(folds, minimize="val_loss")[0].score == 0.5
"""
SB3 = """
import sys; sys.modules["tensorflow"] = None
import gymnasium, sb3_contrib, stable_baselines3 as sb3
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.callbacks import EvalCallback

class Game(gymnasium.Env):
    "An episode is one step, with the next of the rewards."
    observation_space, action_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(2)
    def __init__(self, *rewards):
        self.rewards = list(rewards)
    def reset(self, **options):
        return 0, {}
    def step(self, action):
        return 0, self.rewards.pop(0) if self.rewards else 0, True, False, {}
    def action_masks(self):
        return np.ones(2, bool)

def learn(algorithm, evaluation, folder, parts=1):
    model = algorithm("MlpPolicy", Game(), n_steps=4, batch_size=4, n_epochs=1)
    game = sb3.common.monitor.Monitor(Game(1, 7, 3, 2))
    callback = evaluation(game, n_eval_episodes=1, eval_freq=4, best_model_save_path=folder)
    for _ in range(parts):
        model.learn(16 // parts, [callback], reset_num_timesteps=False)

for arguments in (
    (sb3.PPO, EvalCallback, "a"),
    (sb3.PPO, EvalCallback, "b", 4),
    (sb3_contrib.MaskablePPO, MaskableEvalCallback, "c"),
):
    record, kept = trial(lambda: learn(*arguments), maximize="eval/mean_reward")
    assert record.history("eval/mean_reward").steps.tolist() == [4, 8, 12, 16]
    assert arguments[0].load(f"{arguments[2]}/best_model").num_timesteps == 8
    assert record.score == 7 and kept["rollout/ep_len_mean"] == kept["eval/mean_ep_length"] == 1
assert trial(lambda: learn(sb3.PPO, EvalCallback, None), maximize="eval/mean_reward")[0].score == 2
"""
TABLE = """
draw = np.random.default_rng(0)
x = draw.normal(size=(120, 3))
y = x[:, 0] + draw.normal(size=120)
train, valid, models = (x[:80], y[:80]), (x[80:], y[80:]), []
def error(predictions):
    return approx(np.sqrt(np.mean((predictions - valid[1]) ** 2)), rel=1e-5)
"""
CATBOOST = """
import catboost
def fit(rounds=30, init_model=None, **options):
    model = catboost.CatBoostRegressor(rounds, 0.3, verbose=0, thread_count=1, **options)
    models.append(model.fit(*train, eval_set=valid, init_model=init_model))

def resumed(**options):
    options |= {"save_snapshot": True, "train_dir": tempfile.mkdtemp(dir=".")}
    fit(14, **options)
    fit(30, **options)

def continued():
    fit(3)
    fit(init_model=models[-1])

for number, case in enumerate([
    lambda: fit(metric_period=4),
    lambda: fit(metric_period=4, early_stopping_rounds=5),
    lambda: fit(best_model_min_trees=18),
    lambda: fit(metric_period=4, best_model_min_trees=18),
    lambda: fit(use_best_model=False),
    resumed,
    lambda: resumed(metric_period=4),
    continued,
]):
    record, kept = trial(case, minimize="validation_RMSE")
    assert record.score == error(models[-1].predict(valid[0])), number
    assert bool(kept) == models[-1].get_all_params()["use_best_model"]

# The best round is one in which CatBoost has not computed this metric.
options = {"metric_period": 4, "early_stopping_rounds": 5, "custom_metric": "MAE"}
record, _ = trial(lambda: fit(**options), minimize="validation_MAE")
assert record.score == approx(np.abs(models[-1].predict(valid[0]) - valid[1]).mean(), rel=1e-5)
"""
XGBOOST = """
import sys
prefix, sys.prefix = sys.prefix, sys.argv[1]  # where this build looks for its library
sys.path.insert(0, f"{sys.prefix}/lib/python3.11/site-packages")
import xgboost
sys.prefix = prefix
assert xgboost.__version__.startswith("1.7.")
data, held_out = xgboost.DMatrix(*train), xgboost.DMatrix(*valid)
def fit(**options):
    models.append(xgboost.train({}, data, 20, evals=[(held_out, "valid")], **options))

record, _ = trial(lambda: fit(early_stopping_rounds=3), minimize="valid-rmse")
best = models[-1].predict(held_out, iteration_range=(0, models[-1].best_iteration + 1))
assert record.score == error(best) and record.score < record.metrics["valid-rmse"]
for options in ({}, {"xgb_model": models[0]}):
    record, kept = trial(lambda: fit(**options), minimize="valid-rmse")
    assert record.score == error(models[-1].predict(held_out)) and not kept

def cross_validate():
    halves = np.arange(80, dtype="int32").reshape(2, 40)  # its own folds fail with NumPy 2
    folds = [halves, halves[::-1]]
    models.append(xgboost.cv({}, data, 20, 2, folds=folds, early_stopping_rounds=3))
record, _ = trial(cross_validate, minimize="test-rmse")
assert record.score == models[-1]["test-rmse-mean"].iloc[-1] < record.metrics["test-rmse"]
"""
TRAINER = """
import torch, transformers
from transformers import Trainer, TrainingArguments
class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
    def forward(self, labels):
        if len(labels) > 8:
            raise RuntimeError("CUDA out of memory.")
        return {"loss": (-self.weight if self.training else (self.weight - 2.25).abs()).sum()}
rows, trainers = [{"labels": torch.ones(1)}] * 32, []

def fit(folder, steps=5, resume=False, **options):
    settings = TrainingArguments(
        folder, max_steps=steps, eval_strategy="steps", logging_steps=1, save_steps=1, optim="sgd",
        learning_rate=1, lr_scheduler_type="constant", max_grad_norm=0, save_total_limit=2,
        report_to=[], use_cpu=True, disable_tqdm=True, **options,
    )
    trainers.append(Trainer(Counter(), settings, train_dataset=rows, eval_dataset=rows[:1]))
    trainers[-1].train(resume)

def resumed():
    fit("b", 3, load_best_model_at_end=True)
    fit("b", 5, True, load_best_model_at_end=True)

for case in (lambda: fit("a", metric_for_best_model="loss"), resumed):
    record, kept = trial(case, minimize="eval_loss")
    assert trainers[-1].state.best_model_checkpoint.endswith("checkpoint-2")
    assert record.score == 0.25 and kept["loss"] == -1
assert trial(lambda: fit("c"), minimize="eval_loss")[0].score == 1.75  # the better of two left

def shrinking(run):
    size, _ = run.hp.Choice("batch_size", [4, 10]), run.hp.Fixed("eval_batch_size", 10)
    fit("d", 1, per_device_train_batch_size=size, auto_find_batch_size=True)
small, large = tr.tune(shrinking, minimize="eval_loss", sampler="grid").trials
used = trainers[-1].state.train_batch_size
assert used <= 8 and large.flags == {"batch_size": used, "eval_batch_size": 10}
assert large.model["batch_size"] == used and stored(large)["initial_flags"] == {"batch_size": 10}
assert small.flags["batch_size"] == small.model["batch_size"] == 4
"""


def check(project, code, *args, **env):
    done = project.python(project.write("cases.py", PRELUDE + code), *args, env=env)
    assert "could not record" not in done.stderr


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning(project, package):
    check(project, LIGHTNING_MODULE.format(package) + LIGHTNING)


def test_a_resumed_lightning_fit_keeps_the_best_of_its_earlier_attempt(project):
    code = """
class Dying(L.Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 3 and not resumes:
            os._exit(1)
resumes = os.path.exists("saved/last.ckpt")
best = Saving("saved", monitor="val_loss", save_last=True)
fit([best, Dying()], "saved/last.ckpt" if resumes else None)
"""
    project.write("train.py", LIGHTNING_MODULE.format("lightning.pytorch") + code)
    project.cli("run", code=1)
    project.cli("resume", "latest")
    kept = stored(tr.get())["kept"]
    assert (kept["val_loss"], kept["steps"], kept["loss"]) == (1.5, 8, -5.5)
    assert tr.get().metrics["val_loss"] == 13.5


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
def test_keras(project, package):
    check(project, KERAS.format(package), KERAS_BACKEND="torch")


def test_stable_baselines3(project):
    check(project, SB3)


def test_catboost(project):
    check(project, TABLE + CATBOOST)


@pytest.mark.skipif(not OLD_XGBOOST.is_dir(), reason="`make test` installs XGBoost 1.7")
def test_xgboost_1_7(project):
    check(project, TABLE + XGBOOST, OLD_XGBOOST)


def test_the_trainer(project, offline):
    check(project, TRAINER)


def test_the_checkpoint_hook_scores_its_best_also_after_a_resume(project):
    def train(run):
        for epochs in (3, 5):
            hook = tr.hooks.Checkpoint(best="val_loss", folder="saved", save=str, load=str)
            loop = tr.Loop(hook, progress=False)
            for epoch in loop.epochs(epochs):
                loop.log({"val_loss": abs(epoch - 2.25)})
                loop.log({"size": epoch})
            kept.append(stored(tr.get())["kept"])

    kept = []
    [trial] = tr.tune(train, minimize="val_loss", trials=1).trials
    assert kept == [{"val_loss": 0.25, "size": 2}] * 2
    assert trial.score == 0.25 and stored(trial)["kept_by"] == "the Checkpoint hook"
