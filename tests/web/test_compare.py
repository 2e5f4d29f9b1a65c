import json
import math
import re

import pytest
from playwright.sync_api import expect
from web_charts import Chart

import trialrun as tr

pytestmark = pytest.mark.full

SCRIPT = """
    import trialrun as tr
    flags = tr.flags(lr=0.5, epochs=2)
    for step in range(1, flags.epochs + 1):
        tr.log({"loss": flags.lr / step, "accuracy": flags.lr})
    print("rate", flags.lr)
"""


def cells(page, table, name):
    row = page.locator(f"#{table} tr").filter(has=page.get_by_role("rowheader", name=name))
    return row.locator("td")


def test_two_runs_show_what_differs_with_the_older_on_the_left(show, project):
    project.write("train.py", SCRIPT)
    project.write("gone.py", "OLD = 1")
    project.cli("run", "train.py", "--name", "old")
    (project.dir / "gone.py").unlink()
    project.write("fresh.py", "NEW = 1")
    project.write("train.py", SCRIPT.replace('"rate"', '"speed"'))
    project.cli("run", "train.py", "lr=0.25", "--name", "new")
    environment = tr.get("new").dir / "environment.json"
    described = json.loads(environment.read_text())
    environment.unlink()
    environment.write_text(json.dumps(described | {"python": "3.99"}))
    page = show("/compare?run=new&run=old", "compare", "new", "old")

    expect(page.get_by_role("heading", level=1)).to_have_text("old and new")
    expect(page.locator('#flags th[scope="row"]')).to_have_text(["lr"])
    expect(cells(page, "flags", "lr")).to_have_text(["0.5", "0.25"])
    expect(cells(page, "metrics", "loss").locator(".better")).to_have_text("-0.125 (-50.0%)")
    expect(cells(page, "metrics", "accuracy").locator(".worse")).to_have_text("-0.25 (-50.0%)")
    drawn = {trace["name"]: trace["y"] for trace in Chart(page, "loss").traces}
    assert drawn == {"old lr=0.5": [0.5, 0.25], "new lr=0.25": [0.25, 0.125]}
    changes = ["train.py changed", "fresh.py added", "gone.py deleted"]
    expect(page.locator("#source summary")).to_have_text(changes)
    expect(page.locator("#source .added").first).to_have_text('print("speed", flags.lr)')
    expect(cells(page, "packages", "python").last).to_have_text("3.99")
    expect(page.locator("#console .diff div")).to_have_text(["rate 0.5", "speed 0.25"])
    expect(page.locator("#plots, [name=band]")).to_have_count(0)


def test_repeats_show_as_a_mean_with_a_band(show):
    ids = []
    for lr, seed, losses in ((1, 0, [4, 2]), (1, 1, [6, 6]), (1, 2, [8]), (2, 0, [1, 1])):
        with tr.start(name=f"lr{lr}", flags={"lr": lr, "seed": seed}) as run:
            ids.append(run.id)
            for loss in losses:
                run.log({"loss": loss})
    page = show("/compare?run=" + "&run=".join(ids), "compare", "--where", "lr > 0")
    chart = Chart(page, "loss")
    assert [trace["y"] for trace in chart.traces] == [[4, 2], [6, 6], [8], [1, 1]]
    page.get_by_label("Mean of repeats").check()
    chart.until("plot.data.some((trace) => trace.fill)")
    assert [trace["y"] for trace in chart.traces] == [[4, 2], [8, 6], [6], [6, 4], [1, 1]]
    assert [trace["name"][-15:] for trace in chart.traces[2:4]] == [
        "lr=1, mean of 3",
        "of fewer than 3",
    ]
    expect(chart.figure).to_contain_text("of 3 runs: 1 ended sooner")


def objective(run):
    x, kind = run.hp.Float("x", 0, 1), run.hp.Choice("kind", ["a", "b"])
    if kind == "b":
        run.hp.Int("depth", 1, 5)
    for step in range(1, 5):
        run.log({"loss": x + 1 / step}, step)


def test_a_study_shows_its_search_and_every_point_and_line_leads_to_its_run(show):
    options = {"sampler": "random", "pruner": "median", "seed": 1}
    study = tr.tune(objective, minimize="loss", trials=16, study="s", **options)
    best, trials = study.best, study.trials
    pruned = [trial for trial in trials if trial.status == "pruned"]
    page = show("/studies/s", "view", "--study", "s")

    expect(page.locator("#best")).to_contain_text(f"trial {best.trial}")
    expect(page.locator("#trials tbody tr").first).to_have_id(f"run-{best.id}")
    expect(page.locator("#trials tbody tr")).to_have_count(16)
    line = Chart(page, "Best loss against the training spent").traces[0]
    assert line["y"] == sorted(line["y"], reverse=True) and line["y"][-1] == best.score
    assert line["x"][-1] == sum(len(trial.history("loss")) for trial in trials)
    curves = Chart(page, "loss of every trial").traces
    faded = [each for each in curves if each["line"]["color"].endswith("0.30)")]
    assert len(curves) == 16 and len(faded) == len(pruned) > 0
    assert Chart(page, "What mattered").traces[0]["y"][-1] == "x"
    assert {y for each in Chart(page, "Workers").traces for y in each["y"]} == {"worker 1"}
    expect(Chart(page, "Flags and score").plot).to_contain_text("unused")

    chart = Chart(page, "loss of every trial")
    page.mouse.move(*chart.pixel(2, best.flags["x"] + 0.5), steps=3)
    expect(chart.plot.locator(".hoverlayer")).to_contain_text(f"Trial {best.trial} completed")
    last = Chart(page, "Flags and score").traces[-1]
    bar = next(each for each in Chart(page, "Workers").traces if each["name"] == "best")
    start = page.url
    for title, x, y in (
        ("loss by x", best.flags["x"], best.score),
        ("loss of every trial", 1.5, best.flags["x"] + 0.75),  # between two of its points
        ("Flags and score", 0.5, sum(last["y"][:2]) / 2),
        ("Workers", bar["base"][0] + bar["x"][0] / 2, "worker 1"),
    ):
        Chart(page, title).click(x, y)
        page.wait_for_url(re.compile(f"#run-{best.id}$" if show.saved else f"/runs/{best.id}$"))
        page.evaluate("history.back()")
        expect(page).to_have_url(start)


def test_each_of_many_parallel_axes_is_named(show):
    space = {f"a_long_flag_name_{number}": "0.0..1.0" for number in range(14)}
    options = {"minimize": "loss", "sampler": "random", "trials": 3, "study": "s"}
    tr.tune(lambda run: sum(run.flags.values()), space, **options)
    page = show("/studies/s", "view", "--study", "s")
    names = Chart(page, "Flags and score").plot.locator(".xtick text")
    expect(names).to_have_text([*space, "loss"])
    for name in names.all():
        expect(name).to_be_visible()
        expect(name).to_have_css("opacity", "1")


@pytest.mark.parametrize("damage", [None, "", "gone"])
def test_a_study_with_no_result_or_no_settings_still_has_a_page(site, project, damage):
    study = tr.Study("s", maximize="acc", space={"x": "1,2,3"})
    with pytest.raises(ZeroDivisionError), study.ask() as run:
        run.log({"acc": float("nan") * run.flags.x})
        raise ZeroDivisionError
    settings = next(project.runs.glob("_studies/s.*/study.json"))
    if damage is not None:
        settings.unlink() if damage else settings.write_text("")
    answer = site.get("/studies/s")
    assert answer.status == 200 and "1 failed" in answer.text
    assert ("cannot read" in answer.text) == (damage == "")
    assert "1 failed" in site.get("/studies").text
    assert "Did you mean" in site.get("/studies/ss").text


ODD_FLAGS = [2**70, 1e-320, math.inf, None, True, "", [1, [2]], "x" * 5000]
ODD_VALUES = [1e308, -1e308, 0, 5e-324, math.nan, -math.inf, 2**62, 1]


def test_odd_flags_and_values_break_no_page(page):
    def odd(run):
        at = run.hp.Int("at", 0, 7)
        run.hp.Choice("flag", ODD_FLAGS), run.hp.Choice("huge", [1, 2**70])
        run.set_properties({"name": {"nested": math.nan}})
        for step in (5, -3, 5, 1e18):
            run.log({"loss": ODD_VALUES[at] * (step > 0), "": at, "score": at}, step, epoch=0)

    options = {"sampler": "random", "pruner": "none", "seed": 0}
    trials = tr.tune(odd, maximize="loss", trials=16, study="s", **options).trials
    every = "&".join(f"run={trial.id}" for trial in trials)
    for path in (
        "/studies/s?log=1&sort=flags.flag",
        f"/compare?{every}&band=1&smooth=0.9",
        f"/runs/{trials[0].id}?x=time",
    ):
        assert page.goto(path).ok
        Chart(page, "loss of every trial" if "studies" in path else "loss")
    assert page.goto("/?sort=-run.name&column=score").ok
    for trial in trials:
        assert page.request.get(f"/runs/{trial.id}/curve.svg?metric=loss").ok
        assert page.request.get(f"/runs/{trial.id}?smooth=0.99").ok


def test_a_grid_with_no_objective_and_a_search_with_repeats_have_pages(site):
    def noisy(run):
        run.log({"loss": run.hp.Int("n", 1, 3) + tr.flags(seed=0).seed})

    tr.tune(noisy, study="plain")
    tr.tune(noisy, minimize="loss", repeats=2, study="twice")
    assert site.get("/studies/plain").text.count("data-run=") == 3
    assert re.search(r"<strong>1.5</strong>.*mean of 2 runs", site.get("/studies/twice").text, re.S)
