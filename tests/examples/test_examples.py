"""Each example, at a small size, as its docstring says to run it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import wait_for

import trialrun as tr

pytestmark = pytest.mark.full

EXAMPLES = Path(__file__).parents[2] / "examples"


def enter(project, example):
    ignored = shutil.ignore_patterns("trialruns", "checkpoints*")
    shutil.copytree(EXAMPLES / example, project.dir, ignore=ignored, dirs_exist_ok=True)


def test_fashion(project):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs the images: apt-get install dataset-fashion-mnist")
    enter(project, "fashion")
    shown = project.python("search.py", "--trials", 2, "--epochs", 2, "--samples", 250).stdout
    trials = tr.runs(sort="-val_accuracy")
    assert len(trials) == 2
    for trial in trials:
        filters = [name for name in trial.flags if name.startswith("filters")]
        assert len(filters) == trial.flags["layers"]
        assert trial.model["epochs_done"] == {"completed": 2, "pruned": 1}[trial.status]
    best = max(trial.score for trial in trials if trial.status == "completed")
    assert f"gets {best:.2%} of the held-out" in shown


def test_iris(project):
    enter(project, "iris")
    best, *rows = project.python("search.py").stdout.splitlines()
    assert float(re.search(r"([\d.]+)% right", best)[1]) > 80
    assert len(rows) == 20 and {row.split()[1] for row in rows} == {"completed", "pruned"}
    for trial in tr.runs():
        steps = trial.history("val_loss").steps.tolist()
        assert steps == list(range(50, steps[-1] + 1, 50)) and 100 <= steps[-1] <= 500


def test_grid(project):
    enter(project, "grid")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    project.call(["sh", "grid.sh", "--profile", "quick"], env={"PATH": path}, timeout=900)
    runs = tr.runs(sort="-eval_accuracy")
    assert len({(run.flags["dropout1"], run.flags["dropout2"]) for run in runs}) == 9
    assert {run.flags["epochs"] for run in runs} == {1}
    page = (project.dir / "best-two.html").read_text()
    assert [run.id in page for run in runs[:3]] == [True, True, False]


def test_table(project):
    enter(project, "table")
    shown = project.cli("run", "train.py", "rows=500").stdout
    record = tr.get("latest")
    losses = record.history("loss").values
    assert len(losses) == 5 and losses[-1] < losses[0] / 2 and f"{losses[-1]:.6f}" in shown
    assert float(re.search(r"([\d.]+)% of 1297 unseen", shown)[1]) > 70
    assert "trained/network.keras" in record.files


def test_resume(project):
    enter(project, "resume")
    flags = ("train.py", "epochs=12")
    process = project.start("run", *flags, stderr=subprocess.DEVNULL)
    wait_for(lambda: list(project.runs.glob("*/files/checkpoints/*-step-*")), 300)
    os.killpg(process.pid, 9)
    wait_for(lambda: tr.get("latest").status == "lost")
    assert "carrying on from step" in project.cli("resume", "latest").stderr
    resumed = tr.get("latest")
    project.cli("run", *flags)
    assert resumed.attempt == 2 and "loss.png" in resumed.files
    for name in ("loss", "val_loss", "batch_loss"):
        assert resumed.history(name).values == pytest.approx(tr.get("latest").history(name).values)
