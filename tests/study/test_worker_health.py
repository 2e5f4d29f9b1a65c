"""A broken worker is set aside, and a worker that was given bad flags is not."""

import pytest

import trialrun as tr

SCRIPT = """
    import os, pathlib, time
    x = 0.5
    failures = pathlib.Path(r"{log}")
    if {fails}:
        with failures.open("a") as log:
            log.write("!")
        raise RuntimeError("CUDA out of memory")
    while len(failures.read_text()) < 3:
        time.sleep(0.01)
    print("loss:", x)
"""


def tune(project, tmp_path, fails, *options, code=0):
    (tmp_path / "failures").touch()
    project.write("train.py", SCRIPT.format(log=tmp_path / "failures", fails=fails))
    command = ("tune", "--minimize", "loss", "--gpus", "0,1", "--in-place")
    done = project.cli(*command, *options, code=code)
    return done.stderr, tr.studies()[0].trials


@pytest.mark.parametrize("options", [(), ("--retries", "1")], ids=["plain", "retries"])
def test_a_broken_device_is_set_aside_and_its_trials_run_elsewhere(project, tmp_path, options):
    broken = 'os.environ["CUDA_VISIBLE_DEVICES"] == "1"'
    said, trials = tune(project, tmp_path, broken, "x=0..1", "--trials", "6", *options)
    assert said.count("worker 2 (GPU 1) is set aside") == 1
    assert "Its last error: RuntimeError: CUDA out of memory" in said
    assert len(trials) == 6 and (tmp_path / "failures").read_text() == "!!!"
    assert {trial.status for trial in trials} == {"completed"}


def test_a_worker_that_was_given_bad_flags_goes_on(project, tmp_path):
    said, trials = tune(project, tmp_path, "2 <= x <= 4", "x=1,2,3,4,5,6", "--yes")
    assert "set aside" not in said
    assert [trial.status == "failed" for trial in trials] == [0, 1, 1, 1, 0, 0]
    assert (tmp_path / "failures").read_text() == "!!!!"  # one was checked on the other worker


def test_a_script_that_fails_everywhere_ends_the_study(project, tmp_path):
    said, _ = tune(project, tmp_path, "True", "x=0..1", "--trials", "30", code=1)
    assert "failed in a row" in said and "set aside" not in said
