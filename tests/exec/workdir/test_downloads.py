"""New files in a data folder: private, until trials show that no searched flag changes them."""

import os
import textwrap

import pytest
from harness import COMMAND
from systems import WATCHED, on

import trialrun as tr
from trialrun._exec.workdir.outputs.evidence import covers

FETCH = """
import os
n = 1
kind = "a"
os.makedirs("data", exist_ok=True)
def make(name, value):
    is_new = not os.path.exists(name)
    if is_new:
        open(name, "w").write(f"{value:<2000}")
    return int(is_new)
"""


def tune(project, body, *words, system="overlay", code=0):
    project.write("train.py", FETCH + textwrap.dedent(body))
    command = [*on(system), *COMMAND, "tune", *words, "--minimize", "loss", "--study", "s", "--yes"]
    return project.call(command, code).stderr


def results(name="loss"):
    return [trial.metrics[name] for trial in tr.studies()[-1].trials if not trial.archived]


@pytest.mark.parametrize("system", WATCHED)
def test_a_download_is_shared_while_a_cache_and_a_model_are_not(project, system):
    project.write("data/model", "mine")
    body = """
        fetched = make("data/set", 7)
        make("data/features", n)
        open("data/model", "w").write(str(n))
        print("loss:", int(open("data/features").read()) * int(open("data/set").read()))
        print("fetched:", fetched)
    """
    assert "warning" not in tune(project, body, "n=1..5", system=system)
    assert (results(), results("fetched")) == ([7, 14, 21, 28, 35], [1, 1, 0, 0, 1])
    trials = tr.studies()[0].trials
    assert [trial.files["data/model"].read_text() for trial in trials] == list("12345")
    copies = [trial.files["data/set"] for trial in trials if "data/set" in trial.files]
    assert len(copies) == 3 and len({path.stat().st_ino for path in copies}) == 1
    assert os.listdir("data") == ["model"] and (project.dir / "data/model").read_text() == "mine"
    assert not os.listdir(project.runs / "_views")
    assert "warning" not in project.call([*on(system), *COMMAND, "rerun", trials[2].id]).stderr
    assert tr.get().metrics == {"loss": 21, "fetched": 1}


@pytest.mark.parametrize(
    ("witnesses", "point", "expected"),
    [
        ([(1, 10)], (1, 10), False),
        ([(1, 10), (2, 10)], (3, 10), True),
        ([(1, 10), (2, 10)], (1, 20), False),
        ([(1, 10), (2, 20)], (3, 30), True),
        ([(1, 10), (2, 20)], (0, 10), False),
        ([(1, 10), (2, 20)], (1, None), False),
        ([(1, 10), (2, 20)], (1, 10, 5), False),
        ([(1, "a"), (2, "b")], (3, "a"), True),
        ([(1, "a"), (2, "b")], (1, "c"), False),
        ([(1, 1), (2, 2)], (1, True), False),
    ],
)
def test_what_equal_files_vouch_for(witnesses, point, expected):
    named = [dict(zip("xyz", each, strict=False)) for each in (point, *witnesses)]
    assert covers(named[1:], named[0]) is expected


def test_a_cache_of_a_flag_that_has_not_varied_yet(project):
    body = """
        make("data/features", ord(kind))
        print("loss:", open("data/features").read())
    """
    tune(project, body, "kind=a,b", "n=1..3")
    trials = tr.studies()[0].trials
    assert results() == [ord(trial.flags["kind"]) for trial in trials]


@pytest.mark.parametrize(
    "body",
    [
        'open("data/log", "a").write("x" * 2000)\nloss = n * os.path.getsize("data/log") / 2000',
        'if make("data/set", 7): make("data/n", eval("+n"))\nloss = open("data/n").read()',
        'if make("data/set", 7): open("stale", "w").write(str(n))\nloss = open("stale").read()',
    ],
    ids=["a log", "one guard for two files", "a file that the user has too"],
)
def test_a_trial_that_a_shared_file_misled_is_run_again(project, body):
    project.write("stale", "99")
    messages = tune(project, body + '\nprint("loss:", loss)', "n=1..4")
    assert results() == [1, 2, 3, 4] and "each trial now makes data/" in messages


def test_equal_bytes_show_nothing_about_a_flag_that_goes_into_the_file(project):
    project.write("helper.py", "def capped(n):\n    return int(n == 3)")
    body = """
        from helper import capped
        fetched = make("data/set", 7)
        make("data/features", capped(n))
        print("loss:", open("data/features").read())
        print("fetched:", fetched)
    """
    tune(project, body, "n=1..4")
    assert (results(), results("fetched")) == ([0, 0, 1, 0], [1, 1, 0, 1])


def test_a_lost_trail_counts_against_sharing_and_a_fetch_for_it(project):
    project.write("rows", "7" + " " * 2000)
    body = """
        import urllib.request
        os.environ["BAND"] = str(int(n == 3))
        url, fetched = f"file://{os.getcwd()}/rows", not os.path.exists("data/set")
        if fetched:
            with open("data/part", "wb") as file:
                file.write(urllib.request.urlopen(url).read())
            os.rename("data/part", "data/set")
        make("data/a", os.environ["BAND"])
        os.system("test -f data/b || printf %-2000s $BAND > data/b")
        print("loss:", int(open("data/a").read()) + int(open("data/b").read()))
        print("fetched:", int(fetched))
    """
    tune(project, body, "n=1..4")
    assert (results(), results("fetched")) == ([0, 0, 2, 0], [1, 1, 0, 1])


def test_a_threshold_stops_the_search_and_a_resume_mends_it(project):
    body = """
        make("data/features", int(eval("n > 2")))  # so that the source does not show the flag
        print("loss:", open("data/features").read())
    """
    assert "trial 4 wrote another" in tune(project, body, "n=1..4", code=1)
    assert results() == [0, 0, 1]
    tune(project, body, "n=1..4")
    assert results() == [0, 0, 1, 1]


def test_a_run_records_a_model_in_the_data_folder_but_no_unpacked_data_set(project):
    body = """
        for number in range(150):
            open(f"data/{number}.png", "w")
        open("data/batch", "w"), os.utime("data/batch", (0, 0))
        os.system("echo trained > data/model")
    """
    project.write("train.py", FETCH + textwrap.dedent(body))
    run = tr.run()
    assert list(run.files) == ["data/model"]
    assert run.left_out["files"] == {"data/": "part of a data set"}
