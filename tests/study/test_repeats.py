"""A point's repeats: their seeds, their means, and the requirement on those means."""

import pytest

import trialrun as tr


def tune(function, **options):
    return tr.tune(function, **{"seed": 0, "verbose": False, "repeats": 3} | options)


def uneven(run):
    """x = 1 has the better loss, and results that vary with the seed."""
    x, seed = run.hp.Choice("x", [1, 2]), tr.flags(seed=0).seed
    varying = {"crashes": [0, 0, 50], "delay": [8, 9, 10], "a": [0, 10, 5], "b": [10, 0, 1]}
    run.log({name: values[seed] if x == 1 else 0 for name, values in varying.items()})
    run.set_properties({"device": "cpu" if (x, seed) == (1, 2) else "gpu"})
    (run.run_dir() / "model").write_text("weights")
    run.log({"loss": x})


@pytest.mark.parametrize(
    ("rule", "winner"),
    [
        ("crashes == 0", 2),
        ("a <= 1 or b <= 1", 2),
        ("delay < 9", 2),
        ("delay <= 9", 1),
        ("delay == 9", 1),
        ("a * b < 5", 2),
        ("max(delay) <= 9 and flags.x > 0", 1),
        ('device == "gpu"', 2),
    ],
)
def test_a_rule_applies_to_the_means(rule, winner):
    options = {"require": rule, "keep_files": "best:1", "pruner": "none", "study": "s"}
    study = tune(uneven, minimize="loss", **options)
    assert study.best.flags["x"] == tr.get("best:s").flags["x"] == winner
    assert [t.flags["x"] for t in study.trials if t.files] == [winner] * 3


def test_one_seed_that_breaks_the_rule_does_not_prune_its_point():
    def train(run):
        x, seed = run.hp.Choice("x", [1, 2], default=2), tr.flags(seed=0).seed
        run.log({"delay": 10 if (x, seed) == (1, 0) else 5})
        for epoch in range(1, 4):
            run.log({"loss": x + 1 / epoch}, epoch)

    assert tune(train, minimize="loss", require="delay <= 9", trials=2).best.flags["x"] == 1


def test_the_nearest_miss_shows_the_values_that_were_judged():
    def train(run):
        x, seed = run.hp.Choice("x", [1, 2]), tr.flags(seed=0).seed
        for fold in range(3):
            for loss in (0, 5):
                run.log({"loss": x + loss + fold, "memory": 9 - 4 * fold + x + seed}, fold=fold)

    summary = tune(train, minimize="loss", score="best", require="memory < 5").summary()
    assert ": loss=2 memory=7\n" in summary


def test_the_mean_of_equal_values_is_that_value():
    def flat(run):
        for _ in range(run.hp.Int("epochs", 3, 14)):
            run.log({"accuracy": 0.9, "size": 7})

    options = {"score": "mean:20", "sampler": "grid", "require": "accuracy >= 0.9"}
    assert len(tune(flat, maximize="accuracy", minimize="size", **options).front) == 12
    reached = tune(lambda run: run.hp.Int("x", 1, 9) ** 0, maximize="gain", target=1, repeats=6)
    assert len(reached.trials) == 6


@pytest.mark.parametrize(
    ("given", "seeds"),
    [
        (["x=1..9", "--first", "x=3 seed=4", "--trials", "1"], [4, 5, 6]),
        (["--candidates", "points.csv"], [4, 5, 6]),
        (["seed=10,20"], [10, 11, 12, 20, 21, 22]),
    ],
)
def test_seeds_count_up_from_a_points_own(project, given, seeds):
    project.write("train.py", 'x, seed = 1, 0\nprint("loss:", x + seed)\n')
    project.write("points.csv", "x,seed\n3,4\n")
    done = project.cli("tune", "train.py", *given, "--minimize", "loss", "--repeats", "3")
    assert "declares none" not in done.stderr
    trials = tr.runs(sort="trial")
    assert [trial.flags["seed"] for trial in trials] == seeds
    assert [trial.score - trial.flags["x"] for trial in trials] == seeds


def test_a_retried_repeat_keeps_its_seed():
    def train(run):
        seed = run.hp.Choice("seed", [10, 20])
        assert run.attempt > 1
        return seed

    study = tune(train, minimize="loss", retries=1)
    assert sorted(trial.score for trial in study.trials) == [10, 11, 12, 20, 21, 22]


def test_a_restored_repeat_does_not_count_twice():
    def train(run):
        return run.hp.Choice("x", [1]) + tr.flags(seed=0).seed

    last = max(tune(train, minimize="loss", study="s").trials, key=lambda trial: trial.score)
    tr.archive(last)
    tune(train, minimize="loss", study="s")
    tr.restore(last)
    assert sorted(trial.score for trial in tr.Study("s").trials) == [1, 2, 3, 3]
    assert "loss 2 (the mean of 3 runs)" in tr.Study("s").summary()


def test_a_nested_seed_counts_up(project):
    code = 'config = {"x": 1, "seed": 5}\nprint("loss:", config["seed"] * 2 + config["x"] * 0)'
    project.write("train.py", code)
    project.cli("tune", "config.x=1,2", "--minimize", "loss", "--repeats", "2")
    assert [trial.score for trial in tr.runs(sort="trial")] == [10, 12, 10, 12]


def test_a_seed_that_is_computed_from_another_follows_it(project):
    code = """
        from omegaconf import OmegaConf
        config = OmegaConf.create({"x": 1, "seed": 3, "data": {"seed": "${seed}"}})
        print("loss:", config.data.seed)
    """
    project.write("train.py", code)
    project.cli("tune", "x=1,2", "seed=100", "--minimize", "loss", "--repeats", "2")
    assert [trial.score for trial in tr.runs(sort="trial")] == [100, 101, 100, 101]


def test_a_repeat_does_not_convert_a_default_again(project):
    code = """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--x")
        parser.add_argument("--drop", type=lambda text: float(text) / 100, default="20")
        args = parser.parse_args()
        print("loss:", args.x and args.drop)
    """
    project.write("train.py", code)
    project.write("points.csv", "x,drop\n1,\n2,50\n")
    project.cli("tune", "--candidates", "points.csv", "--minimize", "loss", "--repeats", "2")
    assert [trial.score for trial in tr.runs(sort="trial")] == [0.2, 0.2, 0.5, 0.5]
