import json
import math
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from web_charts import chart_data

import trialrun as tr
from trialrun._store.read.cursor import Cursor
from trialrun._store.record import stored
from trialrun._web.data import catalog_cache, console
from trialrun._web.data.series import smooth, thin
from trialrun._web.data.tail import RunTailer

values = st.lists(st.floats(-1e6, 1e6) | st.just(math.nan), min_size=1, max_size=400).map(np.array)


@given(values, st.sampled_from([8, 16, 64]))
def test_thinning_keeps_the_ends_and_the_extremes(series, most):
    at = thin(series, most)
    assert (at[0], at[-1]) == (0, len(series) - 1) and len(at) <= 1.5 * most + 2
    assert np.isnan(series[at]).any() == np.isnan(series).any()
    for extreme in (np.fmin, np.fmax):
        np.testing.assert_equal(extreme.reduce(series[at]), extreme.reduce(series))


@given(values, st.sampled_from([0.6, 0.99]))
def test_smoothing_at_some_places_is_the_moving_average_of_every_point(series, weight):
    total, mass, means = 0.0, 0.0, []
    for value in series:
        known = not math.isnan(value)
        total, mass = total * weight + (value if known else 0), mass * weight + known
        means.append(total / mass if known else math.nan)
    at = thin(series, 16)
    np.testing.assert_allclose(smooth(series, weight, at), np.array(means)[at], atol=1e-6)


def test_a_resumed_run_read_bit_by_bit_is_what_the_store_reads_whole():
    with tr.start() as run:
        for step in range(1, 91):
            run.log({"loss": 100 - step}, step)
    tailer = RunTailer(run.dir)
    events = [{"t": 2e9, "set": {"pid": 1}}]
    events += [{"t": 2e9 + step, "m": {"loss": -step}, "step": step} for step in range(50, 101)]
    events += [{"t": 3e9, "m": {"acc": "NaN"}}, {"t": 3e9, "set": {"status": "completed"}}]
    data = "".join(json.dumps(event) + "\n" for event in events).encode()
    for start in range(0, len(data), 37):  # in the middle of lines
        with open(run.dir / "events-2.jsonl", "ab") as log:
            log.write(data[start : start + 37])
        record, metrics = tailer.read()
    whole = tr.get(run.id)
    assert metrics["loss"][None].step.tolist() == list(range(1, 101))
    assert metrics["loss"][None].value.tolist() == whole.history("loss").values.tolist()
    np.testing.assert_equal(stored(record)["statistics"], stored(whole)["statistics"])
    assert record.status == whole.status == "completed"


def test_the_cache_spares_reading_and_is_never_trusted_or_needed(project, monkeypatch):
    with tr.start() as run:
        for step in range(60_000):
            run.log({"loss": step})
        RunTailer(run.dir).read()
        run.log({"loss": 60_000})
    cache, read_on, counts = project.runs / "_cache" / run.id / "curves", Cursor.read_on, []

    def counting(*arguments):
        for stretch in read_on(*arguments):
            counts.append(len(stretch.values))
            yield stretch

    def points_parsed():
        counts.clear()
        series = RunTailer(run.dir).read().metrics["loss"][None]
        assert (series.value == np.arange(60_001)).all() and series.step[-1] == 60_001
        return sum(counts)

    monkeypatch.setattr(Cursor, "read_on", counting)
    assert points_parsed() == 1
    sound = cache.read_bytes()
    for damaged in (b"", b"junk\n", sound[:-5000], sound[:-5000] + bytes(99) + sound[-4901:]):
        cache.write_bytes(damaged)
        assert points_parsed() == 60_001
    shutil.rmtree(project.runs / "_cache")
    (project.runs / "_cache").write_text("nothing can be written under a file")
    assert points_parsed() == 60_001


def test_paging_back_through_the_console_gives_every_line_once(tmp_path):
    lines = [f"line {n}" for n in range(2500)]
    (tmp_path / "console-1.log").write_text("\n".join(lines[:1200]) + "\n")
    redraws = "".join(f"\r{n}%" for n in range(300_000))
    (tmp_path / "console-2.log").write_text("\n".join([*lines[1200:], redraws]))
    found, end = [], None
    while end != 0:
        stretch = console.read_window(tmp_path, end)
        found, end = [line.text for line in stretch.lines] + found, stretch.start
    assert found == [*lines, "299999%"]


def test_a_folder_too_large_to_look_at_each_time_still_shows_what_is_new(site, monkeypatch):
    monkeypatch.setattr(catalog_cache, "QUICK_SECONDS", 1e-9)
    monkeypatch.setattr(catalog_cache, "REST", 1e9)
    tr.start(name="old").finish()
    assert ">old<" in site.get("/").text
    with tr.start(name="new"):
        assert ">running<" in site.get("/").text
    assert site.get("/").text.count(">completed<") == 2
    edit = json.dumps({"action": "archive", "runs": ["old"], "text": ""})
    site.get("/labels", "POST", edit, Origin=site.url)
    assert ">old<" not in site.get("/").text


def test_folds_are_lines_of_their_own(site):
    with tr.start() as run:
        for fold in (0, 1):
            for epoch in (1, 2):
                run.log({"loss": fold + epoch}, epoch=epoch, fold=fold)
    traces = chart_data(site.get("/runs/latest").text)["loss"]["traces"]
    drawn = {trace["name"]: trace["columns"]["value"] for trace in traces}
    assert drawn == {"loss, fold 0": [1, 2], "loss, fold 1": [2, 3]}


@pytest.mark.parametrize(
    "query", ["before=x", "before=-1", "page=0", "smooth=7", "zoom.c=step,a", "sort=(", "%ff=%00"]
)
def test_a_mistyped_address_still_gives_the_page(site, query):
    tr.tune(lambda run: run.hp.Int("n", 1, 2), minimize="loss", sampler="grid", study="s")
    for path in ("/", "/runs/latest", "/studies/s"):
        assert site.get(f"{path}?{query}").status == 200
