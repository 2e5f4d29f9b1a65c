"""A study with several objectives, as its page draws it."""

import re

import pytest
from playwright.sync_api import expect
from web_charts import Chart, chart_data

import trialrun as tr

POINTS = [(1, 4), (2, 2), (3, 3), (4, 1), (0, 0)]


def search(names):
    def train(run):
        values = POINTS[run.hp.Int("n", 0, 4)]
        run.log({name: values[at % 2] for at, name in enumerate(names)})

    return tr.tune(train, minimize=list(names), require="a > 0", study="s")


def test_the_front_is_drawn_and_each_point_is_a_link(page):
    study = search("ab")
    page.goto("/studies/s")
    expect(page.locator("#best")).to_contain_text("3 trials")
    chart = Chart(page, "b against a")
    drawn = {t.get("name"): sorted(zip(t["x"], t["y"], strict=True)) for t in chart.traces}
    assert drawn["best"] == drawn[None] == [(1, 4), (2, 2), (4, 1)]
    assert (drawn["completed"], drawn["unmet"]) == ([(3, 3)], [(0, 0)])
    [line] = Chart(page, "Hypervolume against the training spent").traces
    assert line["y"] == pytest.approx([2.16, 7.36, 7.36, 7.96, 7.96])  # from (4.6, 4.6)
    chart.click(2, 2)
    page.wait_for_url(re.compile(f"/runs/{study.front[1].id}$"))


@pytest.mark.parametrize(("names", "title"), [("abc", "c against b"), ("abcd", "Objectives")])
def test_more_objectives_are_drawn_in_pairs_or_on_parallel_axes(site, names, title):
    study = search(names)
    traces = chart_data(site.get("/studies/s").text)[title]["traces"]
    links = [link for t in traces if t["name"] == "best" for link in t.get("links") or [t["link"]]]
    assert sorted(links) == sorted(f"/runs/{trial.id}" for trial in study.front)
    assert study.plot("front").data
