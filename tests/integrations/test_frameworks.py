"""Real Keras on both back ends, Lightning, and every framework's scalars."""

import pytest

import trialrun as tr

pytestmark = pytest.mark.full

KERAS = """
    import keras, numpy as np
    lr = 0.01
    keras.utils.set_random_seed(0)
    x = np.random.rand(40, 3).astype("float32")
    y = x.sum(axis=1)
    model = keras.Sequential([keras.Input([3]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(lr), "mse", metrics=["mae"])
    ended = keras.callbacks.LambdaCallback(on_train_end=lambda logs: print("end callback ran"))
    history = model.fit(x, y, epochs=4, batch_size=8, validation_split=0.2, callbacks=[ended])
    model.evaluate(x, y)
    open("history.txt", "w").write(repr(history.history["val_loss"]))
"""
NOTEBOOK = """
    import keras, numpy as np
    import trialrun as tr
    x = np.ones((8, 1), "float32")
    fit = keras.Model.fit
    names = []

    def train(run):
        model = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)])
        names.append(model.layers[0].name)
        model.compile(keras.optimizers.SGD(run.flags.lr), "mse")  # which diverges
        stop = keras.callbacks.EarlyStopping("loss", patience=2, restore_best_weights=True)
        model.fit(x, x * 9, epochs=9, callbacks=[stop], verbose=0)

    tr.tune(train, {"lr": [2.0, 3.0]}, minimize="loss", study="cells")
    assert names == ["dense", "dense"] and keras.Model.fit is fit
"""
LIGHTNING = """
    import lightning, torch
    lr = 0.01

    class Line(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.loss = torch.nn.Linear(1, 1), torch.nn.MSELoss()
        def step(self, batch, name):
            loss = self.loss(self.layer(batch), batch * 9)
            self.log(name, loss, on_epoch=True, on_step=False)
            return loss
        def training_step(self, batch, at): return self.step(batch, "loss")
        def validation_step(self, batch, at): self.step(batch, "val_loss")
        def test_step(self, batch, at): self.step(batch, "test_loss")
        def on_train_end(self): print("end callback ran")
        def configure_optimizers(self): return torch.optim.SGD(self.parameters(), lr)

    data = torch.utils.data.DataLoader(torch.ones(8, 1), batch_size=4)
    quiet = {"logger": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=4, min_epochs=4, **quiet)
    trainer.fit(model := Line(), data, data)
    trainer.test(model, data)
    open("history.txt", "w").write("done")
"""


def one_good_and_one_pruned(project, script):
    project.write("train.py", script)
    study = tr.tune(
        "train.py", {"lr": [0.01, 5]}, minimize="val_loss", pruner="threshold:upper=500"
    )
    good, bad = study.trials
    assert (good.status, bad.status) == ("completed", "pruned"), (good.error, bad.error)
    assert (
        good.history("val_loss").epochs.tolist()
        == good.history("loss").epochs.tolist()
        == [1, 2, 3, 4]
    )
    assert good.score == good.metrics["val_loss"] and "eval_loss" in good.metrics
    assert (good.model["epochs_done"], good.model["epochs_planned"]) == (4, 4)
    assert (good.model["optimizer"], good.model["learning_rate"]) == ("SGD", 0.01)
    assert len(bad.history("val_loss")) == 1 and "end callback ran" in bad.output()
    assert not bad.files and "eval_loss" not in bad.metrics and "Traceback" not in bad.output()
    return good


@pytest.mark.parametrize("backend", ["tensorflow", "torch"])
def test_keras(project, monkeypatch, backend):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    good = one_good_and_one_pruned(project, KERAS)
    assert repr(good.history("val_loss").values.tolist()) == good.files["history.txt"].read_text()
    assert set(good.metrics) == {
        "batch_loss",
        "loss",
        "mae",
        "val_loss",
        "val_mae",
        "eval_loss",
        "eval_mae",
    }
    assert len(good.history("eval_loss")) == 1
    model = good.model
    assert (model["samples"], model["validation_samples"], model["batch_size"]) == (32, 8, 8)
    assert model["loss"] == "mse" and backend in model["framework"]
    assert "Dense" in model["summary"] and "Param #" in model["summary"]


def test_keras_that_is_already_imported(project):
    project.write("cells.py", NOTEBOOK)
    project.python("cells.py", env={"KERAS_BACKEND": "torch"})
    for trial in tr.Study("cells").trials:
        losses = trial.history("loss").values
        assert len(losses) == 3 and trial.score == losses[0] < losses[-1]


def test_lightning(project):
    good = one_good_and_one_pruned(project, LIGHTNING)
    assert (good.model["samples"], good.model["batch_size"], good.model["loss"]) == (
        8,
        4,
        "MSELoss",
    )


def test_every_frameworks_scalars_and_event_files(project):
    project.write(
        "train.py",
        """
        import jax.numpy as jnp, tensorflow as tf, torch
        import trialrun as tr
        tr.log({
            "torch": torch.tensor([0.5], requires_grad=True) * 1,
            "half": torch.tensor(0.5, dtype=torch.bfloat16),
            "tf": tf.constant(0.5),
            "variable": tf.Variable(0.5),
            "jax": jnp.float32(0.5),
        }, step=torch.tensor(3))
        with tf.summary.create_file_writer("logs").as_default():
            tf.summary.scalar("event", 0.5, step=3)
        """,
    )
    record = tr.run()
    assert record.metrics == dict.fromkeys(["torch", "half", "tf", "variable", "jax", "event"], 0.5)
    assert {record.history(name).steps[0] for name in record.metrics} == {3}
