"""Sharing one machine: processes, cores, devices, signals and the disk."""

import os
import signal
import subprocess

import pytest
from harness import COMMAND, wait_for
from namespaces import Loopback

import trialrun as tr
from trialrun._exec.devices import usable_cores

pytestmark = pytest.mark.full


def test_four_workers_run_each_point_once_and_side_by_side(project, tmp_path):
    (tmp_path / "calls").mkdir()

    def train(run, calls=tmp_path / "calls"):  # a closure, which no other process could import
        import time

        (calls / f"{run.hp.Int('a', 1, 4)} {run.hp.Int('b', 1, 4)}").touch(exist_ok=False)
        while len(list(calls.iterdir())) < 4:
            time.sleep(0.01)
        return 1

    study = tr.tune(train, minimize="loss", trials=50, workers=4, trial_timeout=60)
    assert [trial.status for trial in study.trials] == ["completed"] * 16


def test_a_function_that_cannot_travel_is_refused():
    import threading

    lock = threading.Lock()
    with pytest.raises(tr.UsageError, match="picklable"):
        tr.tune(lambda run: lock, {"n": [1, 2]}, workers=2)


def test_leaks_end_with_their_trial(project):
    project.write(
        "train.py",
        """
        import builtins, psutil, sys
        n = 0
        builtins.leaked = getattr(builtins, "leaked", []) + [b"x" * 200_000_000]
        top = next(p for p in psutil.Process().parents() if "tune" in p.cmdline())
        print("megabytes:", sum(p.memory_info().rss for p in [top, *top.children(True)]) >> 20)
        """,
    )
    project.cli("tune", "n=1..30")
    used = [run.metrics["megabytes"] for run in tr.runs()]
    assert len(used) == 30 and max(used) - min(used) < 150


def test_no_two_live_trials_share_a_device_and_a_crash_frees_one(project, tmp_path):
    project.write(
        "train.py",
        f"""
        import fcntl, os, time
        n = 0
        device = os.environ["CUDA_VISIBLE_DEVICES"]
        held = open("{tmp_path}/" + device, "w")
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        print("slot:", device)
        time.sleep(0.2)
        if n <= 2:
            os.abort()
        """,
    )
    project.cli("tune", "n=1..6", "--gpus", "all", env={"CUDA_VISIBLE_DEVICES": "4,7"})
    trials = tr.studies()[0].trials
    assert [trial.status for trial in trials] == ["failed"] * 2 + ["completed"] * 4
    assert {trial.metrics["slot"] for trial in trials[2:]} == {4, 7}


@pytest.mark.parametrize(
    ("gpus", "share", "visible", "expected"),
    [
        ("0,1", None, None, ["0", "1"]),
        ("0,1", 0.5, None, ["0", "1", "0", "1"]),
        ("all", 2, "3,4,5,6,7", ["3,4", "5,6"]),
        ("1", None, "3,4", ["4"]),
    ],
)
def test_how_devices_are_divided(gpus, share, visible, expected, monkeypatch):
    from trialrun._exec.devices import device_slots

    name = "CUDA_VISIBLE_DEVICES"
    monkeypatch.setenv(name, visible) if visible else monkeypatch.delenv(name, False)
    assert [slot[name] for slot in device_slots(gpus, share, None)] == expected


@pytest.mark.parametrize("cold", [False, True])
def test_cores_are_divided(project, monkeypatch, cold):
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        monkeypatch.delenv(name)
    project.write(
        "train.py",
        """
        import numpy, threadpoolctl
        n = 0
        print("threads:", threadpoolctl.threadpool_info()[0]["num_threads"])
        """,
    )
    study = tr.tune("train.py", {"n": [1, 2]}, workers=2, cold=cold)
    share = max(usable_cores() // 2, 1)
    assert [trial.metrics["threads"] for trial in study.trials] == [share] * 2


def test_a_warm_trial_equals_a_cold_one_and_is_seeded_afresh(project):
    project.write(
        "train.py",
        """
        import sys
        was_warm = "torch" in sys.modules
        import random, numpy, torch
        import trialrun as tr
        lr = tr.flags(lr=0.1).lr
        tr.log({"python": random.random(), "numpy": numpy.random.rand(), "torch": torch.rand(1)})
        torch.manual_seed(0)
        model, x = torch.nn.Linear(4, 1), torch.randn(32, 4)
        optimizer = torch.optim.Adam(model.parameters(), lr)
        for step in range(5):
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimizer.step()
        tr.log({"loss": loss.detach(), "warm": was_warm})
        """,
    )
    warm = [run.metrics for run in tr.tune("train.py", {"lr": [0.1, 0.2]}).trials]
    [cold] = [run.metrics for run in tr.tune("train.py", {"lr": [0.2]}, cold=True).trials]
    assert (warm[1]["warm"], cold["warm"]) == (1, 0) and warm[1]["loss"] == cold["loss"]
    assert all(warm[0][name] != warm[1][name] for name in ("python", "numpy", "torch"))


STUBBORN = """
    import signal, time
    import trialrun as tr
    n = tr.flags(n=0).n
    def save(number, frame):
        tr.log({"heard": number})
        if number == signal.SIGTERM:
            raise SystemExit
    signal.signal(signal.SIGINT, save), signal.signal(signal.SIGTERM, save)
    tr.log({"ready": 1})
    time.sleep(300)
"""


@pytest.mark.parametrize("signals", [[signal.SIGINT, signal.SIGINT], [signal.SIGTERM]])
def test_signals_are_passed_on_and_a_second_ctrl_c_kills(project, signals):
    project.write("train.py", STUBBORN)
    process = project.start("tune", "n=1..5", "--workers", "2", stderr=subprocess.PIPE)
    for number, name in zip(signals, ("ready", "heard"), strict=False):
        wait_for(lambda name=name: sum(name in run.metrics for run in tr.runs()) == 2)
        process.send_signal(number)
    assert b"Traceback" not in process.communicate(timeout=20)[1]
    assert [(r.status, r.metrics["heard"]) for r in tr.runs()] == [("interrupted", signals[0])] * 2


def test_files_are_kept_for_the_best_few(project):
    project.write(
        "train.py", "n = 0\nopen('model.pt', 'w').write(str(n))\nprint('loss:', n * 7 % 41)"
    )
    study = tr.tune("train.py", {"n": "1..40"}, minimize="loss", workers=2, keep_files="best:3")
    kept = {t.score: int(t.files["model.pt"].read_text()) for t in study.trials if t.files}
    assert kept == {1: 6, 2: 12, 3: 18}
    assert sum("loss" in trial.metrics for trial in study.trials) == 40


def test_two_ranks_are_one_run_and_stop_together(project):
    project.write(
        "train.py",
        """
        import os, torch, torch.distributed as dist
        import trialrun as tr
        lr = tr.flags(lr=0.0).lr
        dist.init_process_group("gloo")
        os.write(1, b"pid %d\\n" % os.getpid())  # in one piece, as both ranks print at once
        for epoch in range(1, 4):
            total = torch.tensor(lr)
            dist.all_reduce(total)
            tr.log({"loss": total}, step=epoch)
        dist.destroy_process_group()
        """,
    )
    loopback = Loopback()
    words = ["lr=1,9", "--minimize", "loss", "--pruner", "threshold:upper=5", "--ranks", "2"]
    project.call([*loopback.enter, *COMMAND, "tune", *words])
    loopback.close()
    good, bad = tr.studies()[0].trials
    assert len(tr.runs()) == 2 and good.history("loss").values.tolist() == [2, 2, 2]
    assert (good.flags, bad.status, bad.metrics["loss"]) == ({"lr": 1}, "pruned", 18)
    pids = [line.split()[1] for line in bad.output().splitlines() if line.startswith("pid ")]
    assert len(pids) == 2 and not any(os.path.exists(f"/proc/{pid}") for pid in pids)
