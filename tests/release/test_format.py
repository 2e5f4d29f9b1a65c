"""`format-1` is a runs folder as version 0.1.0 wrote it. It never changes, and must open whole.

Each run's `source/record.py` is the program that made it.
"""

import math
import os
import shutil
from pathlib import Path

import pytest

import trialrun as tr


@pytest.fixture(autouse=True)
def stored(project):
    shutil.copytree(Path(__file__).with_name("format-1"), project.runs)
    for log in project.runs.glob("*/events-*"):  # a fresh checkout is no heartbeat
        os.utime(log, (1e9, 1e9))


def test_a_scripts_run():
    run = tr.get("plain")
    assert (run.status, run.script, run.exit_code, run.host) == (
        "completed",
        "train.py",
        0,
        "laptop",
    )
    assert run.flags == {"ending": "well", "label": "007", "seed": 0, "lr": 0.5}
    assert (run.tags, run.note, run.properties) == (["kept"], "a note", {"data": "v2"})
    assert run.metrics == {"val/loss": 0.125, "acc": 0.4} and run.start < run.end
    history = run.history("val/loss")
    assert history.values.tolist() == [0.5, 0.25, 0.5 / 3, 0.125]
    assert history.steps.tolist() == history.epochs.tolist() == [1, 2, 3, 4]
    assert run.output().splitlines()[-1] == "step 4 acc: 0.4"
    assert run.files["model.txt"].read_text() == "weights"
    assert list(run.source) == ["record.py", "train.py"]
    assert run.environment["python"] == "3.11.7" and "numpy" in run.environment["packages"]
    assert tr.rerun(run).metrics == run.metrics


def test_every_ending():
    statuses = [run.status for run in tr.runs()]
    assert statuses == ["lost", "completed", "completed", "pruned", *["completed"] * 4]
    assert tr.get("lost").metrics == {"loss": 1}
    [failed] = tr.runs(archived=True)
    assert failed.status == "failed" and "a bad batch" in failed.error
    resumed = tr.get("resumed")
    assert resumed.attempt == 2
    assert resumed.history("val/loss").values.tolist() == [0.5, 0.25, 0.5 / 3 + 1, 1.125]


def test_odd_values():
    run = tr.get("odd")
    assert run.flags == {"big": 10**30, "limit": math.inf, "layers": [64, 32]}
    history = run.history("損失")
    assert str(history.values.tolist()) == "[nan, -inf, 1.5]" and list(history.folds) == [0, 1, 2]
    assert run.plots["dot.png"].read_bytes().startswith(b"\x89PNG")


def test_a_study_carries_on(project):
    study = tr.Study("a study")
    assert (study.objective, study.direction, study.best.score) == ("val/loss", "minimize", 0.25)
    assert "mean of 2 runs" in study.summary() and study.trials[-1].reason
    for name, path in study.best.source.items():
        shutil.copyfile(path, name)
    tr.tune("train.py", {"lr": [1.0, 9.0, 0.5]}, minimize="val/loss", repeats=2, study="a study")
    assert [trial.flags["lr"] for trial in study.trials] == [1, 1, 9, 0.5, 0.5]


def test_a_trained_network_and_its_checkpoint():
    import torch

    assert list(tr.predict("learnt", {"x": [-3.0, 3.0]})["prediction"]) == ["left", "right"]
    network = torch.nn.Sequential(torch.nn.Linear(1, 2))
    folder = tr.get("learnt").dir / "files/checkpoints"
    loop = tr.Loop([tr.hooks.Checkpoint({"model": network}, folder=folder)])
    assert list(loop.epochs(4)) == [4]
    assert torch.equal(network[0].weight, tr.Trained.load("learnt").network[0].weight)


def test_every_page_opens(project):
    for run in tr.runs():
        tr.view(run, save="run.html")
        assert run.id in (project.dir / "run.html").read_text()
    tr.view(tr.Study("a study"), save="study.html")
    assert "val/loss" in (project.dir / "study.html").read_text()
