"""A study never ranks scores from before and after a change to what its trials read or ran."""

import json
import os
import shutil
from pathlib import Path

import pytest
from harness import wait_for

import trialrun as tr
from trialrun._study.inputs import watch
from trialrun._study.inputs.meaning import meaning_of
from trialrun._study.inputs.variables import variables_in
from trialrun._study.reporting.state import state_of

TRAIN = """
    import json, os
    import model
    lr = 1
    if not os.path.exists("data/fetched.bin"):
        os.makedirs("data", exist_ok=True)
        open("data/fetched.bin", "w").write("bytes")
    open("data/fetched.bin").read()
    scale = json.load(open("settings.json"))["scale"]
    json.dump({"lr": lr}, open("results.json", "w"))
    print("loss:", model.loss(lr) * scale + float(open("train.csv").read()), "other 7")
"""


@pytest.fixture
def files(project):
    project.write("train.py", TRAIN)
    project.write("model.py", "def loss(lr):\n    return lr\n")
    project.write("plot.py", "unused = 1")
    project.write("settings.json", '{"scale": 1}')
    project.write("train.csv", "10")
    project.write("test.csv", "20")


def go(trials, script="train.py", **more):
    space = {"lr": list(range(1, trials + 1))}
    study = tr.tune(script, space, minimize="loss", study="s", verbose=False, **more)
    return [trial.score for trial in study.trials]


def refusal(*args, **more):
    before = len(tr.runs())
    with pytest.raises(tr.UsageError) as error:
        go(*args, **more)
    assert len(tr.runs()) == before
    assert "--warm-start s" in str(error.value) and "--accept-changes" in str(error.value)
    return str(error.value)


def touch(*paths):
    for path in paths:
        os.utime(path, (10**9, 10**9))


def test_each_change_is_named_and_can_be_undone(project, files):
    assert go(2) == [11, 12]
    for name, text in [
        ("train.csv", "11"),
        ("model.py", "def loss(lr):\n    return -lr\n"),
        ("settings.json", '{"scale": 2}'),
        ("train.py", TRAIN.replace("* scale", "/ scale")),
    ]:
        was = Path(name).read_text()
        project.write(name, text)
        assert f"comparable: {name} changed." in refusal(3)
        project.write(name, was)
    Path("train.csv").rename("aside")
    assert "train.csv is gone" in refusal(3)
    Path("aside").rename("train.csv")
    assert "arguments was [], and is now" in refusal(3, args=["--fast"])
    assert "--config-file was" in refusal(3, config_file="settings.json")
    assert "the pattern for 'loss' was" in refusal(3, metrics={"loss": r"other (\S+)"})
    assert "the script was train.py" in refusal(3, shutil.copy("train.py", "second.py"))
    assert go(3) == [11, 12, 13]


def test_what_cannot_change_a_score_is_not_refused(project, files, monkeypatch):
    go(3)
    touch("train.csv", "model.py", "settings.json", "train.py")
    project.write("model.py", '"""The model."""\n\ndef loss( lr ):  # linear\n    return lr\n')
    project.write("settings.json", '{\n  "scale": 1\n}')
    project.write("plot.py", "unused = 2")
    project.write("test.csv", "21")
    project.write("results.json", "{}")
    shutil.rmtree("data", ignore_errors=True)
    moved = project.dir.parent / "elsewhere/moved"
    shutil.copytree(project.dir, moved, copy_function=shutil.copy)
    project.write("train.csv", "the copy that was left behind")
    monkeypatch.chdir(moved)
    assert go(4) == [11, 12, 13, 14]
    (moved / "train.csv").write_text("99")
    assert "train.csv changed" in refusal(5)


def test_an_accepted_change_is_not_asked_about_again(project, files):
    words = ["tune", "train.py", "--minimize=loss", "--study=s"]
    go(2)
    project.write("train.csv", "10.0")
    said = project.refused(*words, "lr=1,2,3", "--", "-v")
    assert "train.csv changed" in said and "arguments" in said
    said = project.cli(*words, "lr=1,2,3", "--accept-changes", "--", "-v").stderr
    assert "accepted" in said and "train.csv" in said
    study = tr.Study("s")
    assert state_of(study._folder, study.trials).command.endswith("--study=s lr=1,2,3 -- -v")
    assert go(4, args=["-v"]) == [11, 12, 13, 14]
    project.write("train.csv", "0.00")
    assert "train.csv changed" in refusal(5, args=["-v"])
    with pytest.raises(tr.UsageError, match="direction"):
        tr.tune("train.py", {"lr": [1, 9]}, maximize="loss", study="s", accept_changes=True)


def test_a_script_whose_trials_all_failed_can_be_mended(project):
    project.write("train.py", "lr = 1\nprint('loss:', lr / 0)")
    go(2)
    project.write("train.py", "lr = 1\nprint('loss:', lr / 1)")
    assert go(3)[-1] == 3
    project.write("train.py", "lr = 1\nprint('loss:', lr / 0)")
    assert "train.py changed" in refusal(4)


def test_a_file_that_native_code_reads(project):
    import pyarrow
    import pyarrow.parquet

    def write(name, value):
        pyarrow.parquet.write_table(pyarrow.table({"y": [value]}), name)

    code = """
        import os, pyarrow.parquet
        lr = 1
        table = pyarrow.parquet.ParquetFile(os.path.join("tables", "train.parquet")).read()
        print("loss:", lr + table["y"][0].as_py())
    """
    project.write("train.py", code)
    os.mkdir("tables")
    write("tables/train.parquet", 10)
    assert go(2) == [11, 12]
    write("tables/train.parquet", 20)
    write("tables/other.parquet", 20)
    assert "comparable: tables/train.parquet changed." in refusal(3)


def test_what_a_command_runs_and_reads(project):
    project.write(
        "train.sh", '. ./lib.sh\necho "loss: $(($1 + $(cat "$2") + extra))"\necho >out.txt'
    )
    project.write("lib.sh", "extra=$(cat extra.txt)")
    for name in ("extra.txt", "train.csv", "out.txt"):
        project.write(name, "10")
    command = {"script": None, "command": "sh train.sh {lr} train.csv"}
    assert go(2, **command) == [21, 22]
    project.write("out.txt", "an output")
    for name in ("extra.txt", "train.csv", "lib.sh"):
        was = Path(name).read_text()
        project.write(name, "20")
        assert f"comparable: {name} changed." in refusal(3, **command)
        project.write(name, was)
    assert go(3, **command) == [21, 22, 23]


def test_a_file_that_a_child_process_reads(project):
    code = "import subprocess\nlr = 1\nprint('loss:', lr + int(subprocess.check_output(%r)))"
    project.write("train.py", code % ["cat", "train.csv"])
    project.write("train.csv", "10")
    go(2)
    project.write("train.csv", "20")
    assert "train.csv changed" in refusal(3)


def test_the_files_into_which_values_are_written(project):
    code = """
        import json, subprocess, sys, settings
        rate = json.load(open("config.json"))["lr"]
        said = subprocess.check_output([sys.executable, "-c", "import helper; print(helper.shift)"])
        print("loss:", rate * settings.SCALE + int(said))
    """
    project.write("train.py", code)
    project.write("settings.py", "SCALE = 1\nEPOCHS = 1")
    project.write("helper.py", "shift = 0")
    project.write("config.json", '{"lr": 9, "depth": 1}')
    options = {"args": ["config.json"], "flags": {"settings.SCALE": 2}}
    assert go(2, **options) == [2, 4]
    assert go(3, **options) == [2, 4, 6]
    project.write("settings.py", "SCALE = 1\nEPOCHS = 2")
    project.write("helper.py", "shift = 1")
    project.write("config.json", '{"lr": 9, "depth": 2}')
    said = refusal(4, **options)
    assert "helper.py changed; " in said and "settings.py changed" in said and "config.json" in said


def test_images_that_a_forked_loader_reads(project):
    code = """
        import glob, multiprocessing, pathlib
        lr = 1
        with multiprocessing.get_context("fork").Pool(1) as pool:
            paths = sorted(map(pathlib.Path, glob.glob("images/*/*.png")))
            print("loss:", lr + sum(map(int, pool.map(pathlib.Path.read_text, paths))))
    """
    project.write("train.py", code)
    paths = [project.write(f"images/{kind}/{n}.png", "1") for kind in "ab" for n in range(6)]
    assert go(2) == [13, 14]
    paths[-1].write_text("2")
    assert "the data in images/ changed" in refusal(3)


def test_a_shared_file_that_trials_update_is_no_input(project):
    code = """
        lr = 1
        seen = open("seen.txt").read()
        open("seen.txt", "a").write(".")
        print("loss:", lr)
    """
    project.write("train.py", code)
    project.write("seen.txt", "")
    assert go(3, share="seen.txt") == [1, 2, 3]


def total(run):
    return run.flags.lr + sum(int(path.read_text()) for path in Path("images").glob("*.txt"))


def test_a_data_set_of_many_files(project):
    paths = [project.write(f"images/{number}.txt", "1") for number in range(120)]
    go(2, total)
    touch(*paths)
    project.write("images/notes.log", "not read")
    assert go(3, total) == [121, 122, 123]
    list(Path("images").glob("*.txt"))[-1].write_text("2")  # past the sample that a record lists
    assert "the data in images/ changed" in refusal(4, total)


def test_a_file_is_added_to_a_listed_folder(project):
    project.write("images/a.txt", "1")
    go(2, total)
    project.write("images/b.txt", "1")
    assert "the list of files in images/ changed" in refusal(3, total)


def read_data(run):
    return run.flags.lr + float(Path("train.csv").read_text())


def test_a_large_file_is_hashed_once_and_meanwhile(project, monkeypatch):
    monkeypatch.setattr(watch, "AT_ONCE_BYTES", 1000)
    monkeypatch.setattr(watch, "_DOUBTED_BYTES", 1000)
    project.write("train.csv", "1." + "0" * 2000)
    go(2, read_data)

    touch("train.csv")
    go(3, read_data)
    with monkeypatch.context() as patch:
        patch.delattr("trialrun._study.inputs.contents._file_digest")
        assert go(4, read_data) == [2, 3, 4, 5]
    project.write("train.csv", "2." + "0" * 2000)
    assert "train.csv changed" in refusal(5, read_data)


@pytest.mark.parametrize("during", [1, 2])
def test_data_that_changes_during_a_search_stops_it(project, tmp_path, during):
    code = f"""
        import os, time, trialrun as tr
        lr = 1
        value = float(open("train.csv").read())
        if lr == {during}:
            (tr.run_dir() / "waits").touch()
            while not os.path.exists("{tmp_path}/changed"):
                time.sleep(0.02)
        print("loss:", lr + value)
    """
    project.write("train.py", code)
    project.write("train.csv", "10")
    with open(tmp_path / "said", "w") as said:
        words = ["tune", "train.py", "lr=1,2,3", "--minimize=loss", "--study=s"]
        search = project.start(*words, stderr=said)
        wait_for(lambda: list(project.runs.glob("*/files/waits")))
        project.write("train.csv", "0")
        (tmp_path / "changed").touch()
        assert search.wait() == 2
    assert "while it ran, train.csv changed" in (tmp_path / "said").read_text()
    assert [t.status for t in tr.Study("s").trials] == ["completed", "interrupted"][-during:]
    if during == 1:  # it has no score yet, so it may go on with the new data
        assert go(3) == [1, 2, 3]
    else:
        assert "train.csv changed" in refusal(3)
        project.write("train.csv", "10")
        assert go(3) == [11, 12, 13]


def keep_history(run):
    history = json.loads(Path("history.json").read_text())
    Path("history.json").write_text(json.dumps([*history, run.flags.lr]))
    with open("results.csv", "a") as results:
        results.write("a row")
    return run.flags.lr


def test_a_file_that_the_trials_update_is_no_input(project):
    project.write("history.json", "[]")
    assert go(1, keep_history) == [1]
    project.write("results.csv", "sorted by hand")
    assert go(3, keep_history) == [1, 2, 3]
    project.write("history.json", "[]")
    assert go(4, keep_history) == [1, 2, 3, 4]


DRIVER = """
    import argparse, trialrun as tr
    import model, plot
    parser = argparse.ArgumentParser()
    parser.add_argument("--shift", type=float, default=0)
    parser.add_argument("--more", type=int, default=0)
    args = parser.parse_args()
    SCALE = 2
    data = float(open("train.csv").read())

    def score(x):
        return model.loss(x) * SCALE + data + args.shift

    def train(run):
        return score(run.hp.Float("x", 0, 1))

"""
SEARCHES = {
    "tune": "    tr.tune(train, minimize='loss', study='s', trials=1 + args.more)\n",
    "ask": """
    study = tr.Study("s", minimize="loss")
    for _ in range(0, 1):
        with study.ask() as run:
            run.log({"loss": train(run)})
    """,
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_of_a_functions_file_only_what_it_depends_on_counts(project, files, search):
    code = DRIVER + search
    project.write("search.py", code)
    project.python("search.py")
    harmless = code.replace("1 + args", "0 + args").replace("0, 1)", "1, 2)")
    project.write("search.py", harmless + "\n    print(tr.Study('s').best)")
    project.write("plot.py", "unused = 2")
    project.python("search.py", "--more=2")
    assert len(tr.runs()) == 2
    project.write("search.py", code.replace("SCALE = 2", "SCALE = 3"))
    project.write("train.csv", "20")
    project.write("model.py", "loss = abs")
    said = project.python("search.py", "--shift=1", "--more=5", code=1).stderr.splitlines()[-1]
    for words in ("code", "train.csv changed", "model.py changed", "args.shift changed"):
        assert words in said
    assert len(tr.runs()) == 2


NOTEBOOK = """
    from IPython.core.interactiveshell import InteractiveShell

    shell = InteractiveShell.instance()
    for cell in [
        "import trialrun as tr\\ndef loss(x): return x",
        "def train(run): return loss(run.hp.Float('x', 0, 1))",
        "tr.tune(train, minimize='loss', study='s', trials=1)",
        "def train(run):  # again\\n    return loss(run.hp.Float('x', 0, 2))",
        "%time study = tr.tune(train, minimize='loss', study='s', trials=2)",
        "def loss(x): return -x",
        "tr.tune(train, minimize='loss', study='s', trials=3)",
        "SIGN = 1\\ndef loss(x): return SIGN * x",
        "tr.tune(train, minimize='loss', study='t', trials=1)",
        "SIGN = -1",
        "tr.tune(train, minimize='loss', study='t', trials=2)",
        "SIGN = 1",
        "tr.tune(train, minimize='loss', study='t', trials=3)",
    ]:
        shell.run_cell(cell, store_history=True)
"""


def test_in_a_notebook_the_statements_of_other_cells_count(project, tmp_path):
    project.write("cells.py", NOTEBOOK)
    done = project.python("cells.py", env={"IPYTHONDIR": str(tmp_path / "ipython")})
    assert done.stdout.count("comparable: the function's code changed") == 2
    assert [len(tr.Study(name).trials) for name in "st"] == [2, 3]


def test_a_variable_that_the_code_reads(project, monkeypatch):
    code = """
        import os
        lr = 1
        os.getenv("SLURM_JOB_ID"), os.getenv("HF_TOKEN")
        print("loss:", lr + int(os.environ.get("SHIFT", 0)))
    """
    project.write("train.py", code)
    go(2)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("HF_TOKEN", "renewed-123")
    monkeypatch.setenv("SHIFT", "1")
    assert "comparable: $SHIFT changed." in refusal(3)
    monkeypatch.delenv("SHIFT")
    assert go(3) == [1, 2, 3]


def test_which_variables_count():
    from trialrun._study.inputs.variables import variables_in

    inputs = {"MODEL_ID", "OUTPUT_DIM", "HIDDEN_NODES", "NOISE_LEVEL", "LORA_RANK", "SRC_LANG"}
    others = {"RUN_ID", "OUTPUT_DIR", "TF_CPP_MIN_LOG_LEVEL", "LOCAL_RANK", "SGE_TASK_ID", "PATH"}
    code = "".join(f"os.getenv({name!r})\n" for name in inputs | others)
    assert variables_in(code + "'DEBUG' in os.environ") == inputs | {"DEBUG"}


def test_weights_that_native_code_reads_count_and_gits_files_do_not(project):
    code = """
        lr, weights = 1, lambda: load_file("base.safetensors")
        print("commit", open("vendor/.git/HEAD").read())
        print("loss:", lr)
    """
    project.write("train.py", code)
    for name in "base.safetensors", "vendor/.git/HEAD":
        project.write(name, "a")
    go(1)
    for name in "base.safetensors", "vendor/.git/HEAD":
        project.write(name, "bb")
    assert "comparable: base.safetensors changed." in refusal(2)


def test_a_function_from_before_inputs_were_kept(project, files):
    def run(text, *words, **more):
        for ledger in project.runs.glob("_studies/*/inputs-*.json"):
            ledger.unlink()
        project.write("search.py", text)
        return project.python("search.py", *words, **more).stderr

    code = DRIVER + SEARCHES["tune"]
    run(code)
    assert "code changed" in run(code.replace("SCALE = 2", "SCALE = 3"), "--more=1", code=1)
    run(code, "--more=1")
    assert len(tr.runs()) == 2


def test_a_study_from_before_inputs_were_kept(project):
    shutil.copytree(Path(__file__).parents[1] / "release/format-1", project.runs)
    code = tr.Study("a study").best.source["train.py"].read_text()
    options = {"minimize": "val/loss", "repeats": 2, "study": "a study"}
    project.write("train.py", code + "\nprint('more')")
    with pytest.raises(tr.UsageError, match=r"train\.py changed"):
        tr.tune("train.py", {"lr": [1.0, 9.0]}, **options)
    project.write("train.py", code + "\n# a remark")
    assert len(tr.tune("train.py", {"lr": [1.0, 9.0]}, **options).trials) == 3


@pytest.mark.parametrize(
    ("name", "old", "new", "is_same"),
    [
        ("c.yaml", "lr: 1\n", "# The rate.\nlr: 1  # small\n\n", True),
        ("c.yaml", "a: 'x # 1'", "a: 'x # 2'", False),
        ("c.yaml", "prompt: |\n  # One\n", "prompt: |\n  # Two\n", False),
        ("c.yaml", "a:\n  b: 1", "a:\nb: 1", False),
        ("t.sh", "#!/bin/sh\necho", "#!/bin/bash\necho", False),
        ("t.py", "hp.Int('n', 1, 5)", "hp.Int('n', 1, 9, step=2)", True),
        ("t.py", "hp.Fixed('n', 1)", "hp.Fixed('n', 2)", False),
        ("t.py", "x = '# a'", "x = '# b'", False),
        ("t.csv", "# a", "# b", False),
    ],
)
def test_which_edits_keep_a_files_meaning(name, old, new, is_same):
    assert (meaning_of(name, old.encode()) == meaning_of(name, new.encode())) is is_same


@pytest.mark.parametrize("shared", ["store", "store/cache"])
def test_what_trials_add_to_a_shared_part_of_their_data_is_no_change(project, tmp_path, shared):
    (tmp_path / "store/cache/deep").mkdir(parents=True)
    (tmp_path / "store/table.parquet").write_text("1")
    code = f"""
        import os, subprocess
        n = 1
        open(os.path.join("{tmp_path}/store", "cache", "deep", f"{{n}}.bin"), "w").write("x")
        print("loss:", n)
    """
    project.write("train.py", code)
    project.cli("tune", "n=1..3", "--minimize", "loss", "--share", tmp_path / shared)
    assert [trial.score for trial in tr.studies()[0].trials] == [1, 2, 3]


def test_a_setting_in_dotenv_is_an_input_and_a_secret_there_is_not(project):
    project.write("train.py", "n = 1\nprint('loss:', n * int(open('.env').readline()[6:]))")
    words = ["--minimize", "loss", "--study", "s"]
    project.write(".env", "SCALE=1\nAPI_KEY=made-up-0123456789\n")
    project.cli("tune", "n=1,2", *words)
    project.write(".env", "SCALE=1\nAPI_KEY=renewed-9876543210-abc\n")
    project.cli("tune", "n=1,2,3", *words)
    project.write(".env", "SCALE=5\nAPI_KEY=renewed-9876543210-abc\n")
    assert ".env changed" in project.refused("tune", "n=1,2,3,4", *words)


@pytest.mark.parametrize(
    "code",
    [
        "from os import environ as E\nE['FOLD']",
        "from os import getenv as setting\nsetting('FOLD')",
        "env = os.environ\nenv.get('FOLD'), other['SIZE']",
    ],
)
def test_a_variable_that_is_read_through_an_alias(code):
    assert variables_in(code) == {"FOLD"}


def test_a_table_that_the_script_adds_its_result_to_is_no_input(project):
    code = """
        lr = 1
        for name, row in ("results.csv", "1\\n"), ("match_results.csv", ""):
            old = open(name).read()
            open(name, "w").write(old + row)
        print("loss:", lr)
    """
    project.write("train.py", code)
    for name in "results.csv", "match_results.csv":
        project.write(name, "a\n")
    go(1)
    for name in "results.csv", "match_results.csv":
        project.write(name, "a\nb\n")
    assert "comparable: match_results.csv changed. " in refusal(2)
