"""Files outside the project: private if a flag names them, and else never passed between trials."""

import os
import sqlite3
import textwrap
from contextlib import closing

import pytest
from harness import COMMAND
from systems import SYSTEMS, WATCHED, on

import trialrun as tr

anywhere = pytest.mark.parametrize("system", SYSTEMS)
IMPORTS = "import argparse, json, os, shutil, subprocess, sys, tempfile\nfrom pathlib import Path\n"


@pytest.fixture
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scratch")
    (folder / "out").mkdir()
    (folder / "out/model.txt").write_text("mine")
    return folder


def tune(project, scratch, body, *words, system="overlay", code=0):
    """The messages of a search over `n`. `$S` stands for the scratch folder."""
    script = f"{IMPORTS}n = 0\n{textwrap.dedent(body)}\nprint('loss:', n)"
    project.write("train.py", script.replace("$S", str(scratch)))
    project.enter = on(system)
    words = [word.replace("$S", str(scratch)) for word in words]
    if not (words and words[0].startswith("n=")):
        words.insert(0, "n=1,2")
    stderr = project.cli("tune", "--minimize", "loss", "--yes", *words, code=code).stderr
    assert "Traceback" not in stderr
    return stderr


def trials():
    return tr.studies()[-1].trials


def kept(run):
    return {path.name: path.read_text() for path in run.files.values()}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


@anywhere
def test_what_a_flag_names_is_private_and_recorded(project, scratch, system):
    project.write("c.json", f'{{"logs": "{scratch}/new/logs"}}')
    project.write("../near/old.txt", "mine")
    body = """
        WEIGHTS = "$S/weights.txt"
        parser = argparse.ArgumentParser()
        parser.add_argument("--out", type=Path, default="$S/out")
        parser.add_argument("--table")
        parser.add_argument("--config", default="c.json")
        parser.add_argument("--route", default="/api/v1")
        args = parser.parse_args()
        logs = json.load(open(args.config))["logs"]
        assert args.route == "/api/v1" and (args.out / "model.txt").read_text() == "mine"
        assert not any(map(os.path.exists, (logs, WEIGHTS, args.table)))
        os.makedirs(logs)
        for path in (f"{logs}/a.txt", WEIGHTS, args.table, "../near/old.txt"):
            Path(path).write_text(str(n))
        subprocess.run(["sh", "-c", f"printf {n} > {args.out.resolve()}/model.txt"], check=True)
    """
    tune(project, scratch, body, "--", "--table=$S/t.csv", system=system)
    names = ("a.txt", "weights.txt", "t.csv", "old.txt", "model.txt")
    assert [kept(each) for each in trials()] == [dict.fromkeys(names, n) for n in "12"]
    project.cli("rerun", trials()[0].id, "n=7")
    assert kept(tr.get()) == dict.fromkeys(names, "7")
    for run in (trials()[0], tr.get()):
        paths = [run.flags[name] for name in ("out", "table", "logs")]
        assert paths == [f"{scratch}/{name}" for name in ("out", "t.csv", "new/logs")]
    assert contents(scratch) == {"out/model.txt": "mine"} and not (scratch / "new").exists()
    assert (project.dir / "../near/old.txt").read_text() == "mine"


@pytest.mark.parametrize("system", WATCHED)
def test_a_commands_words_and_searched_choices_are_private(project, scratch, system):
    project.write("train.sh", 'printf $1 > $2/model.txt; printf $1 > "${3#*=}"; echo loss: $1')
    project.enter = on(system)
    command = f"sh train.sh {{n}} {scratch}/out --to={{to}}"
    choices = f"to={scratch}/a,{scratch}/b"
    project.cli("tune", "--command", command, "n=1", choices, "--minimize", "loss", "--yes")
    assert [kept(each) for each in trials()] == [{"model.txt": "1", name: "1"} for name in "ab"]
    assert contents(scratch) == {"out/model.txt": "mine"}


_LIBRARIES = {
    "absl": """
        from absl import app, flags
        flags.DEFINE_string("workdir", "$S/new", "")
        flags.FLAGS(sys.argv)
        save(flags.FLAGS.workdir)
    """,
    "click": """
        import click
        option = click.option("--out", default="$S/new")
        click.command()(option(save))(standalone_mode=False)
    """,
    "fire": """
        import fire
        fire.Fire(lambda out="$S/new": save(out))
    """,
    "tyro": """
        import tyro
        def main(out: Path = Path("$S/new")):
            save(out)
        tyro.cli(main)
    """,
    "hydra": """
        import hydra
        @hydra.main(version_base=None, config_path=".", config_name="c")
        def main(config):
            save(config.out)
        main()
    """,
    "trialrun": """
        import trialrun as tr
        save(tr.flags(out=Path("$S") / "new").out)
    """,
}


@pytest.mark.parametrize("library", _LIBRARIES)
def test_each_parser_gives_the_private_path(project, scratch, library):
    project.write("c.yaml", f"root: {scratch}/new\nout: ${{root}}/x")
    body = "def save(out):\n    os.makedirs(out)\n    Path(out, 'm.txt').write_text(str(n))\n"
    tune(project, scratch, body + textwrap.dedent(_LIBRARIES[library]), "n=3,3")
    assert kept(trials()[0])["m.txt"] == "3" and not (scratch / "new").exists()
    assert "_views" not in str(trials()[0].flags)


@pytest.mark.parametrize("system", WATCHED)
def test_a_named_input_reads_as_before_and_keeps_a_download(project, scratch, system):
    (scratch / "set/images").mkdir(parents=True)
    for number in range(300):
        (scratch / f"set/images/{number}.png").touch()
    body = """
        data = "$S/set"
        found = subprocess.check_output(["find", data, "-type", "f", "-name", "*.png"]).split()
        assert len(found) == len(list(Path(data).rglob("*.png"))) == 300
        if not os.path.exists(f"{data}/set.bin"):
            Path(data, "set.bin").write_text("x" * 5000)
    """
    tune(project, scratch, body, "n=1..4", system=system)
    assert [len(each.files) for each in trials() if each.score] == [1, 1, 0, 1]
    assert os.listdir(scratch / "set") == ["images"]


@pytest.mark.parametrize("system", WATCHED)
def test_a_later_attempt_goes_on_in_a_named_folder_and_its_events_count(project, scratch, system):
    body = """
        from tensorboardX import SummaryWriter
        out = "$S/out"
        assert Path(out, "model.txt").read_text() == "mine"
        if not os.path.exists(f"{out}/state"):
            Path(out, "state").write_text("x")
            sys.exit(1)
        with SummaryWriter(f"{out}/events") as writer:
            writer.add_scalar("accuracy", 0.5, 1)
    """
    tune(project, scratch, body, "n=3,3", "--retries", "1", system=system)
    assert (trials()[0].attempt, trials()[0].metrics["accuracy"]) == (2, 0.5)
    assert os.listdir(scratch / "out") == ["model.txt"]


def test_trials_side_by_side_do_not_both_write_a_new_file(project, scratch):
    body = """
        import time
        try:
            file = open(os.path.join("$S", "last.txt"), "w")
        finally:
            Path(f"$S/opened-{n}").touch()
        while not all(os.path.exists(f"$S/opened-{each}") for each in (1, 2)):
            time.sleep(0.01)
        with file:
            file.write(str(n))
    """
    said = tune(project, scratch, body, "n=1,2", "--workers", "2", code=2)
    assert f"both write {scratch}/last.txt" in said


def test_a_named_folder_is_shared_on_request_and_is_not_reached_by_its_real_path(project, scratch):
    body = """
        out = "$S/out"
        Path(f"$S/out/{n}.txt").write_text("x")
    """
    script = textwrap.dedent(body).replace("$S", str(scratch))
    project.write("train.py", f"{IMPORTS}n = 0\n{script}")
    project.enter = on("copies")
    said = project.cli("tune", "n=1,2", code=None).stderr
    assert "--share PATH" in trials()[0].error, said
    assert contents(scratch) == {"out/model.txt": "mine"}
    tune(project, scratch, body, "--share", "$S/out", system="copies")
    assert sorted(os.listdir(scratch / "out")) == ["1.txt", "2.txt", "model.txt"]


@anywhere
def test_a_search_stops_before_a_trial_overwrites_anothers_file(project, scratch, system):
    body = """
        try:
            open(os.path.join("$S", "last.txt"), "w").write(str(n))
        except OSError:
            pass
    """
    said = tune(project, scratch, body, "n=1..3", system=system, code=2)
    assert f"overwrite or remove {scratch}/last.txt, which another trial" in said
    assert "tr.run_dir()" in said and f"--share {scratch}/last.txt" in said
    assert [each.score for each in trials() if each.score] == [1]
    assert (scratch / "last.txt").read_text() == "1"


@pytest.mark.parametrize(
    "line",
    [
        'os.replace(shutil.copy(__file__, tempfile.mktemp()), os.path.join("$S", "out/model.txt"))',
        'shutil.rmtree(os.path.join("$S", "out"))',
        'os.system("echo x > $S/out/model.txt")',
    ],
)
def test_a_users_file_outside_is_kept(project, scratch, line):
    said = tune(project, scratch, line, code=2)
    assert f"{scratch}/out/model.txt, which was there before the search" in said
    assert contents(scratch) == {"out/model.txt": "mine"}


@pytest.mark.parametrize("read", ["Path(cache).read_text()", "os.system(f'cat {cache}')"])
def test_a_search_stops_when_a_trial_reads_anothers_file(project, scratch, read):
    body = f"""
        cache = os.path.join("$S", "features")
        if not os.path.exists(cache):
            os.system(f"echo {{n}} > {{cache}}")
        {read}
    """
    for _ in ("begun", "resumed"):
        said = tune(project, scratch, body, "n=1..3", "--study", "s", code=2)
        assert f"reads {scratch}/features, which another trial" in said
        assert [each.score for each in trials() if each.score] == [1]
    tune(project, scratch, body, "n=1..3", "--study", "s", "--share", "$S/features")
    assert sorted(each.score for each in trials() if each.score) == [1, 2, 3]


@pytest.mark.parametrize("system", ["overlay", "copies, unwatched"])
def test_ordinary_files_outside_stop_nothing(project, scratch, system, monkeypatch):
    monkeypatch.setenv("HF_HOME", f"{scratch}/hf")
    body = """
        import urllib.request
        cache = "$S/hf"
        top = os.path.dirname(cache)
        os.makedirs(cache, exist_ok=True)
        for name in ("hf/index", "gpu.lock", f"own-{n}.txt", "fixed.tmp"):
            Path(top, name).write_text(str(n))
        os.remove(f"{top}/fixed.tmp")
        with tempfile.TemporaryDirectory() as folder:
            os.system(f"echo x > {folder}/part")
        open(f"{top}/history", "a").write(str(n))
        if not os.path.exists(f"{top}/set.bin"):
            urllib.request.urlretrieve(f"file://{top}/out/model.txt", f"{top}/set.bin")
        assert Path(top, "set.bin").read_text() == "mine"
    """
    tune(project, scratch, body, system=system)
    assert [each.score for each in trials()] == [1, 2]
    assert [contents(scratch)[name] for name in ("history", "hf/index")] == ["12", "2"]


@pytest.mark.parametrize("system", WATCHED)
def test_a_folder_that_a_variable_names_is_private(project, scratch, system, monkeypatch):
    monkeypatch.setenv("STORE", f"{scratch}/out")
    body = """
        parser = argparse.ArgumentParser()
        parser.add_argument("--table", default=os.environ["STORE"] + "/table.txt")
        Path(parser.parse_args().table).write_text(str(n))
        with open(os.path.join(os.environ["STORE"], "model.txt"), "r+") as file:
            file.write(str(n))
    """
    tune(project, scratch, body, system=system)
    project.cli("rerun", trials()[0].id, "n=7")
    for run, n in zip((*trials(), tr.get()), "127", strict=True):
        assert kept(run) == {"model.txt": f"{n}ine", "table.txt": n}
        assert run.flags["table"] == f"{scratch}/out/table.txt"
    assert contents(scratch) == {"out/model.txt": "mine"}


@pytest.mark.parametrize("system", WATCHED)
def test_a_hidden_path_that_a_flag_names_is_private(project, scratch, system, monkeypatch):
    monkeypatch.setenv("HOME", str(scratch))
    body = """
        out = "~/.mine/best"
        cache_dir = "~/.cache/huggingface"
        for folder in map(os.path.expanduser, (out, cache_dir)):
            os.makedirs(folder, exist_ok=True)
            Path(folder, "a").write_text(str(n))
    """
    tune(project, scratch, body, system=system)
    assert [kept(each) for each in trials()] == [{"a": "1"}, {"a": "2"}]
    assert (scratch / ".cache/huggingface/a").read_text() == "2"
    assert not (scratch / ".mine").exists()


@pytest.mark.parametrize("system", ["overlay", "copies, unwatched"])
def test_the_projects_own_hidden_cache_stops_a_search(project, scratch, system, monkeypatch):
    monkeypatch.setenv("HOME", str(scratch))
    monkeypatch.setenv("PYTHONPATH", f"{scratch}/site-packages")
    (scratch / "site-packages").mkdir()
    library = "import pathlib\ndef note(n): (pathlib.Path.home() / '.unknown').write_text(str(n))"
    (scratch / "site-packages/library.py").write_text(library)
    body = """
        import library, numpy
        library.note(n)
        cache = Path.home() / ".cache" / "mine" / "features.npy"
        if not cache.exists():
            cache.parent.mkdir(parents=True)
            numpy.save(cache, n)
        numpy.load(cache)
    """
    said = tune(project, scratch, body, system=system, code=2)
    assert f"reads {scratch}/.cache/mine/features.npy, which another trial" in said
    assert (scratch / ".unknown").read_text() == "2"


@pytest.mark.parametrize("system", ["overlay", "copies, unwatched"])
@pytest.mark.parametrize(
    "line", ['open(path, "r+").write("x")', 'open(path, "ab").write(b"x")', 'h5py.File(path, "a")']
)
def test_a_users_file_is_not_edited(project, scratch, system, line):
    import h5py

    with h5py.File(scratch / "model.h5", "w") as file:
        file["w"] = 1
    before = (scratch / "model.h5").read_bytes()
    body = f'path = os.path.join("$S", "model.h5")\n{line}'
    if "h5py" in line:
        body = f"import h5py\n{body}"
    said = tune(project, scratch, body, system=system, code=2)
    assert f"{scratch}/model.h5, which was there before the search" in said
    assert (scratch / "model.h5").read_bytes() == before


def test_a_users_log_is_added_to_and_a_database_only_read(project, scratch):
    with closing(sqlite3.connect(scratch / "set.db")) as database:
        database.executescript("create table rows (x); insert into rows values (5)")
    before = (scratch / "set.db").read_bytes()
    body = """
        import sqlite3
        open(os.path.join("$S", "out/model.txt"), "a").write(str(n))
        database = sqlite3.connect(os.path.join("$S", "set.db"))
        assert database.execute("select x from rows").fetchall() == [(5,)]
        if n == 2:
            database.executescript("delete from rows")
    """
    tune(project, scratch, body)
    assert trials()[0].score == 1 and f"a write to {scratch}/set.db" in trials()[1].error
    assert (scratch / "out/model.txt").read_text() == "mine12"
    assert (scratch / "set.db").read_bytes() == before


def test_a_rerun_keeps_a_users_file(project, scratch):
    script = f"import os\nn = 1\nopen(os.path.join('{scratch}', 'model'), 'w').write(str(n))"
    project.write("train.py", script)
    project.cli("run", "train.py")
    run = tr.get().id
    said = project.cli("rerun", run, "n=2", code=2).stderr
    assert f"{scratch}/model, which was there" in said and "move the file away" in said
    assert (scratch / "model").read_text() == "1"
    (scratch / "model").unlink()
    project.cli("rerun", run, "n=2")
    assert (scratch / "model").read_text() == "2"


@pytest.mark.parametrize(("searched", "code"), [("n=1,2", 0), ("width=1,2", 2)])
def test_trials_share_a_file_that_no_searched_flag_goes_into(project, scratch, searched, code):
    body = """
        from urllib.request import urlopen
        width = 3
        text, cache = os.path.join("$S", "text"), os.path.join("$S", "cache")
        if not os.path.exists(text):
            with open(text, "wb") as file:
                file.write(urlopen("file://$S/out/model.txt").read())
        if not os.path.exists(cache):
            Path(f"{cache}.part").write_text(Path(text).read_text() * width)
            os.replace(f"{cache}.part", cache)
        assert Path(cache).read_text() == "mine" * width
    """
    said = tune(project, scratch, body, *dict.fromkeys(("n=1,2", searched)), code=code)
    if code:
        assert f"reads {scratch}/cache, which another trial" in said
    else:
        assert [each.score for each in trials()] == [1, 2]


def test_a_flag_that_may_reach_a_file_by_a_side_effect_stops_the_search(project, scratch):
    body = """
        def prepare():
            os.environ["WIDTH"] = str(n)
        prepare()
        cache = os.path.join("$S", "cache")
        if not os.path.exists(cache):
            Path(cache).write_text(os.environ["WIDTH"])
        Path(cache).read_text()
    """
    assert f"reads {scratch}/cache, which another trial" in tune(project, scratch, body, code=2)


@pytest.mark.parametrize("system", ["copies", "copies, unwatched"])
def test_a_download_leaves_the_users_earlier_file(project, scratch, system):
    (scratch / "remote").write_text("theirs")
    body = """
        import urllib.request
        path = os.path.join("$S", "out/model.txt")
        urllib.request.urlretrieve("file://$S/remote", path)
        assert Path(path).read_text() == "theirs"
    """
    tune(project, scratch, body, system=system)
    assert [each.score for each in trials()] == [1, 2]
    assert (scratch / "out/model.txt").read_text() == "mine"


def test_a_users_folder_is_not_removed_under_another_name(project, scratch):
    body = """
        os.rename(os.path.join("$S", "out"), os.path.join("$S", "old"))
        shutil.rmtree(os.path.join("$S", "old"))
    """
    tune(project, scratch, body, code=2)
    assert list(contents(scratch).values()) == ["mine"]


@anywhere
def test_a_mapped_file_of_the_users_is_only_read(project, scratch, system):
    body = """
        import numpy
        rows = numpy.memmap(os.path.join("$S", "out/model.txt"))
        assert bytes(rows) == b"mine"
        if n == 2:
            rows[0] = 0
    """
    tune(project, scratch, body, system=system)
    assert trials()[0].score == 1 and f"a write to {scratch}/out/model.txt" in trials()[1].error
    assert contents(scratch) == {"out/model.txt": "mine"}


@pytest.mark.parametrize(
    ("name", "was", "scores"), [("out/model.txt", "mine", []), ("new", "1", [1])]
)
def test_an_unseen_write_stops_the_search_and_loses_nothing(project, scratch, name, was, scores):
    body = f'os.system(f"cd $S && printf {{n}} > {name}")'
    said = tune(project, scratch, body, "n=1..3", system="copies, unwatched", code=2)
    assert [each.score for each in trials() if each.score] == scores
    (copy,) = project.runs.glob(f"replaced/*{scratch}/{name}")
    assert copy.read_text() == was and str(copy) in said


def test_another_programs_own_files_and_logs_stop_nothing_where_unseen(project, scratch):
    body = 'os.system(f"echo {n} > $S/out/{n}.txt; echo {n} | tee -a $S/out/all.log $S/out/seen")'
    tune(project, scratch, body, "n=1..3", system="copies, unwatched")
    assert [each.score for each in trials()] == [1, 2, 3]


NATIVE = """
    import ctypes
    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p

    def native(path, text=None):
        file = ctypes.c_void_p(libc.fopen(os.fsencode(path), b"w" if text else b"r"))
        libc.fputs(text.encode(), file) if text else libc.fgetc(file)
        libc.fclose(file)

    home = os.path.expanduser("~")
"""


@pytest.mark.parametrize(
    "line",
    [
        'native(os.path.join(home, "out", "model" + ".txt"), str(n))',
        'native(Path(home) / "out" / f"{\'model\'}.txt", str(n))',
        'native(f"{home}/out/model.txt", str(n))',
        'os.system(f"printf {n} > " + "/".join([home, "out", "model.txt"]))',
    ],
)
def test_an_unseen_write_at_a_computed_path_stops_the_search(project, scratch, monkeypatch, line):
    monkeypatch.setenv("HOME", str(scratch))
    said = tune(project, scratch, f"{NATIVE}\n    {line}", system="copies, unwatched", code=2)
    (copy,) = project.runs.glob(f"replaced/*{scratch}/out/model.txt")
    assert copy.read_text() == "mine" and str(copy) in said


@pytest.mark.parametrize(("name", "code"), [('"new"', 2), ("str(n)", 0)])
@pytest.mark.parametrize("workers", ["1", "2"])
def test_trials_need_computed_paths_of_their_own(
    project, scratch, monkeypatch, name, code, workers
):
    monkeypatch.setenv("HOME", str(scratch))
    body = f"{NATIVE}\n    native(os.path.join(home, {name}), str(n))"
    tune(project, scratch, body, "--workers", workers, system="copies, unwatched", code=code)


def test_a_native_read_of_anothers_file_is_found_without_access_times(project, scratch):
    body = """
    cache = os.path.join("$S", "features")
    if not os.path.exists(cache):
        native(cache, str(n))
    native(cache)
    print("loss:", n)
    """
    script = f"{IMPORTS}n = 0\n{textwrap.dedent(NATIVE + body)}"
    project.write("train.py", script.replace("$S", str(scratch)))
    steps = f'mount -t tmpfs -o noatime none {scratch} && exec "$@"'
    command = [*COMMAND, "tune", "n=1,2", "--minimize", "loss"]
    said = project.call(["unshare", "-rm", "sh", "-c", steps, "sh", *command], code=2).stderr
    assert f"reads {scratch}/features, which another trial" in said


def test_a_resume_is_refused_once_a_natively_read_file_has_changed(project, scratch, monkeypatch):
    monkeypatch.setenv("HOME", str(scratch))
    body = NATIVE + '    native(os.path.join(home, "out", "model" + ".txt"))'
    tune(project, scratch, body, "--trials=1", "--study", "s")
    (scratch / "out/model.txt").write_text("other")
    assert "model.txt changed" in tune(project, scratch, body, "--study", "s", code=2)


@pytest.mark.parametrize("place", [[], ["--in-place"]])
@pytest.mark.parametrize(("use", "code"), [("", 0), ('Path(f"again-{n}").read_text()', 2)])
def test_a_backup_is_an_input_only_if_it_is_read(project, scratch, place, use, code):
    project.write("notes.md", "first")
    body = f'shutil.copy(shutil.copy("notes.md", f"backup-{{n}}"), f"again-{{n}}")\n{use}'
    tune(project, scratch, body, "--trials=1", "--study", "s", *place)
    project.write("notes.md", "second")
    said = tune(project, scratch, body, "--study", "s", *place, code=code)
    assert ("notes.md changed" in said) == bool(use)
