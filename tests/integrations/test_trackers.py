"""Calls to W&B and MLflow are mirrored, and the script's own tracker still gets them."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import trialrun as tr
from trialrun._search.objective import Objective
from trialrun._study.scores.results import read_result

pytestmark = pytest.mark.usefixtures("offline")


def test_wandb_keeps_its_calls_and_each_trial_its_store(project):
    code = """
        import wandb
        run = wandb.init(config={"optim": {"lr": 0.5}})
        for epoch in (1, 2):
            print("loss: 9")
            wandb.log({"epoch": epoch, "loss": run.config["optim"]["lr"] / epoch, "val": {"n": 1}})
        assert run.summary["loss"] == run.config["optim"]["lr"] / 2
        run.finish()
    """
    project.write("train.py", code)
    said = project.cli("tune", "optim.lr=0.1,0.2", "--minimize", "loss").stderr
    assert said.count("--share wandb") == 1 and not Path("wandb").exists()
    for trial in tr.studies()[0].trials:
        assert trial.metrics == {"loss": trial.flags["optim.lr"] / 2, "val/n": 1}
        assert trial.history("loss").epochs.tolist() == [1, 2]
        assert any(name.endswith(".wandb") for name in trial.files)


def test_a_config_that_only_describes_the_run_is_recorded_and_cannot_be_set(project):
    project.write("train.py", "import wandb\nwandb.init(mode='disabled', config={'lr': 0.5})")
    project.cli("run")
    assert tr.get().flags == {"lr": 0.5}
    assert "takes no flag 'lr'" in project.refused("run", "lr=0.1")


def test_a_flag_that_is_never_read_from_wandbs_config_is_an_error(project):
    code = """
        import wandb
        wandb.init(mode="disabled", config={"learning_rate": 0.5, "epochs": 1})
        print(wandb.config.epochs)
    """
    project.write("train.py", code)
    assert "never read it" in project.refused("run", "learning_rate=0.1", "epochs=2")


def test_a_tracker_run_for_each_fold_is_scored_by_their_mean(project):
    code = """
        import wandb
        name = "fold"
        for fold in (0, 1):
            with wandb.init(mode="disabled", config={name: fold}) as run:
                run.log({"loss": 9})
                run.log({"loss": fold})
    """
    project.write("train.py", code)
    project.cli("tune", "name=fold,fold_idx", "--minimize", "loss")
    assert [trial.score for trial in tr.studies()[0].trials] == [0.5, 0.5]


@pytest.mark.full
def test_mlflows_parameters_are_flags_and_its_store_can_be_shared(project):
    code = """
        import mlflow
        lr = 0.5
        mlflow.set_tracking_uri("sqlite:///mlflow.db")
        mlflow.log_param("lr", lr)
        mlflow.log_params({"depth": 3, "version": "1.10"})
        for loss in (2 * lr, lr):
            mlflow.log_metric("loss", loss)
    """
    project.write("train.py", code)
    said = project.cli("tune", "lr=0.1,0.2", "--minimize", "loss", "--share=mlflow.db").stderr
    best = tr.studies()[0].best
    assert best.flags == {"lr": 0.1, "depth": 3, "version": "1.10"}
    assert best.history("loss").values.tolist() == [0.2, 0.1] and "--share" not in said
    with closing(sqlite3.connect("mlflow.db")) as store:
        rows = store.execute("select value from params where key = 'lr'").fetchall()
    assert sorted(rows) == [("0.1",), ("0.2",)]


def test_events_are_read_with_tensorboard_where_tensorboardx_is_missing(project):
    code = """
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter
        event = event_pb2.Event(wall_time=__import__("time").time(), step=1)
        event.summary.value.add(tag="a", simple_value=0.25)
        with open("events.out.tfevents.1", "wb") as file:
            RecordWriter(file).write(event.SerializeToString())
    """
    project.write("train.py", code)
    project.cli("run", env={"PYTHONPATH": str(project.write("../tensorboardX.py", "").parent)})
    assert tr.get().metrics == {"a": 0.25}


def test_a_fold_counts_wherever_a_tracker_is_told_it(project):
    code = """
        import mlflow, wandb
        way = "update"
        mlflow.set_tracking_uri("mlruns")
        for fold, loss in enumerate((1, 2, 6)):
            if way == "update":
                with wandb.init(mode="disabled") as run:
                    run.config.update({"fold": fold})
                    run.log({"loss": loss})
            elif way == "metric":
                mlflow.log_metrics({"fold": fold, "epoch": 10, "loss": loss})
            else:
                with mlflow.start_run():
                    mlflow.log_metric("loss", loss)
                    mlflow.log_param("fold", fold)
    """
    project.write("train.py", code)
    project.cli("tune", "way=late,update,metric", "--minimize", "loss")
    assert [trial.score for trial in tr.runs()] == [3, 3, 3]
    [run] = (run for run in tr.runs() if run.flags["way"] == "metric")
    assert run.history("loss").epochs.tolist() == [10, 10, 10]


def test_a_fold_that_changes_within_a_run_does_not_take_in_the_mean(project):
    code = """
        import wandb
        lr = 1
        run = wandb.init(mode="disabled")
        for fold, loss in enumerate((1, 2, 6)):
            run.config.update({"fold": fold}, allow_val_change=True)
            run.log({"loss": loss})
        run.log({"loss": 3})
    """
    project.write("train.py", code)
    project.cli("tune", "lr=1,2", "--minimize", "loss")
    assert tr.get().score == 3 and tr.get().history("loss").folds.tolist() == [0, 1, 2, None]


def test_mlflows_step_0_outranks_a_metric_that_is_named_like_a_step(project):
    code = """
        import mlflow
        mlflow.set_tracking_uri("mlruns")
        for epoch in range(3):
            mlflow.log_metrics({"loss": 1, "global_step": 100 * (epoch + 1)}, step=epoch)
    """
    project.write("train.py", code)
    project.cli("run")
    assert tr.get().history("loss").steps.tolist() == [0, 1, 2]


def test_a_wandb_call_with_no_step_goes_on_from_one_that_gave_it(project):
    code = """
        import wandb
        run = wandb.init()
        for step in (100, 200):
            run.log({"loss": 1}, step=step)
            for _ in range(2):
                run.log({"theirs": run.step})
        run.finish()
    """
    project.write("train.py", code)
    project.cli("run")
    curve = tr.get().history("theirs")
    assert curve.steps.tolist() == curve.values.tolist() == [100, 101, 200, 201]


def test_wandbs_late_keys_are_flags_and_a_given_value_outlasts_an_assignment(project):
    code = """
        import wandb
        run = wandb.init(config={"lr": 0.5}, mode="disabled")
        config = run.config
        config.lr = 0.5
        config.width = 1.0
        config["depth"] = 1
        config.update({"lr": 0.5, "optim": {"decay": 1, "name": "sgd"}})
        config.setdefaults({"epochs": 1, "width": 9})
        parts = config.lr, config.width, config.depth, config.optim["decay"], config.epochs
        run.log({"loss": sum(parts)})
    """
    project.write("train.py", code)
    listed = {each["name"] for each in project.json("flags")}
    assert listed == {"lr", "width", "depth", "optim.decay", "optim.name", "epochs"}
    given = "lr=1,2", "width=10", "depth=100", "optim.decay=1000", "epochs=10000"
    assert "warning" not in project.cli("tune", *given, "--minimize=loss").stderr
    trials = tr.studies()[0].trials
    assert [trial.score for trial in trials] == [11111, 11112]
    assert (trials[0].flags["optim.name"], trials[0].flags["width"]) == ("sgd", 10)
    assert "takes no flag 'widht'" in project.refused("run", "widht=2")


def test_wandbs_config_from_files_and_from_absl(project):
    project.write("config-defaults.yaml", "depth: {value: 1}\nwidth: {value: 2}")
    project.write("mine.yaml", "lr: {desc: the rate, value: 0.5}\nwidth: {value: 3}")
    code = """
        import sys, wandb
        from absl import flags
        flags.DEFINE_integer("epochs", 1, "")
        flags.FLAGS(sys.argv)
        with wandb.init(config="mine.yaml") as run:
            run.log({"sum": run.config.lr + run.config.depth + run.config.width})
        with wandb.init(config=flags.FLAGS) as run:
            run.log({"epochs_seen": run.config.epochs})
    """
    project.write("train.py", code)
    project.cli("run", "lr=10", "depth=100", "epochs=7")
    assert tr.get().metrics == {"sum": 113, "epochs_seen": 7}
    assert tr.get().flags.keys() == {"lr", "depth", "width", "epochs"}


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_wandbs_summary_rows_and_pictures(project, mode):
    code = """
        import numpy, wandb
        run = wandb.init()
        wandb.define_metric("val/*", summary="min,max")
        run.define_metric("loss", summary="min")
        for epoch in (10, 20):
            wandb.log({"loss": 1 / epoch, "val": {"acc": epoch}}, commit=False)
            wandb.log({"epoch": epoch, "seen": wandb.Image(numpy.zeros((2, 2), "uint8"))})
        run.summary["loss"] = 0.07
        run.summary.test_loss = 0.8
        wandb.summary.update({"size": 3, "note": "text"})
        wandb.log({"pending": 1}, commit=False)
    """
    project.write("train.py", code)
    project.cli("run", env={"WANDB_MODE": mode})
    record = tr.get()
    loss = record.history("loss")
    assert (loss.values.tolist(), loss.epochs.tolist()) == ([0.1, 0.05], [10, 20])
    assert [item.step for item in record.media("seen")] == loss.steps.tolist()
    assert [record.metrics[name] for name in ("test_loss", "size", "pending")] == [0.8, 3, 1]
    fields = read_result(record.dir, Objective("loss")).fields
    assert fields["stated"] == {"loss": 0.07}
    assert fields["summaries"] == {"loss": "min", "val/acc": ["min", "max"]}
