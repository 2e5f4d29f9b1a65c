"""Recording leaves a training's result, its random state and its way of running as they were."""

import json

import pytest

import trialrun as tr

pytestmark = pytest.mark.full

SAVE = "\nimport json; json.dump(seen, open('seen.json', 'w'))\n"
SCRIPTS = {
    "lightning": """
import lightning, torch
class Noisy(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.example_input_array = torch.nn.Linear(1, 1), torch.ones(1)
    def forward(self, x):
        seen.append(torch.rand(1).item())
        return self.layer(x)
    def training_step(self, batch):
        return self(torch.ones(1)).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
seen = []
torch.manual_seed(0)
trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False)
trainer.fit(Noisy(), [torch.ones(1)])
""",
    "keras": """
import sys; sys.modules["tensorflow"] = None
import os; os.environ["KERAS_BACKEND"] = "jax"
import keras, numpy as np
seen = []
class Mine(keras.callbacks.CallbackList):
    def on_epoch_end(self, epoch, logs=None):
        seen.append(float(logs["loss"]))
        super().on_epoch_end(epoch, logs)
plain = keras.callbacks.CallbackList._async_dispatch
def dispatch(callbacks, *args):
    seen.append("without waiting for the batch")
    plain(callbacks, *args)
keras.callbacks.CallbackList._async_dispatch = dispatch
keras.utils.set_random_seed(0)
model, x = keras.Sequential([keras.layers.Dense(1)]), np.ones((5, 1))
model.compile("sgd", "mse")
model.fit(x, x, batch_size=1, epochs=2, verbose=0)
model.fit(x, x, callbacks=Mine(model=model), verbose=0)
keras.callbacks.CallbackList._async_dispatch = plain
""",
    "stable_baselines3": """
import sys; sys.modules["tensorflow"] = None
import stable_baselines3 as sb3
class Quiet(sb3.common.callbacks.BaseCallback):
    def _on_step(self):
        pass
callback = Quiet()
callback.init_callback(sb3.PPO("MlpPolicy", "CartPole-v1"))
seen = [callback.on_step()]  # version 2.1 goes on after `None`, and stops after `False`
""",
    "matplotlib": """
from matplotlib.figure import Figure
figure, seen = Figure(), []
figure.canvas.mpl_connect("draw_event", lambda event: seen.append("drawn"))
figure.savefig("loss.png")
""",
}
TABLE = """
import catboost, json, numpy as np
lr = 0.01
x = np.random.default_rng(0).normal(size=(60, 2))
y = x[:, 0] * lr * 1e3
"""


def seen_in(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("library", SCRIPTS)
def test_a_script_sees_the_same_as_with_no_run(project, library):
    code = f"""
import trialrun as tr
exec({SCRIPTS[library]!r})
expected = seen
with tr.start():
    exec({SCRIPTS[library]!r})
assert seen == expected != [], (seen, expected)
"""
    assert "could not record" not in project.python(project.write("train.py", code)).stderr
    run = tr.get()
    if library == "keras":
        assert run.history("batch_loss").steps.tolist() == list(range(1, 11))
        assert run.history("loss").steps.tolist() == [5, 10, 11]
    if library == "lightning":
        assert "Linear" in run.model["summary"] and "Params" in run.model["summary"]
    if library == "matplotlib":
        assert run.plots["loss.png"].read_bytes() == (project.dir / "loss.png").read_bytes()


def test_catboost_gets_no_callback_and_its_curves_have_their_rounds(project):
    code = """
import trialrun as tr
class Rounds:
    def after_iteration(self, info):
        for data, metrics in info.metrics.items():
            for name, values in metrics.items():
                curve = expected.setdefault(f"{data}_{name}", [])
                if len(values) > len(curve):
                    curve.append((info.iteration, values[-1]))
        return True
def fit(options, callbacks=None):
    model = catboost.CatBoostRegressor(30, 0.5, verbose=0, allow_writing_files=False, **options)
    return model.fit(x, y, eval_set=[(x, y), (x, y + x[:, 1] * 9)], callbacks=callbacks)
for options in (
    {},
    {"metric_period": 4, "custom_metric": "MAE"},
    {"metric_period": 29},
    {"metric_period": 3, "early_stopping_rounds": 4, "custom_metric": "MAE"},
):
    expected = {}
    fit(options, [Rounds()])
    with tr.start():
        assert "callbacks" not in fit(options).get_metadata()["params"]
    curves = {name: tr.get().history(name) for name in tr.get().metrics}
    assert {name: list(zip(c.steps, c.values)) for name, c in curves.items()} == expected, options
"""
    project.python(project.write("train.py", TABLE + code))


@pytest.mark.parametrize("writes", [True, False])
def test_catboost_is_stopped_while_it_trains(project, writes):
    code = f"""
rounds = 10**6 if lr > 1 else 5
model = catboost.CatBoostRegressor(rounds, 0.1, verbose=0, allow_writing_files={writes})
model.fit(x, y, eval_set=(x, y))
seen = [json.loads(model.get_metadata()[name]) for name in ("params", "output_options")]
"""
    project.write("train.py", TABLE + code + SAVE)
    project.cli("tune", "lr=0.01,5", "--minimize=validation_RMSE", "--pruner=threshold:upper=500")
    good, bad = tr.studies()[0].trials
    assert (good.status, bad.status) == ("completed", "pruned") and not bad.output()
    assert bad.history("validation_RMSE").steps.tolist() == [1]
    assert ("catboost_info/learn_error.tsv" in good.files) == writes
    project.python("train.py")
    assert seen_in(good.files["seen.json"]) == seen_in(project.dir / "seen.json")


def test_reading_event_files_imports_no_framework(project):
    code = """
        import sys
        from trialrun._capture.tensorboard.event_reader import event_class
        assert event_class()(step=3).step == 3
        assert not {"torch", "tensorflow", "tensorboardX"} & sys.modules.keys()
    """
    project.python(project.write("check.py", code))
