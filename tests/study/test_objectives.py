"""Several objectives, and requirements on results."""

import pytest

import trialrun as tr

SCRIPT = """
    x, y = 0.5, 0.5
    print("Size:", x)
    for epoch in range(1, 9):
        print(f"epoch {epoch} accuracy: {x**0.5 - y - 1 / epoch}", flush=True)
"""


def train(run):
    """The front is at y = 0. The size is known at once, and the error has a curve."""
    x, y = run.hp.Float("x", 0, 1), run.hp.Float("y", 0, 1)
    run.log({"size": x})
    for epoch in range(1, 11):
        run.log({"error": 1 - x**0.5 + 2 * y + 1 / epoch}, epoch)
    (run.run_dir() / "model").write_text("weights")


def tune(function=train, **options):
    return tr.tune(function, **{"seed": 0, "verbose": False} | options)


def unbeaten(trials, *signs):
    rows = {
        t: [s * x for s, x in zip(signs, t.scores.values(), strict=True)]
        for t in trials
        if t.scores
    }
    beaten = {
        t for t, a in rows.items() for b in rows.values() if a != b and all(map(float.__le__, b, a))
    }
    return set(rows) - beaten


def test_the_front_is_found_with_pruning_and_keeps_its_files():
    study = tune(minimize=["size", "error"], trials=30, keep_files="best:2")
    assert set(study.front) == unbeaten(study.trials, 1, 1) and study.best == study.front[0]
    assert sum(trial.flags["y"] < 0.02 for trial in study.front) >= 10
    assert {trial for trial in study.trials if trial.files} == set(study.front)
    pruned = [trial for trial in study.trials if trial.status == "pruned"]
    assert pruned and all("chance of joining the front" in trial.reason for trial in pruned)
    assert study.best.scores == study.best.metrics and study.best.score == study.best.flags["x"]
    assert f"The front has {len(study.front)} trials" in study.summary()


def test_a_resumed_search_is_the_same_and_a_warm_start_begins_at_a_known_point():
    goal = {"minimize": "error", "require": "size <= 0.5"}
    whole = tune(**goal, trials=12)
    for trials in (8, 12):
        halves = tune(**goal, trials=trials, study="halves")
    assert [t.flags for t in halves.trials] == [t.flags for t in whole.trials]
    assert tune(**goal, trials=1, warm_start="halves").best.flags == whole.best.flags
    with pytest.raises(tr.UsageError, match="the requirement was"):
        tune(minimize="error", trials=13, study="halves")
    with tr.Study("halves").ask() as run:
        run.log({"size": run.hp.Float("x", 0, 1) + 1, "error": -9})
    assert tr.get(run.id).unmet == ["size <= 0.5"] and halves.best.score > 0


def test_a_script_with_workers_and_the_listing(project):
    project.write("train.py", SCRIPT)
    goal = "--maximize", "accuracy", "--minimize", "Size", "--require", "Size > 0.2"
    words = "tune", "x=0..1", "y=0..1", *goal, "--study", "s", "--workers", "2", "--trials", "10"
    summary = project.cli(*words).stdout
    allowed = [trial for trial in tr.runs() if trial.flags["x"] > 0.2]
    front = {trial.id for trial in unbeaten(allowed, 1, -1)}
    assert {run["id"] for run in project.json("ls", "--front")} == front
    assert all(id in summary for id in front)
    lines = project.cli("ls").stdout.splitlines()
    assert {line.split()[0] for line in lines if " * " in line} == front


def test_a_trial_that_breaks_the_requirement_cannot_win():
    study = tune(minimize="error", require="size < 0.4", trials=16)
    assert 0.37 < study.best.flags["x"] < 0.4 and tr.get(f"best:{study.name}") == study.best
    broken = [t for t in study.trials if t.flags["x"] >= 0.4 and t.status == "completed"]
    assert broken and set(broken) <= set(tr.runs(where="unmet"))


def test_a_trial_is_pruned_for_a_requirement_only_once_its_value_is_known_to_be_final():
    def shrinking(run):
        x, how = run.hp.Float("x", 0, 1), run.hp.Choice("how", ["plain", "quantized"])
        run.log({"size": x})
        for epoch in range(1, 11):
            run.log({"error": 1 - x + 1 / epoch}, epoch)
        if how == "quantized":
            run.log({"size": x / 4})

    points = [(0.1, "plain"), (0.8, "plain"), (0.6, "plain"), (0.9, "plain"), (0.7, "quantized")]
    first = [{"x": x, "how": how} for x, how in points]
    study = tune(shrinking, minimize="error", require="size < 0.4", first=first, trials=5)
    between = study.trials[2]
    assert between.status == "pruned" and between.unmet and "error" not in between.metrics
    assert [trial.status for trial in study.trials[3:]] == ["completed", "completed"]
    assert study.best.flags == {"x": 0.7, "how": "quantized"}


def test_if_none_meets_it_the_nearest_is_shown(capsys):
    study = tune(minimize="error", require="size > 2", trials=8)
    nearest = max(study.trials, key=lambda trial: trial.flags["x"])
    assert study.best is None and not study.front
    assert f"No trial meets it. The nearest is trial {nearest.trial}," in study.summary()
    assert "no trial meets the requirement" in capsys.readouterr().err


def test_repeats_are_judged_by_their_means():
    def noisy(run):
        n, seed = run.hp.Choice("n", [1, 2, 3]), tr.flags(seed=0).seed
        run.log({"delay": n + 2 * seed})
        return {"gain": n, "cost": n - seed}

    study = tune(noisy, maximize="gain", minimize="cost", require="delay <= 3", repeats=2)
    assert [trial.flags["n"] for trial in study.front] == [1, 2]
    assert "1.5" in study.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pruner": "median"}, "the pruner Median serves only one"),
        ({"sampler": "cmaes"}, "the sampler CmaEsSampler serves only one"),
        ({"target": 1}, "a target is one score"),
        ({"maximize": "size"}, "'size' is given twice"),
        ({"require": "size"}, "a requirement compares a result"),
        ({"require": "size < 'a'"}, "compares numbers, got the text 'a'"),
        ({"function": lambda run: 1.0}, "a number for each of size, error"),
        ({"function": lambda run: (1, 2, 3), "maximize": "recall"}, "order is unclear"),
    ],
)
def test_what_cannot_serve_is_refused_by_name(options, message):
    with pytest.raises(tr.UsageError, match=message):
        tune(**{"minimize": ["size", "error"], "trials": 3} | options)


def test_a_mistyped_requirement_ends_the_search_with_the_right_name():
    with pytest.raises(tr.TrialrunError, match="Did you mean 'size'"):
        tune(minimize="error", require="sizes < 1", trials=9)
    assert len(tr.runs()) == 3


def test_optunas_sampler_sees_every_objective():
    def pair(run):
        x, y = run.hp.Float("x", 0, 1), run.hp.Float("y", 0, 1)
        return x + y, 1 - x + y

    study = tune(pair, minimize=["a", "b"], require="a > 0.5", sampler="tpe", trials=40)
    late = study.trials[20:]
    assert sum(t.flags["y"] for t in late) < 7 and sum(bool(t.unmet) for t in late) < 8


def test_a_rule_reads_returned_values():
    def returning(run):
        n = run.hp.Choice("n", [0, 1, 2])
        run.log({"delay": 1})
        return {"loss": n, "delay": [100, 5, 5][n], "size": [1, 100, 1][n]}

    study = tune(returning, minimize="loss", require=["delay < 9", "size < 9"])
    assert study.best.flags == {"n": 2} and study.best.metrics["size"] == 1
    assert [trial.unmet for trial in study.trials] == [["delay < 9"], ["size < 9"], []]


def test_a_rule_reads_a_metric_as_a_score_does():
    def folded(run):
        n = run.hp.Choice("n", [0, 1])
        for fold, delay in enumerate([(20, 20, 1), (1, 1, 20)][n]):
            for step, loss in enumerate((n, 5)):
                run.log({"loss": loss, "delay": delay}, step, fold=fold)

    rule = 'delay < 9 and loss < 2 and status == "completed" and duration < 1000'
    assert tune(folded, minimize="loss", score="best", require=rule).best.flags == {"n": 1}


def test_a_trial_is_not_pruned_for_a_rule_that_it_is_only_forecast_to_break():
    def growing(run):
        x = run.hp.Float("x", 0, 1)
        for epoch in range(1, 11):
            run.log({"size": x + 1 / epoch, "accuracy": x * epoch / 10}, epoch)

    study = tune(growing, minimize="size", require="accuracy > 0.5", trials=10, seed=3)
    assert study.best.flags["x"] == min(x for t in study.trials if (x := t.flags["x"]) > 0.5)


def test_breaking_a_rule_is_no_failure():
    def limited(run):
        x, y = run.hp.Float("x", 0, 1), run.hp.Float("y", 0, 1)
        run.log({"size": 100 * x})
        for epoch in range(1, 11):
            run.log({"loss": 8 * max(x - 0.5, 0) + y + 1 / epoch}, epoch)

    first = [{"x": x, "y": y} for x, y in [(0.1, 0.1), (0.9, 0.9), (0.7, 0.5)]]
    study = tune(limited, minimize="loss", require="size < 40", first=first, trials=25)
    assert any(trial.unmet and trial.status == "pruned" for trial in study.trials)
    assert "What mattered where the requirement holds: y" in study.summary()
    assert "failure" not in study.summary()


def test_repeats_count_as_one_setting_when_a_study_is_read_again(project):
    def seeded(run):
        x, _, seed = run.hp.Float("x", 0, 1), run.hp.Float("y", 0, 1), tr.flags(seed=0).seed
        return {"loss": x, "delay": [12, 1, 1][seed]}

    study = tune(seeded, minimize="loss", require="delay < 9", trials=6, repeats=3, study="s")
    assert tr.Study("s").summary() == study.summary() and study.importance() == {}
    assert "That run alone breaks the requirement" in study.summary()
    assert "is of the means of 3 runs" in project.cli("ls", "--front").stderr


def test_a_score_that_is_not_the_last_value_has_its_own_name(project):
    def peaked(run):
        n = run.hp.Choice("n", [1, 2])
        for share in (9, 3):
            run.log({"loss": n, "gain": share * n if n < 2 else float("nan")})

    study = tune(peaked, minimize="loss", maximize="gain", score="best")
    assert "1 of them ended with a score that is not finite" in study.summary()
    assert list(tr.runs(where="scores.gain > 8")) == [study.best] and not tr.runs(where="gain > 8")
    assert study.front.to_pandas()[["gain", "scores.gain"]].values.tolist() == [[3, 9]]
    assert "scores.gain" in project.cli("ls").stdout


def test_one_objectives_score_is_queried_alike_with_a_limit(project):
    tune(lambda run: run.log({"loss": run.hp.Choice("x", [1, 2, 3])}), minimize="loss")
    for limit in (None, 5):
        found = tr.runs(where="scores.loss < 3", sort="scores.loss", limit=limit)
        assert [trial.score for trial in found] == [1, 2]
    assert "limit is a count" in project.cli("ls", "--front", "--limit", "-1", code=2).stderr
