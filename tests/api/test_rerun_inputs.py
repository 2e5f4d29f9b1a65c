"""A rerun repeats its run, or records each input that has changed."""

import os
import shutil

import pytest

import trialrun as tr


def changed_for(run):
    return tr.rerun(run).properties.get("changed_inputs")


def test_tracked_files_are_source_whatever_gitignore_says(project):
    for name, text in {"lib/rule.py": "LOSS = 1", ".gitignore": "lib/"}.items():
        project.write(name, text)
    project.write("train.py", "from lib.rule import LOSS\nprint('loss:', LOSS)")
    project.call(["sh", "-c", "git init -q && git add -f ."])
    project.write("lib/untracked.py", "")
    record = tr.run("train.py")
    project.write("lib/rule.py", "LOSS = 22")
    assert sorted(record.source) == ["lib/rule.py", "train.py"]
    done = project.cli("rerun", "latest")
    assert done.stdout == "loss: 1\n" and "changed" not in done.stderr


@pytest.mark.parametrize(
    ("path", "reading"),
    [
        ("../elsewhere/local.json", "open('../elsewhere/local.json').read()"),
        ("data/rows.csv", "open('data/rows.csv').read()"),
        ("local.py", "import local"),
        ("table.bin", "import os; source = 'table.bin'; os.system('cat ' + source)"),
    ],
)
def test_a_changed_input_is_named(project, path, reading):
    project.write(".gitignore", "local.py")
    project.write(path, "1")
    project.write("train.py", reading)
    record = tr.run("train.py")
    os.utime(path, (1, 1))
    assert "changed" not in project.cli("rerun", record.id).stderr
    project.write(path, "2")
    assert f"{path} changed since run {record.id}" in project.cli("rerun", record.id).stderr
    assert tr.get().properties == {"changed_inputs": [path]}


def test_a_trial_knows_its_studys_inputs_and_not_the_runs_folder(project):
    code = """
        import os
        lr, load = 1, lambda: read("rows.parquet")
        list(os.walk(".")), open("vendor/.git/HEAD").read()
        print("loss:", lr + int(os.getenv("SHIFT", 0)))
    """
    project.write("train.py", code)
    project.write("rows.parquet", "1")
    project.write("vendor/.git/HEAD", "1")
    best = tr.tune("train.py", minimize="loss", trials=1).best
    project.write("rows.parquet", "2")
    project.write("vendor/.git/HEAD", "2")
    project.cli("rerun", best.id, env={"SHIFT": "1"})
    assert tr.get().properties["changed_inputs"] == ["$SHIFT", "rows.parquet"]


def test_a_database_and_a_folders_list_are_inputs(project):
    project.write("rows/a", "")
    project.python("-c", "import sqlite3; sqlite3.connect('d.db').execute('create table a(x)')")
    project.write("train.py", "import os, sqlite3\nsqlite3.connect('d.db'), os.listdir('rows')")
    record = tr.run("train.py")
    assert "changed" not in project.cli("rerun", record.id).stderr
    project.write("rows/b", "")
    project.python("-c", "import sqlite3; sqlite3.connect('d.db').execute('create table b(x)')")
    assert changed_for(record) == ["d.db", "rows"]


def test_a_moved_link_counts_and_a_stray_file_in_a_globbed_folder_does_not(project):
    for name, text in {"a.csv": "1", "b.csv": "2", "images/a.jpg": ""}.items():
        os.utime(project.write(name, text), (1, 1))
    os.symlink("a.csv", "train.csv")
    project.write("train.py", "import glob\nglob.glob('images/*.jpg'), open('train.csv').read()")
    record = tr.run("train.py")
    project.write("images/.DS_Store", "")
    project.write("images/notes.txt", "")
    os.remove("train.csv")
    os.symlink("b.csv", "train.csv")
    assert changed_for(record) == ["train.csv"]
    os.utime(project.write("images/b.jpg", ""), (1, 1))
    assert "images" in " ".join(changed_for(record))


def test_a_file_that_was_not_there(project):
    code = """
        import os
        if not os.path.exists("fetched"):
            open("fetched", "w").write("bytes")
        print("loss:", len(open("fetched").read()) + os.path.exists("extra.csv"))
    """
    project.write("train.py", code)
    record = tr.run("train.py")
    assert tr.rerun(record).metrics == {"loss": 5}
    project.write("extra.csv", "")
    again = tr.rerun(record)
    assert (again.metrics, again.properties) == ({"loss": 6}, {"changed_inputs": ["extra.csv"]})


def test_a_trial_of_a_project_that_has_moved(project, monkeypatch):
    project.write("train.py", "lr = 1\ndata = 'a.csv'\nprint('loss:', lr + int(open(data).read()))")
    project.write("a.csv", "10")
    tr.tune("train.py", {"lr": [1, 2]}, minimize="loss", study="s", verbose=False)
    moved = project.dir.with_name("moved")
    shutil.copytree(project.dir, moved, copy_function=shutil.copy)
    monkeypatch.chdir(moved)
    shutil.rmtree(project.dir)
    assert tr.rerun("best:s").metrics == {"loss": 11}
    (moved / "a.csv").write_text("20")
    assert changed_for("best:s") == ["a.csv"]
    (moved / "b.csv").write_text("30")
    assert tr.rerun("best:s", {"data": "b.csv"}).metrics == {"loss": 31}


PARSER = """
    import argparse, json
    parser = argparse.ArgumentParser()
    parser.add_argument("task")
    parser.add_argument("--config", default="a.json")
    parser.add_argument("--lr", type=float, default=0.5)
    parser.add_argument("-n", "--depth", type=int, default=1)
    parser.add_argument("--label", action="append")
    with open(parser.parse_known_args()[0].config) as file:
        parser.set_defaults(**json.load(file))
    args = parser.parse_args()
    print(args.task, args.lr, args.depth, args.label)
"""


def test_raw_arguments_and_another_file_of_defaults(project):
    project.write("train.py", PARSER)
    project.write("a.json", '{"lr": 0.1}')
    project.write("b.json", '{"lr": 0.2}')
    record = tr.run("train.py", args=["fit", "-n", "3", "--label", "x"])
    done = project.cli("rerun", record.id)
    assert done.stdout == "fit 0.1 3 ['x']\n" and "default" not in done.stderr
    assert project.cli("rerun", "latest", "config=b.json").stdout == "fit 0.2 3 ['x']\n"


@pytest.mark.parametrize(
    ("option", "kept"), [({"exclude": "rows*"}, ["model"]), ({"files": False}, [])]
)
def test_what_a_run_left_out_is_neither_recorded_nor_lost(project, option, kept):
    project.write("train.py", "open('rows.csv', 'w').write('private')\nopen('model', 'w')\nexit(1)")
    record = tr.run("train.py", **option)
    assert sorted(tr.resume(record).files) == kept
    again = tr.rerun(record)
    assert sorted(again.files) == kept
    assert (project.dir / f"rerun-{again.id}/rows.csv").read_text() == "private"


@pytest.mark.parametrize("command", [["-m", "trialrun", "run"], ["train.py"]])
def test_a_scripts_own_json_is_not_source(project, command):
    project.write("config.json", "{}")
    project.write(
        "train.py",
        """
        import time, trialrun
        trialrun.start()
        text = open("config.json").read()
        open("config.json", "w").write(text)
        open(f"results-{time.time_ns()}.json", "w").write("{}")
        """,
    )
    project.python(*command), project.python(*command)
    assert sorted(tr.get().source) == ["config.json", "train.py"] and not tr.diff().source


def test_diff_shows_raw_arguments(project):
    project.write("train.py", "")
    old, new = (tr.run("train.py", args=["--fruit", word]) for word in ("apple", "a pear"))
    assert "--fruit apple -> --fruit 'a pear'" in str(tr.diff(old, new))
    assert tr.diff(old, new) and not tr.diff(old, old)
