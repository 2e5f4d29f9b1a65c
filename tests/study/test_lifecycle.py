"""A trial's states, its attempts, and the callbacks at its end."""

import time
from contextlib import suppress

import pytest

import trialrun as tr
from trialrun._search.search import Cost
from trialrun._study.trials.costs import split_cost


def ending_in_turn(*errors):
    """A function whose attempts raise these errors, and then complete."""

    def train(run):
        if run.attempt <= len(errors):
            raise errors[run.attempt - 1]
        return run.flags.x

    return train


def search_until_done(train, **options):
    for _ in range(10):
        with suppress(KeyboardInterrupt):
            return tr.tune(train, {"x": [1]}, minimize="loss", study="s", verbose=False, **options)
    raise AssertionError("the trial is resumed for ever")


@pytest.mark.parametrize(
    ("errors", "retries", "status", "attempts"),
    [
        ([KeyboardInterrupt, ValueError], 1, "completed", 3),
        ([ValueError, KeyboardInterrupt, ValueError], 1, "failed", 3),
        ([KeyboardInterrupt, ValueError], 0, "failed", 2),
        ([ValueError, ValueError, *[KeyboardInterrupt] * 3], 2, "completed", 6),
        ([KeyboardInterrupt] * 5, 0, "interrupted", 4),
        ([KeyboardInterrupt] * 6, 1, "interrupted", 5),
    ],
)
def test_failures_and_cut_offs_are_counted_apart(errors, retries, status, attempts):
    (trial,) = search_until_done(ending_in_turn(*errors), retries=retries).trials
    assert (trial.status, trial.attempt) == (status, attempts)


class Watching(tr.samplers.Random):
    def propose(self, search, *args):
        self.trials = search.trials
        return super().propose(search, *args)


def test_a_retried_trial_costs_what_all_its_attempts_did():
    def train(run):
        x = run.hp.Float("x", 0, 1)
        for step in (1, 2) if run.attempt == 1 else (3, 4, 5):
            tokens = 10 * (step if run.attempt == 1 else step - 2)
            run.log({"loss": x, "tokens": tokens}, step=step)
        if run.attempt == 1:
            time.sleep(0.1)
            raise ValueError

    options = {"minimize": "loss", "cost": "tokens", "retries": 1, "pruner": "none", "study": "s"}
    for total in (2, 3):  # the second command reads the first's trials from their records
        sampler = Watching()
        tr.tune(train, trials=total, sampler=sampler, verbose=False, **options)
        assert [trial.cost for trial in sampler.trials] == [Cost(50, 0)] * total
        assert all(trial.duration.total >= 0.1 for trial in sampler.trials)


def test_the_wait_between_attempts_is_no_training():
    assert split_cost(20, [2, 4, 1000, 1002], breaks=[5]) == Cost(20, 12)


def returns_x(run):
    return run.flags.x


@pytest.mark.parametrize("workers", [1, 2])
def test_callbacks_get_each_trial_once_it_has_ended(workers):
    def train(run):
        x = run.flags.x
        if x == 2 or (x == 1 and run.attempt == 1):
            raise ValueError
        if x == 3:
            raise tr.Pruned
        return x

    seen = []
    options = {"minimize": "loss", "study": "s", "retries": 1, "callbacks": [seen.append]}
    tr.tune(train, {"x": [1, 2, 3]}, workers=workers, **options)
    tr.tune(train, {"x": [1, 2, 3, 4]}, **options)
    assert sorted((each.flags["x"], each.status, each.attempt, each.score) for each in seen) == [
        (1, "completed", 2, 1),
        (2, "failed", 2, None),
        (3, "pruned", 1, None),
        (4, "completed", 1, 4),
    ]


def test_a_callback_can_end_the_search():
    def stop_at_five(trial):
        if trial.score == 5:
            tr.stop(study=trial.study)

    study = tr.tune(returns_x, {"x": [4, 5, 6]}, minimize="loss", callbacks=stop_at_five)
    assert [trial.score for trial in study.trials] == [4, 5]


def test_an_error_in_a_callback_ends_the_search_and_loses_no_trial():
    with pytest.raises(ZeroDivisionError):
        tr.tune(returns_x, {"x": [4, 5]}, minimize="loss", callbacks=[lambda trial: 1 / 0])
    assert [(run.status, run.score) for run in tr.runs()] == [("completed", 4)]


def test_a_study_that_is_asked_calls_back():
    seen = []
    study = tr.Study(minimize="loss", callbacks=[seen.append])
    with study.ask() as run:
        run.log({"loss": 0.5})
        assert not seen
    assert [(trial.id, trial.score) for trial in seen] == [(run.id, 0.5)]


@pytest.mark.parametrize("callbacks", ["print", [3], [lambda study, trial: None]])
def test_a_bad_callback_is_refused_before_any_trial(callbacks):
    with pytest.raises(tr.UsageError, match="a callback is a function of one argument"):
        tr.tune(returns_x, {"x": [4]}, minimize="loss", callbacks=callbacks)
    assert not tr.runs()
