"""What is cached of a long log never changes an answer."""

import os
import shutil

import pytest

import trialrun as tr
from trialrun._store.masking.secrets import Secrets
from trialrun._store.read import cursor, metric_stats, point_cache
from trialrun._store.write.attempt import Attempt
from trialrun._web.data.tail import RunTailer


@pytest.fixture
def parsed(monkeypatch):
    """The sizes of the blocks that were parsed. Any log counts as long."""
    sizes, parse = [], cursor._parse
    monkeypatch.setattr(cursor, "_parse", lambda data: sizes.append(len(data)) or parse(data))
    monkeypatch.setattr(metric_stats.StatsReader, "LONG_LOG", 10)
    monkeypatch.setattr(point_cache.PointReader, "LONG_LOG", 10)
    return sizes


def extremes(where):
    return len(tr.runs(where=where)) == 1


def test_listing_a_live_run_reads_only_what_is_new(parsed):
    with tr.start() as run:
        for value in range(1000):
            run.log({"loss": value})
        assert extremes("max(loss) == 999")
        parsed.clear()
        run.log({"loss": -1})
        assert extremes("max(loss) == 999 and min(loss) == -1 and loss == -1")
        assert sum(parsed) < 200
    assert tr.get().history("loss").steps[-1] == 1001


def test_a_checkpoint_follows_a_further_attempt(project, parsed):
    first = Attempt.create(project.runs, {}, Secrets())
    for step in range(1, 91):
        first.log.metrics({"loss": step}, step)
    first.end("interrupted")
    assert extremes("max(loss) == 90")
    second = Attempt.claim(first.dir, 2, Secrets())
    assert extremes("max(loss) == 90")
    for step in (50, 51):
        second.log.metrics({"loss": -step}, step)
        assert extremes(f"max(loss) == 49 and loss == {-step}")
    second.end("completed")


@pytest.mark.parametrize("harm", ["none", "cut the log", "junk", "delete"])
def test_a_series_is_read_from_its_cache_while_that_holds(project, parsed, harm):
    with tr.start() as run:
        for value in range(1000):
            run.log({"loss": value}, 2 * value, epoch=value // 10)
    assert len(tr.get().history("loss")) == 1000
    log, cache = run.dir / "events-1.jsonl", project.runs / "_cache"
    if harm == "cut the log":
        os.truncate(log, log.read_bytes().index(b'"loss":500'))
    elif harm == "junk":
        for path in (cache / run.id).iterdir():
            path.write_bytes(path.read_bytes()[:100])
    elif harm == "delete":
        shutil.rmtree(cache)
    parsed.clear()
    record, count = tr.get(run.dir), 500 if harm == "cut the log" else 1000
    series = record.history("loss")
    assert series.values.tolist() == list(range(count)) and record.metrics == {"loss": count - 1}
    assert (series.steps[-1], series.epochs[-1]) == (2 * count - 2, (count - 1) // 10)
    assert bool(parsed) == (harm != "none")


def test_pages_and_history_share_their_points(project, parsed):
    steps, folds = [2**60 + 1, 2**60 + 2, 2**60 + 3], ["a", "b", "a"]
    attempt = Attempt.create(project.runs, {}, Secrets())
    for step, fold in zip(steps, folds, strict=True):
        attempt.log.metrics({"other": 0.5, "loss": step % 10}, step, None, fold)
    attempt.log.metrics({"other": 1.5}, 0.5)
    attempt.end("completed")
    record, cache = tr.get(), project.runs / "_cache" / attempt.dir.name
    assert record.history("loss").folds.tolist() == folds
    assert len(list(cache.glob("curves*"))) == 1
    curves = RunTailer(attempt.dir).read().metrics["loss"]
    assert {fold: each.value.tolist() for fold, each in curves.items()} == {"a": [7, 9], "b": [8]}
    parsed.clear()
    loss, other = record.history("loss"), record.history("other")
    assert (loss.steps.tolist(), loss.folds.tolist()) == (steps, folds)
    assert (other.steps[-1], other.folds.tolist()) == (0.5, [*folds, None])
    assert not parsed and [path.name for path in cache.glob("curves*")] == ["curves"]
