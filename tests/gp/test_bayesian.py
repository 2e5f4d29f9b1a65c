"""The default sampler and pruner together."""

import itertools
import math
from statistics import median

import pytest
from numpy.random import default_rng
from simulation import STEPS, UNIT, add, best, bowl, curve, decisions, follow, run, search_of, start

import trialrun as tr
from trialrun import pruners, samplers
from trialrun._gp import gain
from trialrun._gp.rungs import rungs_of
from trialrun.samplers import Choice, Range

REGIMES = pytest.mark.parametrize("frugal", [False, True])


def training(search):
    return sum(len(trial.steps) for trial in search.trials)


@REGIMES
def test_it_beats_random_search_on_less_training(frugal):
    ours = run(search_of(frugal=frugal), 25)
    blind = run(search_of(), 25, sampler=samplers.Random(), pruner=pruners.Never())
    assert bowl(best(ours).flags) < bowl(best(blind).flags) / 3
    assert training(ours) < 0.75 * training(blind)


@REGIMES
@pytest.mark.parametrize(
    ("sign", "change"),
    [
        (1, lambda v: v + 1000),
        (1, lambda v: v * 1e290),
        (1, lambda v: v * 1e-290),
        (-1, lambda v: -v),
    ],
    ids=["shifted", "huge", "tiny", "negated"],
)
def test_units_change_no_decision(frugal, sign, change):
    plain = run(search_of(frugal=frugal), 14)
    changed = run(search_of(frugal=frugal, sign=sign), 14, lambda f: [*map(change, curve(f))])
    assert decisions(changed) == decisions(plain)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[0.0], [7.0], [1e308, -1e308], [5e-324, 0.0], [1.0, 1e308]])
def test_constant_and_extreme_scores(values):
    scores = itertools.cycle(values)
    search = run(search_of(), 12, lambda flags: [next(scores)] * 6)
    assert len({tuple(trial.flags.values()) for trial in search.trials}) == 12
    assert len(values) > 1 or all(trial.status == "completed" for trial in search.trials)


def test_a_frugal_search_repeats_without_its_cache():
    def train(flags):
        if flags["x"] < 0.2:
            raise MemoryError
        if flags["kind"] == "a":
            del flags["extra"]
        return curve(flags)

    space = {"x": UNIT, "y": UNIT, "kind": Choice(("a", "b")), "extra": UNIT}
    kept, lost = (run(search_of(space, frugal=True), 22, train, forget=f) for f in (False, True))
    assert decisions(kept) == decisions(lost)


def test_mixed_and_conditional_flags_are_modelled():
    def train(flags):
        if flags["kind"] != "deep":
            del flags["depth"]
            return [2 + flags["drop"]]
        return [
            abs(flags["depth"] - 6) / 5 + abs(flags["drop"] - 0.3) + abs(flags["size"] - 64) / 99
        ]

    space = {
        "kind": Choice(("flat", "deep", "wide")),
        "depth": Range(1, 16, integer=True),
        "drop": Range(0.0, 0.9, 0.1),
        "size": Choice((256, 16, 64, 32, 128)),
    }
    found = best(run(search_of(space), 35, train))
    assert found.flags == {"kind": "deep", "depth": 6, "drop": 0.3, "size": 64}


def test_slow_starters_can_win():
    def train(flags):  # the highest rates lead for the first third of the training
        rate = flags["rate"]
        return [math.exp(-rate * step) + 0.3 * rate + bowl(flags) / 5 for step in range(1, 31)]

    space = {"rate": Range(1e-3, 2.0, sampling="log"), "x": UNIT, "y": UNIT}
    assert 0.1 < best(run(search_of(space, frugal=True), 25, train)).flags["rate"] < 0.25


@pytest.mark.parametrize(
    ("how", "ideal", "most"), [("nan", 0.02, 0.1), ("raise", 0.02, 0.1), ("nan", 0.1, 0.35)]
)
def test_the_search_keeps_away_from_where_trials_break(how, ideal, most):
    def train(flags):
        if flags["rate"] > 0.1 and how == "raise":
            raise MemoryError
        off = abs(math.log10(flags["rate"] / ideal))
        loss = math.nan if flags["rate"] > 0.1 else bowl(flags) + off
        return [loss + 1 / step for step in range(1, 7)]

    space = {"rate": Range(1e-4, 10.0, sampling="log"), "x": UNIT, "y": UNIT}
    searches = [run(search_of(space, seed=seed), 26, train) for seed in range(2)]
    later = [trial.flags["rate"] > 0.1 for search in searches for trial in search.trials[10:]]
    assert sum(later) / len(later) < most  # random search: 0.4
    assert all(ideal / 3 < best(search).flags["rate"] <= 0.1 for search in searches)


def test_failures_at_random_do_not_derail_it():
    luck = itertools.cycle([False, False, True, False])

    def train(flags):
        if next(luck):
            raise MemoryError
        return [bowl(flags)]

    assert best(run(search_of(), 28, train)).score < 0.001


def test_a_new_choice_is_tried_and_old_results_still_count():
    def train(choices):
        def objective(run):
            kind = run.hp.Choice("kind", choices)
            return (run.hp.Float("x", 0, 1) - 0.3) ** 2 + {"a": 0.2, "b": 0.1, "c": 0}[kind]

        return objective

    tr.tune(train(["a", "b"]), minimize="loss", trials=20, study="s", seed=0)
    study = tr.tune(train(["a", "b", "c"]), minimize="loss", trials=26, study="s", seed=0)
    assert study.best.flags["kind"] == "c" and study.best.score < 0.002


def test_running_trials_are_not_followed():
    distances = []
    for seed in range(6):
        search = run(search_of(seed=seed), 7)
        points = [
            start(search, samplers.Bayesian().propose(search, default_rng(0))).flags.values()
            for _ in range(4)
        ]
        distances += itertools.starmap(math.dist, itertools.combinations(points, 2))
    assert min(distances) >= 0.03 and median(distances) > 0.1


@pytest.mark.parametrize("objectives", [["loss"], ["loss", "size"]])
def test_the_second_of_two_workers_tries_another_point(objectives):
    study = tr.Study(minimize=objectives, trials=20, seed=0)

    def ask():
        trial = study.ask()
        return trial, {name: trial.hp.Float(name, 0, 1) for name in "xy"}

    for _ in range(8):
        trial, flags = ask()
        with trial:
            trial.log({"loss": bowl(flags), "size": flags["x"]})
    (first, one), (second, other) = ask(), ask()
    with first, second:
        assert math.dist(one.values(), other.values()) >= 0.01
        for trial in (first, second):
            trial.log({"loss": 1, "size": 1})


def test_a_warm_start_helps_if_related_and_is_outvoted_if_not():
    def mirrored(flags):
        return curve({name: 1 - value for name, value in flags.items()})

    related = run(search_of(seed=9), 18, lambda flags: [5 * v - 40 for v in curve(flags)]).trials
    unrelated = run(search_of(seed=9), 18, mirrored).trials
    warm, cold = (run(search_of(prior=prior), 5) for prior in (related, []))
    assert bowl(best(warm).flags) < bowl(best(cold).flags) / 5
    assert bowl(best(run(search_of(prior=unrelated), 18)).flags) < 0.005


def test_a_search_opens_with_probes_but_given_points_are_trained():
    first = [{"x": 0.7, "y": 0.2}, {"x": 0.1, "y": 0.9}]
    study = tr.Study(minimize="loss", trials=10, first=first, seed=0)
    for _ in range(4):
        with study.ask() as trial:
            for loss in curve({name: trial.hp.Float(name, 0, 1) for name in "xy"}):
                trial.log({"loss": loss})
    assert [trial.status for trial in study.trials] == ["completed"] * 2 + ["pruned"] * 2
    assert "opening probe" in study.trials[2].reason


def test_settings_make_it_gentler():
    def stops(**params):
        search = run(search_of(frugal=True), 14, pruner=pruners.Bayesian(**params))
        return [len(trial.steps) for trial in search.trials]

    assert min(stops()) < 4 <= min(stops(warmup_steps=4)) < STEPS
    assert training(run(search_of(), 12, pruner=pruners.Bayesian(chance=0))) == 12 * STEPS


def test_most_reports_never_reach_the_model(monkeypatch):
    search, built = search_of(), []
    for level in (3, 4, 5):
        add(search, [level] * 5000)
    real = gain.Surrogate
    monkeypatch.setattr(gain, "Surrogate", lambda *given: built.append(1) or real(*given))
    run(search, 1, lambda flags: [1.0] * 5000, samplers.Random())
    assert search.trials[-1].status == "completed" and 0 < len(built) < 10


def test_a_diverged_trial_is_recorded_with_its_step_and_never_wins():
    def train(run):
        rate = run.hp.Float("rate", 1e-3, 10, sampling="log", default=0.01)
        for epoch in range(1, 13):
            run.log({"loss": math.nan if rate > 0.1 else 1 / epoch - rate}, step=epoch)

    study = tr.tune(train, minimize="loss", trials=8, seed=0)
    diverged = [trial for trial in study.trials if trial.flags["rate"] > 0.1]
    assert diverged and {trial.reason for trial in diverged} == {"it had diverged by step 2"}
    assert study.best.flags["rate"] <= 0.1


def test_trials_given_up_before_the_first_rung_are_not_proposed_again():
    class Abrupt:
        def judge(self, search, trial):
            return "no" if trial.flags["x"] > 0.5 else None

    search = run(search_of(), 24, lambda flags: [bowl(flags)] * 100, pruner=Abrupt())
    assert sum(trial.status == "pruned" for trial in search.trials[8:]) < 8
    assert best(search).flags["x"] > 0.4


def test_a_studys_total_changes_no_decision():
    def opening(trials):
        study = tr.Study(minimize="loss", trials=trials, seed=0)
        for _ in range(12):
            with study.ask() as trial:
                for loss in curve({name: trial.hp.Float(name, 0, 1) for name in "xy"}):
                    trial.log({"loss": loss})
        return [(trial.flags, trial.reason) for trial in study.trials]

    assert opening(12) == opening(100) == opening(None)


def test_a_small_space_has_no_probes_as_its_points_cannot_be_tried_again():
    space = {"x": Range(0.0, 1.0, 0.1), "y": Range(0.0, 1.0, 0.1)}
    search = run(search_of(space, frugal=True), 6, pruner=pruners.Bayesian(chance=0))
    assert training(search) == 6 * STEPS


@pytest.mark.parametrize("step", range(4))
def test_one_spike_does_not_prune_the_best_trial(step):
    search, flags = run(search_of(frugal=True), 8), {"x": 0.7, "y": 0.2}
    values = curve(flags)
    values[step] += 5
    assert follow(pruners.Bayesian(), search, values, flags=flags) is None


def test_a_trial_that_can_only_tie_is_stopped_unless_a_flag_has_acted_late():
    values = curve({"x": 0.7, "y": 0.2})

    def third(second):
        search = search_of()
        add(search, values), add(search, second)
        return follow(pruners.Bayesian(chance=0), search, values)

    assert third(values) == (2, "up to step 2 it repeated the curve of trial 1")
    assert third([*values[:-1], 0.0]) is None
    assert third([value + 1 for value in values]) is None


def test_parallel_trials_are_compared_before_any_has_completed():
    search, stopped = search_of(frugal=True), {}
    running = [start(search, {"x": x, "y": 0.2}) for x in (0.1, 0.7, 0.3, 0.0)]
    for step in range(1, 9):
        for trial in (each for each in running if each.status == "running"):
            trial.steps.append(step)
            trial.values.append(bowl(trial.flags) + 0.3 / step)
            trial.folds.append(None)
            if pruners.Bayesian().judge(search, trial):
                trial.status, stopped[trial.flags["x"]] = "pruned", step
    assert set(stopped) == {0.3, 0.0}


def test_each_choice_finds_its_own_best_rate():
    def train(flags):
        ideal, floor = {"a": (-1.5, 0.1), "b": (-4.2, 0.0), "c": (-2.5, 0.15)}[flags["kind"]]
        loss = floor + 1 - math.exp(-(((math.log10(flags["rate"]) - ideal) / 1.5) ** 2))
        return [loss + 1 / step for step in range(1, STEPS + 1)]

    space = {"kind": Choice(("a", "b", "c")), "rate": Range(1e-5, 1.0, sampling="log")}
    searches = [run(search_of(space, frugal=True, seed=seed), 35, train) for seed in range(4)]
    assert [best(search).flags["kind"] for search in searches] == ["b"] * 4


def test_a_trial_pruned_at_its_first_report_is_no_failure():
    search = run(search_of(), 16, pruner=pruners.Median())
    model = gain.Surrogate(search, search.trials, rungs_of(search))
    assert model.observations.cut.any() and not model.observations.broken.any()
