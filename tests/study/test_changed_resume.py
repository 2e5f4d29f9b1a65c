"""Resuming a study with a command that differs from the one that began it."""

import pytest

import trialrun as tr

FAILS_ONCE = """
    import os, trialrun as tr
    lr, units = 9, 9
    saved = tr.run_dir() / "saved"
    if os.environ.get("FAIL"):
        saved.write_text(str(lr))
        raise SystemExit(1)
    print("loss:", lr + units)
"""


def tune(project, *words, **options):
    done = project.cli("tune", "train.py", *words, "--minimize=loss", "--study=s", **options)
    return done.stderr + done.stdout


@pytest.mark.parametrize("space", ["lr=1,2", "units=1,2"])
def test_a_further_attempt_keeps_its_flags(project, space):
    project.write("train.py", FAILS_ONCE)
    tune(project, "lr=5,6", "--trials=1", env={"FAIL": "1"}, code=1)
    tune(project, space, "--retries=4")
    first = tr.Study("s").trials[0]
    assert first.attempt > 1 and first.status == "completed"
    assert first.flags == {"lr": int(first.files["saved"].read_text()), "units": 9}
    assert first.score == first.flags["lr"] + 9


def leave_repeats_undone(project, *space):
    tune(project, *space, "--repeats=3", "--trials=1")
    first, *repeats = tr.Study("s").trials
    tr.archive(repeats)
    return first


@pytest.mark.parametrize("space", ["lr=80..90", "lr=80,90", "units=80..90"])
def test_pending_repeats_keep_their_points_flags(project, space):
    project.write("train.py", "lr, units, seed = 1, 1, 0\nprint('loss:', lr + units + seed)")
    first = leave_repeats_undone(project, "lr=10..20")
    summary = tr.Study("s").summary()
    assert "fewer than 3 completed runs: trial 1." in summary and "No trial" not in summary
    said = tune(project, space, "--repeats=3", "--trials=1")
    assert [run.score - first.score for run in tr.runs(sort="trial")] == [0, 1, 2]
    assert "Not ranked" not in said and "edge of 80" not in said
    assert f"lr={first.flags['lr']}" in said.partition("Best")[2]


def test_a_choice_that_the_code_has_lost_is_named(project):
    code = "import trialrun as tr\nprint('loss:', len(tr.hp.Choice('opt', %s)))"
    project.write("train.py", code % ["sgd"])
    leave_repeats_undone(project)
    project.write("train.py", code % ["adam"])
    assert "had opt=sgd, which is no longer" in tune(project, "--repeats=3", "--trials=1")


def test_the_best_flags_include_one_that_is_not_in_the_space(project):
    project.write("train.py", "lr, units, n = 1, 8, 1\nprint('loss:', lr + 8 / units)")
    said = tune(project, "lr=1,2", "n=2", "--first", "lr=1 units=256", "--trials=2")
    assert "\n  lr=1 units=256\n" in said.partition("Best")[2]
