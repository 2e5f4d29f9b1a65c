"""Repeats, their means, and studies: what a page shows must be what the records hold."""

import json
import math
import re
import time

import pytest
from playwright.sync_api import expect
from web_charts import Chart, chart_data

import trialrun as tr
from trialrun._web.data.repeats import settings_among

pytestmark = pytest.mark.full


def record(losses, **flags):
    with tr.start(flags=flags) as run:
        for loss in losses:
            run.log({"loss": loss})
    return run.id


def compare(*ids):
    return "/compare?" + "&".join(f"run={id}" for id in ids)


def test_repeats_differ_only_by_seeds_and_output_places(project, site):
    project.write("train.py", "import helper\nseed, out_dir = 0, 'a'\nprint('loss: 1')")
    project.write("helper.py", "")
    first = tr.run("train.py")
    project.write("plot.py", "# no part of the training")
    repeat = tr.run("train.py", {"seed": 1, "out_dir": "b"}, args=["--data-seed", "1"])
    deeper = tr.run("train.py", args=["--depth", "2"])
    project.write("helper.py", "SCALE = 2")
    edited = tr.run("train.py")
    assert settings_among([first, repeat, deeper, edited]) == [[0, 1], [2], [3]]
    assert "but the arguments differ" in site.get(compare(first.id, deeper.id)).text
    assert "but the code differs" in site.get(compare(first.id, edited.id)).text


def test_a_repeat_that_diverges_shows_and_one_that_is_hidden_leaves_the_mean(page):
    curves = [4, 2, 1], [6, 4, 3], [8, math.nan]
    *_, diverged = ids = [record(curve, seed=seed) for seed, curve in enumerate(curves)]
    page.goto(compare(*ids) + "&band=1")
    chart = Chart(page, "loss")

    def mean():
        return next(each for each in chart.traces if "mean of" in each["name"])

    assert mean()["y"] == [6, None, None]
    expect(chart.figure).to_contain_text("of 3 runs: 1 diverged")
    page.get_by_label("Mean of repeats").uncheck()
    page.locator(f'[data-group="{diverged}"]').click()
    page.get_by_label("Mean of repeats").check()
    chart.until("plot.data.some((trace) => trace.name.endsWith('mean of 2'))")
    assert mean()["y"] == [5, 3, 2]


def test_a_study_with_repeats_shows_and_compares_means(page):
    def train(run):
        setting, seed = run.hp.Choice("setting", ["steady", "lucky"]), tr.flags(seed=0).seed
        run.log({"loss": 1 if setting == "steady" else [0.5, 2, 2][seed]})
        run.log({"loss": 9 if setting == "steady" else 8})

    tr.tune(train, minimize="loss", repeats=3, score="best", study="s", pruner="none")
    page.goto("/studies/s")
    expect(page.locator("#tally")).to_contain_text(re.compile(r"2\s*in 6 runs"))
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#means tbody tr").all()]
    assert rows == [["1", "0", "1", "1", "3", "steady"], ["1.5", "0.866", "0.5", "2", "3", "lucky"]]
    points = {each["name"]: each["y"] for each in Chart(page, "loss by setting").traces}
    assert points == {"best": [1], "completed": [1.5]}
    page.get_by_role("link", name="Compare the best").click()
    score = page.locator("#means tr").filter(has_text="score: best loss")
    expect(score.locator("td")).to_have_text([re.compile("^1 ± 0 "), re.compile("^1.5 ± 0.866")])
    expect(score.locator(".worse")).to_have_text("+0.5 (+50.0%)")
    expect(page.locator(".better")).to_have_count(0)


def test_failures_are_on_the_flag_charts_and_nan_is_no_completion(page):
    def train(run):
        run.log({"loss": {16: 1, 32: 2, 64: math.nan}[run.flags.batch]})

    tr.tune(train, {"batch": [16, 32, 64, 128]}, minimize="loss", study="s")
    page.goto("/studies/s")
    expect(page.locator("#tally .status")).to_have_text(["2 completed", "1 diverged", "1 failed"])
    chart = Chart(page, "loss by batch")
    assert [each["x"] for each in chart.traces if each["name"] == "failed"] == [[64, 128]]
    assert chart.axis("x")["range"][1] > 128
    parallel = Chart(page, "Flags and score")
    assert len(parallel.traces) == 4
    expect(parallel.plot).to_contain_text("failed")


def test_a_study_says_why_it_ended_and_a_pause_is_no_work(project, site):
    project.write("train.py", "x = 1\nprint('loss:', x)")
    project.cli("tune", "x=0..9", "--minimize", "loss", "--trials", "30", "--target", "5")
    text = site.get("/studies/train-1").text
    assert "It ended because the target of 5 was reached." in text and "/30" not in text
    assert "--trials 30 --target 5 --study train-1</code>" in text
    trial, later = tr.get(), time.time() + 60
    events = {"t": later, "set": {"pid": 1}}, {"t": later + 2, "set": {"status": "completed"}}
    (trial.dir / "events-2.jsonl").write_text("".join(json.dumps(each) + "\n" for each in events))
    [bars] = chart_data(site.get("/studies/train-1").text)["Workers"]["traces"]
    assert bars["x"] == pytest.approx([trial.duration, 2], abs=1e-3) and bars["base"][1] > 60


def test_any_metric_of_a_grid_is_charted(page):
    def train(run):
        run.log({f"m{at}": at * run.flags.x for at in range(7)})

    tr.tune(train, {"x": [1, 2]}, study="s")
    page.goto("/studies/s")
    expect(page.locator("#trials thead")).to_contain_text(
        "m0m1m2m3m4m5m6".replace("m", "\nm").strip()
    )
    page.get_by_label("Chart", exact=False).and_(page.locator("select")).select_option("m6")
    assert Chart(page, "m6 by x").traces[0]["y"] == [6, 12]
    page.set_viewport_size({"width": 1400, "height": 500})
    heading = page.locator("#trials").get_by_role("link", name="m1")
    heading.click()
    expect(page.locator("[aria-sort]")).to_have_text("m1")
    expect(heading).to_be_in_viewport()


def cells(page, row):
    return page.locator("#means tr").filter(has=page.get_by_text(row, exact=True)).locator("td")


def test_a_setting_is_not_taken_for_a_repeat_by_its_name():
    outputs = "softmax", "sigmoid", "out/a", "b.csv"
    plain = [tr.get(record([1], output=each)) for each in outputs]
    assert settings_among(plain) == [[0], [1], [2, 3]]
    space = {"data_seed": [1, 2]}
    study = tr.tune(lambda run: tr.flags(seed=0).seed, space, minimize="loss", repeats=2)
    assert settings_among(sorted(study.trials, key=lambda t: t.trial)) == [[0, 1], [2, 3]]


def test_means_are_over_folds_too(page):
    def train(run):
        x, _ = run.hp.Choice("x", [0, 1]), tr.flags(seed=0)
        for fold in (0, 1):
            run.log({"loss": x, "accuracy": [[1, 0.5], [0.25, 0.75]][x][fold]}, fold=fold)

    tr.tune(train, minimize="loss", repeats=2, study="s", pruner="none")
    page.goto("/studies/s?chart=accuracy")
    expect(page.locator("#means tbody td:nth-child(2)")).to_have_text(["0.75", "0.5"])
    expect(page.locator("#trials header")).to_contain_text("means over folds")
    page.get_by_role("link", name="Compare the best").click()
    expect(cells(page, "accuracy").locator("b")).to_have_text("0.75")


def test_a_setting_that_cannot_win_is_not_called_best(page):
    def train(run):
        x, seed = run.hp.Choice("x", [1, 2]), tr.flags(seed=0).seed
        run.log({"loss": 9, "a": 20 * seed * (x == 1), "b": 20 * (1 - seed) * (x == 1)})
        assert tr.flags(safe=False).safe or (x, seed) != (1, 1)
        run.log({"loss": x})

    options = {"minimize": "loss", "repeats": 2, "pruner": "none"}
    page.goto(compare(*(trial.id for trial in tr.tune(train, **options).trials)))
    expect(page.locator("#means thead")).to_contain_text("2 runs, 1 failed")
    expect(cells(page, "loss")).to_have_text(["1 (n=1)", re.compile("^2 ± 0 ")])
    expect(page.locator("#means b, #means .worse")).to_have_count(0)
    study = tr.tune(train, flags={"safe": True}, require="a < 5 or b < 5", **options)
    page.goto(compare(*(trial.id for trial in study.trials)))
    expect(cells(page, "score: kept loss")).to_have_count(2)
    expect(cells(page, "score: kept loss").locator("b")).to_have_count(0)


def test_runs_with_other_batch_sizes_are_averaged_by_epoch(page):
    for batch in (10, 40):
        with tr.start(flags={"batch": batch, "opt": "adam"}) as run:
            for epoch in (1, 2, 3, 4):
                run.log({"loss": 5 - epoch}, step=epoch * 1000 // batch, epoch=epoch)
    page.goto("/?colour=flags.opt&band=1")
    chart = Chart(page, "loss")
    assert [each["y"] for each in chart.traces if "mean of" in each["name"]] == [[4, 3, 2, 1]]
    expect(chart.figure).to_contain_text("of 2 runs: averaged by epoch")


def test_a_setting_that_lacks_a_repeat_is_hollow(site):
    def train(run):
        x, seed = run.hp.Choice("x", [1, 2]), tr.flags(seed=0).seed
        return {"loss": x + seed, "size": 3 * seed - x}

    study = tr.tune(train, minimize=["loss", "size"], repeats=3, study="s")
    tr.archive(next(t for t in study.trials if t.flags == {"x": 1, "seed": 2}))
    traces = {t["name"]: t for t in chart_data(site.get("/studies/s").text)["loss by x"]["traces"]}
    assert traces["stopped"]["marker"]["symbol"] == "circle-open"
    assert "mean of 2 runs 1.5" in traces["stopped"]["text"][0]
    assert "size -2, mean 1" in traces["best"]["text"][0]
    assert "scores.size" in site.get("/?sort=scores.size&column=scores.size").text
