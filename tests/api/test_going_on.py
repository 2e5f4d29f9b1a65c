"""A search that goes on with an imported study."""

import optuna

import trialrun as tr

SCRIPT = 'x, opt = 4.0, "adam"\nprint("loss:", x)\nprint("size:", 100 / x)\n'


def bring(project, objective, names=None, **options):
    study = optuna.create_study(study_name="old", storage="sqlite:///old.db", **options)
    if names:
        study.set_metric_names(names)
    for x in (1, 2, 4):
        study.enqueue_trial({"x": x})
    study.optimize(lambda trial: objective(trial, trial.suggest_float("x", 1, 5)), n_trials=3)
    project.cli("import", "old.db")
    project.write("train.py", SCRIPT)


def test_objectives_are_paired_by_name(project):
    bring(project, lambda _, x: (x, 100 / x), ["loss", "size"], directions=["minimize"] * 2)
    objectives = "--minimize", "size", "--minimize", "loss"
    project.cli("tune", "x=1.0..5.0", *objectives, "--study", "old", "--trials", "4")
    trials = tr.Study("old").trials
    assert [trial.scores for trial in trials[:3]] == [
        {"size": 100 / x, "loss": x} for x in (1, 2, 4)
    ]


def test_imported_constraints_hold_beside_a_requirement(project):
    sampler = optuna.samplers.TPESampler(constraints_func=lambda trial: [1.5 - trial.params["x"]])
    bring(project, lambda _, x: x, sampler=sampler)
    options = "--minimize", "loss", "--require", "loss < 3", "--study", "old", "--trials", "14"
    project.cli("tune", "x=2.5..5", *options)
    study = tr.Study("old")
    assert [trial.unmet for trial in study.trials[:3]] == [["constraint 0 <= 0"], [], ["loss < 3"]]
    assert study.best.flags["x"] == 2 and len(study.trials) == 14


def test_a_fixed_flag_must_agree_with_the_imported_trials(project):
    bring(project, lambda trial, x: trial.suggest_categorical("opt", ["adam"]) and x)
    search = "tune", "x=1.0..5.0", "--minimize", "loss", "--study", "old", "--trials", "4"
    assert "opt was adam in trial" in project.refused(*search, "opt=sgd")
    project.cli(*search, "opt=adam")
    assert len(tr.Study("old").trials) == 4


def test_an_objective_of_another_name_needs_vouching(project):
    bring(project, lambda _, x: x, ["error"])
    search = "tune", "x=1.0..5.0", "--minimize", "loss", "--study", "old", "--trials", "4"
    assert "objective was error, and is now loss" in project.refused(*search)
    project.cli(*search, "--accept-changes")
    assert tr.Study("old").best.score == 1
