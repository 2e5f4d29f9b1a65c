"""Steps that start again with no fold named: the last training is the score, or none is."""

import pytest
from study.test_folds import CURVES, SOURCES, fitted, logged, printed, searched, total

import trialrun as tr
from trialrun.integrations import Training

TRAININGS = [printed, logged, fitted]


@pytest.mark.parametrize("train", TRAININGS)
@pytest.mark.parametrize(
    "curves",
    [
        CURVES,
        [(0.9, 0.9), (0.5, 0.5), (0.3, 0.3)],
        [(1.0, 0.9), (0.5, 0.4), (0.8, 0.7)],  # the folds differ more than a training improves
        [(1.0, 0.5), (0.9, 0.6)],
    ],
)
def test_like_trainings_are_refused_after_the_first_trial(train, curves):
    def script(run):
        run.hp.Int("n", 1, 5)
        for curve in curves:
            train(curve)

    with pytest.raises(tr.TrialrunError, match=r"like trainings.*Fold 2.*fold=2.*--score last"):
        tr.tune(script, minimize="val_loss")
    assert len(tr.runs()) == 1
    assert tr.tune(script, minimize="val_loss", score="last", trials=1).best.score == curves[-1][-1]


@pytest.mark.parametrize("train", TRAININGS)
def test_like_trainings_within_a_fold_are_refused(train):
    def script():
        for fold in (1, 2):
            print("Fold", fold)
            for curve in CURVES:
                train(curve)

    with pytest.raises(tr.TrialrunError, match="3 like trainings"):
        searched(script)


@pytest.mark.parametrize("train", TRAININGS)
@pytest.mark.parametrize(
    "curves",
    [
        [(1.0, 0.6, 0.5), (0.55, 0.4, 0.3)],  # fine-tuning
        [(1.0, 0.6, 0.5), (0.55, 0.4), (0.4, 0.35)],
        [(1.0, 0.6, 0.5, 0.55), (1.1, 0.6, 0.4)],  # a refit, up to the best epoch
        [(1.0, 0.8, 0.6), (0.6, 0.5, 0.55), (0.5, 0.52, 0.4), (0.45, 0.4, 0.42)],  # epochs
    ],
)
def test_a_further_phase_is_the_score(train, curves):
    def script():
        for curve in curves:
            train(curve)

    assert searched(script).score == curves[-1][-1]


@pytest.mark.parametrize("train", [printed, logged])
@pytest.mark.parametrize("value", [0.4, 0.37])
def test_a_total_after_like_trainings_is_the_score(train, value):
    def script():
        for curve in CURVES:
            if train is printed:
                printed(curve)
            for epoch, loss in enumerate(curve, 1) if train is logged else ():
                tr.log({"val_loss": loss}, epoch=epoch)
        total(train, value)

    assert searched(script).score == value


@pytest.mark.parametrize("lead", ["", "run {}", "Seed {} |"])
def test_the_mean_that_a_loop_over_seeds_prints_is_the_score(lead):
    def script():
        for seed, curve in enumerate(CURVES):
            for epoch, loss in enumerate(curve, 1):
                print(lead.format(seed), f"epoch {epoch} val_loss: {loss}")
        print("Mean val_loss: 0.37 +/- 0.1")

    assert searched(script).score == 0.37


@pytest.mark.parametrize("train", SOURCES)
@pytest.mark.parametrize(("before", "after"), [("=== Seed {} ===", ""), ("", "seed={} done")])
def test_seeds_that_are_named_are_folds(train, before, after):
    def script():
        for seed, curve in zip((42, 0, 1), CURVES, strict=True):
            print(before.format(seed))
            train(curve)
            print(after.format(seed))

    assert searched(script).score == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("lines", "score"),
    [
        ([f"seed {n} epoch {e} val_loss: {n / e}" for n in (1, 2, 6) for e in (1, 2)], 1.5),
        ([f"seed {n} epoch {e} val_loss: {n / e}" for e in (1, 2) for n in (1, 2, 6)], 1.5),
        ([f"Seed {n}: val_loss={n}.0" for n in (1, 2, 6)], 3),
        ([f"seed {n} val_loss: {n}.0" for n in (1, 2, 6)] + ["val_loss: 3.0"], 3),
        ([f"epoch {n} seed {n} val_loss: {n}.0" for n in (1, 2, 6)], 6),
        ([f"epoch {n}\nseed {n}\nval_loss: {n}.0" for n in (1, 2, 6)], 6),
        (["data seed 1", "model seed 2", "epoch 1 val_loss: 2.0", "epoch 2 val_loss: 1.0"], 1),
    ],
)
def test_lines_with_seeds(lines, score):
    assert searched(lambda: print("\n".join(lines))).score == pytest.approx(score)


@pytest.mark.parametrize("lines", ["Epoch {0}: shuffling with seed 10{0}", "Epoch {0}\nseed 10{0}"])
def test_a_seed_for_each_epoch_names_no_fold(lines):
    def script():
        for epoch in range(4):
            print(lines.format(epoch))
            tr.log({"val_loss": 4 - epoch})

    assert searched(script).score == 1


def test_seeds_that_each_announce_two_epochs_are_folds():
    def script():
        for seed in (1, 2, 6):
            print("seed", seed)
            for epoch in (1, 2):
                print("Epoch", epoch)
                tr.log({"val_loss": seed / epoch})

    assert searched(script).score == 1.5


@pytest.mark.parametrize("train", [lambda: printed(CURVES[0]), lambda: print("val_loss: 0.5")])
def test_seeds_that_are_trained_again_with_other_settings_are_refused(train):
    def script():
        for seed in (1, 2, 1, 2):
            print("seed", seed)
            train()

    with pytest.raises(tr.TrialrunError, match="4 like trainings"):
        searched(script)


@pytest.mark.parametrize("steps", [(1, 2, 3, 4, 3, 4, 5), (10, 30, 50, 20, 40, 60)])
def test_a_resume_or_a_late_evaluation_begins_no_training(steps):
    def script():
        for step in steps:
            tr.log({"val_loss": 1 / step}, step)

    assert searched(script).score == 1 / steps[-1]


def test_steps_within_epochs_that_are_logged_as_a_metric():
    def script():
        for epoch in range(4):
            for step in range(3):
                tr.log({"val_loss": 1 - step / 10, "epoch": epoch}, step)

    assert searched(script).score == 0.8


def test_one_model_that_is_fitted_an_epoch_at_a_time():
    def script(models):
        for model, loss in zip(models, (3, 2, 1), strict=True):
            training = Training()
            training.trains(model)
            training.end_epoch({"val_loss": loss})
            training.finish()

    assert searched(lambda: script([set()] * 3)).score == 1
    with pytest.raises(tr.TrialrunError, match="3 like trainings"):
        searched(lambda: script([set(), set(), set()]))


def test_event_folders_side_by_side_must_be_told_apart(project):
    code = """
        __import__("sys").modules["torch"] = None  # which it would take seconds to import
        SummaryWriter = __import__("tensorboardX").SummaryWriter
        with SummaryWriter("logs/a") as a, SummaryWriter("logs/b") as b:
            for step in (1, 2):
                a.add_scalar("loss", 1, step)
                b.add_scalar("loss", 2, step)
    """
    project.write("train.py", code)
    with pytest.raises(tr.TrialrunError, match=r"a/loss or b/loss|b/loss or a/loss"):
        tr.tune("train.py", minimize="loss", trials=1)
    assert tr.tune("train.py", minimize="a/loss", trials=1).best.score == 1
