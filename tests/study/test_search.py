"""Searches over functions, in this process."""

import itertools
import math

import pytest

import trialrun as tr


def bowl(run):
    x = run.hp.Float("x", -1, 1, default=0.75)
    kind = run.hp.Choice("kind", ["a", "b"])
    y = run.hp.Int("y", 1, 50, sampling="log") if kind == "a" else 3
    for epoch in range(1, 9):
        run.log({"loss": x * x + y / 50 + 1 / epoch}, step=epoch)


def points(study, *names):
    return [tuple(trial.flags.get(name) for name in names) for trial in study.trials]


def test_a_search_starts_at_the_defaults_prunes_and_improves(capsys):
    study = tr.tune(bowl, minimize="loss", trials=25, seed=0)
    trials = study.trials
    assert [trial.trial for trial in trials] == list(range(1, 26))
    assert trials[0].flags["x"] == 0.75
    assert study.best.score == min(t.score for t in trials if t.status == "completed") < 0.25
    pruned = next(trial for trial in trials if trial.status == "pruned")
    assert pruned.score is None and str(len(pruned.history("loss"))) in pruned.reason
    assert tr.get(f"best:{study.name}") == study.best
    printed = capsys.readouterr()
    assert printed.out == "" and "Pruning saved" in printed.err and study.name in printed.err
    assert tr.Study(study.name).summary() == study.summary()


@pytest.mark.parametrize("sampler", ["bayesian", "random"])
def test_ten_and_ten_resumed_equal_twenty(sampler):
    options = {"minimize": "loss", "seed": 3, "sampler": sampler}
    whole = tr.tune(bowl, trials=20, **options)
    tr.tune(bowl, trials=10, study="halves", **options)
    halves = tr.tune(bowl, trials=20, study="halves", **options)
    assert [(t.flags, t.status, t.metrics) for t in halves.trials] == [
        (t.flags, t.status, t.metrics) for t in whole.trials
    ]
    assert len(tr.tune(bowl, trials=20, study="halves", **options).trials) == 20


def test_only_the_flags_that_were_used_are_reported():
    def layers(run):
        widths = [run.hp.Int(f"width_{n}", 1, 64) for n in range(run.hp.Int("depth", 1, 5))]
        return abs(len(widths) - 2) + sum(widths) / 1000

    best = tr.tune(layers, minimize="loss", trials=25, seed=0).best
    assert list(best.flags) == ["depth", "width_0", "width_1"]


@pytest.mark.parametrize("sampler", ["bayesian", "random", "grid"])
def test_a_small_space_is_used_up(sampler):
    def train(run):
        if run.hp.Boolean("deep"):
            return run.hp.Int("a", 1, 3) * run.hp.Float("b", 0.1, 0.3, step=0.1)
        return run.hp.Choice("c", [1, 2, 3])

    for _ in range(2):
        study = tr.tune(train, minimize="loss", trials=50, sampler=sampler, study="s", seed=1)
        assert len(study.trials) == len(set(points(study, "a", "b", "c"))) == 12
        assert "used up" in study.summary()


def test_a_used_up_space_goes_on_once_the_code_widens_it():
    def train(choices):
        return lambda run: len(run.hp.Choice("opt", choices)) + run.hp.Int("n", 1, 2)

    tr.tune(train(["a", "bb"]), minimize="loss", trials=10, study="s")
    study = tr.tune(train(["a", "bb", "ccc"]), minimize="loss", trials=10, study="s")
    assert sorted(points(study, "opt", "n")) == list(itertools.product(["a", "bb", "ccc"], [1, 2]))
    assert [trial.trial for trial in study.trials] == [1, 2, 3, 4, 5, 6]


def test_a_grid_needs_no_objective_and_leaves_other_ranges_alone():
    study = tr.tune(bowl, space={"kind": "a,b", "y": [2, 4]})
    assert points(study, "x", "kind", "y") == [(0.75, "a", 2), (0.75, "a", 4), (0.75, "b", None)]
    assert study.best is None


def test_a_sampled_grid():
    space = {"a": "1..10", "b": "0..0.5:0.1"}
    study = tr.tune(lambda run: run.flags.a, space=space, sample=0.25, minimize="loss", seed=0)
    assert len(set(points(study, "a", "b"))) == len(study.trials) == 15
    assert len({a for a, _ in points(study, "a", "b")}) > 4


def test_the_declared_type_decides_what_a_given_range_means():
    def train(run):
        return run.hp.Float("dropout", 0, 0.1) + len(run.hp.Fixed("version", "1"))

    space = {"dropout": "0..1", "version": "1.10,007"}
    study = tr.tune(train, space=space, minimize="loss", trials=8, sampler="random", seed=0)
    assert {version for (version,) in points(study, "version")} == {"1.10", "007"}
    assert len(set(points(study, "dropout"))) == 8


@pytest.mark.parametrize("rule", ["width % heads == 0", lambda f: f.width % f["heads"] == 0])
def test_a_constraint_costs_no_trials(rule):
    def train(run):
        return run.hp.Int("width", 8, 256, default=13) / run.hp.Int("heads", 3, 12, default=4)

    study = tr.tune(train, minimize="loss", trials=30, constraint=rule, seed=0)
    assert [trial.trial for trial in study.trials if trial.status == "completed"] == [*range(1, 31)]
    assert all(width % heads == 0 for width, heads in points(study, "width", "heads"))


@pytest.mark.parametrize("method", ["Int", "Float"])
def test_an_impossible_constraint_is_an_error(method):
    with pytest.raises(tr.UsageError, match="satisfies the constraint"):
        train = lambda run: getattr(run.hp, method)("n", 1, 9)  # noqa: E731
        tr.tune(train, minimize="loss", trials=5, constraint="n > 10")
    assert not tr.runs() and not tr.studies()


def test_the_middle_of_a_range_does_not_repeat_the_default():
    train = lambda run: run.hp.Float("lr", 1e-4, 1, sampling="log", default=0.01)  # noqa: E731
    study = tr.tune(train, minimize="loss", trials=4, seed=0)
    assert len({round(lr, 9) for (lr,) in points(study, "lr")}) == 4


def test_a_pair_of_numbers_is_ambiguous():
    with pytest.raises(tr.UsageError, match=r"write '0\.1\.\.1' or \[0\.1, 1\]"):
        tr.tune(bowl, {"x": (0.1, 1)}, minimize="loss", trials=2)


def test_given_points_come_first_and_only_once():
    first = [{"x": 0.1, "kind": "b"}, {"kind": "a", "y": 99}]
    for trials in (3, 4):
        study = tr.tune(bowl, minimize="loss", trials=trials, first=first, study="s")
    assert points(study, "x", "kind", "y")[:2] == [(0.1, "b", None), (0.75, "a", 99)]
    assert len(set(points(study, "x", "kind", "y"))) == 4


def test_repeats_are_ranked_by_their_mean():
    def noisy(run):
        seed = run.hp.Fixed("seed", 10)
        return {"lucky": [0, 5, 5], "steady": [2, 2, 2]}[run.hp.Choice("m", ["lucky", "steady"])][
            seed - 10
        ]

    study = tr.tune(noisy, minimize="loss", trials=2, repeats=3)
    assert sorted(points(study, "m", "seed")) == list(
        itertools.product(["lucky", "steady"], [10, 11, 12])
    )
    assert study.best.flags["m"] == "steady" and "mean of 3 runs" in study.summary()


def test_a_warm_start_informs_and_never_wins():
    def shifted(offset):
        return lambda run: sum((run.hp.Float(n, 0, 1) - 0.8) ** 2 for n in "abc") + offset

    old = tr.tune(shifted(-100), minimize="loss", trials=25, seed=0, study="old")
    cold = tr.tune(shifted(0), minimize="loss", trials=4, seed=1)
    for source in ("old", "study == 'old'", old, old.trials):
        warm = tr.tune(shifted(0), minimize="loss", trials=4, seed=1, warm_start=source)
        assert len(warm.trials) == 4 and 0 <= warm.best.score < cold.best.score
    with pytest.raises(tr.UsageError, match="Did you mean 'old'"):
        tr.tune(shifted(0), minimize="loss", trials=1, warm_start="olde")


@pytest.mark.parametrize("space", [None, {"b": "0.0..1.0"}])
@pytest.mark.parametrize("default", [None, 0.1])
def test_a_warm_starts_best_is_trained_whole_as_soon_as_the_defaults_allow(default, space):
    def train(run):
        a, b = run.hp.Float("a", 0, 1, default=default), run.hp.Float("b", 0, 1)
        c = run.hp.Float("c", 0, 1) if a > 0.5 else 0
        for epoch in range(1, 17):
            run.log({"loss": abs(a - 0.8) + b + c + 1 / epoch})

    points = [{"a": 0.75, "b": 0.125, "c": 0.0625}, {"a": 0.25, "b": 0.5}]
    tr.tune(train, minimize="loss", candidates=points, study="old")
    study = tr.Study(minimize="loss", space=space, trials=500, seed=0, warm_start="old")
    for _ in range(3):
        with study.ask() as trial:
            train(trial)
    baseline = [] if default is None else [{"a": 0.1, "b": 0.125}]
    whole = [trial.flags for trial in study.trials if trial.status == "completed"]
    assert whole == [*baseline, points[0]]


def test_a_warm_starts_best_follows_the_points_that_were_listed():
    def train(run):
        return run.hp.Float("x", 0, 1)

    tr.tune(train, minimize="loss", candidates=[{"x": 0.125}, {"x": 0.75}], study="old")
    first = [{"x": 0.5}, {"x": 0.25}]
    study = tr.tune(train, minimize="loss", trials=3, first=first, warm_start="old")
    assert [trial.flags for trial in study.trials] == [*first, {"x": 0.125}]


def test_ways_to_end():
    scores = iter([5, 4, 6, 3, 7, 8, 9, 1, 0])

    def train(run):
        run.hp.Float("x", 0, 1)
        return next(scores)

    options = {"minimize": "loss", "sampler": "random", "study": "s"}
    assert len(tr.tune(train, patience=3, **options).trials) == 7
    study = tr.tune(train, target=1, **options)
    assert len(study.trials) == 8 and "target" in study.stop_reason
    assert "time limit" in tr.tune(bowl, minimize="loss", timeout=0.2).stop_reason


def test_scores():
    def train(run):
        for value in run.flags.curve:
            run.log({"val_accuracy": value})

    space = {"curve": [[0.1, 0.9, 0.2], [0.5, 0.5], [0.6, math.nan], [math.inf]]}
    assert tr.tune(train, space, objective="val_accuracy").best.score == 0.5
    assert tr.tune(train, space, objective="val_accuracy", score="best").best.score == 0.9

    def folds(run):
        for fold, step in itertools.product(range(2), range(3)):
            run.log({"loss": fold * 10 + step}, step=step, fold=fold)

    assert tr.tune(folds, minimize="loss", trials=1).best.score == 7


def test_no_score_lists_what_was_logged():
    study = tr.tune(lambda run: run.log({"val_los": 1, "acc": 2}), minimize="val_loss", trials=1)
    assert study.best is None and study.trials[0].status == "failed"
    assert "It logged: acc, val_los" in study.trials[0].error


def test_a_search_of_failures_stops_and_shows_the_error():
    def broken(run):
        raise OSError(f"no data for {run.hp.Float('x', 0, 1)}")

    with pytest.raises(tr.TrialrunError, match=r"(?s)5 trials failed in a row.*OSError: no data"):
        tr.tune(broken, minimize="loss", trials=100)
    assert [run.status for run in tr.runs()] == ["failed"] * 5


def test_retries_are_attempts_at_one_run():
    def flaky(run):
        x = run.hp.Float("x", 0, 1)
        (run.run_dir() / f"{run.attempt}").write_text(str(x))
        return x / (run.attempt - 1)

    for trial in tr.tune(flaky, minimize="loss", trials=3, retries=1).trials:
        assert (trial.status, trial.attempt, trial.error) == ("completed", 2, None)
        assert [file.read_text() for file in trial.files.values()] == [str(trial.score)] * 2


def test_ctrl_c_is_recorded_and_the_trial_is_tried_again():
    calls = []

    def train(run):
        calls.append(run.flags.n)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return run.flags.n

    with pytest.raises(KeyboardInterrupt):
        tr.tune(train, {"n": "1..4"}, minimize="loss", study="s")
    assert [t.status for t in tr.Study("s").trials] == ["completed", "completed", "interrupted"]
    study = tr.tune(train, {"n": "1..4"}, minimize="loss", study="s")
    assert calls == [1, 2, 3, 3, 4] and [t.score for t in study.trials] == [1, 2, 3, 4]


def test_pruning_cannot_be_swallowed():
    class Harsh:
        def judge(self, search, trial):
            return "too slow" if trial.steps[-1] == 2 else None

    def train(run):
        for step in range(1, 9):
            try:
                run.log({"loss": 1}, step=step)
            except Exception:
                continue

    [trial] = tr.tune(train, minimize="loss", trials=1, pruner=Harsh()).trials
    assert (trial.status, trial.reason) == ("pruned", "too slow (at step 2)")
    assert len(trial.history("loss")) == 2


def test_scores_stay_comparable():
    tr.tune(bowl, minimize="loss", trials=1, study="s", flags={"kind": "a"})
    for change, words in [
        ({"maximize": "loss", "flags": {"kind": "a"}}, "direction was minimize"),
        ({"minimize": "loss", "flags": {"kind": "b"}}, "kind was a, and is now b"),
    ]:
        with pytest.raises(tr.UsageError, match=f"{words}.*--warm-start s"):
            tr.tune(bowl, trials=2, study="s", **change)
    study = tr.tune(bowl, {"x": "5..6"}, minimize="loss", trials=2, study="s", flags={"kind": "a"})
    assert study.trials[1].flags["x"] >= 5


def test_an_archived_trial_leaves_the_results():
    study = tr.tune(lambda run: run.flags.n, {"n": [1, 2, 3]}, minimize="loss")
    tr.archive(study.best)
    assert (study.best.score, len(study.trials)) == (2, 2)


def test_a_study_survives_the_loss_of_its_own_folder(project):
    tr.tune(bowl, minimize="loss", trials=4, study="s")
    for path in project.runs.glob("_studies/s.*/*"):
        path.write_text("") if path.name == "trial-2.json" else path.unlink()
    study = tr.tune(bowl, minimize="loss", trials=6, study="s")
    assert [trial.trial for trial in study.trials] == [1, 2, 3, 4, 5, 6]


def test_asking():
    study = tr.Study("manual", minimize="loss", pruner="threshold:upper=5")
    for value in (3, 9, 1):
        with study.ask() as run:
            run.hp.Float("x", 0, 1)
            run.log({"loss": value})
            run.log({"loss": value})
    run = tr.Study("manual").ask()
    run.finish(0.5)
    assert [(t.status, t.score) for t in study.trials] == [
        ("completed", 3), ("pruned", None), ("completed", 1), ("completed", 0.5),
    ]  # fmt: skip
    with pytest.raises(tr.Exhausted):
        tr.Study("manual", trials=4).ask()


@pytest.mark.parametrize(
    ("train", "options", "warning"),
    [
        (lambda r: r.hp.Float("x", 0, 1), {"pruner": "median"}, "pruner can never act"),
        (lambda r: r.hp.Float("rate", 0, 1), {"space": {"rat": [1, 2]}}, "Did you mean 'rate'"),
        (lambda r: 1, {}, "no flag is being searched"),
    ],
)
def test_warnings(train, options, warning, capsys):
    assert len(tr.tune(train, maximize="acc", trials=5, **options).trials) == 5
    assert capsys.readouterr().err.count(warning) == 1


def test_returned_values_that_run_against_the_curve_stop_the_search_before_it_prunes():
    def train(run):
        x = run.hp.Float("x", 0, 1)
        for epoch in range(1, 11):
            run.log({"acc": x * epoch / 10}, epoch)
        return 1 - x

    with pytest.raises(tr.TrialrunError, match="run against the logged 'acc'"):
        tr.tune(train, maximize="acc", trials=20, seed=0, pruner="median")
    assert "pruned" not in [trial.status for trial in tr.runs()]


def test_the_summary_warns_of_an_edge():
    study = tr.tune(lambda run: run.flags.n, {"n": "1..9"}, maximize="acc")
    assert "the best n is at the upper edge of 1..9" in study.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 3}, "needs a metric"),
        ({"objective": "thing", "trials": 3}, "lower or higher"),
        ({"minimize": list("abcdefghi"), "trials": 3}, "at most 8"),
        ({"minimize": "loss", "trials": 0}, "from 1 up"),
        ({"minimize": "loss"}, "x is the range"),
        ({"minimize": "loss", "trials": 3, "sampler": "randon"}, "Did you mean 'random'"),
        ({"minimize": "loss", "trials": 3, "pruner": "median:warmup=1"}, "warmup_steps"),
        ({"space": {"x": "1..0"}}, "reversed"),
        ({"space": {"x": "1..1"}}, "empty"),
        ({"space": {"x": "0..1:log"}}, "above zero"),
        ({"space": {"x": "low,high"}}, "takes a number"),
        ({"space": dict.fromkeys("abc", "1..100")}, "at most 100,000"),
        ({"minimize": "loss", "timeout": "soon"}, "such as 90, 30m"),
    ],
)
def test_bad_input_leaves_nothing(options, message):
    with pytest.raises(tr.UsageError, match=message):
        tr.tune(bowl, **options)
    assert not tr.runs() and not tr.studies()


def test_a_returned_tuple_is_refused():
    with pytest.raises(tr.UsageError, match="one objective"):
        tr.tune(lambda run: (1, 2), minimize="loss", trials=3)
    assert [run.status for run in tr.runs()] == ["failed"]
