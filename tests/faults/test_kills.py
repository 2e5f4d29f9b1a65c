"""`kill -9` of trials, coordinators and viewers at random. `make faults` is the long form."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from itertools import count

import psutil
import pytest
from harness import wait_for

import trialrun as tr

pytestmark = pytest.mark.full

KILLS = int(os.environ.get("FAULT_ROUNDS", "24"))
TOTAL = 12
SCRIPT = """
    import os, time
    import trialrun as tr
    x = tr.hp.Float("x", 0, 1)
    run = tr.active_run()
    receipts = os.open(os.environ["RECEIPTS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for step in range(1, 31):
        tr.log({f"try{run.attempt}": step, "loss": x + 1 / step}, step)
        os.write(receipts, f"{run.id} {run.attempt} {step}\\n".encode())
        print("step", step)
        time.sleep(0.01)
"""
EPOCHS = 40
# Its best epoch depends on the flag, and its checkpoint on the flag that it began with.
PRINTING = f"""
    import argparse, io, json, os, sys, time
    parser = argparse.ArgumentParser()
    parser.add_argument("--x", type=float, default=0.5)
    state, habit = {{"x": parser.parse_args().x, "epoch": 0}}, os.environ["HABIT"]
    if habit == "buffers":
        sys.stdout = io.TextIOWrapper(sys.stdout.buffer)
    if os.path.exists("state.json"):
        state = json.load(open("state.json"))
    def save():
        with open("draft.json", "w") as file:
            json.dump(state, file)
        os.replace("draft.json", "state.json")
    while state["epoch"] < {EPOCHS}:
        time.sleep(0.005)
        state["epoch"] += 1
        if habit == "saves first":
            save()
        loss = state["x"] + abs(state["epoch"] - {EPOCHS} * state["x"])
        print(f"Epoch {{state['epoch']}}: loss {{loss}}")
        if habit != "saves first":
            save()
"""
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def strike(victim, command):
    if victim in ("suspended", "all"):  # the trials go on meanwhile, and nobody reads their lines
        command.send_signal(signal.SIGSTOP)
        time.sleep(0.05)
    if victim == "all":
        for process in psutil.Process(command.pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
    if victim != "trial":
        os.killpg(command.pid, signal.SIGKILL)
        command.wait()
        return True
    with suppress(psutil.Error):  # the command's child is the warm parent, and its child a keeper
        for parent in psutil.Process(command.pid).children():
            for keeper in parent.children():
                for trial in keeper.children():
                    trial.kill()
                    return True
    return False


def printed_bytes(project):
    return sum(path.stat().st_size for path in project.runs.glob("[a-z]*/console-*"))


def torment(project, rng, most, search, env, victims=("trial", "coordinator", "viewer")):
    """Strike until the study ends. Returns how many blows landed."""
    viewers = [["ls"], ["ui", "--no-browser", "--port", "0"], ["view", "--save", "../page.html"]]
    coordinator, landed = project.start(*search, env=env, **QUIET), 0
    while landed < most:
        victim = rng.choice(victims)
        target = project.start(*rng.choice(viewers), **QUIET) if victim == "viewer" else coordinator
        if "viewer" in victims:
            time.sleep(rng.uniform(0, 0.9))
        else:  # aim at a training, however long a command takes to start
            goal = printed_bytes(project) + rng.randrange(3000)
            wait_for(
                lambda g=goal, c=coordinator: printed_bytes(project) >= g or c.poll() is not None
            )
        landed += target.poll() is None and strike(victim, target)
        if coordinator.poll() == 0:
            break
        if coordinator.poll() is not None:
            assert coordinator.returncode == -9
            coordinator = project.start(*search, env=env, **QUIET)
    coordinator.kill()
    coordinator.wait()
    return landed


def test_nothing_logged_is_lost_and_the_study_reaches_its_total(project, tmp_path):
    project.write("train.py", SCRIPT)
    rng, left = random.Random(int(os.environ.get("FAULT_SEED", "0"))), KILLS
    for number in count():
        receipts, study = tmp_path / f"receipts-{number}", f"s{number}"
        env = {"RECEIPTS": str(receipts)}
        search = ["tune", "--minimize", "loss", "--trials", TOTAL, "--study", study]
        search += ["--workers", "2", "--sampler", "random", "--pruner", "median"]
        left -= torment(project, rng, left, search, env)
        wait_for(lambda: not tr.runs(where='status == "running"'), seconds=20)
        project.cli(*search, env=env)

        trials = tr.Study(study).trials
        assert len(trials) == TOTAL == len({trial.trial for trial in trials})
        for trial in trials:
            given_up = trial.status in ("lost", "interrupted") and trial.attempt == 4
            assert trial.status in ("completed", "pruned") or given_up, trial.to_dict()
        lasts = {}
        for line in receipts.read_text().splitlines():
            id, attempt, step = line.split()
            lasts[id, attempt] = int(step)
        for (id, attempt), step in lasts.items():
            values = tr.get(id).history(f"try{attempt}").values.tolist()
            assert values[:step] == list(range(1, step + 1))
        if left <= 0:
            break
    assert any(run.attempt > 1 for run in tr.runs())
    assert not tr.runs(where='status in ["running", "damaged"]')
    for command in ("ls", "studies", "diff"):
        assert project.cli(command).stdout
    for command in ("show", "history", "output"):
        assert project.cli(command, "best:s0").stdout
    project.cli("view", "--study", "s0", "--save", "study.html")


@pytest.mark.parametrize("habit", ["prints first", "saves first", "buffers"])
def test_a_printing_trial_is_ranked_only_on_its_whole_curve(project, habit):
    project.write("train.py", PRINTING)
    rng, left = random.Random(f"{os.environ.get('FAULT_SEED')} {habit}"), KILLS // 6
    victims, env = ("trial", "coordinator", "suspended", "all"), {"HABIT": habit}
    for number in count():
        search = ["tune", "x=0.0..1.0", "--minimize", "loss", "--score", "best", "--trials", 6]
        search += ["--study", f"s{number}", "--workers", "2", "--sampler", "random"]
        search += ["--pruner", "none"]
        left -= torment(project, rng, left, search, env, victims)
        wait_for(lambda: not tr.runs(where='status == "running"'), seconds=20)
        project.cli(*search, env=env)

        study = tr.Study(f"s{number}")
        assert len(study.trials) == 6
        for trial in study.trials:
            if trial.status != "completed":
                assert trial.attempt == 4 and trial.score is None, trial.to_dict()
                continue
            x, curve, epochs = trial.flags["x"], trial.history("loss"), range(1, EPOCHS + 1)
            losses = [x + abs(epoch - EPOCHS * x) for epoch in epochs]
            assert (curve.epochs.tolist(), curve.values.tolist()) == (list(epochs), losses)
            assert trial.score == min(losses) >= study.best.score
        if left <= 0:
            break
