"""The built-in hooks, other than checkpoints and the bar."""

import math
import sys
import threading

import matplotlib
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import trialrun as tr
from trialrun import hooks


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    for module in ("_loop.timer", "hooks._stopping", "hooks._logging"):
        monkeypatch.setattr(f"trialrun.{module}.monotonic", lambda: now[0])
    return now


def follow(curve, *hooks, name="val_loss"):
    loop = tr.Loop(hooks)
    for epoch in loop.epochs(len(curve)):
        for _ in loop.batches(range(10)):
            loop.log({"loss": 1})
        if curve[epoch - 1] is not None:
            loop.log({name: curve[epoch - 1]})
    return loop


@pytest.mark.parametrize(
    ("every", "steps"),
    [(7, [7, 14, 21, 28]), ("12s", [12, 24]), ("epoch", [10, 20, 30]), ("2 epochs", [20])],
)
def test_one_hook_fires_on_any_schedule(every, steps, clock):
    fired = []

    class Note(tr.Hook):
        def on_due(self, loop):
            fired.append(loop.step)

    loop = tr.Loop(Note(every))
    for _ in loop.epochs(3):
        for _ in loop.batches(range(10)):
            clock[0] += 1
    assert fired == steps


def test_history_keeps_training_and_evaluation_apart():
    matplotlib.use("Agg")
    loop = tr.Loop(hooks.History(every=2))
    for _ in loop.epochs(1):
        for batch in loop.batches(np.arange(9.0), batch_size=2):
            loop.log({"loss": batch.mean(), "accuracy": 1})
        for batch in loop.evaluate(np.arange(3.0), batch_size=2):
            loop.log({"loss": batch.mean()})
    training = loop.history.to_pandas("train")
    assert training.step.tolist() == [1, 2, 4, 5]
    assert training.mean_loss.tolist() == [0.5, 2.5, 5.5, 8]
    assert training.total_loss.sum() == 36 and set(training.accuracy) == {1}
    columns = ["step", "mean_loss", "total_loss"]
    assert loop.history.to_pandas("eval")[columns].to_numpy().tolist() == [[5, 1, 3]]
    assert [list(line.get_xdata()) for line in loop.history.plot().lines] == [[1, 2, 4, 5], [5]]
    with pytest.raises(tr.UsageError, match="Did you mean 'accuracy'"):
        loop.history.plot("acuracy")


@pytest.mark.parametrize(
    ("curve", "options", "epochs"),
    [
        ([3, 2, 2, 5, 1, 1], {"patience": 2}, 4),
        ([3, 4, 2, 3, 1, 2], {"patience": 2}, 6),
        ([3, 2.9, 2.8, 2.7, 1], {"patience": 2, "min_gain": 0.5}, 3),
        ([3, 2.7, 2.4, 2.1, 1.8], {"patience": 2, "min_gain": 0.5}, 5),
        ([1, 2, 2, 2, 0], {"patience_steps": 25}, 4),
        ([3, None, None, None, 2, None, None, None, 2, 1], {"patience": 2}, 9),
        ([math.nan, math.nan, 1], {"patience": 2}, 2),
        ([1, -math.inf, 2, 0], {"patience": 2}, 3),
        ([1, 2, 3, 2, 1, 9], {"patience": 2, "direction": "maximize"}, 5),
    ],
)
def test_early_stopping(curve, options, epochs):
    assert follow(curve, hooks.EarlyStopping("val_loss", **options)).epoch == epochs


def test_early_stopping_reads_the_direction_and_mentions_a_metric_that_never_comes(capsys):
    stopping = hooks.EarlyStopping("val_accuracy", 1)
    loop = follow([0.1, 0.5, 0.4, 0.9], stopping, name="val_accuracy")
    assert (stopping.best, stopping.best_epoch, stopping.best_step) == (0.5, 2, 20)
    assert loop.stop_reason == "val_accuracy has not gained on 0.5 in 1 epoch"
    follow([1, 1], hooks.EarlyStopping("vall_loss"))
    assert "Did you mean 'val_loss'" in capsys.readouterr().err


def test_stop_at_a_step_lets_the_epoch_be_evaluated():
    with tr.start() as run:
        loop = follow([5, 4, 3], hooks.StopAt(13))
    record = tr.get(run.id)
    assert loop.step == 13 and record.history("val_loss").epochs.tolist() == [1, 1.3]
    assert record.model["epochs_done"] == 1


def test_stop_at_a_time_and_the_speed(clock):
    loop = tr.Loop([hooks.StopAt(after_time="1m"), hooks.StepsPerSecond(every=10)])
    for _ in loop.steps():
        clock[0] += 0.25
    assert (loop.step, loop.metrics["steps_per_second"]) == (240, 4)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_stop_on_nan_misses_nothing_between_looks(bad):
    def run(hook):
        loop = tr.Loop(hook)
        for step in loop.steps(20):
            loop.log({"loss": bad if step == 3 else 1, "other": 1})
        return loop.step

    assert run(hooks.StopOnNaN()) == 3
    assert run(hooks.StopOnNaN(every=5)) == 5
    assert run(hooks.StopOnNaN("other")) == 20
    with pytest.raises(FloatingPointError, match="by step 3"):
        run(hooks.StopOnNaN(fail=True))


def test_log_values():
    lines = []
    with tr.start() as run:
        follow([1, 2], hooks.LogValues("loss", every=10, write=lines.append, lr=lambda: 0.25))
    assert lines == ["step 10  loss 1  lr 0.25", "step 20  loss 1  lr 0.25"]
    assert tr.get(run.id).history("lr").steps.tolist() == [10, 20]


def test_wait_for_a_step_of_another_training():
    saving = hooks.Checkpoint(save=lambda folder: None, load=lambda folder: None, every=5)
    waiting = hooks.WaitForStep(15, "checkpoints", poll=0.01, timeout=60)
    with pytest.raises(TimeoutError, match="it is at 0"):
        follow([1], hooks.WaitForStep(15, "checkpoints", poll=0.01, timeout=0.02))
    other = threading.Thread(target=follow, args=([1, 1], saving))
    other.start()
    for _ in tr.Loop(waiting).evaluate([1]):
        assert hooks.WaitForStep(15, "checkpoints")._reached() >= 15
    other.join()
    steps = iter([0, 3, 9, 12])
    follow([1], hooks.WaitForStep(9, lambda: next(steps), poll=0.001))
    assert list(steps) == [12]


@pytest.mark.full
def test_tensorboard_reads_the_summaries():
    with tr.start() as run:
        follow([5, 4], hooks.TensorBoard())
    events = EventAccumulator(str(run.dir / "files/tensorboard")).Reload()
    assert [(each.step, each.value) for each in events.Scalars("val_loss")] == [(10, 5), (20, 4)]
    assert [each.step for each in events.Scalars("batch_loss")] == [1, 20]


def test_evaluate_runs_on_schedule_and_at_the_end():
    evaluate = hooks.Evaluate(lambda x: {"loss": x.mean()}, np.arange(5.0), batch_size=2, every=4)
    with tr.start() as run:
        list(tr.Loop(evaluate).steps(10))
        list(tr.Loop(evaluate).steps(4))
    history = tr.get(run.id).history("val_loss")
    assert (history.steps.tolist(), set(history.values)) == ([4, 8, 10, 14], {2})


def test_evaluations_feed_early_stopping_and_pruning():
    ends = []

    class End(tr.Hook):
        def on_loop_end(self, loop):
            ends.append((loop.step, loop.cut_short))

    def train(run):
        evaluate = hooks.Evaluate(lambda: {"loss": run.flags.level}, every=50)
        list(tr.Loop([End(), evaluate, hooks.EarlyStopping(patience=3)]).steps(500))

    pruner = tr.pruners.Threshold(upper=5, warmup_steps=100)
    study = tr.tune(train, {"level": [1, 9]}, minimize="val_loss", pruner=pruner)
    assert [trial.status for trial in study.trials] == ["completed", "pruned"]
    assert ends == [(200, False), (100, True)]


def test_what_is_reported_on_the_way_out_of_an_error_cannot_prune():
    def train(run):
        loop = tr.Loop()
        for step in loop.steps(9):
            loop.log({"loss": step})
            assert step < 5, "my mistake"

    pruner = tr.pruners.Threshold(upper=2)
    (trial,) = tr.tune(train, {"a": [1]}, minimize="loss", pruner=pruner).trials
    assert trial.status == "failed" and trial.history("loss").values.tolist() == [1, 3.5]


@pytest.mark.parametrize(
    ("module", "call", "extra"),
    [
        ("tensorboardX", hooks.TensorBoard, "tensorboard"),
        ("matplotlib.pyplot", hooks.History().plot, "plot"),
        ("pandas", hooks.History().to_pandas, "pandas"),
    ],
)
def test_a_missing_extra_is_named(module, call, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(tr.TrialrunError, match=rf"pip install 'trialrun\[{extra}\]'"):
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hooks.EarlyStopping("quality"), "direction='minimize'"),
        (lambda: hooks.EarlyStopping(patience=1, patience_steps=1), "not both"),
        (lambda: hooks.EarlyStopping(patience=0), "from 1 up"),
        (lambda: hooks.EarlyStopping(restore=object()), "Keras model"),
        (lambda: follow([1], hooks.EarlyStopping(restore=True)), "needs a model"),
        (lambda: hooks.StopAt(), "needs a limit"),
        (lambda: hooks.Evaluate(dict, iter([1])), "used up"),
        (lambda: follow([1], hooks.Evaluate(lambda: 0.5)), "returns a dict"),
        (lambda: hooks.LogValues(lr=0.1), "lambda"),
        (lambda: hooks.Checkpoint(save=print), "both save= and load="),
        (lambda: follow([1], hooks.Checkpoint()), "nothing to save"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(tr.UsageError, match=message):
        call()
