"""The `tune` command."""

import signal
import subprocess

import pexpect
import pytest
from harness import COMMAND, wait_for

import trialrun as tr

PRINTS = """
    import time
    lr = 0.5
    for epoch in range(1, 21):
        print(f"Epoch {epoch}/20 - val_loss {lr + 1 / epoch:.4f}")
        time.sleep(0.02 if lr < 1 else 1)
    print("reached the end")
"""
STALLS = """
    import pathlib, time
    import trialrun as tr
    n = tr.flags(n=0).n
    with open(r"{log}", "a") as log:
        print(n, file=log)
    tr.log({{"loss": n}})
    if n == {stall} and tr.active_run().attempt == 1:
        time.sleep(100)
"""


def test_a_script_that_only_prints_is_pruned_by_signal(project):
    project.write("train.py", PRINTS)
    done = project.cli(
        "tune", "lr=0.1,5", "--objective", "val_loss", "--pruner", "threshold:upper=2"
    )
    good, bad = tr.studies()[0].trials
    assert (good.status, good.score, bad.status) == ("completed", 0.15, "pruned")
    assert "reached the end" not in bad.output() and "Traceback" not in bad.output()
    assert "lr = 0.1,5.0" in done.stderr and f"trialrun rerun {good.id}" in done.stdout
    assert project.json("studies")[0]["best"] == good.id
    assert project.cli("studies", "train-1").stdout.startswith("Study train-1: 2 trials")


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, "lost"), (signal.SIGINT, "interrupted")]
)
def test_a_stopped_grid_retries_only_its_open_point(project, tmp_path, number, status):
    log = tmp_path / "calls"
    project.write("train.py", STALLS.format(log=log, stall=4))
    command = ["tune", "n=1..6", "--minimize", "loss", "--study", "s"]
    process = project.start(*command, stderr=subprocess.PIPE)
    wait_for(lambda: tr.runs("loss == 4") if any(run.metrics for run in tr.runs()) else None)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate()[1]
    assert process.returncode in (-number, 128 + number)
    assert [trial.status for trial in tr.Study("s").trials] == ["completed"] * 3 + [status]
    project.cli(*command)
    assert log.read_text().split() == ["1", "2", "3", "4", "4", "5", "6"]
    assert [trial.score for trial in tr.Study("s").trials] == [1, 2, 3, 4, 5, 6]


def test_on_a_terminal_a_grid_asks_and_shows_its_workers(project):
    project.write("train.py", PRINTS)
    words = [*COMMAND[1:], "tune", "lr=0.1,0.2,0.3", "--minimize", "val_loss", "--workers", "2"]
    for answer in "ny":
        terminal = pexpect.spawn(COMMAND[0], words, encoding="utf-8", timeout=90)
        terminal.expect("train 3 runs")
        terminal.sendline(answer)
        shown = terminal.read()
        assert len(tr.runs()) == (3 if answer == "y" else 0)
    assert "running" in shown and "best 0.15" in shown and "left" in shown
    assert shown.count("Epoch") == 1  # as the line that the objective is read from


def test_failures_end_the_command_with_the_error(project):
    project.write("train.py", "lr = 0.1\nimport no_such_module")
    message = project.cli("tune", "lr=0..1", "--minimize", "loss", "--trials", "50", code=1).stderr
    assert "No module named 'no_such_module'" in message and len(tr.runs()) == 5
    assert f'{project.dir}/train.py", line 2' in tr.get().error


def test_options_reach_the_search(project):
    project.write("train.py", "w = 8\nh = 2\nseed = 0\nprint('loss:', w / h + seed)")
    project.cli(
        *("tune", "w=8..64", "h=2..8", "--minimize", "loss", "--trials", "4", "--repeats", "2"),
        *("--constraint", "w % h == 0", "--first", "w=12 h=3", "--tag", "t", "--study", "s"),
    )
    trials = tr.Study("s").trials
    assert [(t.flags, t.score, t.tags) for t in trials[:2]] == [
        ({"w": 12, "h": 3, "seed": seed}, 4 + seed, ["t"]) for seed in (0, 1)
    ]
    assert len(trials) == 8 and all(t.flags["w"] % t.flags["h"] == 0 for t in trials)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("lr=0..1 --minimize a --maximize a --trials 2", "given twice"),
        ("lr=0..1 --minimize a", "number of trials"),
        ("rl=0..1 --minimize a --trials 2", "Did you mean 'lr'"),
        ("lr=1,2 --constraint rl>1", "from the constraint"),
        ("lr=1,2 --workers 0", "from 1 up"),
        ("lr=1,2 --keep-files best:2", "needs a metric"),
        ("lr=1,2 --gpus 0,0", "distinct"),
        ("lr=1,2 --ray nowhere", "HOST:PORT"),
    ],
)
def test_bad_input(project, words, message):
    project.write("train.py", PRINTS)
    assert message in project.refused("tune", *words.split())
    assert not tr.runs() and not tr.studies()


def test_a_failed_trial_is_tried_again_as_its_message_says(project):
    project.write("train.py", 'x = 1\nprint("loss:", 1 / (x - 2))')
    search = ["tune", "train.py", "x=1,2", "--minimize", "loss", "--study", "s"]
    project.cli(*search)
    [failed] = tr.runs(where='status == "failed"')
    with pytest.raises(tr.UsageError, match="only with more --retries"):
        tr.resume(failed)
    project.cli(*search, "--retries", "1")
    assert tr.get(failed).attempt == 2
