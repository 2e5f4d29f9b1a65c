"""`trialrun import`, on stores that the other tools wrote themselves."""

import json
import math
import sqlite3

import numpy as np
import optuna
import pytest
import tensorboardX
from harness import wait_for

import trialrun as tr

MLFLOW = """
    import sys, mlflow
    mlflow.set_tracking_uri(sys.argv[1])
    mlflow.set_experiment("old")
    for rate in map(float, sys.argv[2:]):
        mlflow.start_run(run_name=f"r{rate}", tags={"team": "vision"}, description="a note")
        mlflow.log_params({"rate": rate, "layers": [8, 4], "code": "007", "bias": True})
        for step in range(3):
            mlflow.log_metric("val/loss", rate + 1 / (step + 1), step, timestamp=1000 * (step + 5))
        mlflow.log_metric("odd", float("nan"))
        mlflow.log_text("weights", "model/w.txt")
        mlflow.end_run("FAILED" if rate == 0.25 else "FINISHED")
"""
TRAIN = "rate = 0.9\nprint('val/loss:', rate + 1 / 3)"


def contents(folder):
    paths = (path for path in folder.rglob("*") if "trialruns" not in path.parts)
    return {path: path.is_file() and path.read_bytes() for path in paths}


def imported(project, *words, code=0):
    before = contents(project.dir)
    said = project.cli("import", *words, code=code).stderr
    assert contents(project.dir) == before and "Traceback" not in said
    return said


@pytest.mark.parametrize("store", ["mlruns", "sqlite:///mlflow.db"])
def test_mlflow(project, offline, store):
    project.write("old.py", MLFLOW)
    project.python("old.py", store, 0.5, 0.25, 0.75)
    assert "3 new" in imported(project, store, *["--copy-files"] * (store == "mlruns"))
    run = tr.get("r0.5")
    assert repr(sorted(run.flags.items())) == repr(
        [("bias", True), ("code", "007"), ("layers", [8, 4]), ("rate", 0.5)]
    )
    history = run.history("val/loss")
    assert history.values.tolist() == [1.5, 1, 0.5 + 1 / 3] and math.isnan(run.metrics["odd"])
    assert (history.steps.tolist(), history.times.tolist()) == ([0, 1, 2], [5, 6, 7])
    assert (run.note, run.properties["team"], run.trial) == ("a note", "vision", 1)
    assert [each.status for each in tr.Study("old").trials] == ["completed", "failed", "completed"]
    file = run.files["model/w.txt"]
    assert file.read_text() == "weights" and file.is_symlink() == (store != "mlruns")

    project.write("train.py", TRAIN)
    goal = {"space": {"rate": "0.6..1.0"}, "minimize": "val/loss"}
    assert tr.tune("train.py", **goal, study="old", trials=4).best == run
    assert [trial.attempt for trial in tr.runs()] == [1] * 4
    project.python("old.py", store, 0.125)
    if store == "mlruns":
        (
            project.dir
            / next(project.dir.glob(f"mlruns/*/{run.properties['mlflow_run_id']}"))
            / "meta.yaml"
        ).write_text("{")
    said = imported(project, store)
    assert "1 new" in said and (f"{run.properties['mlflow_run_id']} is damaged" in said) == (
        store == "mlruns"
    )
    assert (tr.Study("old").best.name, tr.Study("old").best.trial) == ("r0.125", 5)
    target = file.resolve()
    tr.purge(tr.archive(run))
    assert target.exists() == (store != "mlruns")


def objective(trial):
    rate, kind = (
        trial.suggest_float("rate", 0.1, 1, log=True),
        trial.suggest_categorical("kind", ["1", 2]),
    )
    trial.set_user_attr("kind", kind)
    for step in range(3):
        trial.report(rate + 1 / (step + 1), step)
        if (trial.number, step) == (1, 1):
            raise optuna.TrialPruned
    return rate + 1 / 3


@pytest.mark.parametrize("path", ["old.db", "old.log"])
def test_optuna(project, path):
    storages = optuna.storages
    journal = path == "old.log" and storages.JournalStorage(
        storages.journal.JournalFileBackend(path)
    )
    storage = journal or f"sqlite:///{path}"
    study = optuna.create_study(study_name="old", storage=storage)
    study.optimize(objective, n_trials=4)
    running = study.ask()
    pair = optuna.create_study(
        study_name="two", storage=storage, directions=["maximize", "minimize"]
    )
    pair.optimize(lambda t: (t.suggest_float("x", 0, 1), t.suggest_float("y", 0, 1)), n_trials=6)
    tr.Study("two", minimize="another")
    assert "11 new" in imported(project, path)
    trials = tr.Study("old").trials
    assert [t.status for t in trials] == ["completed", "pruned", "completed", "completed", "lost"]
    for ours, theirs in zip(trials[:4], study.trials, strict=False):
        assert (repr(sorted(ours.flags.items())), ours.properties) == (
            repr(sorted(theirs.params.items())),
            theirs.user_attrs,
        )
        assert ours.history("value").values.tolist() == list(theirs.intermediate_values.values())
        assert ours.start.timestamp() == pytest.approx(theirs.datetime_start.timestamp(), abs=1e-3)
    assert sorted(t.trial - 1 for t in tr.Study("two-2").front) == [
        t.number for t in pair.best_trials
    ]

    tr.tag(trials[4], "mine")
    study.tell(running, 0.0)
    assert "10 unchanged, 1 updated" in imported(project, path)
    assert (tr.Study("old").best.score, tr.Study("old").best.tags) == (0, ["mine"])
    project.write("train.py", TRAIN)
    space = {"rate": "0.1..1:log"}
    with pytest.raises(tr.UsageError, match="each point, to minimize value"):
        tr.tune("train.py", space, maximize="val/loss", study="old", trials=6)
    assert tr.tune("train.py", space, minimize="val/loss", warm_start="old", trials=1).best
    assert tr.tune("train.py", space, minimize="val/loss", study="old", trials=6).trials[5].score


def test_an_interrupted_import_goes_on(project):
    optuna.create_study(study_name="old", storage="sqlite:///old.db").optimize(
        objective, n_trials=40
    )
    process = project.start("import", "old.db")
    wait_for(lambda: list(project.runs.glob("_studies/old/trial-3.json")))
    process.kill()
    process.wait()
    imported(project, "old.db")
    assert [trial.trial for trial in tr.Study("old").trials] == list(range(1, 41))


def test_tensorboard(project):
    with tensorboardX.SummaryWriter("logs/a") as writer:
        for step in (1, 2):
            writer.add_scalar("loss", 1 / step, step, walltime=1e9 + step)
            writer.add_scalars("split", {"left": step, "right": -step}, step)
        writer.add_image("sample", np.zeros((3, 5, 5), np.uint8), 2)
        writer.add_hparams({"lr": 0.5, "depth": 3, "opt": "adam"}, {"final": 0.25})
    for part in ("train", "validation"):
        with tensorboardX.SummaryWriter(f"logs/b/{part}") as writer:
            writer.add_scalar("epoch_loss", len(part), 0)
    project.write("logs/c/events.out.tfevents.1.host", "this is no event file")
    said = imported(project, "logs")
    assert "2 new, 1 damaged" in said and "logs/c is damaged" in said
    run = tr.get("a")
    assert run.metrics == {"loss": 0.5, "split/left": 2, "split/right": -2, "final": 0.25}
    assert json.dumps(run.flags) == '{"depth": 3, "lr": 0.5, "opt": "adam"}'
    assert run.history("loss").times.tolist() == [1e9 + 1, 1e9 + 2] and "do not say" in run.reason
    assert [item.step for item in run.media("sample")] == [2]
    assert tr.get("b").metrics == {"loss": 5, "val_loss": 10}
    with tensorboardX.SummaryWriter("logs/a", filename_suffix="x") as writer:
        writer.add_scalar("loss", 0.125, 3)
    assert "1 updated" in imported(project, "logs")
    assert len(tr.get("a").history("loss")) == 3 and len(tr.get("a").media("sample")) == 1


def test_what_is_no_store_is_refused(project):
    sqlite3.connect("other.db").execute("CREATE TABLE t (a)").connection.close()
    project.write("cut.db", "SQLite format 3\0" + "x" * 999)
    for path, message in (
        ("absent", "no file"),
        ("other.db", "no store"),
        (".", "no runs"),
        ("cut.db", "cannot be read"),
    ):
        assert message in imported(project, path, code=2)
    assert not project.runs.exists()
