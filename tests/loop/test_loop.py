"""The loop: its events, its means, its data and what it records."""

import itertools

import numpy as np
import pandas as pd
import pytest

import trialrun as tr


class Diary(tr.Hook):
    def __init__(self):
        self.entries = []

    def __getattribute__(self, name):
        if not name.endswith(("_begin", "_end")):
            return super().__getattribute__(name)
        return lambda loop: self.entries.append(name[3:] + "!" * loop.cut_short)


def train(loop, epochs=2, batches=(1.0, 2.0)):
    for epoch in loop.epochs(epochs):
        for batch in loop.batches(batches):
            loop.log({"loss": batch / epoch})


def test_events_come_in_order_with_no_run_and_nothing_is_written(project):
    loop = tr.Loop(diary := Diary())
    for _ in loop.epochs(1):
        for _ in loop.batches([1]):
            assert not loop.evaluating
        for _ in loop.evaluate([1, 2]):
            assert loop.evaluating
    assert " ".join(diary.entries) == (
        "loop_begin epoch_begin step_begin step_end evaluation_begin evaluation_end "
        "epoch_end loop_end"
    )
    assert not list(project.dir.iterdir())


def test_a_hook_sees_the_position_the_totals_and_the_metrics():
    seen = []

    class Look(tr.Hook):
        def on_step_end(self, loop):
            totals = loop.total_epochs, loop.total_batches, loop.total_steps
            seen.append((loop.epoch, loop.batch, loop.step, totals, loop.metrics["loss"]))

    train(tr.Loop(Look()))
    assert seen[1:3] == [(1, 2, 2, (2, 2, 4), 2.0), (2, 1, 3, (2, 2, 4), 0.5)]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, tr.Pruned])
def test_end_methods_run_before_an_error_gets_out(error):
    class Faulty(tr.Hook):
        def on_loop_end(self, loop):
            raise RuntimeError("this must hide neither the error nor the other hooks")

    loop = tr.Loop([Faulty(), diary := Diary()])
    with pytest.raises(error) as held:  # which keeps the frames alive
        for _ in loop.epochs(3):
            for _ in loop.batches([1, 2]):
                for _ in loop.evaluate([1]):
                    raise error
    assert diary.entries[-4:] == ["evaluation_end!", "step_end!", "epoch_end!", "loop_end!"]
    assert held.type is error and loop.step == 0


def test_a_hook_that_raises_still_lets_the_others_end():
    class Faulty(tr.Hook):
        def on_step_end(self, loop):
            raise KeyError("mine")

    with pytest.raises(KeyError):
        train(tr.Loop([Faulty(), diary := Diary()]))
    assert diary.entries[-3:] == ["step_end!", "epoch_end!", "loop_end!"]


def test_with_ends_a_loop_whose_iterator_is_held_and_the_loop_can_run_again():
    with tr.Loop(diary := Diary()) as loop:
        held = loop.steps(5)
        next(held)
        with pytest.raises(tr.UsageError, match="running already"):
            next(loop.epochs(1))
    assert diary.entries[-1] == "loop_end!"
    for _ in loop.steps(3):
        held.close()
    assert (loop.step, diary.entries[-1]) == (3, "loop_end")


def test_a_break_ends_only_its_own_level():
    with tr.start() as run:
        loop = tr.Loop()
        for _ in loop.epochs(2):
            for batch in loop.batches(itertools.count(1)):
                loop.log({"loss": batch})
                if batch == 3:
                    break
    assert not loop.cut_short
    history = tr.get(run.id).history("loss")
    assert (history.steps.tolist(), history.values.tolist()) == ([3, 6], [2, 2])


def test_means_are_weighted_by_batch_size_and_recorded_once():
    x = np.arange(10.0)
    with tr.start() as run:
        loop = tr.Loop()
        for _ in loop.epochs(2):
            for batch in loop.batches(x, batch_size=4, shuffle=True):
                loop.log({"loss": batch.mean()})
                loop.log({"unweighted": len(batch)}, size=1)
            for batch in loop.evaluate({"x": x}, batch_size=3):
                loop.log({"loss": batch["x"].mean() + 1})
        for _ in loop.evaluate([1]):
            loop.log({"loss": 9})
    record = tr.get(run.id)
    loss = record.history("loss")
    assert (loss.steps.tolist(), loss.epochs.tolist()) == ([3, 6], [1, 2])
    assert loss.values == pytest.approx([4.5, 4.5])
    assert record.history("val_loss").values == pytest.approx([5.5, 5.5])
    assert record.metrics["unweighted"] == pytest.approx(10 / 3)
    assert record.metrics["eval_loss"] == 9
    assert record.model == {"epochs_done": 2, "epochs_planned": 2}


def test_nothing_waits_for_the_device_until_the_epoch_ends():
    reads = []

    class OnDevice:
        shape = ()

        def __init__(self, value):
            self.value = value

        def astype(self, kind):
            return self

        def __mul__(self, factor):
            return OnDevice(self.value * factor)

        def __add__(self, other):
            return OnDevice(self.value + other.value)

        def item(self):
            reads.append(loop.step)
            return self.value

    def run(loop):
        reads.clear()
        for _ in loop.epochs(1):
            for batch in loop.batches(range(120)):
                loop.log({"loss": OnDevice(batch)})
        assert loop.metrics["loss"] == 59.5
        return reads

    with tr.start():
        for history, steps in ((False, [120]), (True, [1, 50, 100, 120])):
            loop = tr.Loop(progress=False, history=history)
            assert run(loop) == steps


def test_shuffling_is_seeded_differs_by_epoch_and_keeps_rows_together():
    def orders(seed):
        loop = tr.Loop()
        data = np.arange(7), pd.DataFrame({"a": range(7)}, index=range(10, 17)), list(range(7))
        for _ in loop.epochs(2):
            batches = list(loop.batches(data, batch_size=3, shuffle=True, seed=seed))
            assert all(list(x) == list(frame.a) == items for x, frame, items in batches)
            yield [each for batch in batches for each in batch[2]]

    first, second = orders(0)
    assert sorted(first) == list(range(7)) and first != second
    assert list(orders(0)) == [first, second] != list(orders(1))


def test_steps_alone_report_means_and_an_evaluation_at_once():
    with tr.start() as run:
        loop = tr.Loop(tr.hooks.History(every=4))
        for step in loop.steps(10):
            loop.log({"loss": step})
            if step % 5 == 0:
                loop.log({"val_loss": -step})
    record = tr.get(run.id)
    loss = record.history("loss")
    assert (loss.steps.tolist(), loss.values.tolist()) == ([1, 4, 8, 10], [1, 3, 6.5, 9.5])
    assert record.history("val_loss").steps.tolist() == [5, 10]
    assert record.model == {"steps_done": 10, "steps_planned": 10}


def test_data_that_ends_early_is_mentioned_unless_it_repeats(capsys):
    loop = tr.Loop()
    assert len(list(loop.batches(iter(range(7)), steps=500))) == 7
    assert "ended after 7 of the 500 steps" in capsys.readouterr().err
    assert list(loop.batches([1, 2], steps=5, repeat=True)) == [1, 2, 1, 2, 1]
    assert "ended" not in capsys.readouterr().err


def test_a_used_up_generator_ends_the_training_and_says_why(capsys):
    train(loop := tr.Loop(), epochs=9, batches=iter([1, 2]))
    assert loop.epoch == 2 and "make it inside the epoch" in capsys.readouterr().err


def test_an_endless_generator_is_shared_out_over_epochs():
    loop, data = tr.Loop(), itertools.count()
    assert [list(loop.batches(data, steps=2)) for _ in loop.epochs(2)] == [[0, 1], [2, 3]]


def test_a_second_training_carries_the_curve_on_and_a_fold_starts_its_own():
    with tr.start() as stages:
        train(tr.Loop())
        train(tr.Loop(), epochs=1)
    with tr.start() as folds:
        train(tr.Loop(fold=1))
        train(tr.Loop(fold=2))
    assert tr.get(stages.id).history("loss").epochs.tolist() == [1, 2, 3]
    assert tr.get(stages.id).model["epochs_planned"] == 3
    history = tr.get(folds.id).history("loss")
    assert (history.epochs.tolist(), history.folds.tolist()) == ([1, 2, 1, 2], [1, 1, 2, 2])


def test_epochs_need_no_batches():
    with tr.start() as run:
        loop = tr.Loop()
        for epoch in loop.epochs(3):
            loop.log({"loss": 1 / epoch})
    assert tr.get(run.id).history("loss").steps.tolist() == [1, 2, 3]


def test_a_value_that_is_no_number_is_left_out_with_one_warning(capsys):
    loop = tr.Loop()
    for _ in loop.steps(3):
        loop.log({"loss": 1, "each": np.ones(3), "word": "x"})
    assert list(loop.metrics) == ["loss"]
    assert capsys.readouterr().err.count("a metric is one number") == 2


class Misspelt(tr.Hook):
    def on_batch_end(self, loop): ...


class NeverDue(tr.Hook):
    def on_due(self, loop): ...


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tr.Loop([tr.hooks.StopOnNaN]), "an instance of tr.Hook"),
        (lambda: tr.Loop(Misspelt()), "on_batch_end would never be called"),
        (lambda: tr.Loop(NeverDue()), "every=100"),
        (lambda: tr.Hook(every=0), "every is a number of steps"),
        (lambda: tr.Hook(every="often"), "got 'often'"),
        (lambda: next(tr.Loop().epochs(2.5)), "whole number"),
        (lambda: tr.Loop().batches((np.ones(3), np.ones(3))), "need a batch size"),
        (lambda: tr.Loop().batches((np.ones(3), np.ones(4)), batch_size=2), r"\[3, 4\]"),
        (lambda: tr.Loop().batches(iter([1]), batch_size=2), "without batch_size"),
        (lambda: tr.Loop().batches(5), "an iterable of batches"),
        (lambda: tr.Loop().log(0.5), "takes a dict"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(tr.UsageError, match=message):
        call()
