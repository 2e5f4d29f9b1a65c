"""Media and system readings on the pages."""

import numpy as np
import pytest
from harness import wait_for
from playwright.sync_api import expect
from web_charts import Chart, chart_data

import trialrun as tr

MARKUP = "<img src=x onerror=alert(1)>"


def record(name, steps):
    with tr.start(name) as run:
        for step in steps:
            media = {
                "picture": tr.Image(np.zeros((2, step))),
                "said": tr.Text(f"{MARKUP} {name} {step}"),
            }
            media |= {
                "weights": tr.Histogram(np.arange(101) * step),
                "rows": tr.Table({MARKUP: [step]}),
            }
            run.log(media | {"sound": tr.Audio(np.zeros(80), 8000)}, step)
    return run.id


def test_a_slider_chooses_the_step_and_text_stays_text(show):
    record("a", [10, 20, 30])
    page = show("/runs/latest", "view")
    expect(page.locator("#media pre:visible")).to_have_text(f"{MARKUP} a 30")
    expect(page.locator("#media th:visible")).to_have_text(MARKUP)
    page.get_by_label("The step of picture").press("Home")
    expect(page.get_by_alt_text("picture at step 10")).to_be_visible()
    expect(page.locator("#media img:visible")).to_have_js_property("naturalWidth", 10)
    assert Chart(page, "weights over the steps").traces[-1]["y"] == [
        pytest.approx(50 * step, rel=0.02) for step in (10, 20, 30)
    ]


def test_runs_are_side_by_side_each_with_its_own_step(page):
    page.goto(f"/compare?run={record('a', [10, 30])}&run={record('b', [20])}")
    said = page.locator(".gallery").filter(has=page.locator("pre"))
    expect(said.locator(".cell > p")).to_have_text(["a", "b, at step 20"])
    said.get_by_role("slider").press("Home")
    expect(said.locator(".cell > p")).to_have_text(["a", "b: nothing by this step"])
    expect(said.locator("pre")).to_have_text(f"{MARKUP} a 10")


def test_the_system_section_draws_the_readings(site):
    with tr.start():
        wait_for(lambda: "cpu_percent" in tr.get().system())
    [trace] = chart_data(site.get("/runs/latest").text)["Memory, MB"]["traces"]
    assert trace["columns"]["value"] == pytest.approx(
        tr.get().system()["memory_mb"].values, rel=1e-4
    )
