"""A trial tells a cache or a checkpoint from an input by starting over without it."""

import os
import subprocess
from pathlib import Path
from textwrap import dedent

import pytest
from systems import SYSTEMS, on

import trialrun as tr

TUNE = ("tune", "train.py", "n=2,3", "--minimize", "loss", "--study", "s", "--yes")
HEAD = """
import glob, os, shelve, sqlite3, sys
from pathlib import Path
n = 1
def save(value, path):
    Path(path).write_text(str(value))
def load(path):
    return int(Path(path).read_text())
"""
# Each leaves n in x, unless it finds what another run left.
LEFTOVERS = {
    "helpers": """
        if not os.path.exists("features"):
            save(n, "features.tmp")
            os.replace("features.tmp", "features")
        x = load("features")
    """,
    "try": """
        try:
            x = load("results.json")
        except OSError:
            save(x := n, "results.json")
    """,
    "folder": """
        if not os.path.isdir("parts"):
            os.mkdir("parts")
            save(n, "parts/a.txt")
            save(0, "parts/about")
        x = sum(map(load, glob.glob("parts/*.txt")))
    """,
    "marker": """
        def prepare():
            if Path("done").exists():
                return
            save(n, "rows")
            Path("done").write_text("")
        prepare()
        x = load("rows")
    """,
    "series": """
        found = sorted(glob.glob("out/checkpoint-*"))
        x = load(f"{found[-1]}/state") if found else n
        for step in range(len(found), 2):
            os.makedirs(f"out/checkpoint-{step}")
            save(x, f"out/checkpoint-{step}/state")
    """,
    "shelf": """
        with shelve.open("shelf") as shelf:
            x = shelf.setdefault("x", n)
    """,
    "database": """
        with sqlite3.connect("cache.db") as db:
            db.execute("create table if not exists t(x)")
            db.execute("insert into t values (?)", (n,))
            (x,) = db.execute("select x from t").fetchone()
    """,
    "program": """
        if not os.path.exists("made"):
            os.system(f"echo {n} > made")
        x = load("made")
    """,
}


def write(project, *parts):
    project.write("train.py", "".join(map(dedent, (HEAD, *parts))) + "\nprint('loss:', x)\n")


def scores():
    return sorted(trial.score for trial in tr.runs() if trial.study and trial.score is not None)


def counted(tmp_path):
    """Code that notes each time that it runs, and the file in which it does."""
    return f"open({str(tmp_path / 'count.log')!r}, 'a').write('.')", tmp_path / "count.log"


@pytest.mark.parametrize("case", LEFTOVERS)
def test_trials_make_their_own_of_what_plain_python_left(project, case):
    write(project, LEFTOVERS[case])
    project.python("train.py")
    assert "trials do not start from your" in project.cli(*TUNE).stderr
    assert scores() == [2, 3]
    assert project.python("train.py").stdout == "loss: 1\n"


@pytest.mark.parametrize("system", SYSTEMS)
def test_inputs_beside_a_cache_are_read(project, system):
    project.write("data/rows", "100")
    project.write("pretrained", "1000")
    inputs = """
        assert os.path.exists("data/rows")
        x += load("data/rows") + (load("pretrained") if os.path.isfile("pretrained") else 0)
        save(x, "template") if load("template") else None
    """
    project.write("template", "1")
    write(project, LEFTOVERS["helpers"], inputs)
    project.python("train.py")
    project.enter = on(system)
    project.cli(*TUNE, "--workers", "2")
    assert scores() == [1102, 1103]
    assert {trial.history("loss").values[0] for trial in tr.runs()} == {1102, 1103}
    assert project.cli("rerun", "best:s").stdout == "loss: 1102\n"


def test_a_fixed_flag_counts_too(project):
    write(project, "lr = 0", LEFTOVERS["helpers"], "x += lr")
    project.python("train.py")
    project.cli("tune", "train.py", "n=5", "lr=10,20", "--minimize", "loss", "--yes")
    assert scores() == [15, 25]


def test_a_fixed_flag_counts_in_place_too(project):
    write(
        project,
        "lr = 0",
        """
        if not os.path.exists("features"):
            open("features", "w").write(str(n))
        x = int(open("features").read()) + lr
    """,
    )
    project.python("train.py")
    search = ("tune", "train.py", "lr=10,20", "--minimize", "loss", "--yes", "--in-place")
    assert "may depend on n" in project.refused(*search[:2], "n=5", *search[2:])
    project.cli(*search[:2], "n=1", *search[2:])
    assert scores() == [11, 21]


def test_a_split_that_was_drawn_once_is_kept(project):
    draws = """
        import random
        if not os.path.exists("split"):
            save(random.randrange(10**5), "split")
        x = load("split") + n
    """
    write(project, draws)
    project.write("split", "-10")
    project.cli(*TUNE)
    assert scores() == [-8, -7]


def test_a_download_is_not_finished_again(project, tmp_path):
    (tmp_path / "remote").write_text("10")
    count, counts = counted(tmp_path)
    fetches = f"""
        from urllib.request import urlretrieve
        if not os.path.exists("set"):
            urlretrieve({(tmp_path / "remote").as_uri()!r}, "set")
            {count}
        x = load("set") + n
    """
    write(project, fetches)
    project.python("train.py")
    project.cli(*TUNE)
    assert scores() == [12, 13] and counts.read_text() == "."


def test_trials_vouch_for_a_cache_whose_trail_is_lost(project, tmp_path):
    count, counts = counted(tmp_path)
    builds = f"""
        def size(args):
            return 2000
        args = dict()
        if not os.path.exists("words"):
            save("1" * size(args), "words")
            {count}
        x = len(Path("words").read_text()) + n
    """
    write(project, builds)
    project.python("train.py")
    project.cli("tune", "train.py", "n=1,9,2,3,4,5", "--minimize", "loss", "--yes")
    assert scores() == [2001, 2002, 2003, 2004, 2005, 2009]
    assert 2 < len(counts.read_text()) < 7


@pytest.mark.parametrize(("made_of", "expected"), [("n", [2, 3]), ("0", [7, 7])])
def test_a_file_that_git_tracks_is_an_input_unless_flags_go_into_it(project, made_of, expected):
    write(project, LEFTOVERS["helpers"].replace("save(n,", f"save({made_of},"))
    project.write("features", "7")
    for command in (["init", "-q"], ["add", "features"]):
        subprocess.run(["git", *command], check=True)
    project.cli(*TUNE)
    assert scores() == expected


def test_equal_bytes_do_not_vouch_for_a_flag_that_reaches_the_cache(project):
    builds = """
        os.environ["WIDTH"] = str(n)
        if not os.path.exists("words"):
            save("1" * (2000 + (os.environ["WIDTH"] == "3")), "words")
        x = len(Path("words").read_text())
    """
    write(project, builds)
    project.python("train.py")
    project.cli("tune", "train.py", "n=1,4,3", "--minimize", "loss", "--yes")
    assert scores() == [2000, 2000, 2001]


def test_a_file_that_the_source_only_loads_costs_no_further_start(project, tmp_path):
    count, counts = counted(tmp_path)
    project.write("teacher.bin", "10")
    optional = """
        x = n
        if os.path.exists("teacher.bin"):
            x += load("teacher.bin")
        save(x, "student.bin")
    """
    write(project, count, optional)
    project.cli(*TUNE)
    assert scores() == [12, 13] and counts.read_text() == ".."


def test_what_a_program_would_fetch_is_not_fetched_again(project):
    project.write("set", "10")
    fetches = """
        if not os.path.exists("set"):
            os.system("unzip set.zip || echo 0 > set")
        x = load("set") + n
    """
    write(project, fetches)
    project.cli(*TUNE)
    assert scores() == [12, 13]


def test_a_shell_scripts_cache(project):
    project.write("run.sh", 'C=cache\n[ -f "$C" ] || echo $1 > $C\necho loss: $(cat $C)')
    project.write("cache", "1")
    project.cli("tune", "--command", "sh run.sh {n}", *TUNE[2:])
    assert scores() == [2, 3]


def test_a_copy_of_the_script_does_not_use_the_originals_file(project):
    write(project, LEFTOVERS["helpers"])
    project.cli("run", "train.py")
    os.rename("train.py", "second.py")
    project.cli("tune", "second.py", *TUNE[2:])
    assert scores() == [2, 3]


def test_a_recorded_cache_does_not_outlive_its_data(project):
    write(project, LEFTOVERS["helpers"].replace("save(n,", "save(load('rows'),"), "x += n")
    project.write("rows", "10")
    project.cli("run", "train.py")
    project.cli(*TUNE)
    project.write("rows", "200")
    assert "rows changed" in project.refused("tune", "train.py", "n=2,3,4", *TUNE[3:])
    project.cli(*TUNE[:5], "--yes")
    assert scores() == [12, 13, 202, 203]


def test_a_key_that_only_an_earlier_stage_reads_is_refused(project):
    project.write("c.yaml", "window: 1\nlr: 1")
    loads = "import yaml\ncfg = yaml.safe_load(open('c.yaml'))\n"
    project.write("prepare.py", loads + "open('rows', 'w').write(str(cfg['window']))")
    project.write("train.py", loads + "print('loss:', int(open('rows').read()) + cfg['lr'])")
    project.cli("run", "prepare.py")
    options = ("--config-file", "c.yaml", "--minimize", "loss", "--yes")
    message = project.refused("tune", "train.py", "window=2,3", *options)
    assert "only prepare.py uses window" in message
    project.cli("tune", "train.py", "lr=2,3", *options)
    assert scores() == [3, 4]


def test_a_search_that_is_killed_while_an_input_is_hidden_resumes_with_it(project, tmp_path):
    project.write("pretrained", "1000")
    dies = f"""
        import psutil
        names = ["pretrained"]
        start = load(names[0]) if os.path.exists(names[0]) else 0
        x = load("state") if Path("state").exists() else start + n
        save(x, "state")
        if not start and not os.path.exists({str(tmp_path / "killed.log")!r}):
            open({str(tmp_path / "killed.log")!r}, "a").close()
            searches = [p for p in psutil.Process().parents() if "--study" in p.cmdline()]
            searches[-1].kill()
            os._exit(1)
    """
    write(project, dies)
    project.cli(*TUNE, code=None)
    assert scores() == [] and not Path("state").exists()
    project.cli(*TUNE)
    assert scores() == [1002, 1003]
