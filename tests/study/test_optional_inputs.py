"""A file that a study's trials looked for in vain is an input of the study."""

import glob
import os
from pathlib import Path

import pytest

import trialrun as tr

LOOKS = """
    import configparser, glob, os, subprocess, sys
    from pathlib import Path
    lr = 1
    bonus = os.path.exists("a.csv") + Path("b.csv").is_file() + len(glob.glob("part-*.csv"))
    bonus += len(list(Path("more").rglob("*.npy"))) + len(configparser.ConfigParser().read("c.ini"))
    bonus += subprocess.call([sys.executable, "child.py"])
    try:
        bonus += len(open("e.csv").read())
    except FileNotFoundError:
        pass
    try:
        from local import bonus
    except ImportError:
        pass
    if not os.path.exists("out/cache.bin"):
        os.makedirs("out", exist_ok=True)
        open("out/cache.bin", "w").close()
    print("loss:", lr + bonus)
"""


def go(trials, train="train.py", **more):
    space = {"lr": list(range(1, trials + 1))}
    study = tr.tune(train, space, minimize="loss", study="s", verbose=False, **more)
    return [trial.score for trial in study.trials]


def assert_refused_with(project, name, *args, **more):
    path = project.write(name, "1")
    with pytest.raises(tr.UsageError, match=f"comparable: .*{name} has appeared"):
        go(*args, **more)
    path.unlink()


@pytest.mark.parametrize("in_place", [False, True])
def test_each_way_to_look_for_a_file(project, in_place):
    project.write("train.py", LOOKS)
    project.write("child.py", "import os; exit(os.path.exists('d.csv'))")
    project.write("part-1.csv", "")
    project.write("more/x/notes.md", "")
    assert go(2, in_place=in_place) == [2, 3]
    for name in ("a.csv", "b.csv", "part-2.csv", "more/x/y.npy", "c.ini", "d.csv", "e.csv"):
        assert_refused_with(project, name, 3, in_place=in_place)
    assert_refused_with(project, "local.py", 3, in_place=in_place)
    project.python("train.py")  # it leaves the cache that trials make too
    project.write("unrelated.csv", "")
    assert go(3, in_place=in_place) == [2, 3, 4]
    project.write("a.csv", "")
    assert go(4, in_place=in_place, accept_changes=True)[-1] == 6
    assert go(5, in_place=in_place)[-1] == 7


def test_an_output_that_trials_do_not_see(project):
    code = """
        import os
        lr = 1
        start = float(open("model.ckpt").read()) if os.path.exists("model.ckpt") else 0
        if lr > 5:
            open("model.ckpt", "w").write(str(lr))
        print("loss:", lr + start)
    """
    project.write("train.py", code)
    go(2)
    tr.run("train.py", {"lr": 9})
    assert go(3) == [1, 2, 3]


def test_a_shell_scripts_test(project):
    project.write("train.sh", 'if [ -f extra.csv ]; then echo "loss: 0"; else echo "loss: $1"; fi')
    command = {"train": None, "command": "sh train.sh {lr}"}
    assert go(2, **command) == [1, 2]
    assert_refused_with(project, "extra.csv", 3, **command)


def looks(run):
    tables = [name for name in os.listdir() if name.endswith(".csv")]
    Path(f"saved-{run.flags.lr + len(glob.glob('saved-*')) * 0}").touch()
    extra = Path("extra" + ".bin").exists()
    return run.flags.lr + sum(int(Path(name).read_text()) for name in tables) + extra


def test_a_functions_trials(project):
    project.write("a.csv", "10")
    assert go(2, looks) == [11, 12]
    assert_refused_with(project, "extra.bin", 3, looks)
    assert_refused_with(project, "b.csv", 3, looks)
    project.write("saved-9", "")
    assert go(3, looks) == [11, 12, 13]


def test_a_test_that_comes_before_the_search(project):
    code = """
        from os.path import exists
        import trialrun as tr
        EXTRA = "extra.csv"
        rows = 1
        if exists(EXTRA):
            rows = 2
        tr.tune(lambda run: run.flags.x * rows, {"x": [1, 2]}, minimize="loss", study="s")
    """
    project.write("search.py", code)
    project.python("search.py")
    project.write("extra.csv", "")
    assert "extra.csv has appeared" in project.python("search.py", code=1).stderr
