"""An owner that is suspended for so long that a command on another machine takes its trial."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from harness import wait_for
from namespaces import UNSHARE, require

import trialrun as tr

TRAIN = """
    import time
    import trialrun as tr

    def train(run=None):
        tr.hp.Int("n", 1, 1)
        attempt, folder = tr.active_run().attempt, tr.run_dir()
        with open(folder / "log", "a", buffering=1) as log:
            for step in range(1, 4 if attempt > 1 else 10_000):
                time.sleep(0.2)
                (folder / "checkpoint").write_text(f"attempt {attempt}")
                print("attempt", attempt, file=log)
                open("model", "w").write(f"attempt {attempt}")
                print("step", step)
                tr.log({"loss": attempt}, step=step)

    if __name__ == "__main__":
        train()
"""


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("work", ["'train.py'", "train"])
def test_it_writes_nothing_more_when_it_wakes(project, tmp_path, work):
    require("--mount")
    project.write("train.py", TRAIN)
    call = f"from train import *\ntr.tune({work}, maximize='loss', trials=1, study='s')"
    (tmp_path / "boot").write_text("another machine")
    bind = f'mount --bind {tmp_path}/boot /proc/sys/kernel/random/boot_id && exec "$@"'
    elsewhere = [*UNSHARE, "--mount", "sh", "-c", bind, "sh", sys.executable]
    first = project.start("-c", call, program=elsewhere, stderr=subprocess.PIPE, text=True)
    wait_for(lambda: any(run.metrics for run in tr.runs()))
    family = [psutil.Process(first.pid), *psutil.Process(first.pid).children(recursive=True)]
    for process in family:
        process.send_signal(signal.SIGSTOP)
    try:
        folder = tr.get().dir
        os.utime(folder / "events-1.jsonl", (time.time() - 600,) * 2)
        project.python("-c", call)
        before = contents(folder)
    finally:
        for process in reversed(family):
            process.send_signal(signal.SIGCONT)
    assert "took it over" in first.communicate(timeout=60)[1] and first.returncode == 0
    assert contents(folder) == before
    [trial] = tr.runs()
    assert (trial.status, trial.attempt, trial.score) == ("completed", 2, 2)
    assert trial.files["checkpoint"].read_text() == "attempt 2"
