"""`trialrun import`, on stores that the other tools wrote themselves."""

import json
import math
import shutil
import sqlite3
import struct
from pathlib import Path

import numpy as np
import optuna
import pytest
import tensorboardX
from harness import wait_for

import trialrun as tr
from trialrun._web.data.repeats import settings_among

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
@pytest.mark.full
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
    wait_for(lambda: list(project.runs.glob("_studies/old.*/trial-3.json")))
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


def write_events(folder, points, tag="loss", **options):
    with tensorboardX.SummaryWriter(folder, **options) as writer:
        for step, value in points.items():
            writer.add_scalar(tag, value, step)
    return max(Path(folder).glob("*tfevents*"))


def test_tensorboard_folders_with_like_names_stay_apart(project):
    for at, folder in enumerate(("one/runs/a/seed0", "one/runs/b/seed0", "two/runs/a/seed0")):
        write_events(folder, {1: at}).rename(f"{folder}/events.out.tfevents.1.host")
    write_events("one/runs/test", {1: 3}, "epoch_time")
    write_events("one/runs/eval", {1: 4}, "hp_metric")
    write_events("one/runs/c/train", {1: 5}, "value_loss")
    write_events("one/runs/c/val", {1: 6}, "value_loss")
    assert "5 new" in imported(project, "one/runs")
    imported(project, "two/runs")
    assert {(run.study, run.name): run.metrics for run in tr.runs()} == {
        ("runs", "a/seed0"): {"loss": 0},
        ("runs", "b/seed0"): {"loss": 1},
        ("runs-2", "a/seed0"): {"loss": 2},
        ("runs", "test"): {"epoch_time": 3},
        ("runs", "eval"): {"hp_metric": 4},
        ("runs", "c"): {"value_loss": 5, "val_value_loss": 6},
    }
    assert len(settings_among(tr.runs())) == 6


def test_each_of_several_calls_of_add_hparams_is_a_run(project):
    with tensorboardX.SummaryWriter("logs/sweep") as writer:
        for rate in (1, 2):
            writer.add_hparams({"rate": rate}, {"final": rate / 4})
    with tensorboardX.SummaryWriter("logs/one") as writer:
        writer.add_scalar("loss", 0.5, 1)
        writer.add_hparams({"rate": 3}, {"final": 0.75}, name="hparams")
    imported(project, "logs")
    assert {run.flags["rate"]: run.metrics for run in tr.runs() if run.flags} == {
        1: {"final": 0.25},
        2: {"final": 0.5},
        3: {"loss": 0.5, "final": 0.75},
    }


def test_event_files_that_were_resumed_restarted_or_damaged(project):
    for name, purge_step in (("resumed", 2), ("twice", None)):
        first = write_events(f"logs/{name}", {1: 9, 2: 8, 3: 7})
        write_events(f"logs/{name}", {2: 6}, purge_step=purge_step, filename_suffix="z")
    write_events("logs/twice", {1: 5, 2: 4}, filename_suffix="zz")
    path = write_events("logs/flipped", {1: 0.75})
    path.write_bytes(path.read_bytes().replace(struct.pack("<f", 0.75), struct.pack("<f", 0.25)))
    said = imported(project, "logs")
    assert "flipped is damaged" in said and "fails its checksum" in said
    assert tr.get("resumed").history("loss").values.tolist() == [9, 6]
    assert "2 unchanged" in imported(project, str(first))
    assert tr.get("twice").history("loss").values.tolist() == [9, 6]
    assert tr.get("twice-2").history("loss").values.tolist() == [5, 4]


def test_copies_of_an_optuna_study_that_parted_keep_every_trial(project):
    def go_on(path, high):
        def objective(trial):
            trial.report(5, 0)
            return trial.suggest_float("x", high - 1, high)

        options = {"study_name": "old", "storage": f"sqlite:///{path}", "load_if_exists": True}
        (study := optuna.create_study(**options)).optimize(objective, n_trials=1)
        return study.trials[-1].value

    values = [go_on("a.db", 1)]
    shutil.copy("a.db", "b.db")
    values += [go_on("a.db", 2), go_on("b.db", 3)]
    assert "INFO" not in imported(project, "a.db")
    space = json.loads(next(project.runs.glob("_studies/old.*/space.json")).read_text())["space"]
    assert (space["x"]["low"], space["x"]["high"]) == (0, 2)
    assert "1 unchanged, 1 new" in imported(project, "b.db")
    trials = tr.Study("old").trials
    assert [t.score for t in trials] == [t.metrics["value"] for t in trials] == values


@pytest.mark.full
def test_an_mlflow_store_that_changed_or_moved(project, offline):
    start = "import mlflow\nmlflow.set_tracking_uri('mlruns')\n"
    project.write(
        "old.py",
        start
        + "mlflow.set_experiment('broken')\nwith mlflow.start_run(): pass\n"
        + "mlflow.set_experiment('old')\n"
        + "with mlflow.start_run(), mlflow.start_run(run_name='inner', nested=True):\n"
        + "    mlflow.log_params({'version': '1.10', 'hash': '1234e56', 'rate': 1e-05})\n"
        + "    mlflow.log_metrics({'loss': 1, 'system/cpu': 50}, 5)",
    )
    project.python("old.py")
    metas = project.dir.glob("mlruns/*/meta.yaml")
    next(meta for meta in metas if "broken" in meta.read_text()).unlink()
    assert "1 damaged" in imported(project, "mlruns")
    run = tr.get("inner")
    assert run.flags == {"version": "1.10", "hash": "1234e56", "rate": 1e-5}
    assert run.metrics == {"loss": 1} and run.system()["cpu"].values.tolist() == [50]
    [outer] = [each for each in tr.runs() if each != run]
    assert run.properties["mlflow_parent_run_id"] == outer.properties["mlflow_run_id"]

    client = f"{start}client, id = mlflow.MlflowClient(), {run.properties['mlflow_run_id']!r}\n"
    for change in ("client.log_metric(id, 'loss', 2, step=1)", "client.log_text(id, 'w', 'w.txt')"):
        project.write("more.py", client + change)
        project.python("more.py")
        assert "1 updated" in imported(project, "mlruns")
    Path("mlruns").rename("moved")
    imported(project, "moved")
    assert tr.get("inner").history("loss").values.tolist() == [2, 1]
    [copy] = tr.copy("inner", "copy")
    shutil.rmtree("moved")
    assert (copy / "files/w.txt").read_text() == "w"


@pytest.mark.parametrize("store", ["mlruns", "sqlite:///mlflow.db"])
@pytest.mark.full
def test_mlflows_logged_models_and_a_file_replaced_by_one_of_its_size(project, offline, store):
    start = f"import mlflow\nmlflow.set_tracking_uri({store!r})\nclient = mlflow.MlflowClient()\n"
    code = """
with mlflow.start_run():
    mlflow.log_text("0.71", "report.txt")
    for text in "abc":
        model = mlflow.initialize_logged_model("net")
        mlflow.log_outputs([mlflow.entities.LoggedModelOutput(model.model_id, 0)])
        open("w.txt", "w").write(text)
        client.log_model_artifact(model.model_id, "w.txt")
client.delete_logged_model(model.model_id)
"""
    project.python("-c", start + code)
    imported(project, path := store.rpartition("/")[2], "--copy-files")
    id = tr.get().properties["mlflow_run_id"]
    project.python("-c", f"{start}client.log_text({id!r}, '0.93', 'report.txt')")
    assert "1 updated" in imported(project, path)
    shutil.rmtree("mlruns")
    texts = {name: file.read_text() for name, file in tr.get().files.items()}
    assert sorted(texts.values()) == ["0.93", "a", "b"] and "net/w.txt" in texts


def test_add_scalars_with_train_and_val_is_one_run(project):
    with tensorboardX.SummaryWriter("logs/one") as writer:
        writer.add_scalars("Loss", {"train": 1, "val": 2}, 1)
    imported(project, "logs")
    assert [run.metrics for run in tr.runs()] == [{"Loss/train": 1, "Loss/val": 2}]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_objectives_that_were_renamed_between_imports_are_refused(project):
    study = optuna.create_study(storage="sqlite:///o.db", directions=["maximize", "minimize"])
    for is_renamed in (False, False, True):
        if is_renamed:
            study.set_metric_names(["acc", "size"])
        study.optimize(lambda trial: (1, 2), n_trials=1)
        assert ("are now size, acc" in imported(project, "o.db", code=2 * is_renamed)) == is_renamed
    assert len(tr.runs()) == 2
