"""Runs in the user's own folder: whose file is whose."""

import signal
import subprocess
import sys

import pytest
from harness import wait_for

import trialrun as tr

pytestmark = pytest.mark.full

MEET = """
import os, time
n = 0
def meet(name):
    open(f"../{name}-{n}", "w")
    while not all(os.path.exists(f"../{name}-{each}") for each in (1, 2)):
        time.sleep(0.01)
meet("begun")
"""


def both(project, body, *folders):
    project.write("train.py", f"{MEET}{body}\nmeet('done')")
    words = [["run", f"n={n}", "--dir", folder] for n, folder in enumerate(folders, 1)]
    processes = [project.start(*each, stderr=subprocess.PIPE, text=True) for each in words]
    messages = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], messages
    runs = [tr.runs(where=f"n == {n}", dir=folder)[0] for n, folder in enumerate(folders, 1)]
    return runs, messages


@pytest.mark.parametrize("second", ["trialruns", "../other"])
def test_each_run_keeps_its_own_files_and_events(project, second):
    body = """
import torch
from tensorboardX import SummaryWriter
with SummaryWriter(f"logs/{n}") as writer:
    writer.add_scalar("seen", n, 1)
torch.save(n, f"model-{n}.pt")
os.makedirs(f".draft-{n}")
open(f".draft-{n}/notes", "w")
os.rename(f".draft-{n}", f"final-{n}")
"""
    runs, _ = both(project, body, "trialruns", second)
    for n, run in enumerate(runs, 1):
        assert run.history("seen").values.tolist() == [n] and not run.uncertain
        folders = [name.partition("/events")[0] for name in run.files]
        assert folders == [f"final-{n}/notes", f"logs/{n}", f"model-{n}.pt"]
    assert not list(project.runs.glob("_views/*"))


def test_tensorflows_events_go_to_the_run_that_wrote_them(project):
    body = """
import tensorflow as tf
with (writer := tf.summary.create_file_writer("logs")).as_default():
    tf.summary.scalar("seen", n, 1)
writer.close()
"""
    runs, _ = both(project, body, "trialruns", "trialruns")
    assert [run.history("seen").values.tolist() for run in runs] == [[1], [2]]


def test_a_file_whose_writer_cannot_be_told_is_not_claimed(project):
    body = 'os.system(f"echo {n} > by-shell-{n}")\nopen("common", "w").write(str(n))'
    runs, messages = both(project, body, "trialruns", "trialruns")
    for run, said in zip(runs, messages, strict=True):
        assert not run.files and set(run.uncertain) == {"by-shell-1", "by-shell-2", "common"}
        assert "another run wrote it too" in run.left_out["files"]["common"] and "uncertain" in said


def test_a_lone_run_marks_what_it_was_not_seen_to_write(project):
    project.write("model.py", "")
    body = 'os.system("echo > by-shell")\nos.mkdir(".own")\nopen(".own/env.pkl", "w")\nmeet("done")'
    project.write("train.py", MEET + body)
    process = project.start("run", "n=1")
    wait_for((project.dir / "../begun-1").exists)
    project.write("model.py", "edited = True")
    log = "import time; log = open('other.log', 'w'); open('../begun-2', 'w'); time.sleep(300)"
    project.start("-c", log, program=[sys.executable])
    project.write("../done-2", "")
    assert process.wait() == 0
    run = tr.get()
    assert list(run.files) == [".own/env.pkl", "by-shell"]
    assert set(run.uncertain) == {"by-shell", "model.py"}
    assert "by-shell      uncertain" in project.cli("show").stdout


def test_what_plain_python_writes_meanwhile_is_not_taken_silently(project):
    body = 'open("model", "w").write("ours")\nprint("loss: 1")\ntime.sleep(2.5)\nmeet("done")'
    project.write("train.py", MEET + body)
    project.write("../begun-2", "")
    process = project.start("run", "n=1", stderr=subprocess.PIPE, text=True)
    wait_for((project.dir / "../done-1").exists)
    process.send_signal(signal.SIGSTOP)  # or it might see who holds the events open
    other = "from tensorboardX import SummaryWriter\nopen('model', 'w').write('theirs')\n"
    project.python("-c", other + "with SummaryWriter('logs') as w: w.add_scalar('loss', 99, 1)")
    process.send_signal(signal.SIGCONT)
    project.write("../done-2", "")
    messages = process.communicate()[1]
    assert tr.get().metrics == {"loss": 1} and "are not recorded (uncertain" in messages
    assert "changed again" in tr.get().uncertain["model"] and "model changed after" in messages


def test_a_resumed_run_records_its_killed_attempts_files_and_refuses_a_changed_one(project):
    project.write(
        "train.py",
        """
        import time
        import trialrun as tr
        attempt = tr.active_run().attempt
        open(f"epoch-{attempt}", "w").write(str(attempt))
        if attempt == 1:
            tr.log({"ready": 1})
            time.sleep(300)
        assert attempt == 3
        """,
    )
    process = project.start("run")
    wait_for(lambda: any(run.metrics for run in tr.runs()))
    process.kill()
    process.wait()
    assert "warning" not in project.cli("resume", code=1).stderr
    project.write("epoch-2", "another run's")
    assert "epoch-2 changed since run" in project.refused("resume")
    project.cli("resume", "--accept-changes")
    files = {name: path.read_text() for name, path in tr.get().files.items()}
    assert files == {f"epoch-{n}": str(n) for n in (1, 2, 3)}
    assert not list(project.runs.glob("_views/*"))
