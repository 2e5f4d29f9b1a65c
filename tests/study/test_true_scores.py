"""Folds, printed objectives and failed searches."""

import pytest

import trialrun as tr

FOLDS = "for k, a in enumerate([0.9, 0.9, 0.3], 1):\n"


@pytest.mark.parametrize(
    "script",
    [
        FOLDS + "    print(f'Fold {k}: n_train=800'); print('accuracy:', a)",
        FOLDS + "    print(f'Fold {k}'); print('accuracy:', a)\nprint('Overall\\naccuracy: 0.7')",
        FOLDS + "    print(f'Fold {k} accuracy: {a}')\nprint('accuracy: 0.7')",
        FOLDS + "    print(f'Fold {k}: loss=1.5\\nEpoch 1 accuracy 0.1\\nEpoch 2 accuracy {a}')",
        FOLDS + "    print(f'[CV {k}/3] END C=1; accuracy={a}')",
        "print('accuracy: 0.1')\n" + FOLDS + "    print(f'=== FOLD {k} ===\\naccuracy: {a}')",
        FOLDS + "    print(f'Fold-{k} accuracy: {a}')",
        FOLDS + "    print(f'Fold {k}\\nOverall accuracy: {a}')",
        FOLDS + "    for j in 1, 2: print(f'Repeat {k} Fold {j} accuracy: {a}')",
        "from tensorboardX import SummaryWriter\n"
        + FOLDS
        + "    with SummaryWriter(f'logs/fold_{k}') as w: w.add_scalar('accuracy', a, 1)",
        "from trialrun.integrations import Training\n"
        + FOLDS
        + "    print('Fold', k); Training().end_epoch({'accuracy': a})",
    ],
)
def test_cross_validation_scores_the_mean(project, script):
    project.write("train.py", script)
    assert tr.tune("train.py", maximize="accuracy", trials=1).best.score == pytest.approx(0.7)


@pytest.mark.parametrize(("call", "times"), [("", 1), ("; tr.log({'loss': n / at})", 0)])
def test_a_printed_objective_shows_its_line_once(project, call, times):
    loop = f"for at in 1, 2: print(f'epoch {{at}} | loss {{n / at}}'){call}"
    project.write("train.py", f"import trialrun as tr\nn = 1\n{loop}")
    shown = project.cli("tune", "n=3,4", "--minimize", "loss", "--yes").stderr
    assert shown.count("printed lines") == shown.count('3 from "epoch 1 | loss 3.0"') == times


def test_a_second_series_under_the_objectives_name_is_refused(project):
    project.write("train.py", "for at in 1, 2: print(f'step {at}: G loss {at}.0, D loss 7.0')")
    assert "g_loss, d_loss" in project.refused("tune", "--minimize", "loss", "--trials", 1)
    assert tr.get().score is None


@pytest.mark.parametrize("workers", [1, 2])
def test_a_functions_printed_lines_score_and_prune(workers):
    def train(run):
        import time

        n = run.hp.Int("n", 1, 2)
        for epoch in range(1, 3 if n == 1 else 300):
            print(f"epoch {epoch} val_loss: {n}")
            time.sleep(0.1)

    study = tr.tune(train, minimize="val_loss", workers=workers, pruner="threshold:upper=1.5")
    found = sorted((trial.flags["n"], trial.status, trial.score) for trial in study.trials)
    assert found == [(1, "completed", 1), (2, "pruned", None)]
    assert study.best.history("val_loss").values.tolist() == [1, 1]


def test_of_several_open_trials_each_block_prints_to_its_own():
    study = tr.Study(minimize="loss")
    for number, run in enumerate([study.ask() for _ in range(3)]):
        with run:
            print("loss:", number)
    assert [trial.score for trial in study.trials] == [0, 1, 2]


def test_a_search_whose_trials_all_fail_warns_and_returns(capsys):
    study = tr.tune(lambda run: 1 / (0 * run.hp.Int("n", 1, 2)), minimize="y", verbose=False)
    assert study.best is None and len(study.trials) == 2
    assert "every trial failed" in (shown := capsys.readouterr().err) and "ZeroDivision" in shown


@pytest.mark.parametrize(("score", "expected"), [("mean:1", 6), ("mean:3", 4), ("mean:9", 28)])
def test_a_score_is_the_mean_of_the_last_values(score, expected):
    def train(run):
        for reward in (100, 2, 4, 6):
            run.log({"reward": reward * run.hp.Choice("n", [1])})

    assert tr.tune(train, maximize="reward", score=score).best.score == expected


@pytest.mark.parametrize("score", ["mean", "mean:0", "mean:-2", "mean:2.5", "median:3", 3])
def test_a_bad_score_is_refused(score):
    with pytest.raises(tr.UsageError, match="for example, mean:20"):
        tr.Study(maximize="reward", score=score)
