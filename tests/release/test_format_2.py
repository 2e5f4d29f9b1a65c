"""`format-2` is a runs folder with what format 2 added. It never changes, and must open whole.

The `source/record.py` of the run `media` is the program that made it, but for the study `repeated`,
whose runs hold their command.
"""

import shutil
import wave
from pathlib import Path

import pytest

import trialrun as tr


@pytest.fixture(autouse=True)
def stored(project):
    shutil.copytree(Path(__file__).with_name("format-2"), project.runs)


def restore_source(run):
    for name, path in run.source.items():
        shutil.copyfile(path, name)


def test_media_and_system_readings():
    run = tr.get("media")
    images = run.media("image")
    assert [item.step for item in images] == run.history("loss").steps.tolist() == [1, 2]
    assert images[0].caption == "eye" and images[0].path.read_bytes().startswith(b"\x89PNG")
    [text], [table], [weights], [tone] = map(run.media, ("text", "table", "weights", "tone"))
    assert (text.step, text.path.read_text()) == (7, "a sample")
    assert table.path.read_text().splitlines() == ["a,b", "1,x"]
    assert [row.split(",")[-1] for row in weights.path.read_text().splitlines()[1:]] == ["1", "2"]
    with wave.open(str(tone.path)) as sound:
        assert (sound.getframerate(), sound.getnframes()) == (8000, 80)
    assert run.system()["memory_mb"].values.min() > 1


def test_a_front_with_a_requirement_carries_on():
    study = tr.Study("front")
    assert [trial.scores for trial in study.front] == [
        {"loss": 0.875, "size": 2},
        {"loss": 1.375, "size": 1},
    ]
    assert [bool(trial.unmet) for trial in study.trials] == [False, False, True]
    restore_source(study.best)
    options = {"minimize": ["loss", "size"], "require": "size < 3", "score": "mean:2"}
    tr.tune("train.py", {"units": [1, 2, 4, 8]}, study="front", **options)
    assert [trial.score for trial in study.trials] == [1.375, 0.875, 0.625, 0.5]
    assert study.best.flags == {"units": 2}


def test_a_requirement_on_the_means_of_repeats_carries_on():
    study = tr.Study("repeated")
    assert study.best.flags == {"units": 2, "seed": 0}  # its runs' latencies are 2 and 4
    restore_source(study.best)
    options = {"minimize": "loss", "require": "latency <= 3", "repeats": 2}
    tr.tune("repeated.py", {"units": [1, 2, 4, 8]}, study="repeated", **options)
    assert len(study.trials) == 8 and study.best.flags["units"] == 2


def test_an_imported_study():
    best = tr.Study("old").best
    assert (best.flags, best.score, best.status) == ({"x": 3}, 9, "completed")


@pytest.mark.parametrize(
    ("name", "flags"), [("command", {"rate": 0.5}), ("configured", {"optim.lr": 0.25})]
)
def test_a_run_can_be_run_again(name, flags):
    run = tr.get(name)
    assert run.flags == flags and list(run.metrics.values()) == list(flags.values())
    assert tr.rerun(run).metrics == run.metrics


def test_every_page_opens(project):
    for run in tr.runs():
        tr.view(run, save="run.html")
        assert run.id in (project.dir / "run.html").read_text()
    tr.view(tr.Study("front"), save="study.html")
    assert "size" in (project.dir / "study.html").read_text()
