import math

import pytest

import trialrun as tr
from trialrun._capture.printed.reader import PrintedMetrics


def read(text, patterns=None):
    found = []
    reader = PrintedMetrics(lambda event: found.append(event[:3]), patterns or {}, ())
    reader.feed(text.encode() + b"\n")
    return found


@pytest.mark.parametrize(
    ("line", "values", "step", "epoch"),
    [
        ("loss: 0.25", {"loss": 0.25}, 1, None),
        ("Epoch: 3, loss=0.25", {"loss": 0.25}, 3, 3),
        ("Epoch 3/10 - val_acc 91.2%", {"val_acc": 91.2}, 3, 3),
        ('{"step": 7, "loss": 1e-3, "note": "x"}', {"loss": 0.001}, 7, None),
        ("{'loss': 0.5, 'grad_norm': 2.0, 'epoch': 1.0}", {"loss": 0.5, "grad_norm": 2}, 1, 1),
        (
            "step 100 | train loss 2.5 | val loss 2.75",
            {"train_loss": 2.5, "val_loss": 2.75},
            100,
            None,
        ),
        (
            "Test set: Average loss: 0.04, Accuracy: 9871/10000 (99%)",
            {"test_loss": 0.04, "test_accuracy": 99},
            1,
            None,
        ),
        ("2024-01-31 12:30:45,123 INFO val/loss: tensor(0.5)", {"val/loss": 0.5}, 1, None),
        ("\x1b[32mrecall@5\x1b[0m = 0.8", {"recall@5": 0.8}, 1, None),
        ("\r10% loss=0.9\r100% loss=0.1".rpartition("\r")[2], {"loss": 0.1}, 1, None),
        ("val Loss: 0.3 Acc: 0.9 lr: 0.1", {"val_loss": 0.3, "val_acc": 0.9, "lr": 0.1}, 1, None),
        ("Train Epoch: 1 [0/600 (0%)]\tLoss: 2.3", {"train_loss": 2.3}, 1, 1),
        ("train_loss=0.5 acc=0.9", {"train_loss": 0.5, "acc": 0.9}, 1, None),
        ("Accuracy of the network on the 10000 test images: 97 %", {"test_accuracy": 97}, 1, None),
        ("Test F1 score (macro): 0.87", {"test_f1_score_macro": 0.87}, 1, None),
        ("R^2: 0.87", {"r2": 0.87}, 1, None),
        ("the final loss is 0.25", {"final_loss": 0.25}, 1, None),
        ("loss: inf", {"loss": math.inf}, 1, None),
    ],
)
def test_lines_that_are_metrics(line, values, step, epoch):
    assert read(line) == [(values, step, epoch)]


@pytest.mark.parametrize(
    "line",
    [
        "2024-01-31 12:30:45.123: starting",
        "Started at 12:30",
        "Saved to /tmp/run=3/model-0.25.pt",
        "checkpoints/epoch=3-loss=0.25.ckpt",
        "train.py:42: UserWarning: lr=0.1 is large",
        "WARNING: loss: 0.5 may be wrong",
        "Using device cuda:0",
        "Listening on http://localhost:6006",
        "Python 3.11.7, torch version: 2.1.0",
        "Downloaded 11.5 MB",
        "    accuracy                           0.68       450",
        "Epoch 2: val_loss improved from 0.51 to 0.42, saving model to best.keras",
        "Epoch 3: val_loss did not improve from 0.42",
        "Metric val_loss improved by 0.01 >= min_delta = 0.0. New best score: 0.3",
        "TPU available: False, using: 0 TPU cores",
        "/env/site-packages/loop.py:310: Fewer batches than Trainer(log_every_n_steps=50).",
        "Best params: {'C': 10, 'gamma': 0.001}",
        '  File "train.py", line 3, in <module>',
    ],
)
def test_lines_that_are_not(line):
    assert read(line) == []


def test_an_epoch_holds_for_the_lines_after_it():
    found = read("Epoch 1\nloss: 0.5\nEpoch 2\nloss: 0.25")
    assert found == [({"loss": 0.5}, 1, 1), ({"loss": 0.25}, 2, 2)]


@pytest.mark.parametrize("line", ["Fold {k}: acc={k}.0", "Fold {k}/3\nacc: 9.0\nacc: {k}.0"])
def test_folds_are_averaged(project, line):
    project.write("train.py", f"for k in 1, 2, 3:\n    print(f{line!r})")
    [trial] = tr.tune("train.py", maximize="acc", trials=1).trials
    assert trial.score == 2 and set(trial.history("acc").folds) == {1, 2, 3}


@pytest.mark.parametrize("position", ["", "step {batch}"])
def test_a_resumed_script_keeps_what_it_printed_before(project, position):
    project.write(
        "train.py",
        f"""
        import os
        resumed = os.path.exists("checkpoint")
        open("checkpoint", "w")
        for epoch in (3, 4) if resumed else (1, 2, 3):
            for batch in 1, 2, 3:
                print(f"epoch {{epoch}} {position} loss: {{epoch}}.{{batch}}")
            print(f"val_loss: {{epoch}}.0")
        assert resumed
        """,
    )
    record = tr.resume(tr.run("train.py"))
    assert record.history("loss").steps.tolist() == list(range(1, 13))
    header, *rows = (row.split(",") for row in project.cli("history").stdout.split())
    assert header == ["step", "epoch", "loss", "val_loss"]
    assert all(int(float(cell)) == int(row[1]) for row in rows for cell in row[2:] if cell)
    assert sum(bool(cell) for row in rows for cell in row[2:]) == 16


def test_a_pattern_reads_the_rest(project):
    project.write("train.py", "print('we got 17 of them right')")
    project.cli("run", "--metric", r"right=got (\d+) of")
    assert tr.get().metrics == {"right": 17}
    assert "needs a group" in project.refused("run", "--metric", "right=got")


def test_a_metric_seen_twice_is_recorded_once(project):
    project.write(
        "train.py",
        """
        import trialrun as tr
        from tensorboardX import SummaryWriter
        with SummaryWriter("logs") as writer:
            for step in (1, 2):
                print(f"step {step} a: 0.1 b: 0.1 c: 0.1")
                writer.add_scalar("a", 0.25, step), writer.add_scalar("b", 0.25, step)
                tr.log({"a": 0.5}, step)
        """,
    )
    record = tr.run()
    assert {name: record.history(name).values.tolist() for name in record.metrics} == {
        "a": [0.5, 0.5], "b": [0.25, 0.25], "c": [0.1, 0.1],
    }  # fmt: skip


def test_an_evaluators_events_prune_as_they_grow(project):
    project.write(
        "evaluate.py",
        """
        import time
        from tensorboardX.record_writer import RecordWriter
        from tensorboardX.proto.event_pb2 import Event
        import os
        os.makedirs("logs/eval")
        writer = RecordWriter("logs/eval/events.out.tfevents.1.host")
        for step in range(1, 500):
            value = {"tag": "loss", "simple_value": step}
            event = Event(wall_time=time.time(), step=step, summary={"value": [value]})
            writer.write(event.SerializeToString())
            writer.flush()
            time.sleep(0.2)
        """,
    )
    project.write(
        "train.py", "import subprocess, sys\nsubprocess.run([sys.executable, 'evaluate.py'])"
    )
    [trial] = tr.tune("train.py", minimize="eval_loss", trials=1, pruner="threshold:upper=3").trials
    assert trial.status == "pruned" and 4 <= len(trial.history("eval_loss")) < 400
