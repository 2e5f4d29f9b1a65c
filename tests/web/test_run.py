import math
import re
import shutil

import pytest
from playwright.sync_api import expect
from web_charts import Chart, chart_data

import trialrun as tr

FAILING = r"""
    import sys
    from PIL import Image
    import trialrun as tr

    flags = tr.flags(epochs=20, lr=0.5, hf_token="")
    for epoch in range(1, 8):
        tr.log({"loss": 1 / epoch, "val_loss": 2 / epoch}, step=10 * epoch, epoch=epoch)
    tr.log({"eval_loss": 0.375})
    print("\x1b[32mgreen\x1b[0m", flags.hf_token)
    print("bar 10%\rbar 50%\rbar 100%")
    open("result.txt", "w").write("all is well")
    (tr.run_dir().parent / "plots").mkdir(exist_ok=True)
    Image.new("RGB", (40, 30)).save(tr.run_dir().parent / "plots/map.png")
    raise ValueError("the data ran out")
"""


def test_a_failed_run_shows_all_that_was_recorded_even_when_its_project_is_gone(show, project):
    project.write("train.py", FAILING)
    cluster = {"SLURM_JOB_ID": "4711", "SLURM_JOB_PARTITION": "gpu"}
    project.cli("run", "train.py", "hf_token=hunter2hunter2", code=1, env=cluster)
    (project.dir / "train.py").unlink()
    page = show("/runs/latest", "view")

    expect(page.locator("main section").first).to_contain_text("ValueError: the data ran out")
    expect(page.locator("#ending pre")).to_contain_text("Traceback")
    expect(page.locator("#byline")).to_contain_text("7/20 epochs")
    expect(page.locator("#flags")).to_contain_text(re.compile(r"lr\s*0.5"))
    expect(page.locator("#metrics")).to_contain_text(re.compile(r"eval_loss\s*0.375"))
    expect(page.locator("#details")).to_contain_text(re.compile(r"slurm\s*job id\s*4711"))
    assert [trace["name"] for trace in Chart(page, "loss").traces] == ["loss", "val_loss"]
    expect(page.locator("#plots img")).to_have_js_property("naturalWidth", 40)
    console = page.locator("#lines")
    assert "bar 100%" in console.inner_text() and "bar 50%" not in console.inner_text()
    colour = "element => getComputedStyle(element).color"
    assert console.get_by_text("green", exact=True).evaluate(colour) != console.evaluate(colour)
    expect(page.locator("#source .k").last).to_have_text("raise")
    page.locator("#files summary", has_text="result.txt").click()
    expect(page.locator("#files").get_by_text("all is well")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_label("Download result.txt").click()
    assert download.value.path().read_text() == "all is well"
    expect(page.locator("#model, #training, #properties, #note")).to_have_count(0)
    assert "hunter2" not in page.content()

    page.set_viewport_size({"width": 380, "height": 700})
    Chart(page, "loss").until("plot._fullLayout.width < 380")
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_axis_scale_smoothing_and_legend_are_kept_in_the_address(show):
    with tr.start() as run:
        for epoch, loss in enumerate([8, 2, 4, 1], 1):
            run.log({"train/loss": loss, "val/loss": 9}, step=100 * epoch, epoch=epoch)
    page = show("/runs/latest", "view")
    assert Chart(page, "loss").traces[0]["x"] == [1, 2, 3, 4]
    page.get_by_label("step", exact=True).check()
    page.get_by_label("0.6").check()
    page.keyboard.press("l")
    page.get_by_role("button", name="val/loss").click()
    page.reload()
    chart = Chart(page, "loss")
    raw, smooth = chart.traces
    assert raw["y"] == [8, 2, 4, 1] and smooth["x"] == [100, 200, 300, 400]
    assert smooth["y"][:2] == pytest.approx([8, (0.6 * 8 + 2) / 1.6])
    assert chart.axis("y")["type"] == "log"


def test_what_is_no_number_is_marked_and_odd_names_are_charted(page):
    names = ["recall@5", "val", "val/loss", "損失"]
    with tr.start() as run:
        for value in (1, math.nan, 2, math.inf, -math.inf, 3):
            run.log(dict.fromkeys(names, value))
    page.goto("/runs/latest")
    for name in names:
        line, marks = Chart(page, name).traces
        assert line["y"] == [1, None, 2, None, None, 3]
        assert (marks["x"], marks["text"]) == ([2, 4, 5], ["NaN", "Infinity", "-Infinity"])
    page.goto("/?q=`val/loss` == 3 and `損失` == recall@5 and val == 3")
    expect(page.locator("#count")).to_have_text("1 run")


@pytest.mark.full
def test_a_million_points_and_a_long_log_are_thinned_and_lose_no_spike(page, site, project):
    with tr.start() as run:
        for step in range(1, 10**6 + 1):
            run.log({"loss": 1000 if step == 654_321 else step % 2})
    lines = b"".join(b"line %d of a long log, with some more words\n" % n for n in range(10**6))
    (run.dir / "console-1.log").write_bytes(lines)

    page.goto("/runs/latest?smooth=0.99")
    chart = Chart(page, "loss")
    raw, smooth = chart.traces
    assert len(raw["x"]) < 3000 and raw["x"][raw["y"].index(1000)] == 654_321
    # Smoothed after thinning, the spike would linger for thousands of steps.
    late = [y for x, y in zip(smooth["x"], smooth["y"], strict=True) if x > 656_000]
    assert max(smooth["y"]) == pytest.approx(10.5, abs=0.1) and max(late) < 0.51
    chart.zoom(100_000, 150_000, 500)
    chart.until("plot.data[0].x.filter((x) => x > 1e5 && x < 1.5e5).length > 800")
    page.mouse.dblclick(*chart.pixel(120_000, 0.5))
    chart.until("plot._fullLayout.xaxis.range[1] >= 1e6 && !location.search.includes('zoom')")

    expect(page.locator("#lines > div").last).to_contain_text("line 999999 ")
    page.get_by_role("link", name="Earlier").click()
    expect(page.locator("#lines > div").last).to_contain_text("line 998999 ")

    project.cli("view", "--save", "page.html")
    assert (project.dir / "page.html").stat().st_size < 10**7
    page.goto((project.dir / "page.html").as_uri())
    assert 1000 in Chart(page, "loss").traces[0]["y"]
    expect(page.locator("footer")).to_contain_text(re.compile(r"loss: [\d,]+ of 1,000,000 points"))
    expect(page.locator("footer")).to_contain_text("The console: the last 1,000 lines")


def test_a_saved_page_stays_small_whatever_the_run_holds(project):
    with tr.start() as run:
        for step in range(1500):
            run.log({f"layer{n}": math.sin(step + n) for n in range(80)})
        for part, suffix in (("files", "png"), ("plots", "png"), ("source", "py")):
            (run.dir / part).mkdir(exist_ok=True)
            for n in range(40):
                (run.dir / part / f"{n}.{suffix}").write_text("x = '<' + 1\n" * 1500 * (n + 1))
    tr.view(save="page.html")
    text = (project.dir / "page.html").read_text()
    assert len(text.encode()) < 10**7
    assert "<li>the curve of layer79</li>" in text and "<li>plots/39.png</li>" in text


def test_many_metrics_are_filtered_by_name(page):
    with tr.start() as run:
        for step in range(2):
            run.log({f"layer{n}": step for n in range(100)})
    page.goto("/runs/latest")
    expect(page.get_by_text("60 of 100 metrics are drawn")).to_be_attached()
    page.get_by_label("Filter metrics").fill("layer99")
    expect(page.locator("figure h3")).to_have_text(["layer99"])


def test_a_keras_training_shows_its_model(site, project):
    project.write(
        "train.py",
        """
        import keras, numpy as np
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1, name="head")])
        model.compile("adam", "mse")
        model.fit(np.ones((50, 3)), np.ones(50), batch_size=8, epochs=2, validation_split=0.2)
        """,
    )
    project.cli("run", "train.py", env={"KERAS_BACKEND": "jax"})
    html = site.get("/runs/latest").text
    for part in ("2/2 epochs", "optimiser</dt><dd>Adam", "samples</dt><dd>40", "head (Dense)"):
        assert part in html
    batches, loss, val_loss = (each["columns"] for each in chart_data(html)["loss"]["traces"])
    assert loss["epoch"] == val_loss["epoch"] == [1, 2]
    assert batches["epoch"] == pytest.approx([n / 5 for n in range(1, 11)])


def test_a_copied_run_is_saved_from_its_folder_which_gains_nothing(project):
    with tr.start(name="travelled") as run:
        run.log({"loss": 1})
    tr.copy(run.id, "kept/run")
    shutil.rmtree(project.runs)
    project.cli("view", "kept/run", "--save", "page.html")
    assert "<h1>travelled</h1>" in (project.dir / "page.html").read_text()
    assert [path.name for path in (project.dir / "kept").iterdir()] == ["run"]
