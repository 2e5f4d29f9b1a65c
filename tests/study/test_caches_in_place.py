"""A function's trials cannot start over, so the source tells a cache from an input."""

import os
import sys
from pathlib import Path
from textwrap import dedent, indent

import pytest

import trialrun as tr
from trialrun._capture.analysis.program_caches import caches_in_another_language
from trialrun._errors import UsageError

HEAD = """
import glob, json, os, random, shelve, shutil, sqlite3, subprocess, sys, urllib.request
from os.path import exists
from pathlib import Path
from types import SimpleNamespace
import helpers
from helpers import load, save
def train(run):
    return work(run.hp.Choice("n", [2, 3]))
def work(n):
    options = SimpleNamespace(n=n, root=".")
"""
HELPERS = """
    import os, urllib.request
    from pathlib import Path
    def save(value, path):
        Path(path).write_text(str(value))
    def load(path):
        return int(Path(path).read_text())
    def prepare(options):
        save(options.n, "features")
    def count_words(options):
        save(7, f"{options.root}/words")
    def fetch(options):
        with open(f"{options.root}/set", "wb") as file:
            file.write(urllib.request.urlopen(Path("rows").resolve().as_uri()).read())
    def ensure(path, make):
        if not os.path.exists(path):
            make()
    def cached(function):
        def wrapper(*args):
            if os.path.exists("features"):
                return load("features")
            save(function(*args), "features")
            return load("features")
        return wrapper
    def set_width(width):
        os.environ["WIDTH"] = str(width)
    def look_up(db, size):
        db.execute("create table if not exists t(x)")
        if not db.execute("select x from t").fetchone():
            db.execute("insert into t values (?)", (size,))
        return db.execute("select x from t").fetchone()[0]
    class Rows:
        def __init__(self, size):
            self.size, self.path = size, Path("features")
            if not self.is_made():
                self.make()
            self.value = load(self.path)
        def is_made(self):
            return self.path.exists()
        def make(self):
            save(self.size, self.path)
"""
PREPARE = """
    import argparse, os
    parser = argparse.ArgumentParser()
    parser.add_argument("--size")
    parser.add_argument("--name")
    parser.add_argument("--stem", default="feature")
    args = parser.parse_args()
    PATH = os.path.join(os.path.dirname(__file__), f"{args.stem}s")
    if not os.path.exists(PATH):
        open(PATH, "w").write(args.size)
    print(args.name)
"""
# Each leaves n in x, unless it finds what another run left.
CACHES = {
    "else": """
        if os.path.exists("features"):
            x = load("features")
        else:
            save(x := n, "features")
    """,
    "another module": """
        if not os.path.isfile("features"):
            helpers.prepare(options)
        x = load("features")
    """,
    "a callback": 'helpers.ensure("features", lambda: save(n, "features"))\nx = load("features")',
    "a decorator": "x = helpers.cached(lambda size: size)(n)",
    "a class": "x = helpers.Rows(n).value",
    "a variable": """
        is_new = not Path("features").exists()
        if is_new:
            save(n, "features")
        x = load("features")
    """,
    "an early import": 'if not exists("features"):\n    save(n, "features")\nx = load("features")',
    "try": """
        try:
            x = load("results.json")
        except OSError:
            save(x := n, "results.json")
    """,
    "a folder": """
        if not os.path.isdir("parts"):
            os.mkdir("parts")
            save(n, "parts/a")
        x = load("parts/a")
    """,
    "a listing": """
        if len(glob.glob("*.part")) == 0:
            save(n, "a.part")
        x = load("a.part")
    """,
    "a marker": """
        if not os.path.exists("done"):
            save(n, "features")
            Path("done").touch()
        x = load("features")
    """,
    "another program": """
        if not os.path.exists("features"):
            os.system(f"echo {n} > features")
        x = int(subprocess.check_output(["cat", "features"]))
    """,
    "the environment": """
        helpers.set_width(n)
        if not os.path.exists("features"):
            save(os.environ["WIDTH"], "features")
        x = load("features")
    """,
    "a seed": """
        random.seed(n)
        if not os.path.exists("features"):
            save(random.randrange(10**6), "features")
        x = load("features")
    """,
    "a finished training": """
        done, x = 0, n
        if os.path.exists(f"{options.root}/model.bin"):
            done, x = 1, load(f"{options.root}/model.bin")
        for _ in range(done, 1):
            save(x, f"{options.root}/model.bin")
    """,
    "a hash of other flags": """
        name = f"{'ab' * 8}.bin"
        if not os.path.exists(name):
            save(n, name)
        x = load(name)
    """,
    "a shelf": """
        with shelve.open(os.path.abspath("shelf")) as shelf:  # a refused one is closed late
            if "x" not in shelf:
                shelf["x"] = n
            x = shelf["x"]
    """,
    "the last of a series": """
        for epoch in range(5 - n):
            save(n, f"epoch{epoch}.pt")
        x = load(max(glob.glob("*.pt")))
    """,
    "a database": """
        db = sqlite3.connect("rows.db", isolation_level=None)
        db.execute("create table if not exists t(name, x)")
        row = db.execute("select x from t where name = 'a'").fetchone()
        if row is None:
            db.execute("insert into t values ('a', ?)", row := (n,))
        x = row[0]
    """,
    "a Python program's": """
        subprocess.run([sys.executable, "-S", "prepare.py", "--size", str(n), "--name", "a"])
        x = load("features")
    """,
    "a shell's": 'os.system(f"[ -f words ] || echo {n} > words")\nx = load("words")',
    "a shell script's": 'subprocess.run(["sh", "prepare.sh", ".", str(n)])\nx = load("words")',
    "checked for another flag": """
        kept = json.load(open("kept.json")) if os.path.exists("kept.json") else {"root": 0}
        if kept["root"] != options.root:
            kept = {"root": options.root, "x": n}
            json.dump(kept, open("kept.json", "w"))
        x = kept["x"]
    """,
    "read through a copy": """
        if not os.path.exists("features"):
            save(n, "features")
        x = load(shutil.copy("features", "local"))
    """,
}
# Each leaves n + 7 in x.
ORDINARY = {
    "required": """
        if not os.path.exists("rows"):
            raise SystemExit("no data")
        x = load("rows") + n
        save(x, "model.bin")
    """,
    "optional": 'x = n + (load("rows") if os.path.exists("rows") else 0)\nsave(x, "model.bin")',
    "urlretrieve": """
        if not os.path.exists("set"):
            urllib.request.urlretrieve(Path("rows").resolve().as_uri(), "set")
        x = load("set") + n
    """,
    "a helper's download": """
        if not os.path.exists("set"):
            helpers.fetch(options)
        x = load("set") + n
    """,
    "a constant cache": """
        random.seed(n)
        if not os.path.exists("words"):
            save(load("rows"), "words")
        x = load("words") + n
    """,
    "named by its flag": """
        if not os.path.exists(f"features-{n}"):
            save(n + 7, f"features-{n}")
        x = load(f"features-{n}")
    """,
    "made anew": """
        anew = True
        if anew is True or not os.path.exists("features"):
            save(n + 7, "features")
        if not os.path.exists("features") or anew:
            save(n + 7, "features")
        x = load("features")
    """,
    "a table that grows": """
        x = load("rows") + n
        if os.path.exists("table"):
            open("table", "a").write(str(x))
        else:
            open("table", "w").write(str(x))
    """,
    "a table that is written anew": """
        x = load("rows") + n
        tried = json.load(open("tried.json")) if os.path.exists("tried.json") else []
        tried.append(n)
        json.dump(tried, open("tried.json", "w"))
    """,
    "a backup and an archive": """
        x = load("rows") + n
        os.makedirs("out", exist_ok=True)
        if os.path.exists("out/model.bin"):
            shutil.copy("out/model.bin", "out/old.bin")
        save(x, "out/model.bin")
        save(x, f"out/model-{n}.bin")
        shutil.make_archive("all", "zip", "out")
    """,
    "a database of results, and one by the flag": """
        db = sqlite3.connect("rows.db", isolation_level=None)
        db.execute("create table if not exists t(name, x)")
        if not db.execute("select x from t where name = ?", (n,)).fetchone():
            db.execute("insert into t values (?, ?)", (n, n + 7))
        x = db.execute("select x from t where name = ?", (n,)).fetchone()[0]
    """,
    "a row that is kept up to date": """
        x, db = n + 7, sqlite3.connect("rows.db", isolation_level=None)
        db.execute("create table if not exists t(x)")
        if db.execute("select x from t").fetchone():
            db.execute("update t set x = ?", (x,))
        else:
            db.execute("insert into t values (?)", (x,))
    """,
    "a Python program's constant cache": """
        os.system(f"{sys.executable} -S prepare.py --size 7 --name={n}")
        x = load("features") + n
    """,
    "a shell script's constant cache": """
        subprocess.run(["sh", "prepare.sh", ".", "7", str(n)])
        x = load("words") + n
    """,
    "the last row": """
        print(n + 7, file=open("tried", "a"), flush=True)
        rows = [int(line) for line in open("tried")]
        print("best loss:", min(rows))
        x = rows[-1]
    """,
    "its own rows": """
        print(n, n + 7, file=open("tried", "a"), flush=True)
        rows = [line.split() for line in open("tried")]
        x = min(int(row[1]) for row in rows if row[0] == str(n))
    """,
    "a cache that is checked": """
        kept = json.load(open("kept.json")) if os.path.exists("kept.json") else None
        if kept is None or kept["n"] != n:
            kept = {"n": n, "x": n + 7}
            json.dump(kept, open("kept.json", "w"))
        x = kept["x"]
    """,
    "a cache that is checked, and returned": """
        if os.path.exists("kept.json"):
            with open("kept.json") as file:
                kept = json.load(file)
            if kept["n"] == n:
                return kept["x"]
        x = n + 7
        json.dump({"n": n, "x": x}, open("kept.json", "w"))
    """,
    "a form that is filled in": """
        x = n + 7
        form = json.load(open("form.json"))
        form["y"] = x
        json.dump(form, open("form.json", "w"))
    """,
    "a save after a crash": """
        def fit():
            return load("rows") + n
        try:
            x = fit()
        except Exception:
            save(n, "crash")
    """,
}


@pytest.fixture
def trained_once(project, monkeypatch):
    """Gives a trial's function, after a plain call has left its files."""
    monkeypatch.syspath_prepend(project.dir)
    monkeypatch.setenv("WIDTH", "0")
    project.write("helpers.py", HELPERS)
    project.write("prepare.py", PREPARE)
    project.write("prepare.sh", '[ -f "$1/words" ] || echo $2 > "$1/words"')
    project.write("rows", "7")
    project.write("form.json", "{}")

    def make(body):
        project.write("work.py", HEAD + indent(dedent(body), "    ") + "\n    return x")
        module = __import__("work")
        module.work(1)
        return module.train

    yield make
    for name in ("helpers", "work"):
        sys.modules.pop(name, None)


def scores():
    return sorted(trial.score for trial in tr.runs() if trial.score is not None)


@pytest.mark.parametrize("case", CACHES)
def test_a_cache_of_a_searched_flag_stops_the_search(trained_once, case):
    train = trained_once(CACHES[case])
    with pytest.raises(UsageError, match=r"was there before.* on n\..*Move it away.*share="):
        tr.tune(train, minimize="loss", verbose=False)
    assert scores() == []


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_script_is_not_refused(trained_once, case):
    tr.tune(trained_once(ORDINARY[case]), minimize="loss", verbose=False)
    assert scores() == [9, 10]


def test_a_study_shares_a_cache_on_request(trained_once):
    train, study = trained_once(CACHES["else"]), tr.Study(minimize="loss", share="features")
    with study.ask() as run:
        run.finish(train(run))
    assert scores() == [1]


def test_another_programs_cache_does_not_reach_the_next_trial(trained_once):
    train = trained_once(CACHES["another program"])
    os.unlink("features")
    with pytest.raises(UsageError, match="reads features"):
        tr.tune(train, minimize="loss", verbose=False)
    assert [each.score == each.flags["n"] for each in tr.runs()] == [True]


def test_what_a_program_made_before_any_got_a_flag_is_read_by_all(trained_once):
    body = """
        if not os.path.exists("words"):
            os.system("cat rows > words")
        os.system(f"echo {n} > model.bin")
        x = load("words") + load("model.bin")
    """
    train = trained_once(body)
    os.unlink("words")
    tr.tune(train, minimize="loss", verbose=False)
    assert scores() == [9, 10]


def test_a_cache_that_only_a_program_tests_for_stops_the_search(trained_once):
    train = trained_once('os.system(f"[ -f words ] || echo {n} > words")\nx = load("words")')
    os.unlink("words")
    with pytest.raises(UsageError, match="reads words, which another trial wrote"):
        tr.tune(train, minimize="loss", verbose=False)
    assert [each.score == each.flags["n"] for each in tr.runs()] == [True]


@pytest.mark.parametrize(
    "body",
    [
        'os.system(f"echo {n} > results.json")\nx = load("results.json")',
        'save(n, "results.json")\nx = load("results.json")',
        'save(n, "config.yaml")\nx = int(subprocess.check_output(["cat", "config.yaml"]))',
    ],
)
def test_trials_side_by_side_pass_nothing_through_one_file(trained_once, body):
    train, study = trained_once(body), tr.Study(minimize="loss")
    with pytest.raises(UsageError, match="both write"), study.ask() as first:
        train(first)
        with study.ask() as second:
            train(second)
    assert scores() == []


def test_what_another_program_writes_in_a_short_trial_is_kept(project, trained_once, tmp_path):
    body = f'x = n\nos.system(f"echo {{n}} > a.bin; echo {{n}} > {tmp_path}/b.bin")'
    study = tr.tune(trained_once(body), minimize="loss", verbose=False)
    for trial in study.trials:
        kept = {Path(name).name: int(path.read_text()) for name, path in trial.files.items()}
        assert kept == {"a.bin": trial.score, "b.bin": trial.score}


@pytest.mark.parametrize(
    "appending",
    ['print(n, file=open("tried", "a"), flush=True)', 'os.system(f"echo {n} >> tried")'],
)
def test_a_score_is_not_taken_from_the_rows_of_other_trials(trained_once, appending):
    train = trained_once(f'{appending}\nwith open("tried") as file:\n    x = min(map(int, file))')
    with pytest.raises(UsageError, match="takes its score from tried"):
        tr.tune(train, minimize="loss", verbose=False)
    assert scores() == []


def test_a_score_is_not_a_count_of_another_runs_files(trained_once):
    body = """
        for part in range(5 - n):
            save(n, f"{part}.part")
        x = 5 - len(glob.glob("*.part"))
    """
    with pytest.raises(UsageError, match="a count of files"):
        tr.tune(trained_once(body), minimize="loss", verbose=False)
    assert scores() == []


def test_a_database_that_another_function_queries(project, trained_once):
    train = trained_once('x = helpers.look_up(sqlite3.connect("a.db", isolation_level=None), n)')
    with pytest.raises(UsageError):
        tr.tune(train, minimize="loss", verbose=False)
    assert scores() == []


@pytest.mark.parametrize(("saved", "caches"), [("rows * size", ["cache/a.rds"]), ("rows", [])])
def test_a_cache_in_another_language(saved, caches):
    text = f"""
        size <- as.numeric(commandArgs(TRUE)[1])
        path <- file.path("cache", "a.rds")
        if (!file.exists("rows")) stop("no data for ", size)
        if (!file.exists(path)) saveRDS({saved}, path)
    """
    assert list(caches_in_another_language(text)) == caches


@pytest.mark.parametrize("is_changed", [False, True])
def test_a_resumed_trial_goes_on_only_from_its_own_file(project, is_changed):
    code = """
        import os
        n = 1
        if not os.path.exists("state"):
            open("state", "w").write(str(n))
            raise OSError
        print("loss:", open("state").read())
    """
    project.write("train.py", code)
    search = ("tune", "n=2,3", "--minimize", "loss", "--in-place", "--study", "s", "--trials", 1)
    project.cli(*search, "--retries", 0, code=None)
    search += ("--retries", 1)
    if is_changed:
        project.write("state", "77")
        assert "state has changed since trial 1 stopped" in project.refused(*search)
    else:
        project.cli(*search)
    assert scores() == ([] if is_changed else [tr.get().flags["n"]])


@pytest.mark.parametrize(
    ("line", "code"), [("echo $1 > cache", 2), ("exit 1", 0), ("wget -O cache address", 0)]
)
def test_a_shell_scripts_cache_stops_a_search_in_place(project, line, code):
    project.write("run.sh", f"[ -f cache ] || {line}\necho loss: $(cat cache)")
    project.write("cache", "1")
    search = ("--command", "sh run.sh {n}", "n=2,3", "--minimize", "loss", "--yes", "--in-place")
    assert ("makes cache" in project.cli("tune", *search, code=code).stderr) == bool(code)
