"""A small training with the library that is named. It trains once for each line on its input.

After each it prints a line with its process id, the seconds that it slept, and a number that
depends on all of the training.
"""

import gc
import json
import os
import sys
import time

import numpy as np

draw = np.random.default_rng(0)
X = draw.normal(size=(4096, 32)).astype("float32")
Y = (X[:, :1] * X[:, 1:2] + draw.normal(size=(4096, 1))).astype("float32")
TRAIN, VALID = (X[:3584], Y[:3584]), (X[3584:], Y[3584:])


def network():
    import torch
    from torch.nn import Linear, ReLU

    torch.manual_seed(0)
    return torch.nn.Sequential(Linear(32, 512), ReLU(), Linear(512, 512), ReLU(), Linear(512, 1))


def rows(part):
    import torch

    return torch.utils.data.TensorDataset(*map(torch.from_numpy, part))


def own_loop(log):
    """A plain PyTorch loop, which calls `log` after every step."""
    import torch

    model, (x, y) = network(), rows(TRAIN).tensors
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(200):
        batch = slice(step % 28 * 128, (step % 28 + 1) * 128)
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x[batch]), y[batch])
        loss.backward()
        optimizer.step()
        log({"loss": loss.item()}, step)
    return loss.item()


def with_catboost():
    import catboost

    model = catboost.CatBoostRegressor(4000, depth=4, border_count=32, verbose=0, thread_count=1)
    model.fit(X[:1000, :8], Y[:1000], eval_set=(VALID[0][:, :8], VALID[1]))
    return model.evals_result_["validation"]["RMSE"][-1]


def with_xgboost():
    import xgboost

    model = xgboost.XGBRegressor(n_estimators=150, n_jobs=1, subsample=0.8)
    model.fit(*TRAIN, eval_set=[VALID])
    return model.evals_result()["validation_0"]["rmse"][-1]


def with_lightgbm():
    import lightgbm

    model = lightgbm.LGBMRegressor(n_estimators=400, n_jobs=1, force_row_wise=True, verbose=-1)
    model.fit(TRAIN[0], TRAIN[1].ravel(), eval_set=[(VALID[0], VALID[1].ravel())])
    return model.evals_result_["valid_0"]["l2"][-1]


def with_keras(package="keras"):
    keras = __import__(package)
    dense = keras.layers.Dense

    keras.utils.set_random_seed(0)
    model = keras.Sequential([dense(512, "relu"), dense(512, "relu"), dense(1)])
    model.compile("adam", "mse")
    history = model.fit(*TRAIN, batch_size=128, epochs=6, validation_data=VALID, verbose=2)
    return history.history["val_loss"][-1]


def with_tf_keras():
    return with_keras("tf_keras")


def with_lightning():
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network()

        def training_step(self, batch):
            return torch.nn.functional.mse_loss(self.network(batch[0]), batch[1])

        def validation_step(self, batch):
            self.log("val_loss", self.training_step(batch))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    trainer = lightning.Trainer(max_epochs=4, logger=False, enable_checkpointing=False)
    loaders = [torch.utils.data.DataLoader(rows(part), 128) for part in (TRAIN, VALID)]
    trainer.fit(Model(), *loaders)
    return trainer.callback_metrics["val_loss"].item()


def with_transformers():
    import torch
    import transformers

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network()

        def forward(self, x, labels):
            return {"loss": torch.nn.functional.mse_loss(self.network(x), labels)}

    settings = transformers.TrainingArguments(
        "out", num_train_epochs=4, per_device_train_batch_size=128, logging_steps=10,
        save_strategy="no", report_to=[], use_cpu=True,
    )  # fmt: skip
    data = [{"x": x, "labels": y} for x, y in rows(TRAIN)]
    return transformers.Trainer(Model(), settings, train_dataset=data).train().training_loss


def with_stable_baselines3():
    import stable_baselines3

    model = stable_baselines3.PPO("MlpPolicy", "CartPole-v1", n_steps=512, seed=0, verbose=1)
    model.learn(1024)
    return sum(each.sum().item() for each in model.policy.parameters())


def with_maskable_ppo():
    import gymnasium
    import sb3_contrib
    from sb3_contrib.common.wrappers import ActionMasker

    game = ActionMasker(gymnasium.make("CartPole-v1"), lambda game: np.ones(2, bool))
    model = sb3_contrib.MaskablePPO("MlpPolicy", game, n_steps=256, seed=0, verbose=1)
    model.learn(512)
    return sum(each.sum().item() for each in model.policy.parameters())


def with_ars():
    import sb3_contrib

    model = sb3_contrib.ARS("LinearPolicy", "CartPole-v1", seed=0, verbose=1)
    return model.learn(5000).weights.sum().item()


def with_accelerate():
    import accelerate

    return own_loop(accelerate.Accelerator(cpu=True).log)


def with_wandb():
    import wandb

    run = wandb.run or wandb.init()
    return own_loop(lambda values, step: run.log(values))


def with_mlflow():
    import mlflow

    mlflow.set_tracking_uri("sqlite:///mlflow.db")
    with mlflow.start_run():
        return own_loop(lambda values, step: step % 10 or mlflow.log_metrics(values, step))


def with_matplotlib():
    from matplotlib import pyplot

    losses = []

    def plot(values, step):
        losses.append(values["loss"])
        if step % 50 == 49:
            pyplot.plot(losses)
            pyplot.savefig("loss.png")
            pyplot.close()

    return own_loop(plot)


def with_nothing():
    return 0


def asleep():
    """A clock that stands still while this thread runs, or waits for a core."""
    with open("/proc/thread-self/schedstat") as file:
        queued = int(file.read().split()[1]) / 1e9
    return time.perf_counter() - time.thread_time() - queued


train = globals()[f"with_{sys.argv[1]}"]
for turn, _ in enumerate(sys.stdin):
    began = asleep()
    result = train()
    figures = [os.getpid(), asleep() - began, float(result)]
    if turn == 0:  # else a pass over the imported objects adds a tenth to a turn, at random
        gc.freeze()
    print(f"\nfigures {json.dumps(figures)}", flush=True)
