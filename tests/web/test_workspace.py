"""The table of runs with its charts, and what each chart can do."""

import csv
import io
import math
import shutil
import sys

import pytest
from harness import wait_for
from playwright.sync_api import expect
from web_charts import Chart, chart_data

import trialrun as tr

pytestmark = pytest.mark.full

ROWS = '.runs tbody th[scope="row"] > a:first-of-type'


def record(name=None, tags=(), **flags):
    with tr.start(name=name, flags=flags, tags=tags) as run:
        for step in (1, 2, 4):
            loss = flags.get("lr", 1) * step
            run.log({"train/loss": loss, "val/loss": 2 * loss, "tokens": 100 * step}, step)
    return run.id


@pytest.fixture
def four():
    settings = [(1, "adam"), (3, "adam"), (5, "sgd"), (7, "sgd")]
    return [record(f"r{lr}", [opt], lr=lr, opt=opt) for lr, opt in settings]


def tool(chart, name):
    chart.figure.hover()
    chart.figure.get_by_role("button", name=name, exact=True).click()


def test_the_filtered_runs_are_drawn_hidden_grouped_and_kept_in_the_address(page, four):
    page.goto("/?q=lr < 7")
    chart = Chart(page, "val/loss")
    assert [each["y"] for each in chart.traces] == [[2, 4, 8], [6, 12, 24], [10, 20, 40]]
    expect(page.locator(".section > summary")).to_have_text(["val 1", "train 1", "Metrics 1"])
    page.get_by_label("Show r5").click()
    chart.until("plot.data.length === 2")
    page.get_by_label("Colour by").select_option("flags.opt")
    page.get_by_label("Mean and spread").check()
    chart.until("plot.data.some((trace) => trace.fill)")
    page.goto(page.url)
    low, high, mean = Chart(page, "val/loss").traces
    assert (low["y"], high["y"], mean["y"]) == ([2, 4, 8], [6, 12, 24], [4, 8, 16])
    assert mean["name"] == "opt=adam, mean of 2"
    record("late", lr=2, opt="adam")
    chart.until("plot.data.some((trace) => trace.name.endsWith('mean of 3'))")


@pytest.mark.parametrize("colour", ["", "flags.half"])
def test_no_two_of_a_hundred_lines_look_alike_and_their_names_are_flags(site, colour):
    for n in range(100):
        record(lr=n, half=n % 2)
    traces = chart_data(site.get(f"/?colour={colour}").text)["tokens"]["traces"]
    assert len({str(trace["line"]) for trace in traces}) == 100
    assert {trace["name"] for trace in traces} == {f"lr={n} half={n % 2}" for n in range(100)}


def test_each_chart_has_its_own_scale_axis_size_and_place(page, four):
    page.goto("/?q=lr == 1")
    chart, other = Chart(page, "train/loss"), Chart(page, "val/loss")
    tool(chart, "log")
    chart.until("plot._fullLayout.yaxis.type === 'log'")
    assert other.axis("y")["type"] == "linear"
    page.get_by_label("The x axis of train/loss").select_option("tokens")
    assert chart.until("plot.data[0].x[0] > 1").traces[0]["x"] == [100, 200, 400]
    tool(chart, "enlarge")
    chart.until("plot._fullLayout.height > 500")
    tool(chart, "pin")
    expect(page.locator(".section").first).to_contain_text("Pinned 1")
    page.goto(page.url + "&metric=tok")
    expect(page.locator("figure h3")).to_have_text(["train/loss", "tokens"])


def test_a_scatter_and_a_brush_that_filters_the_table(page, four):
    page.goto("/?panel=scatter")
    page.get_by_label("Up", exact=False).and_(page.locator("select")).select_option(
        "metrics.train/loss"
    )
    [points] = Chart(page, "train/loss by lr").traces
    assert sorted(zip(points["x"], points["y"], strict=True)) == [(1, 4), (3, 12), (5, 20), (7, 28)]
    page.get_by_role("link", name="Parallel").click()
    for axis, low, high, left in (0, 0.2, 0.8, ["r5", "r3"]), (1, 0.7, 1.02, ["r5"]):
        chart = Chart(page, "Parallel coordinates")
        page.mouse.move(*chart.pixel(axis, low))
        page.mouse.down()
        page.mouse.move(*chart.pixel(axis, high), steps=3)
        page.mouse.up()
        expect(page.locator(ROWS)).to_have_text(left)
    page.get_by_label("Remove the filter on lr").click()
    expect(page.locator(ROWS)).to_have_text(["r7", "r5"])


def test_words_tags_csv_and_a_saved_workspace(page, site, project, four):
    tr.note(four[0], "Diverged early")
    for words, found in ("diverged", ["r1"]), ("SGD r7", ["r7"]):
        page.goto(f"/?q={words}")
        expect(page.locator(ROWS)).to_have_text(found)
    page.goto("/")
    page.get_by_role("link", name="adam").first.click()
    expect(page.locator(ROWS)).to_have_text(["r3", "r1"])
    page.get_by_label("Show r1").click()
    save = page.get_by_role("link", name="Save page")
    expect(save).to_have_attribute("href", f"?tag=adam&hide={four[0]}&save=1")
    table = site.get(page.get_by_role("link", name="CSV").get_attribute("href")).text
    assert [row["val/loss"] for row in csv.DictReader(io.StringIO(table))] == ["24", "8"]
    saved = project.write("page.html", "")
    saved.write_text(site.get("/" + save.get_attribute("href")).text)
    page.goto(saved.as_uri())
    assert [each["y"] for each in Chart(page, "val/loss").traces] == [[6, 12, 24]]


def test_a_selection_drops_a_run_that_is_gone(page, project, four):
    page.goto("/")
    page.get_by_label("Select all of these").check()
    shutil.rmtree(project.runs / four[0])
    expect(page.locator("#selection span")).to_have_text("3 selected")


def test_a_run_is_searched_renamed_and_stopped(page, project):
    project.write("train.py", "import time\nprint('one\\nNeedle\\ntwo')\ntime.sleep(300)")
    process = project.start("-m", "trialrun", "run", program=[sys.executable])
    page.goto(f"/runs/{wait_for(lambda: tr.runs())[0].id}")
    page.get_by_label("Search the console").fill("needle")
    expect(page.locator("#lines div")).to_have_text(["Needle"])
    page.get_by_role("button", name="Rename").click()
    page.locator("dialog").get_by_role("textbox").fill("baseline")
    page.locator("dialog").get_by_role("button", name="Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("baseline")
    page.locator("#actions").get_by_role("button", name="Stop").click()
    page.locator("dialog").get_by_role("button", name="Stop").click()
    expect(page.locator("#ending")).to_contain_text("it was stopped on request")
    assert process.wait() and tr.get("baseline").status == "interrupted"


def test_tooltips_give_the_logged_value_at_its_own_step(page):
    with tr.start() as run:
        for at in range(1, 21):
            run.log({"loss": math.nan if at == 15 else at}, 123_440 + at)
    page.goto(f"/runs/{run.id}?smooth=0.6")
    chart = Chart(page, "loss")
    page.mouse.move(*chart.pixel(123_452, chart.traces[1]["y"][11]), steps=3)
    tooltip = chart.plot.locator(".hoverlayer")
    expect(tooltip).to_contain_text("10.526 smoothed, 12 logged at 123,452")
    expect(tooltip).not_to_contain_text("NaN")


def test_a_zoom_refits_and_outlives_a_new_metric_and_a_log_scale_says_what_it_drops(page):
    with tr.start() as run:
        for step, loss in enumerate([1000, *range(20, -2, -1)]):
            run.log({"train_loss": loss}, step)
        page.goto(f"/runs/{run.id}")
        chart = Chart(page, "train_loss")
        tool(chart, "ignore outliers")
        chart.until("plot._fullLayout.yaxis.range[1] < 30")
        tool(chart, "ignore outliers")
        chart.until("plot._fullLayout.yaxis.range[1] > 1000").zoom(4.5, 10.5, 500)
        low, high = chart.until("plot._fullLayout.yaxis.range[1] < 30").axis("y")["range"]
        assert (low, high) == pytest.approx((11, 16), abs=0.5)
        for step in (6, 7):
            run.log({"val_loss": 15}, step)
        chart = Chart(page, "loss").until("plot.data.length === 2")
        assert chart.axis("x")["range"] == pytest.approx([4.5, 10.5], abs=0.1)
    page.get_by_label("Log scale").check()
    expect(chart.figure).to_contain_text("leaves out 2 points of zero or less")


def test_headlines_epochs_from_zero_and_names_that_share_a_family(site):
    names = "batch_loss", "train/batch_loss", "val/batch_loss"
    with pytest.raises(ValueError), tr.start() as run:
        for step in range(4):
            run.log(dict.fromkeys(names, step), step, epoch=step // 2)
        raise ValueError("shapes differ\nexpected 3\ngot 4")
    text = site.get(f"/runs/{run.id}").text
    assert "</strong> ValueError: shapes differ" in text and text.count("data-chart") == 2
    assert chart_data(text)["batch_loss"]["traces"][0]["columns"]["epoch"] == [0, 0.5, 1, 1.5]
