"""`trialrun stop`: a run or a study ends as on a first Ctrl-C, through the runs folder."""

import signal
import sys

import pytest
from harness import wait_for

import trialrun as tr

WAITS = """
    import time, trialrun as tr
    def train(x):
        tr.log({"loss": x})
        try:
            while x == 1:
                time.sleep(0.05)
        except KeyboardInterrupt:
            (tr.run_dir() / "saved").write_text("")
            if __import__("os").path.exists("raises"):
                raise
"""
SCRIPT = WAITS + "    x = 1\n    train(x)\n"
SEARCHES = {
    "script": ["-m", "trialrun", "tune", "train.py", "x=1,2", "--minimize=loss", "--study=s"],
    "function": ["tune.py"],
}


def training():
    return wait_for(lambda: next((r for r in tr.runs() if r.metrics and not r.end), None))


@pytest.mark.parametrize("how", ["run", "start"])
def test_a_run_saves_and_is_recorded_as_stopped(project, how):
    project.write("train.py", SCRIPT)
    project.write("own.py", WAITS + "    with tr.start():\n        train(1)\n")
    words = ["-m", "trialrun", "run", "train.py"] if how == "run" else ["own.py"]
    process = project.start(*words, program=[sys.executable])
    project.cli("stop", training().id)
    process.wait(60)
    record = tr.get()
    assert (record.status, record.reason) == ("interrupted", "it was stopped on request")
    assert "saved" in record.files
    assert f"{record.id} is interrupted" in project.refused("stop", "latest")


def test_a_run_that_ignores_ctrl_c_is_stopped_and_can_be_resumed(project):
    project.write("train.py", SCRIPT)
    process = project.start("run", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN))
    tr.stop(training())
    process.wait(60)
    project.write("train.py", SCRIPT.replace("while x == 1", "for _ in range(25)"))
    assert tr.get().status == "interrupted" and tr.resume("latest").status == "completed"


@pytest.fixture(params=SEARCHES)
def search(project, request):
    project.write("train.py", SCRIPT)
    project.write("raises", "")
    call = 'tr.tune(lambda run: train(run.flags.x), {"x": [1, 2]}, minimize="loss", study="s")'
    project.write("tune.py", f"{WAITS}    {call}\n")
    return lambda: project.start(*SEARCHES[request.param], program=[sys.executable])


def test_a_stopped_trial_is_not_taken_over_and_its_study_goes_on(project, search):
    process = search()
    tr.stop(training())
    assert process.wait(60) == 0 and search().wait(60) == 0
    found = [(trial.status, trial.attempt) for trial in tr.studies()[0].trials]
    assert found == [("interrupted", 1), ("completed", 1)]
    said = project.refused("resume", tr.studies()[0].trials[0].id)
    assert "that you stopped" in said or "came from a function" in said


def test_a_stopped_study_starts_nothing_more_and_can_be_resumed(project, search):
    process = search()
    first = training()
    project.cli("stop", "--study", "s")
    assert process.wait(60) == 0
    assert [(each.id, each.reason) for each in tr.runs()] == [(first.id, "its study was stopped")]
    assert "not running" in project.refused("stop", "--study", "s")
    process = search()
    wait_for(lambda: tr.get(first).attempt == 2)
    tr.stop(first)
    assert process.wait(60) == 0 and tr.studies()[0].best.score == 2
