"""Printed lines outlive their supervisor, and a trial whose record lacks points is not ranked."""

import os
import shlex
import signal
import subprocess

import psutil
import pytest
from harness import COMMAND, is_alive, wait_for
from namespaces import UNSHARE, require

import trialrun as tr
from trialrun._capture.printed.reader import PrintedMetrics

QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
SEARCH = ["tune", "train.py", "--trials", "1", "--minimize", "val_loss", "--study", "s"]
LOSSES = [9, 8, 7, 1, 6, 5]
# Its first start waits for the test before epoch 3, and for ever before epoch `HALT`.
SCRIPT = f"""
    import io, os, signal, sys, time
    import trialrun as tr
    signs, halt = os.environ["SIGNS"], int(os.environ["HALT"])
    is_first = tr.active_run().attempt == 1
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    checkpoint = os.open("checkpoint", os.O_RDWR | os.O_CREAT | os.O_APPEND)
    for epoch in range(os.fstat(checkpoint).st_size + 1, 8):
        if is_first and epoch == 3:
            sign = open(signs + "/sign", "w", buffering=1)
            print(os.getpid(), file=sign)
            signal.sigwait([signal.SIGURG])
            if os.environ.get("BUFFERED"):
                sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
            print("signing in with", os.environ["SERVICE_TOKEN"])
        if is_first and epoch == halt:
            print("epoch 9 val_loss: 0.0", end="")
            print("halted", file=sign)
            time.sleep(300)
        if epoch < 7:
            print(f"Epoch {{epoch}}\\nval_loss: {{{LOSSES}[epoch - 1]}}")
            os.write(checkpoint, b"x")
"""
TOKEN = "k3J9x7Qm2Lp8Zr5Tw1Vb"


def kill_with_unread_lines(project, signs, words, whom="group", **variables):
    """The command is suspended while the script goes on, and is then killed."""
    project.write("train.py", SCRIPT)
    env = {"SIGNS": str(signs), "HALT": "5", "SERVICE_TOKEN": TOKEN} | variables
    command, sign = project.start(*words, env=env, **QUIET), signs / "sign"
    pid = int(wait_for(lambda: sign.exists() and sign.read_text()))
    wait_for(lambda: tr.get().metrics.get("val_loss") == 8)
    command.send_signal(signal.SIGSTOP)
    os.kill(pid, signal.SIGURG)
    wait_for(lambda: "halted" in sign.read_text())
    if whom == "all":
        for child in psutil.Process(command.pid).children():
            child.kill()
    os.killpg(command.pid, signal.SIGKILL)
    command.wait()
    wait_for(lambda: not is_alive(pid))
    return env


def losses(record):
    return record.history("val_loss").values.tolist()


def test_a_killed_run_keeps_what_it_printed_without_its_secrets(project, tmp_path):
    kill_with_unread_lines(project, tmp_path, ["run", "train.py"])
    wait_for(lambda: losses(tr.get()) == LOSSES[:4])
    record = tr.get()
    assert record.status == "lost" and record.history("val_loss").epochs.tolist() == [1, 2, 3, 4]
    console = (record.dir / "console-1.log").read_text()
    assert console.count("Epoch") == 4 and "signing in with ***" in console
    stored = [path for path in project.runs.rglob("*") if path.is_file()]
    assert not [path for path in stored if TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("whom", "variables", "attempts"),
    [("group", {}, 2), ("all", {}, 3), ("group", {"BUFFERED": "1", "HALT": "7"}, 3)],
    ids=["rescued", "rescuer killed too", "in the script's buffer"],
)
def test_a_resumed_trial_has_its_whole_curve(project, tmp_path, whom, variables, attempts):
    words = [*SEARCH, "--score", "best"]
    env = kill_with_unread_lines(project, tmp_path, words, whom, **variables)
    project.cli(*words, env=env)
    record = tr.get()
    assert (losses(record), record.score, record.attempt) == (LOSSES, 1, attempts)


def test_a_resume_without_positions_does_not_lose_the_best(project):
    project.write(
        "train.py",
        f"""
        import os, trialrun as tr
        done = os.path.getsize("checkpoint") if os.path.exists("checkpoint") else 0
        for loss in {LOSSES}[done:]:
            print("val_loss:", loss)
            with open("checkpoint", "a") as file:
                file.write("x")
            assert loss != 1 or tr.active_run().attempt > 1
        """,
    )
    project.cli(*SEARCH, "--score", "best", "--retries", "1")
    assert (losses(tr.get()), tr.get().score) == (LOSSES, 1)


FILLS_THE_DISK = """
    import os, subprocess, trialrun as tr
    n = 1
    print("epoch 0 val_loss:", 1 / n)
    if n == 2:
        subprocess.run(f"cat /dev/zero > {tr.run_dir()}/filler", shell=True)
    for epoch in range(1, 300):
        print("epoch", epoch, "val_loss:", n)
    if n == 2:
        tr.active_run().hp.Fixed("waits_for_an_answer", 1)
        os.unlink(f"{tr.run_dir()}/filler")
"""


def test_a_trial_that_printed_to_a_full_disk_fails(project):
    require("--mount")
    project.write("train.py", FILLS_THE_DISK)
    project.runs.mkdir()
    tune = shlex.join([*COMMAND, "tune", "train.py", "n=1,2", *SEARCH[4:]])
    steps = f"mount -t tmpfs -o size=4m none trialruns && {tune}; cp -a trialruns ../copy"
    project.call([*UNSHARE, "--mount", "sh", "-c", steps])
    runs = {run.flags["n"]: run for run in tr.runs(dir="../copy")}
    assert runs[1].score == 1
    assert runs[2].status == "failed" and "No space left" in runs[2].error


CUT_SHORT = """
    import os, resource, trialrun as tr
    n = 1
    def train():
        for step in range(200):
            if step == 5 and n == 2:
                resource.setrlimit(resource.RLIMIT_FSIZE, (2000, -1))
            tr.log({"val_loss": n + step / n}, step)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    if not os.environ["IN_CHILD"]:
        train()
    elif os.fork() == 0:
        train()
        os._exit(0)
    else:
        os.wait()
    print("trained to the end")
"""


@pytest.mark.parametrize("in_child", ["", "yes"])
def test_a_trial_whose_log_was_cut_fails(project, in_child):
    project.write("train.py", CUT_SHORT)
    project.cli("tune", "train.py", "n=1,2", *SEARCH[4:], env={"IN_CHILD": in_child}, code=None)
    cut = tr.runs(where="n == 2")[0]
    assert cut.status == "failed" and "File too large" in cut.error
    assert tr.get("best:s").flags["n"] == 1


def test_a_run_whose_log_was_cut_trains_on(project):
    project.write("train.py", CUT_SHORT)
    assert "to the end" in project.cli("run", "train.py", "n=2", env={"IN_CHILD": ""}).stdout


@pytest.mark.parametrize(("source", "status"), [("print", "failed"), ("log", "completed")])
def test_a_fault_in_reading_lines_fails_a_trial_that_they_score(
    project, monkeypatch, source, status
):
    def feed(self, lines, feed=PrintedMetrics.feed):
        if b"2" in lines:
            raise KeyError
        feed(self, lines)

    def train(run):
        for value in 1, 2:
            print(f"loss: {value}")
            if source == "log":
                run.log({"loss": value})

    monkeypatch.setattr(PrintedMetrics, "feed", feed)
    tr.tune(train, minimize="loss", trials=1)
    assert tr.get().status == status
