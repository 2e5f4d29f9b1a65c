"""Under Optuna's and KerasTuner's APIs too, a study is resumed only with the same code and data."""

import linecache
import runpy
import sys

import pytest

import trialrun as tr
from trialrun.compat import optuna

START = """
import argparse
from pathlib import Path
parser = argparse.ArgumentParser()
parser.add_argument("--shift", type=int, default=0)
parser.add_argument("--gpu", type=int, default=0)
parser.add_argument("--count", type=int, default=1)
args = parser.parse_args()
rows = [int(Path("train.csv").read_text())]

def clean(rows):
    rows.append(2)

clean(rows)

def loss(x, options):
    # inside
    return x + sum(rows) + options.shift + 0 * options.gpu
"""
OPTUNA = """
import trialrun.compat.optuna as optuna
study = optuna.create_study(study_name="s", storage="db", load_if_exists=True, sampler="random")
"""
SEARCHES = {
    "optimize": OPTUNA
    + """
study.optimize(lambda trial: loss(trial.suggest_float("x", 0, 1), args), n_trials=args.count)
""",
    "ask": OPTUNA
    + """
for _ in range(args.count):
    trial = study.ask()
    value = loss(trial.suggest_float("x", 0, 1), args)
    study.tell(trial, value)
""",
    "tuner": """
import trialrun as tr, trialrun.compat.keras_tuner as kt
class Mine(kt.RandomSearch):
    def run_trial(self, trial, options, **others):
        hp = trial.hyperparameters
        return loss(hp.Float("x", 0, 1), options)
tuner = Mine(max_trials=len(tr.runs()) + args.count, project_name="s", pruner="none")
tuner.search(args, verbose=0)
""",
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_only_what_decides_a_score_must_stay(project, monkeypatch, search):
    def run(code, *words):
        monkeypatch.setattr(sys, "argv", ["search.py", *words])
        path = project.write("search.py", code)
        linecache.clearcache()
        runpy.run_path(str(path))
        return len(tr.runs())

    def refusal(code, *words):
        with pytest.raises(tr.UsageError, match="accept_changes=True") as error:
            run(code, *words)
        assert len(tr.runs()) == 3 and "--" not in str(error.value)
        return str(error.value)

    project.write("train.csv", "1")
    code = START + search
    assert run(code) == 1
    harmless = code.replace("default=1", "default=2").replace('"x", 0, 1', '"x", 0, 2')
    harmless = harmless.replace("# inside", "print(x)") + "rows.clear()\nprint('done')"
    assert run(harmless, "--gpu=1") == 3
    assert "code" in refusal(code.replace("x + sum", "x - sum"))
    assert "code" in refusal(code.replace("append(2)", "append(3)"))
    assert "args.shift changed" in refusal(code, "--shift=1")
    project.write("train.csv", "2")
    assert "train.csv changed" in refusal(code)
    vouched = code.replace('sampler="random"', "accept_changes=True")
    assert run(vouched.replace('pruner="none"', "accept_changes=True")) == 4
    assert run(code) == 5


def test_a_second_objective_in_one_program(project):
    def first(trial):
        return trial.suggest_float("x", 0, 1)

    def second(trial):
        return -trial.suggest_float("x", 0, 1)

    study = optuna.create_study()
    study.optimize(first, n_trials=1)
    with pytest.raises(tr.UsageError, match="the objective's code changed"):
        study.optimize(second, n_trials=1)
    study.optimize(first, n_trials=1)
    assert len(study.trials) == 2


def test_an_added_pruned_trial_keeps_its_value(project):
    study = optuna.create_study()
    study.add_trial(optuna.trial.create_trial(state=optuna.trial.TrialState.PRUNED, value=0.5))
    assert optuna.load_study(study_name=study.study_name).trials[0].value == 0.5


def test_a_variable_that_the_trials_change_is_no_input(project):
    def search(study, history, count, shift):
        def objective(trial):
            history.append(trial.suggest_float("x", 0, 1))
            count[0] += 1
            return history[-1] + shift[0]

        study.optimize(objective, n_trials=1)

    study, history, count = optuna.create_study(), [], [0]
    search(study, history, count, [0])
    search(study, history, count, [0])
    assert len(history) == count[0] == 2
    with pytest.raises(tr.UsageError, match=": shift changed"):
        search(study, history, count, [1])


def test_nor_is_a_statement_that_resets_it(project):
    seen, best, options = [], 1.0, {"shift": 0}

    def objective(trial):
        nonlocal best
        options["x"] = trial.suggest_float("x", 0, 1)
        seen.append(options["x"] + options["shift"])
        best = min(best, seen[-1])
        return seen[-1]

    study = optuna.create_study()
    study.optimize(objective, n_trials=1)
    seen.clear()
    best = float("inf")
    study.optimize(objective, n_trials=1)
    options["shift"] = 1
    with pytest.raises(tr.UsageError, match="code changed"):
        study.optimize(objective, n_trials=1)
