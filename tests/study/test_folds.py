"""Each point gets its fold, wherever the script names it and whatever source the metric has."""

import contextlib
import textwrap

import pytest

import trialrun as tr
from trialrun.integrations import Training

CURVES = [(1.0, 0.5, 0.2), (0.9, 0.4), (1.1, 0.8, 0.7, 0.6)]  # their ends have the mean 0.4
FOLDS = [1, 1, 1, 2, 2, 3, 3, 3, 3]
EPOCHS = [1, 2, 3, 1, 2, 1, 2, 3, 4]


def printed(curve):
    for epoch, loss in enumerate(curve, 1):
        print(f"epoch {epoch} val_loss: {loss}")


def logged(curve):
    for epoch, loss in enumerate(curve, 1):
        tr.log({"val_loss": loss}, epoch)


def counted(curve):
    for loss in curve:
        tr.log({"val_loss": loss})


def fitted(curve):
    training = Training()
    for loss in curve:
        training.end_epoch({"val_loss": loss})
    training.finish()


SOURCES = printed, logged, counted, fitted


def total(train, value):
    print("val_loss:", value) if train is printed else tr.log({"val_loss": value})


def searched(function, **options):
    [trial] = tr.tune(lambda run: function(), minimize="val_loss", trials=1, **options).trials
    return trial


@pytest.mark.parametrize("train", SOURCES)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Fold {}/3", ""),
        ("", "Fold {} done"),
        ("", "Fold {}: 0.93"),
        ("", "Fold {} accuracy: 0.9"),
        ("=== FOLD {} ===", "Fold {} accuracy: 0.9\nMean time: 3.5"),
    ],
)
def test_a_fold_is_named_before_or_after_its_training(train, before, after):
    def script():
        for fold, curve in enumerate(CURVES, 1):
            print(before.format(fold))
            train(curve)
            print(after.format(fold))

    trial = searched(script)
    history = trial.history("val_loss")
    assert (history.folds.tolist(), history.steps.tolist()) == (FOLDS, EPOCHS)
    assert trial.score == pytest.approx(0.4)


@pytest.mark.parametrize("train", SOURCES[:3])
@pytest.mark.parametrize(
    ("before", "after", "closing", "value"),
    [("Fold {}", "", "", 0.4), ("Fold {}", "", "Out of all folds", 7), ("", "Fold {} done", "", 7)],
)
def test_a_total_after_the_folds_has_none(train, before, after, closing, value):
    def script():
        for fold, curve in enumerate(CURVES, 1):
            print(before.format(fold))
            train(curve)
            print(after.format(fold))
        print(closing)
        total(train, value)

    trial = searched(script)
    assert trial.history("val_loss").folds.tolist() == [*FOLDS, None] and trial.score == value


@pytest.mark.parametrize("train", [printed, logged, fitted])
def test_a_refit_after_the_folds_is_the_score(train):
    def script():
        for fold, curve in enumerate(CURVES, 1):
            print("Fold", fold)
            train(curve)
        train((2.0, 1.5))

    trial = searched(script)
    assert trial.history("val_loss").folds.tolist() == [*FOLDS, None, None] and trial.score == 1.5


@pytest.mark.parametrize("is_logged_first", [True, False])
def test_folds_that_are_named_on_each_epochs_line(is_logged_first):
    def script():
        for fold, curve in enumerate(CURVES, 1):
            for epoch, loss in enumerate(curve, 1):
                calls = [lambda: counted([loss]), lambda: print(f"Fold {fold} epoch {epoch}")]  # noqa: B023
                for call in calls if is_logged_first else reversed(calls):
                    call()

    assert searched(script).history("val_loss").folds.tolist() == FOLDS


def given(curve, fold):
    for epoch, loss in enumerate(curve, 1):
        tr.log({"val_loss": loss}, epoch=epoch, fold=fold)


@pytest.mark.parametrize(
    "train",
    [
        lambda curve, fold: (print("Fold", fold), printed(curve)),
        lambda curve, fold: (counted(curve), print(f"Fold {fold} done")),
        lambda curve, fold: (print("Fold", fold), fitted(curve)),
        lambda curve, fold: print(f"Fold {fold} val_loss: {curve[-1]}"),
        given,
    ],
)
def test_repeated_folds_all_count(train):
    def script():
        for shift in (0, 1):
            for fold, curve in enumerate(CURVES, 1):
                train([loss + shift for loss in curve], fold)

    trial = searched(script)
    assert list(dict.fromkeys(trial.history("val_loss").folds)) == [1, 2, 3, "2/1", "2/2", "2/3"]
    assert trial.score == pytest.approx(0.9)


@pytest.mark.parametrize("line", ["Fold {} val_loss: {}", "Fold {}\nval_loss: {}"])
def test_folds_that_are_trained_side_by_side_are_no_repeats(line):
    def script():
        for epoch in (1, 2, 3):
            print("Epoch", epoch)
            for fold in (1, 2):
                print(line.format(fold, fold / epoch))

    assert searched(script).score == pytest.approx(0.5)


def test_a_summary_of_the_folds_adds_none():
    def script():
        for fold, curve in enumerate(CURVES, 1):
            print("Fold", fold)
            printed(curve)
        for fold, curve in enumerate(CURVES, 1):
            print(f"Fold {fold} val_loss: {curve[-1]}")
        print("Best fold 1 val_loss: 0.2")
        tr.log({"size": 3})

    trial = searched(script)
    assert set(trial.history("val_loss").folds) == {1, 2, 3} and trial.score == pytest.approx(0.4)
    assert trial.history("size").folds.tolist() == [None]


def test_kept_values_go_to_folds_that_are_named_late():
    def script():
        for fold, curve in enumerate(CURVES, 1):
            training = Training()
            training.begin()
            for loss in (*curve, 5):
                training.end_epoch({"val_loss": loss})
            training.restored({"val_loss": curve[-1]})
            training.finish()
            print(f"Fold {fold} done")

    assert searched(script).score == pytest.approx(0.4)


@pytest.mark.parametrize(
    "command", [["run"], ["tune", "n=1,2", "--minimize", "val_loss", "--trials=1"]]
)
def test_a_value_that_is_logged_at_once_follows_the_printed_line(project, command):
    code = """
        import trialrun as tr
        n = 1
        for fold in range(1, 21):
            print(f"Fold {fold}/20")
            tr.log({"val_loss": fold})
        tr.log({"val_loss": 3})
    """
    project.write("train.py", code)
    project.cli(*command)
    assert tr.get().history("val_loss").folds.tolist() == [*range(1, 21), None]


@pytest.mark.parametrize("train", [printed, logged, fitted])
@pytest.mark.parametrize(("before", "after"), [("Fold {}", ""), ("", "Fold {} done")])
def test_a_running_trial_is_compared_fold_for_fold(train, before, after):
    seen = {}

    class Watching(tr.pruners.Pruner):
        def judge(self, search, trial):
            seen[trial.number, trial.values[-1]] = trial.folds[-1], trial.steps[-1]

    def script(run):
        run.hp.Int("n", 1, 2)
        for fold, curve in enumerate(CURVES, 1):
            print(before.format(fold))
            train(curve)
            print(after.format(fold))

    study = tr.tune(script, minimize="val_loss", pruner=Watching())
    second = study.trials[-1].trial
    places = [place for (number, _), place in seen.items() if number == second]
    assert places == list(zip(FOLDS, EPOCHS, strict=True))


def test_a_live_page_moves_points_to_a_fold_that_is_named_late():
    from trialrun._web.data.tail import RunTailer

    found = []

    def script():
        tailer = RunTailer(tr.run_dir().parent)
        for fold, curve in enumerate(CURVES[:2], 1):
            logged(curve)
            found.append(list(tailer.read().metrics["val_loss"]))
            print(f"Fold {fold} done")
        found.append(list(tailer.read().metrics["val_loss"]))

    searched(script)
    assert found == [[None], [1, None], [1, 2]]


@pytest.mark.parametrize("train", [printed, logged, fitted])
@pytest.mark.parametrize("splits", [iter, list])
def test_a_splitter_of_scikit_learn_names_the_folds(train, splits):
    from sklearn.model_selection import StratifiedKFold, train_test_split

    def script():
        x, _ = train_test_split(range(12), test_size=6)
        folds = splits(StratifiedKFold(3).split(x, [0, 1] * 3))
        for _, curve in zip(folds, CURVES, strict=False):
            train(curve)

    trial = searched(script)
    assert trial.history("val_loss").folds.tolist() == FOLDS and trial.score == pytest.approx(0.4)


def test_scikit_learn_around_a_library_that_is_recorded():
    from sklearn.dummy import DummyRegressor
    from sklearn.model_selection import GridSearchCV, cross_val_score

    class Model(DummyRegressor):
        def fit(self, x, y):
            fitted([9, sum(y) + self.constant])
            return super().fit(x, y)

    model, x, y = Model(strategy="constant", constant=0), [[0]] * 6, [1, 1, 2, 2, 3, 3]
    assert searched(lambda: cross_val_score(model, x, y, cv=3) is None or None).score == 8
    search = GridSearchCV(model, {"constant": [2, 50]}, cv=3, scoring="neg_mean_squared_error")
    trial = searched(lambda: search.fit(x, y) and None)
    assert trial.history("val_loss").values.tolist() == [9, 14]


SEARCHES = """
    import sys
    from sklearn.datasets import load_iris
    from sklearn.experimental import enable_halving_search_cv
    from sklearn.model_selection import *
    from sklearn.svm import SVC
    x, y = load_iris(return_X_y=True)
    grid = {"C": [1, 0.1, 0.0001], "gamma": [0.5, 300]}
"""


@pytest.mark.parametrize(
    "search",
    [
        "GridSearchCV(SVC(), grid, cv=3, verbose=3, n_jobs=2)",
        "RandomizedSearchCV(SVC(), grid, n_iter=6, verbose=10, return_train_score=True)",
        "HalvingGridSearchCV(SVC(), grid, cv=3, verbose=3, random_state=0)",
    ],
)
def test_the_verbose_lines_of_a_search_score_its_best_candidate(project, search):
    ending = f"open('best.txt', 'w').write(str({search}.fit(x, y).best_score_))"
    project.write("train.py", textwrap.dedent(SEARCHES) + ending)
    best = tr.tune("train.py", maximize="score", trials=1).best
    [path] = best.dir.rglob("best.txt")
    assert best.score == pytest.approx(float(path.read_text()), abs=1e-3)


@pytest.mark.parametrize(
    ("scores", "later", "expected"),
    [
        ("score={}", "", 0.75),
        ("score={}", "score: 0.6", 0.6),
        ("score: (test={}) f1: (test=0.5)", "", None),
    ],
)
@pytest.mark.parametrize(
    "start", ["", "Fitting 2 folds for each of 2 candidates, totalling 4 fits"]
)
def test_a_searchs_lines_yield_to_a_later_result(start, scores, later, expected):
    def script(run):
        print(start)
        for fold, c, score in (1, 1, 0.7), (1, 2, 0.9), (2, 1, 0.8), (2, 2, 0.1):
            print(f"[CV {fold}/2] END ....C={c};, {scores.format(score)} total time=   0.0s")
        print(later)

    with contextlib.suppress(tr.TrialrunError):
        tr.tune(script, maximize="score", trials=1)
    assert tr.get().score == expected and "C" not in tr.get().metrics


def test_event_folders_that_follow_one_another_take_the_printed_folds(project):
    code = f"""
        __import__("sys").modules["torch"] = None  # which it would take seconds to import
        SummaryWriter = __import__("tensorboardX").SummaryWriter
        for fold, curve in enumerate({CURVES}, 1):
            with SummaryWriter(f"logs/version_{{fold}}") as writer:
                for step, loss in enumerate(curve, 1):
                    writer.add_scalar("val_loss", loss, step)
            print(f"Fold {{fold}} done")
    """
    project.write("train.py", code)
    best = tr.tune("train.py", minimize="val_loss", trials=1).best
    assert best.history("val_loss").folds.tolist() == FOLDS and best.score == pytest.approx(0.4)


def test_each_repeat_of_a_given_fold_has_its_own_kept_values():
    from trialrun._run.recorder import Recorder

    def script():
        for best, fold in enumerate((1, 2, 1, 2)):
            recorder = Recorder(fold=fold)
            for epoch, loss in enumerate((best, 9), 1):
                recorder.log({"val_loss": loss}, epoch, epoch)
            recorder.keep({"val_loss": best})

    assert searched(script).score == 1.5


def test_a_flag_may_choose_one_of_the_folds_that_are_announced():
    def script(name):
        print(f"Fold {tr.flags(**{name: 2})[name]}/5")
        logged(CURVES[0])

    assert searched(lambda: script("fold")).score == 0.2
    assert "4 of its 5 folds" in searched(lambda: script("width")).error


@pytest.mark.parametrize(("before", "after"), [("Fold {}", ""), ("", "Fold {} done")])
def test_a_run_that_is_resumed_within_a_fold(project, before, after):
    code = f"""
        import os, trialrun as tr
        done = tr.run_dir() / "done"
        start = int(done.read_text()) if done.exists() else 0
        for at, (fold, epoch) in list(enumerate(zip({FOLDS}, {EPOCHS})))[start:]:
            if epoch == 1 or at == start:
                print({before!r}.format(fold))
            tr.log({{"val_loss": at}}, epoch=epoch)
            if at in (2, 4, 8):
                print({after!r}.format(fold))
            done.write_text(str(at + 1))
            assert at != 6
    """
    project.write("train.py", code)
    project.cli("run", code=1)
    project.cli("resume", "latest")
    history = tr.get().history("val_loss")
    assert (history.folds.tolist(), history.steps.tolist()) == (FOLDS, EPOCHS)
