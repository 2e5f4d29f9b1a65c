"""What a study does when its rules change, a trial is stopped, or the clock jumps."""

import shlex
import time

import optuna
import pytest
from harness import wait_for

import trialrun as tr
from trialrun._store.write import attempt, events


def tune(function, **options):
    defaults = {"minimize": "loss", "study": "s", "sampler": "grid", "verbose": False}
    return tr.tune(function, **defaults | options)


def saving(run):
    n = run.flags.n
    (run.run_dir() / "model").write_text("weights")
    return 1 / n


def stop(run):
    tr.stop(run.id)
    wait_for(lambda: False)


def test_a_constraint_that_the_best_breaks_is_refused_until_that_trial_is_taken_out(project):
    tune(saving, space={"n": [1, 2, 3, 4]})
    assert tune(saving, space={"n": [1, 2, 3, 4]}, constraint="n > 1").best.flags == {"n": 4}
    with pytest.raises(tr.UsageError, match="trial 4 breaks it") as refusal:
        tune(saving, space={"n": [1, 2, 3, 4]}, constraint="n < 3")
    project.cli(*shlex.split(str(refusal.value).splitlines()[-1])[1:])
    study = tune(saving, space={"n": [1, 2, 3, 4]}, constraint="n < 3")
    assert study.best.flags == tr.get("best:s").flags == {"n": 2} and len(study.trials) == 2


def test_a_trial_that_was_cut_off_does_not_go_on_against_a_new_constraint():
    cut_off = [2]

    def train(run):
        if run.flags.n in cut_off:
            cut_off.clear()
            raise KeyboardInterrupt
        return saving(run)

    with pytest.raises(KeyboardInterrupt):
        tune(train, space={"n": [1, 2]})
    study = tune(train, space={"n": [1, 2]}, constraint="n < 2", accept_changes=True)
    assert [trial.status for trial in study.trials] == ["completed", "interrupted"]


def test_a_narrowed_range_keeps_the_best_and_says_so(capsys):
    tune(saving, space={"n": [1, 4]})
    assert tune(saving, space={"n": [1, 2]}, verbose=True).best.flags == {"n": 4}
    assert "trial 2, has its n outside this range" in capsys.readouterr().err


def test_a_point_whose_repeat_was_stopped_keeps_the_best_model():
    def train(run):
        if (run.flags.n, tr.flags(seed=0).seed) == (3, 1):
            stop(run)
        return saving(run)

    study = tune(train, space={"n": [1, 3, 2]}, repeats=2, keep_files="best:1")
    assert [trial.flags["n"] for trial in study.trials if trial.files] == [3, 2, 2]


def test_a_leader_with_no_files_takes_no_place_among_those_that_keep_theirs(project):
    old = optuna.create_study(study_name="s", storage="sqlite:///old.db")
    old.optimize(lambda trial: 1 / trial.suggest_int("n", 9, 9), n_trials=1)
    project.cli("import", "old.db")
    study = tune(saving, space={"n": [1, 3, 2]}, keep_files="best:1")
    assert study.best.flags == {"n": 9}
    assert [trial.flags["n"] for trial in study.trials if trial.files] == [3]


def test_a_trial_that_was_stopped_by_hand_is_no_saving_of_the_pruner():
    def train(run):
        for epoch in range(1, 9):
            run.log({"loss": run.flags.n / epoch}, epoch)
            if run.flags.n == 2:
                stop(run)

    study = tune(train, space={"n": [1, 2]})
    assert study.trials[1].status == "interrupted" and "Pruning" not in study.summary()


def test_a_jump_of_the_wall_clock_does_not_end_a_timed_study(monkeypatch):
    now, jumps = time.time, []
    for module in (time, attempt, events):
        monkeypatch.setattr(module, "time", lambda: now() + 86400 * len(jumps))

    def train(run):
        jumps.append(x := run.hp.Float("x", 0, 1))
        return x

    for total in (12, 14):
        study = tune(train, sampler=None, timeout="1h", trials=total, accept_changes=True)
        assert len(study.trials) == total


@pytest.mark.parametrize("typo", ["constraint='widht < 5'", "space={'widht': [1, 2]}"])
def test_a_name_that_a_function_cannot_declare_ends_the_search(project, typo):
    code = f"""
        import trialrun as tr
        tr.tune(lambda run: run.hp.Int("width", 1, 99), maximize="gain", trials=9, {typo})
    """
    project.write("search.py", code)
    assert "no such flag. Did you mean 'width'" in project.python("search.py", code=1).stderr
    assert len(tr.runs()) == 3


def test_a_leader_that_turns_out_to_lack_a_fold_uses_up_no_patience():
    def train(run):
        n = run.flags.n
        for fold in range(2 if n == 1 else 3):
            run.log({"loss": 0 if n == 1 else 1 / n}, fold=fold)
        saving(run)

    study = tune(train, space={"n": [1, 2, 3, 4]}, patience=2, pruner="none", keep_files="best:1")
    assert study.best.flags == {"n": 4} and [t.trial for t in study.trials if t.files] == [4]


def test_the_summary_names_the_trials_that_tie_with_the_best():
    study = tr.tune(lambda run: min(run.flags.n, 3), {"n": [1, 3, 4, 5]}, maximize="n")
    assert "Trial 2 only came first: it ties with trial 3, trial 4." in study.summary()
    assert "ties" not in tr.tune(lambda run: run.flags.n, {"n": [1, 2]}, maximize="n").summary()
