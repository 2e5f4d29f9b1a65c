"""Whole logs. `printed_shapes.json` has real trainers' layouts, with made-up numbers."""

import json
from pathlib import Path

import pytest

import trialrun as tr
from trialrun._capture.printed.bars import PrintedLines
from trialrun._capture.printed.reader import PrintedMetrics

SHAPES = json.loads(Path(__file__).with_name("printed_shapes.json").read_text())


def curves(text, objective=None):
    found = {}

    def keep(reading):
        for name, value in reading.values.items():
            found.setdefault(name, []).append(reading._replace(values=value))

    followed = [objective] if objective else []
    reader = PrintedMetrics(keep, {}, followed)
    reader.feed(PrintedLines(followed).feed(f"{text}\n".encode()))
    reader.close()
    return found


def values(text, objective=None):
    return {
        name: [each.values for each in curve] for name, curve in curves(text, objective).items()
    }


@pytest.mark.parametrize("case", SHAPES["logs"], ids=lambda case: case["like"])
def test_each_series_is_whole_and_alone_under_its_name(case):
    found = curves("\n".join(case["lines"])).values()
    points = [[[getattr(each, case["axis"]), each.values] for each in curve] for curve in found]
    assert [series for series in case["series"] if series not in points] == []


def bar(title, postfix):
    """Its states, each of which is drawn twice."""
    state = "\r" + title + " 50%|#| {n}/3 [00:01<00:01, 2.0it/s" + postfix + "]"
    return "".join(state.format(n=n, x=x) * 2 for n, x in enumerate([0.9, 0.4, 0.6]))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (bar("", ", val_loss={x}"), [0.9, 0.4, 0.6]),
        (bar("Epoch {n} loss: 2 val_loss: {x}:", ""), [0.9, 0.4, 0.6]),
        (bar("Epoch {n} val_loss: {x}:", ""), [0.9, 0.4, 0.6]),
        ("Epoch 1\n" + bar("Epochs:", ", val_loss={x}"), [0.9, 0.4, 0.6]),
        ("Epoch 1\n" + bar("", ", val_loss={x}"), [0.6]),
        (bar("Epoch 1:", ", val_loss={x}"), [0.6]),
        (bar("Validating:", ", val_loss={x}"), [0.6]),
        (bar("", ", loss={x}") + bar("", ", val_loss={x}"), [0.6]),
    ],
)
def test_a_bar_over_the_epochs_is_a_curve(text, wanted):
    assert values(text, "val_loss")["val_loss"] == wanted


@pytest.mark.parametrize("is_quick", [False, True])
def test_the_epochs_lines_outrank_a_bar_that_was_a_validations(is_quick):
    states = "\r 0%| | 0/3 [00:00<?, ?it/s]" + bar("", ", val_loss={x}")
    if is_quick:
        states = states.replace("1/3", "0/3").replace("2/3", "0/3")
    text = "".join(f"{states}\nEpoch {n} val_loss: 0.6\n" for n in (1, 2))
    curve = curves(text, "val_loss")["val_loss"]
    assert {each.values for each in curve if each.source == "pattern"} == {0.6}


@pytest.mark.parametrize("after", ["", "\n", "\nEpoch {} done\n"])
def test_a_first_bar_that_was_a_validations_counts_once(after):
    text = "".join(bar("", ", val_loss={x}") + "\n" + after.format(n) for n in (1, 2, 3))
    curve = curves(text, "val_loss")["val_loss"]
    points = [(each.step, each.values) for each in curve if each.source == "pattern"]
    assert points == [(1, 0.6), (2, 0.6), (3, 0.6)]


def test_each_folds_bar_is_a_curve():
    text = "".join(f"Fold {n}\n{bar('', ', val_loss={x}')}\n" for n in (1, 2))
    assert values(text, "val_loss")["val_loss"] == [0.9, 0.4, 0.6] * 2


@pytest.mark.parametrize("text", SHAPES["noise"], ids=lambda text: text[:30])
def test_errors_summaries_and_dumps_hold_no_metric(text):
    assert values(text) == {}


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("[0]\tval-mae:4.5+0.1\n[5]\tval-mae:2.5+0.1", {"val-mae": [4.5, 2.5]}),
        (
            "[5]\tvalid_0's auc: 0.7\ttraining's auc: 0.9",
            {"valid_0_auc": [0.7], "training_auc": [0.9]},
        ),
        ("Train Loss: 0.2 Vali Loss: 0.3", {"train_loss": [0.2], "vali_loss": [0.3]}),
        ("I0101 08:00:00.5 77 main.py:9] step: 5, loss: 0.5", {"loss": [0.5]}),
        ("{'eval_loss': '0.5', 'epoch': '1'}", {"eval_loss": [0.5]}),
        ("loss =  0.5: 100%|███| 4/4 [00:01<00:00,  4.00it/s]", {"loss": [0.5]}),
        ("Test: [1/2] Loss 0.9 (0.9)\nTest: [2/2] Loss 0.5 (0.7)", {"test_loss": [0.7]}),
        (
            "Accuracy: 0.85 (0.03)\nEpoch 1 [9/9] loss 0.8 (0.02)",
            {"accuracy": [0.85], "loss": [0.8]},
        ),
        ("step 200 val_loss 0.6 (0.5)", {"val_loss": [0.6]}),
        ("| eval/ | |\n|  reward | 3.5 |\n| step | 9 |\n------", {"eval/reward": [3.5]}),
        ("Epoch | Acc\n1 | 0.8\nCounts:\n50 30", {"acc": [0.8]}),
        ("epoch  loss\n0  0.9\nSaved a better model\n1  0.8", {"loss": [0.9, 0.8]}),
        ("Class  Precision  Recall\ncat  0.5  0.4", {"cat_precision": [0.5], "cat_recall": [0.4]}),
        ("Epoch 1 Loss: 0.5 (train) 0.6 (val)", {"train_loss": [0.5], "val_loss": [0.6]}),
        ("Train Acc: 0.9 Val. Acc: 0.8", {"train_acc": [0.9], "val_acc": [0.8]}),
        ("Policy loss: 1.5\nValue loss: 2.5\n" * 2, {"loss": [1.5, 1.5], "value_loss": [2.5, 2.5]}),
        ("[rank0] loss: 1.5\n[rank1] loss: 2.5", {"loss": [1.5], "rank1_loss": [2.5]}),
        ("Training...\nloss: 1.5\nTesting...\nloss: 2.5", {"loss": [1.5], "testing_loss": [2.5]}),
        ("Epoch 1 improved loss: 0.5\nEpoch 2 no gain loss: 0.9", {"loss": [0.5, 0.9]}),
        ("11:59:59 AM loss: 0.5\n12:00:01 PM loss: 0.4", {"loss": [0.5, 0.4]}),
        ("Baseline acc: 0.5\nModel acc: 0.9", {"baseline_acc": [0.5], "acc": [0.9]}),
        ("Caught exception: loss=7.0 is too high\nloss: 0.5", {"loss": [0.5]}),
    ],
)
def test_general_rules(text, wanted):
    assert values(text) == wanted


def test_of_two_sections_the_objective_is_not_the_trainings():
    found = values("Train set:\nAccuracy: 0.9\nTest set:\nAccuracy: 0.8\n" * 2, "accuracy")
    assert found["accuracy"][-2:] == [0.8, 0.8] and found["train_accuracy"] == [0.9]


def test_a_searchs_workers_may_print_on_one_line():
    fits = "".join(f"[CV {k}/2] END ....C=1;, score=0.{k}0 total time=   0.0s" for k in (1, 2))
    text = f"Fitting 2 folds for each of 1 candidates, totalling 2 fits\n{fits}\n"
    assert values(text) == {"score": [pytest.approx(0.15)]}


def test_a_folds_line_after_its_epochs_is_no_heading():
    found = curves("".join(f"Epoch 1 loss: 0.5\nFold {k} acc: 0.9\n" for k in (1, 2)))
    assert [[each.fold for each in curve] for curve in found.values()] == [[None, None], [1, 2]]


def test_the_error_that_ends_a_script_is_no_metric(project):
    project.write("train.py", "print('loss: 0.5')\nraise ValueError('diverged\\nloss: 99.5')")
    assert tr.run("train.py").history("loss").values.tolist() == [0.5]
