"""What every integration must do: the built-in ones, and the manual's, which is another package's.

Each script has the flags `lr` and `epochs`, or the metric `loss`, which diverges at `lr=5`.
"""

import ast
import json
import re
import sys
from pathlib import Path

import pytest

import trialrun as tr

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "integrations.md").read_text() + (DOCS / "flag-sources.md").read_text()
SAVE = "\nimport json; json.dump(seen, open('seen.json', 'w'))\n"
FLAGS_IN = {
    "argparse": """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=3)
seen = vars(parser.parse_args())
""",
    "click.core": """
import click
@click.command()
@click.option("--lr", default=0.1)
@click.option("--epochs", default=3)
def main(**values):
    return values
seen = main(standalone_mode=False)
""",
    "typer._click.core": """
import typer
app = typer.Typer(add_completion=False)
@app.command()
def main(lr: float = 0.1, epochs: int = 3):
    return {"lr": lr, "epochs": epochs}
seen = app(standalone_mode=False)
""",
    "absl.flags": """
from absl import flags
import sys
flags.DEFINE_float("lr", 0.1, "")
flags.DEFINE_integer("epochs", 3, "")
flags.FLAGS(sys.argv)
seen = {"lr": flags.FLAGS.lr, "epochs": flags.FLAGS.epochs}
""",
    "fire.core": """
import fire
def main(lr=0.1, epochs=3):
    return {"lr": lr, "epochs": epochs}
seen = fire.Fire(main)
""",
    "hydra": """
import hydra
from hydra.core.config_store import ConfigStore
ConfigStore.instance().store("config", {"lr": 0.1, "epochs": 3})
seen = {}
hydra.main(None, "config", version_base=None)(lambda config: seen.update(config))()
""",
    "jsonargparse": """
import jsonargparse
parser = jsonargparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--epochs", type=int, default=3)
seen = parser.parse_args().as_dict()
""",
    "omegaconf": """
from omegaconf import OmegaConf
seen = dict(OmegaConf.create("{lr: 0.1, epochs: 3}"))
""",
    "tyro": """
import tyro
def main(lr: float = 0.1, epochs: int = 3):
    return {"lr": lr, "epochs": epochs}
seen = tyro.cli(main)
""",
    "wandb": """
import wandb
seen = dict(wandb.init(mode="disabled", config={"lr": 0.1, "epochs": 3}).config)
""",
    "tinyargs": """
import tinyargs
seen = tinyargs.parse(lr=0.1, epochs=3)
""",
    "tinyfit": """
import tinyfit
losses = []
tinyfit.fit({"lr": 0.1, "epochs": 3}, [losses.append])
seen = {"lr": round((3 - losses[0]["loss"] ** 0.5) / 6, 9), "epochs": len(losses)}
""",
}
UNTYPED = ("hydra", "jsonargparse", "omegaconf", "wandb")  # a number may be `auto` instead
LIGHTNING = """
import torch, {} as lightning
lr = 0.01
seen = []
class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
    def training_step(self, batch, at):
        self.log("loss", loss := ((self.weight - 3) ** 2).sum(), on_epoch=True, on_step=False)
        seen.append(loss.item())
        return loss
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr)
trainer = lightning.Trainer(max_epochs=4, logger=False, enable_checkpointing=False)
trainer.fit(Line(), torch.utils.data.DataLoader(torch.ones(1, 1)))
"""
KERAS = """
import numpy as np, {}
lr = 0.01
layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
model = keras.Sequential([keras.Input([1]), layer])
model.compile(keras.optimizers.SGD(lr), "mse")
seen = model.fit(np.ones((1, 1)), np.full(1, 3.0), epochs=4, verbose=0).history["loss"]
"""
METRICS_OUT = {
    "keras": KERAS.format("keras"),
    "tf_keras": KERAS.format("tf_keras as keras"),
    "lightning.pytorch": LIGHTNING.format("lightning"),
    "pytorch_lightning": LIGHTNING.format("pytorch_lightning"),
    "tinyfit": """
import tinyfit
lr = 0.01
seen = []
tinyfit.fit({"lr": lr, "epochs": 4}, [lambda metrics: seen.append(metrics["loss"])])
""",
}
TABLE = "import numpy as np\nx, y = np.arange(40.0).reshape(20, 2), np.arange(20.0)\n"
# These count their own steps. With each, its metric, which is over 500 for a large `lr` alone.
STEPS_OUT = {
    "accelerate.accelerator": ("loss", """
from accelerate import Accelerator
lr = 0.01
accelerator, seen = Accelerator(cpu=True), {step: 1e3 * lr / 3**step for step in (0, 2, 4)}
for step, loss in seen.items():
    accelerator.log({"loss": loss}, step=step)
"""),
    "catboost": ("validation_RMSE", TABLE + """
import catboost
lr = 0.01
model = catboost.CatBoostRegressor(4, 0.3, verbose=0, allow_writing_files=False, thread_count=1)
model.fit(x, y * lr * 1e3, eval_set=(x, y * lr * 1e3))
seen = dict(enumerate(model.evals_result_["validation"]["RMSE"], 1))
"""),
    "lightgbm": ("valid_l1", TABLE + """
import lightgbm
lr = 0.01
model = lightgbm.LGBMRegressor(n_estimators=4, min_child_samples=2, verbose=-1, n_jobs=1)
model.fit(x, y * lr * 1e3, eval_set=[(x + 1, y * lr * 1e3)], eval_names=["valid"], eval_metric="l1")
seen = dict(enumerate(model.evals_result_["valid"]["l1"], 1))
"""),
    "mlflow.tracking.client": ("loss", """
import mlflow
lr = 0.01
mlflow.set_tracking_uri("mlruns")
with mlflow.start_run() as run:
    mlflow.log_metric("loss", 1e3 * lr / 3, step=0)
    mlflow.log_metrics({"loss": 1e3 * lr / 7}, step=5)
seen = {x.step: x.value for x in mlflow.MlflowClient().get_metric_history(run.info.run_id, "loss")}
"""),
    "sb3_contrib": ("rollout/ep_rew_mean", """
import sys; sys.modules["tensorflow"] = None
import csv, gymnasium, sb3_contrib, stable_baselines3 as sb3
lr = 0.01
game = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: 1e2 * lr)
model = sb3_contrib.ARS("LinearPolicy", game, n_delta=2, delta_std=1e-3, seed=0)
model.set_logger(sb3.common.logger.configure("log", ["csv"]))
model.learn(600)
rows = csv.DictReader(open("log/progress.csv"))
seen = {row["time/total_timesteps"]: float(row["rollout/ep_rew_mean"]) for row in rows}
"""),
    "stable_baselines3": ("rollout/ep_rew_mean", """
import sys; sys.modules["tensorflow"] = None  # TensorBoard would take seconds to import it
import csv, gymnasium, stable_baselines3 as sb3
lr = 0.01
game = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: 1e2 * lr)
model = sb3.PPO("MlpPolicy", game, n_steps=64, n_epochs=1, seed=0)
model.set_logger(sb3.common.logger.configure("log", ["csv"]))
model.learn(192)
rows = csv.DictReader(open("log/progress.csv"))
seen = {row["time/total_timesteps"]: float(row["rollout/ep_rew_mean"]) for row in rows}
"""),
    "transformers.trainer": ("eval_loss", """
import torch, transformers
lr = 0.01
class Line(torch.nn.Linear):
    def forward(self, labels):
        return {"loss": ((super().forward(labels) - 3) ** 2).mean()}
rows = [{"labels": torch.ones(1)}]
settings = transformers.TrainingArguments(
    "out", max_steps=6, eval_strategy="steps", eval_steps=2, learning_rate=lr, optim="sgd",
    max_grad_norm=0, report_to=[], use_cpu=True, save_strategy="no",
)
trainer = transformers.Trainer(Line(1, 1), settings, train_dataset=rows, eval_dataset=rows)
trainer.train()
seen = {row["step"]: row["eval_loss"] for row in trainer.state.log_history if "eval_loss" in row}
"""),
    "wandb": ("loss", """
import wandb
lr = 0.01
wandb.init(mode="disabled")
seen = {step: 1e3 * lr / 3**step for step in (0, 2, 4)}
for step, loss in seen.items():
    wandb.log({"loss": loss}, step=step)
"""),
    "xgboost.callback": ("validation_0-rmse", TABLE + """
import xgboost
lr = 0.01
model = xgboost.XGBRegressor(n_estimators=4, n_jobs=1)
model.fit(x, y * lr * 1e3, eval_set=[(x, y * lr * 1e3)])
seen = dict(enumerate(model.evals_result_["validation_0"]["rmse"], 1))
"""),
}  # fmt: skip
FOLDS_OUT = {"sklearn.model_selection"}  # it has no metrics of its own: see study/test_folds.py
FIGURES_OUT = {
    "matplotlib_inline.backend_inline": (
        "from matplotlib import pyplot\nfrom matplotlib_inline import backend_inline\n"
        "pyplot.plot([1, 2])\nbackend_inline.show()"
    ),
    "matplotlib.figure": "from matplotlib.figure import Figure\nFigure().savefig('figure-001.svg')",
    "matplotlib.pyplot": "from matplotlib import pyplot\npyplot.plot([1, 2])\npyplot.show()",
}


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    """The manual's libraries and integrations, as pip installs them."""
    folder = tmp_path / "site-packages"
    (info := folder / "trialrun_tinyfit-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: trialrun-tinyfit\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[trialrun.integrations]\ntinyfit = trialrun_tinyfit\ntinyargs = trialrun_tinyargs\n"
    )
    for name, code in re.findall(r"```py\w*\n# (\w*tiny\w+.py)\n(.*?)```", MANUAL, re.S):
        (folder / name).write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("MPLBACKEND", "Agg")
    return folder


def seen_by(record):
    return json.loads(record.files["seen.json"].read_text())


def built_in(function):
    """The source of each built-in integration that has this function of the protocol."""
    paths = Path(tr.integrations.__file__).parent.glob("*.py")
    return {
        path.stem: path.read_text() for path in paths if f"\ndef {function}(" in path.read_text()
    }


def test_no_integration_is_left_out():
    """Each is named after a library that has a script here."""
    results = [*METRICS_OUT, *STEPS_OUT, *FIGURES_OUT, *FOLDS_OUT]
    for function, libraries in {"patch_flags": FLAGS_IN, "patch_results": results}.items():
        tested = {re.match("[a-z0-9]+", name)[0] for name in libraries}
        names = {file.split("_")[1] for file in built_in(function)}
        assert names and names <= tested


def test_the_built_in_sources_of_flags_use_only_what_the_manual_documents():
    sources = built_in("patch_flags")
    public = ("trialrun.integrations", "trialrun.integrations.tools")
    protocol = re.compile(r"(^|\.)_?(flags|script)$")
    siblings = [f"trialrun.integrations.{file}" for file in sources]
    for file, code in sources.items():
        used = []
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                assert not any(each.name.startswith("trialrun") for each in node.names), file
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, file
                if node.module.startswith("trialrun") and node.module not in siblings:
                    assert node.module in public, file
                    used += [each.name for each in node.names]
            elif isinstance(node, ast.Attribute) and protocol.search(ast.unparse(node.value)):
                used.append(node.attr)
        for name in used:
            assert re.search(rf"`(flags\.|script\.)?{name}\b", MANUAL), (file, name)


def test_another_packages_parser_is_as_good_as_a_built_in_one(project):
    project.write("train.py", FLAGS_IN["tinyargs"] + "seen['epochs'] = 7\nprint('trained')")
    listing = project.cli("flags").stdout
    assert "epochs" in listing and "tinyargs" in listing
    assert "'epochs'" in project.refused("tune", "epoch=1,2", "--yes")
    assert not tr.runs()
    assert "Keep one" in project.refused("run", "lr=0.5", "--", "lr=0.2")
    project.cli("run", "lr=0.5")
    assert tr.get().flags == {"lr": 0.5, "epochs": 7}


@pytest.mark.parametrize("library", FLAGS_IN)
def test_flags_arrive_in_their_types_and_are_recorded_as_received(project, library, request):
    if library == "wandb":
        request.getfixturevalue("offline")
    project.write("train.py", FLAGS_IN[library] + SAVE)
    project.cli("tune", "lr=0.25,0.5", "epochs=2.0", "--yes")
    project.cli("run", "epochs=4")
    project.cli("rerun", "latest", "lr=0.2")
    expected = [(0.25, 2), (0.5, 2), (0.1, 4), (0.2, 4)]
    for record, (lr, epochs) in zip(tr.runs()[::-1], expected, strict=True):
        assert record.flags == seen_by(record) == {"lr": lr, "epochs": epochs}
        assert type(record.flags["epochs"]) is type(seen_by(record)["epochs"]) is int
    assert "'epochs'" in project.refused("run", "epoch=2")
    if library not in UNTYPED:
        assert "a whole number" in project.refused("run", "epochs=many")


@pytest.mark.parametrize("library", METRICS_OUT)
@pytest.mark.full
def test_metrics_are_exact_and_a_pruned_script_goes_no_further(project, library):
    project.write("train.py", METRICS_OUT[library] + SAVE)
    project.cli("tune", "lr=0.01,5", "--minimize", "loss", "--pruner", "threshold:upper=500")
    good, bad = tr.studies()[0].trials
    assert (good.status, bad.status) == ("completed", "pruned"), (good.error, bad.error)
    assert good.history("loss").values.tolist() == seen_by(good) and good.score == seen_by(good)[-1]
    assert good.history("loss").epochs.tolist() == [1, 2, 3, 4]
    assert (good.model["epochs_done"], good.model["epochs_planned"]) == (4, 4)
    *early, last = bad.history("loss").values
    assert max(early, default=0) <= 500 < last and bad.model["epochs_done"] == len(early) + 1
    assert "seen.json" not in bad.files and "Traceback" not in bad.output()


@pytest.mark.parametrize("library", STEPS_OUT)
@pytest.mark.full
def test_metrics_at_a_librarys_own_steps_are_exact_and_prune(project, offline, library):
    name, code = STEPS_OUT[library]
    project.write("train.py", code + SAVE)
    project.cli("tune", "lr=0.01,5", "--minimize", name, "--pruner", "threshold:upper=500")
    good, bad = tr.studies()[0].trials
    assert (good.status, bad.status) == ("completed", "pruned"), (good.output(), bad.output())
    curve, seen = good.history(name), seen_by(good)
    assert dict(zip(curve.steps, curve.values, strict=True)) == {int(k): seen[k] for k in seen}
    assert len(seen) > 1 and len(bad.history(name).values) == 1
    assert "seen.json" not in bad.files and "Traceback" not in bad.output()


@pytest.mark.parametrize("library", FIGURES_OUT)
def test_figures_are_recorded(project, library):
    project.write("train.py", FIGURES_OUT[library])
    assert list(tr.run().plots) == ["figure-001.png"]


def test_an_integration_is_loaded_with_its_library_and_undone_with_the_run(project):
    code = f"""
import sys, trialrun as tr
with tr.start():
    loaded = [module for name, module in sys.modules.items() if name.startswith("trialrun.")]
    assert not any({{"patch_flags", "patch_results"}} & vars(each).keys() for each in loaded)
    assert "trialrun_tinyfit" not in sys.modules
    exec({METRICS_OUT["tinyfit"]!r})
assert not hasattr(tinyfit.fit, "__wrapped__") and tr.get().metrics["loss"] == seen[-1]
"""
    project.call([sys.executable, "-c", code])


def test_a_broken_integration_warns_and_the_script_trains(project, site):
    (site / "trialrun_tinyfit.py").write_text("raise RuntimeError('out of date')")
    project.write("train.py", METRICS_OUT["tinyfit"] + SAVE)
    assert project.cli("run", "lr=0.5").stderr.count("out of date") == 1
    assert seen_by(tr.get()) == [0, 0, 0, 0]


@pytest.mark.parametrize("before", ["training = Training()", "training.finish()"])
def test_a_fault_in_a_wrapper_warns_once_and_each_call_trains_once(project, site, before):
    path = site / "trialrun_tinyfit.py"
    path.write_text(path.read_text().replace(before, f"{{}}['renamed']; {before}"))
    code = """
        import json, tinyfit
        seen = []
        for epochs in (2, 3):
            result = tinyfit.fit({"lr": 0.5, "epochs": epochs}, [lambda _: seen.append(epochs)])
            seen.append(result)
        json.dump(seen, open("seen.json", "w"))
    """
    project.write("train.py", code)
    project.python("train.py")
    expected = json.loads((project.dir / "seen.json").read_text())
    assert project.cli("run").stderr.count("tinyfit's `fit` (KeyError: 'renamed')") == 1
    assert seen_by(tr.get()) == expected and len(expected) == 7


def test_a_librarys_own_error_ends_the_script_with_no_second_call(project):
    fail = "lambda _: print('called') or 1 / 0"
    project.write("train.py", f"import tinyfit\ntinyfit.fit(dict(lr=0.5, epochs=2), [{fail}])")
    result = project.cli("run", code=1)
    assert result.stdout.count("called") == 1 and "could not record" not in result.stderr
    assert "ZeroDivisionError" in tr.get().error


def test_a_rerun_leaves_what_the_script_computes_for_a_library(project):
    fit = "print(tinyfit.fit({'lr': 0.1, 'epochs': %s}))"
    project.write("train.py", f"import tinyfit\nn = 2\n{fit % 'n'}\n{fit % 1}")
    project.cli("run")
    project.cli("rerun", "latest", "n=5")
    assert tr.get().history("loss").steps.tolist() == [1, 2, 3, 4, 5, 6]


def test_lightnings_batch_loss_is_not_divided_by_the_accumulated_batches(project):
    code = LIGHTNING.format("lightning").replace("logger=", "accumulate_grad_batches=4, logger=")
    project.write("train.py", code + SAVE)
    project.cli("run")
    assert tr.get().history("batch_loss").values.tolist() == seen_by(tr.get())
