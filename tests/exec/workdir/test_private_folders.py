"""Each script trial's private folder, under an overlay and under the fallbacks."""

import os
import signal
import sqlite3
import subprocess
import textwrap

import psutil
import pytest
from harness import COMMAND, is_alive, wait_for
from namespaces import Loopback
from systems import ON_A_BUDGET, SYSTEMS, WATCHED, on

import trialrun as tr

anywhere = pytest.mark.parametrize("system", SYSTEMS)
watched = pytest.mark.parametrize("system", WATCHED)
IMPORTS = "import glob, os, shutil, signal, sqlite3, subprocess, sys, tempfile, time\n"
IMPORTS += "from pathlib import Path\nimport trialrun as tr\nn = 0\n"


def tune(project, system, body, *words, code=0, env=None):
    """The messages of a search over `n`."""
    project.write("train.py", IMPORTS + textwrap.dedent(body))
    words = words if words and words[0].startswith("n=") else ("n=1,2", *words)
    program = ON_A_BUDGET if os.path.exists("big.pt") else COMMAND
    return project.call([*on(system), *program, "tune", *words], code, env).stderr


def kept(trial):
    return {name: path.read_text() for name, path in trial.files.items()}


def trials():
    return tr.studies()[-1].trials


def make_large(project):
    """A file and a folder that the fallback only links."""
    os.truncate(project.write("big.pt", ""), 300_000_000)
    os.makedirs("images/cats")
    for number in range(100):
        os.mknod(f"images/cats/{number}")


def large_is_unchanged():
    stat = os.stat("big.pt")
    whole = (stat.st_size, stat.st_mode & 0o777) == (300_000_000, 0o644)
    return whole and os.listdir("images") == ["cats"] and len(os.listdir("images/cats")) == 100


@anywhere
def test_trials_keep_their_own_files_and_spare_the_users(project, system):
    names = ("model.pt", "out/best.pt", "data/train.csv", "../data/test.csv", "log.txt")
    for name in names:
        project.write(name, "mine")
    body = """
        assert open("data/train.csv").read() == open("../data/test.csv").read() == "mine"
        os.makedirs("../beside")
        for name in ("model.pt", "out/best.pt", "../beside/x"):
            open(name, "w").write(str(n))
        open("log.txt", "a").write(str(n))
        time.sleep(0.2)
        assert open("model.pt").read() == open("../beside/x").read() == str(n)
    """
    tune(project, system, body, "n=1..4", "--workers", "4")
    for n, trial in enumerate(trials(), 1):
        own = dict.fromkeys(("model.pt", "out/best.pt", "up-1/beside/x"), str(n))
        assert kept(trial) == own | {"log.txt": f"mine{n}"}
    assert {(project.dir / name).read_text() for name in names} == {"mine"}
    assert not os.path.exists("../beside") and not os.listdir(project.runs / "_views")


@watched
def test_the_repositorys_source_is_frozen_when_the_search_begins(project, system, tmp_path):
    os.mkdir(".git")
    names = ("src/model.py", "common/helper.py", "src/data/loader.py")
    for name in names:
        project.write(name, "scale = 2")
    project.dir /= "src"
    project.write(
        "train.py",
        f"""
        import os, sys, time
        n = 0
        open("{tmp_path}/started", "w")
        while not os.path.exists("{tmp_path}/edited"):
            time.sleep(0.01)
        sys.path.append("../common")
        import helper, model
        from data import loader
        print("loss:", n * model.scale * helper.scale * loader.scale)
        """,
    )
    search = project.start("tune", "n=1,2", "--minimize", "loss", program=[*on(system), *COMMAND])
    wait_for((tmp_path / "started").exists)
    for name in names:
        project.write(f"../{name}", "scale = 1000")
    (tmp_path / "edited").touch()
    assert search.wait() == 0
    assert [trial.score for trial in tr.studies(dir="src/trialruns")[0].trials] == [8, 16]


@anywhere
def test_an_ordinary_script_works_beside_large_files(project, system, tmp_path):
    make_large(project)
    body = f"""
        import torch
        torch.save(torch.tensor(n), "big.pt")
        torch.save(torch.tensor(n), "images/labels.cache")
        assert sum(len(names) for _, _, names in os.walk("images")) == 101
        shutil.rmtree("images/cats")
        with tempfile.NamedTemporaryFile("w", delete=False) as draft:
            draft.write("result")
        os.replace(draft.name, "result.txt")
        os.makedirs(os.path.expanduser("~/.cache/tool"), exist_ok=True)
        open(f"{tmp_path}/new-{{n}}", "w").write("outside")
        print("loss:", int(torch.load("big.pt")))
    """
    messages = tune(
        project, system, body, "n=7", "--minimize", "loss", env={"HOME": str(tmp_path / "home")}
    )
    [trial] = trials()
    assert (trial.score, list(trial.files)) == (7, ["big.pt", "images/labels.cache", "result.txt"])
    assert large_is_unchanged() and (tmp_path / "new-7").exists()
    assert (tmp_path / "home/.cache/tool").is_dir() and "was refused" not in messages


@watched
def test_another_program_cannot_reach_a_large_file(project, system):
    make_large(project)
    body = """
        os.system("echo new > big.pt && chmod 600 big.pt images/cats/1 && rm -r images/cats")
        assert open("big.pt").read() == "new\\n" and not os.path.exists("images/cats")
    """
    assert "warning" not in tune(project, system, body)
    assert [kept(trial) for trial in trials()] == [{"big.pt": "new\n"}] * 2
    assert large_is_unchanged()


@pytest.mark.parametrize(
    "write",
    [
        'Path("big.pt").resolve().write_text("x")',
        'subprocess.run(["chmod", "600", "{}/big.pt"], check=True)',
        'shutil.rmtree(Path("images").resolve())',
        'subprocess.run(["touch", "{}/images/new"], check=True)',
    ],
)
def test_the_fallback_refuses_what_it_cannot_make_private(project, write):
    make_large(project)
    messages = tune(project, "copies", write.format(project.dir), "n=1", code=1)
    assert f"a write to {project.dir}/" in messages and "--share PATH, or --in-place" in messages
    assert large_is_unchanged()


def test_a_trial_that_ignores_a_refusal_is_not_ranked(project):
    messages = tune(project, "copies", f'os.system("echo > {project.dir}/new.txt")', "n=1", code=1)
    assert f"a write to {project.dir}/new.txt was refused" in messages


def test_a_refused_log_is_told(project):
    messages = tune(project, "copies", f'os.system("echo > {project.dir}/new.log")')
    assert messages.count(f"went on, but a write to {project.dir}/new.log was refused") == 1


def test_a_trial_is_not_ranked_on_your_results_in_place_of_its_own(project):
    path = project.write("results.json", "0")
    messages = tune(project, "copies", f'os.system("echo 1 > {path}")', "n=1", code=1)
    assert f"a write to {path} was refused" in messages


@watched
def test_find_sees_the_data_beside_the_project(project, system):
    project.write("../data/cats/1.png", "")
    tune(project, system, 'os.system("find ../data -type f > found")', "n=1")
    assert kept(trials()[0]) == {"found": "../data/cats/1.png\n"}


def test_an_unguarded_write_beside_the_project_is_private(project):
    mine = project.write("../out/model.txt", "mine")
    tune(project, "copies, unwatched", 'os.system(f"printf {n} > ../out/model.txt")')
    assert mine.read_text() == "mine"
    assert [kept(each) for each in trials()] == [{"up-1/out/model.txt": n} for n in "12"]


@pytest.mark.parametrize("line", ["echo 1 > big.pt", "echo 1 > images/cats/7", "rm -r images/*"])
def test_an_unguarded_write_through_a_link_is_undone(project, line):
    make_large(project)
    os.truncate("big.pt", 2 * 10**6)
    os.rename("big.pt", "big.bin")  # a model would be copied
    project.write("big.pt", "")
    for number in range(100):
        project.write(f"images/cats/{number}", "mine")
    body = f"os.system({line.replace('big.pt', 'big.bin')!r})"
    assert "It has been put back" in tune(project, "copies, unwatched", body, code=2)
    assert os.path.getsize("big.bin") == 2 * 10**6 and tr.runs() == []
    assert [each.read_text() for each in project.dir.glob("images/cats/*")] == ["mine"] * 100
    changed = [each.read_text() for each in project.runs.glob("replaced/**/*") if each.is_file()]
    assert changed == (["1\n"] if "echo" in line else [])


def test_a_killed_command_leaves_what_an_unguarded_write_replaced(project):
    make_large(project)
    os.truncate("big.pt", 0)
    project.write("images/labels", "mine")
    body = """
        import psutil
        os.system("echo 1 > images/labels")
        command = next(p for p in psutil.Process().parents() if "tune" in p.cmdline())
        command.kill()
        time.sleep(300)
    """
    tune(project, "copies, unwatched", body, code=None)
    assert "What it held is in" in tune(project, "copies, unwatched", "", "n=1")
    assert [each.read_text() for each in project.runs.glob("replaced/**/labels")] == ["mine"]


@pytest.mark.parametrize("data", ["data", "../../../../elsewhere"])
def test_data_that_can_be_neither_guarded_nor_copied_must_be_shared(project, data):
    os.truncate(project.write(f"{data}/set.bin", ""), 10**13)  # it takes no room
    data = os.path.abspath(data) if ".." in data else data
    body = f'DATA = "{data}"\nassert os.path.getsize(DATA + "/set.bin")'
    said = tune(project, "copies, unwatched", body, code=2)
    assert "no room for a copy" in said and "--share" in said and "Traceback" not in said
    assert not [run for run in tr.runs() if run.status == "completed"]
    tune(project, "copies, unwatched", body, "--share", data)


@watched
def test_a_link_to_another_disk_is_covered(project, system, tmp_path):
    (disk := tmp_path / "scratch/checkpoints").mkdir(parents=True)
    (disk / "last.pt").write_text("mine")
    os.symlink(os.path.relpath(disk), "checkpoints")
    body = """
        folder = Path("checkpoints").resolve()
        assert (folder / "last.pt").read_text() == "mine"
        os.system(f"echo {n} > {folder}/last.pt")
    """
    tune(project, system, body)
    assert [kept(each) for each in trials()] == [{"checkpoints/last.pt": f"{n}\n"} for n in (1, 2)]
    assert (disk / "last.pt").read_text() == "mine"


@watched
def test_no_default_drops_an_output(project, system):
    body = """
        os.makedirs(".checkpoints")
        os.makedirs("node_modules")
        for name in (".checkpoints/best.pt", "env.pkl", "node_modules/x", "credentials.json"):
            open(name, "w").write("w")
        open("big.pt", "wb").truncate(1_100_000_000)
        os.symlink(os.path.abspath("env.pkl"), "latest")
        os.chmod(".checkpoints", 0)
    """
    tune(project, system, body, "n=1")
    [trial] = trials()
    assert len(trial.files) == 6 and "files" not in trial.left_out
    assert trial.files["latest"].read_text() == "w"
    tune(project, system, body, "n=1", "--max-files-size", "1GB", "--exclude", "*.pkl")
    assert set(trials()[0].left_out["files"]) == {"big.pt", "env.pkl"}


@pytest.mark.parametrize("command", ["run", "tune"])
def test_a_captured_file_never_replaces_one_in_the_run_dir(project, command):
    body = '(tr.run_dir() / "m.pt").write_text("best")\nopen("m.pt", "w").write("last")'
    project.write("train.py", IMPORTS + body)
    project.cli(command, "n=1")
    assert kept(tr.get()) == {"m.pt": "best", "captured/m.pt": "last"}


@anywhere
def test_shared_paths_are_shared_whatever_they_hold(project, system):
    for name in ("data/meta.json", "datasets/loader.py", "features/seen", "cache.txt"):
        project.write(name, "")
    body = """
        print("loss: 1")
        time.sleep(0.1)
        for name in ("data/meta.json", "datasets/new", "features/seen", "results.csv", "log"):
            open(name, "a").write("x")
        open("draft", "w").write("new")
        os.replace("draft", "cache.txt")
    """
    shares = ["--share=features", "--share=results.csv", "--share=cache.txt"]
    shares += ["--share=data", "--share=datasets"]
    tune(project, system, body, "n=1..4", "--minimize", "loss", "--workers", "2", *shares)
    for name in ("data/meta.json", "datasets/new", "features/seen", "results.csv"):
        assert (project.dir / name).read_text() == "xxxx", name
    assert (project.dir / "cache.txt").read_text() == "new"
    assert [kept(trial) for trial in trials()] == [{"log": "x"}] * 4


@watched
def test_a_shared_database_has_one_journal(project, system):
    with sqlite3.connect("runs.db") as db:
        db.executescript("PRAGMA journal_mode=WAL; CREATE TABLE seen (n)")
    db.close()
    body = """
        with sqlite3.connect("runs.db") as db:
            db.execute("INSERT INTO seen VALUES (?)", [n])
        while db.execute("SELECT count(*) FROM seen").fetchone() != (2,):
            time.sleep(0.01)
    """
    tune(project, system, body, "--workers", "2", "--share", "runs.db", "--trial-timeout", "20")
    assert [(trial.status, trial.files) for trial in trials()] == [("completed", {})] * 2


def test_in_place_trials_use_the_users_folder_and_keep_to_their_own(project):
    body = 'open("log", "a").write("x")\ntime.sleep(0.5)\nopen(f"own-{n}", "w").write("x")'
    tune(project, "overlay", body, "--in-place", "--workers", "2")
    assert (project.dir / "log").read_text() == "xx"
    assert [set(trial.files) - {"log"} for trial in trials()] == [{"own-1"}, {"own-2"}]


@watched
def test_a_trial_finds_only_the_earlier_runs_that_it_names(project, system):
    tune(project, system, 'open("m.ckpt", "w").write(str(n))')
    first, second = trials()
    body = f"""
        assert open("trialruns/{first.id}/files/m.ckpt").read() == "1" and len(tr.runs()) == 3
        assert not list(Path().rglob("*.ckpt"))
        open("trialruns/{first.id}/files/m.ckpt", "w").write("changed")
        assert os.system("rm -r {second.dir}")
        with tr.start(), tr.start(name="inner"):
            (tr.run_dir() / "part").write_text("x")
    """
    said = tune(project, system, body, "n=3", code=1)
    assert "a write to" in said and "AssertionError" not in said
    assert [kept(tr.get(each)) for each in (first, second)] == [{"m.ckpt": n} for n in "12"]
    assert tr.get(second).status == "completed" and kept(tr.get("inner")) == {"part": "x"}


@watched
def test_the_folder_that_holds_the_runs_can_be_cleared(project, system):
    project.write("outputs/old.txt", "mine")
    body = """
        os.rename("outputs", "backup") if n == 1 else shutil.rmtree("outputs")
        os.mkdir("outputs")
        open("outputs/new.txt", "w").write("new")
    """
    tune(project, system, body, "--dir", "outputs/runs")
    new = {"outputs/new.txt": "new"}
    found = tr.studies(dir="outputs/runs")[0].trials
    assert list(map(kept, found)) == [new | {"backup/old.txt": "mine"}, new]
    assert sorted(os.listdir("outputs")) == ["old.txt", "runs"]


@watched
def test_a_trial_is_the_same_user_with_the_same_rights(project, system):
    os.chmod(project.write("frozen.bin", "mine"), 0o444)
    body = """
        assert (os.getuid(), os.getgid(), os.stat("train.py").st_uid) == (1000, 1000, 1000)
        assert not os.access("frozen.bin", os.W_OK)
        open("new", "w")
    """
    tune(project, system, body, "n=1")
    assert trials()[0].files["new"].stat().st_uid == os.getuid()


def test_files_of_another_group_or_under_another_mount_still_work(project):
    if os.geteuid():
        pytest.skip("needs root, to give a folder to another group and to mount one")
    project.write("lab/model.pt", "mine")
    os.chown("lab", 0, 4321)
    tune(project, "overlay", 'open("lab/model.pt", "a").write("!")', "n=1")
    assert kept(trials()[0]) == {"lab/model.pt": "mine!"}
    steps = 'mount -t tmpfs none lab && printf other > lab/model.pt && exec "$@"'
    project.call(["unshare", "--mount", "sh", "-c", steps, "sh", *COMMAND, "tune", "n=1"])
    assert kept(trials()[0]) == {"lab/model.pt": "other!"}


@watched
@pytest.mark.full
def test_warm_forks_of_the_usual_libraries_are_isolated(project, system):
    body = """
        assert "torch" in sys.modules
        import jax, pandas, sklearn, tensorflow, torch
        rows = torch.utils.data.DataLoader(range(4), num_workers=2)
        torch.save(sum(rows), "sum.pt")
    """
    assert "warning" not in tune(project, system, body)
    assert [list(trial.files) for trial in trials()] == [["sum.pt"]] * 2
    assert f"isolation  {system}\n" in project.cli("show").stdout


@watched
@pytest.mark.full
def test_ranks_have_one_private_folder(project, system):
    project.write(
        "train.py",
        """
        import os, torch.distributed as dist
        n = 0
        dist.init_process_group("gloo")
        open(f"rank-{dist.get_rank()}", "w").write(str(n))
        dist.barrier()
        assert open(f"rank-{1 - dist.get_rank()}").read() == str(n)
        dist.destroy_process_group()
        """,
    )
    loopback = Loopback()
    project.call([*loopback.enter, *on(system), *COMMAND, "tune", "n=7", "--ranks", "2"])
    loopback.close()
    assert kept(trials()[0]) == {"rank-0": "7", "rank-1": "7"} and not os.path.exists("rank-0")


RESUMES = """
    for name in ("state", "../out/state"):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        open(name, "a").write("x")
    if tr.active_run().attempt == 1:
        os.remove("old.txt")
        os.mkdir("empty")
        open("scratch", "w")
        tr.log({{"pid": os.getpid()}})
        {}
    assert os.path.isdir("empty") and not os.path.exists("old.txt")
    os.remove("scratch")
"""
RESUMED = {"state": "xx", "up-1/out/state": "xx"}


@watched
@pytest.mark.parametrize("end", ["os.kill(os.getpid(), 9)", "raise ValueError"])
def test_a_later_attempt_starts_from_what_the_earlier_left(project, system, end):
    project.write("old.txt", "mine")
    tune(project, system, RESUMES.format(end), "n=1", "--retries", "1", "--exclude", "scratch")
    [trial] = trials()
    assert (trial.status, trial.attempt, kept(trial)) == ("completed", 2, RESUMED)


def test_an_unguarded_write_to_a_file_of_secrets_is_private(project):
    project.write(".env", "A=1\n")
    body = 'os.system(f"echo B={n} >> .env")\nassert open(".env").read() == f"A=1\\nB={n}\\n"'
    tune(project, "copies, unwatched", body)
    assert {trial.status for trial in trials()} == {"completed"}
    assert (project.dir / ".env").read_text() == "A=1\n"


@pytest.mark.parametrize(("system", "later"), [WATCHED, WATCHED[::-1]])
def test_a_killed_command_loses_no_file_and_leaves_no_secret(project, system, later):
    project.write("old.txt", "mine")
    project.write(".env", "DB_PASSWORD=from-dot-env-123")
    project.write("conf.yaml", "password: in-the-config-456")
    check = "assert 'dot-env' in open('.env').read() and '456' in open('conf.yaml').read()\n"
    body = check + textwrap.dedent(RESUMES.format("time.sleep(300)"))
    project.write("train.py", IMPORTS + body)
    search = project.start("tune", "n=1", "--study", "s", program=[*on(system), *COMMAND])
    pid = wait_for(lambda: next((run.metrics.get("pid") for run in tr.runs()), None))
    keeper = psutil.Process(pid).ppid()
    search.send_signal(signal.SIGKILL)
    wait_for(lambda: not is_alive(keeper))
    found = subprocess.run(
        ["grep", "-rlE", "from-dot-env|in-the-config", "trialruns"], capture_output=True
    )
    assert not found.stdout
    assert f"still in {project.runs}/_views/" in project.cli("show").stdout
    tune(project, later, body, "n=1", "--study", "s")
    assert (tr.get().status, kept(tr.get())) == ("completed", RESUMED)


def test_a_folder_that_the_first_release_left_is_resumed(project):
    tune(project, "overlay", "os.kill(os.getpid(), signal.SIGINT)", "n=1", "--study=s", code=None)
    run = tr.get()
    for name in ("events-[234]*", "console-[234]*"):
        for path in run.dir.glob(name):
            path.unlink()
    home = project.runs / "_views" / run.id
    (place := home.joinpath("0", *project.dir.parts[-4:])).mkdir(parents=True)
    (place / "copied.txt").write_text("the user's")
    (home / "since").write_text(str((place / "copied.txt").stat().st_ctime_ns + 1))
    wait_for(
        lambda: (
            (place / "state").write_text("left")
            and (place / "state").stat().st_ctime_ns > int((home / "since").read_text())
        )
    )
    tune(project, "overlay", 'open("state", "a").write(" and more")', "n=1", "--study=s")
    assert kept(tr.get()) == {"state": "left and more"} and not home.exists()


@watched
def test_reading_a_parsers_flags_changes_nothing(project, system):
    for name in ("model.pt", "data/set"):
        project.write(name, "mine")
    project.write(
        "train.py",
        """
        import argparse, os
        os.system("echo new > model.pt; rm data/set; mkdir logs")
        parser = argparse.ArgumentParser()
        parser.add_argument("--" + "width", default=3)
        parser.parse_args()
        """,
    )
    assert "--width" in project.call([*on(system), *COMMAND, "flags"]).stdout
    assert sorted(os.listdir()) == ["data", "model.pt", "train.py"]
    assert (project.dir / "model.pt").read_text() == (project.dir / "data/set").read_text()


@watched
def test_a_rerun_is_private_too(project, system):
    project.write("train.py", "import os\nn = 1\nos.system(f'echo {n} > $PWD/model.pt')")
    project.cli("run")
    project.call([*on(system), *COMMAND, "rerun", "n=2"])
    assert (kept(tr.get()), (project.dir / "model.pt").read_text()) == ({"model.pt": "2\n"}, "1\n")


def test_a_search_says_so_before_it_fills_the_disk(project):
    project.write("train.py", "n = 0\nopen('m', 'wb').write(bytes(3_000_000))\nprint('loss:', n)")
    os.mkdir("../disk")
    steps = "mount -t tmpfs -o size=20m none ../disk"
    steps += ' && "$@" --keep-files best:1 && echo NEXT >&2 && "$@"'
    command = [*COMMAND, "tune", "n=1..9", "--minimize", "loss", "--dir", "../disk"]
    done = project.call(["unshare", "-rm", "sh", "-c", steps, "sh", *command], code=None)
    kept_few, _, kept_all = done.stderr.partition("NEXT")
    before = kept_all.partition("  2  ")[0]
    assert "fill the disk" not in kept_few and kept_all.count("fill the disk") == 1
    assert "about 3 MB" in before and "8 more trials" in before


@watched
def test_a_link_into_the_disk_that_data_links_to_is_private(project, system):
    model = project.write("../scratch/checkpoints/m.pt", "mine")
    os.symlink("../scratch", "data")
    os.symlink(model.parent.resolve(), "checkpoints")
    body = 'for name in ("checkpoints/m.pt", "data/seen"): open(name, "a").write("x")'
    tune(project, system, body, "--share", "data")
    assert [kept(trial) for trial in trials()] == [{"checkpoints/m.pt": "minex"}] * 2
    assert (model.read_text(), (project.dir / "data/seen").read_text()) == ("mine", "xx")


@watched
@pytest.mark.parametrize("runs", ["trialruns", "."])
def test_other_trials_stay_hidden_among_the_users_files(project, system, runs):
    project.write(f"{runs}/notes.txt", "mine")
    body = f"""
        assert not glob.glob("**/*.ckpt", recursive=True) and os.path.exists("{runs}/notes.txt")
        open("m.ckpt", "w")
    """
    tune(project, system, body, "--dir", runs)
    assert [list(run.files) for run in tr.runs(dir=runs)] == [["m.ckpt"]] * 2


@watched
def test_a_data_set_beside_code_is_found_whole(project, system):
    make_large(project)
    for name in ("images/__init__.py", "data/prepare.py", "datasets/loader.py"):
        project.write(name, "")
    for name in ("data/train/cat/1.jpg", "datasets/train/cat/1.jpg"):
        project.write(name, "x")
    body = """
        import images, datasets.loader
        assert len(list(Path("images").rglob("[0-9]*"))) == 100
        assert [len(list(Path(name).rglob("*.jpg"))) for name in ("data", "datasets")] == [1, 1]
        os.link("data/train/cat/1.jpg", "sample.jpg")
    """
    tune(project, system, body, "n=1", "--share", "datasets")
    assert kept(trials()[0]) == {"sample.jpg": "x"}


@watched
def test_the_latest_folder_and_checkpoint_are_the_latest(project, system):
    for year, name in enumerate("cab"):
        project.write(f"versions/{name}/hparams.yaml", "")
        os.utime(f"versions/{name}", (year, year))
    body = """
        assert max(glob.glob("versions/*"), key=os.path.getmtime) == "versions/b"
        if tr.active_run().attempt == 1:
            for epoch in range(8, 12):
                os.makedirs(f"out/{epoch}", 0o700)
                open(f"out/{epoch}/model", "w")
                time.sleep(0.02)
            sys.exit(1)
        for key in (os.path.getmtime, os.path.getctime):
            assert max(glob.glob("out/*"), key=key) == "out/11"
            assert max(glob.glob("out/*/model"), key=key) == "out/11/model"
        assert os.stat("out/8").st_mode & 0o777 == 0o700
        shutil.move("out", tr.run_dir() / "out")
    """
    tune(project, system, body, "n=1", "--retries", "1")
    assert set(trials()[0].files) == {f"out/{epoch}/model" for epoch in range(8, 12)}


@watched
def test_ignored_and_linked_modules_are_frozen_for_children_too(project, system, tmp_path):
    names = ("../lib/linked.py", "local.py", "src/child.py")
    for name in names:
        project.write(name, "scale = 2")
    os.symlink("../lib", "lib")
    project.write(".gitignore", "local.py")
    body = f"""
        open("{tmp_path}/started", "w")
        while not os.path.exists("{tmp_path}/edited"):
            time.sleep(0.01)
        import lib.linked, local
        subprocess.run([sys.executable, "-c", "import child; assert child.scale == 2"], check=True)
        assert lib.linked.scale == local.scale == 2
    """
    project.write("train.py", IMPORTS + textwrap.dedent(body))
    env = {"PYTHONPATH": str(project.dir / "src")}
    search = project.start("tune", "n=1", program=[*on(system), *COMMAND], env=env)
    wait_for((tmp_path / "started").exists)
    for name in names:
        project.write(name, "scale = 1000")
    (tmp_path / "edited").touch()
    assert search.wait() == 0


@watched
def test_the_first_trials_drafts_do_not_stay_in_a_new_shared_folder(project, system):
    project.write("conf.yaml", "root: ./data")
    body = """
        folder = Path(open("conf.yaml").read().split()[1])
        if n == 1:
            folder.mkdir()
            (folder / "draft").write_text("rows")
            print("loss: 1")
            time.sleep(1.5)
            (folder / "draft").rename(folder / "features")
        assert os.listdir(folder)
        print("loss: 1")
    """
    tune(project, system, body, "--minimize", "loss", "--workers", "2", "--share", "data")
    assert [trial.status for trial in trials()] == ["completed"] * 2
    assert os.listdir("data") == ["features"]


@watched
def test_a_shared_folder_can_be_cleared(project, system):
    project.write("cache/old/stale", "")
    body = """
        shutil.rmtree("cache")
        os.makedirs("cache", exist_ok=True)
        open(f"cache/{n}", "w")
    """
    tune(project, system, body, "--share", "cache")
    assert os.listdir("cache") == ["2"]


@watched
def test_a_project_that_is_the_home_folder(project, system):
    project.write(".cache/seen", "")
    body = """
        os.makedirs(os.path.expanduser("~/.tool"), exist_ok=True)
        for name in (os.path.expanduser("~/.cache/seen"), "model"):
            open(name, "a").write("x")
    """
    tune(project, system, body, env={"HOME": str(project.dir)})
    assert [kept(trial) for trial in trials()] == [{"model": "x"}] * 2
    assert (project.dir / ".cache/seen").read_text() == "xx"


def test_a_rerun_has_its_code_from_a_data_folder(project):
    project.write("data/loader.py", "rows = 3")
    project.write("train.py", "from data import loader\nprint('loss:', loader.rows)")
    run = tr.run()
    os.remove("data/loader.py")
    assert tr.rerun(run).metrics == {"loss": 3} and not os.path.exists("data/loader.py")


def test_a_native_write_behind_a_link_in_a_linked_folder_is_undone(project, tmp_path_factory):
    make_large(project)
    labels = tmp_path_factory.mktemp("elsewhere") / "labels"
    labels.write_text("mine")
    os.symlink(labels.parent, "images/more")
    os.symlink(".", "images/again")
    body = 'os.system("echo 1 > images/more/labels")'
    assert "has been put back" in tune(project, "copies, unwatched", body, code=2)
    assert labels.read_text() == "mine"


def test_a_native_write_to_secrets_outside_stops_the_search(project, tmp_path_factory):
    secrets = tmp_path_factory.mktemp("elsewhere") / "credentials.json"
    secrets.write_text("mine")
    body = f'os.system("echo 1 > {secrets}")'
    assert "There is no copy of it" in tune(project, "copies, unwatched", body, code=2)


def test_a_native_write_through_a_link_before_the_parser_is_reported(project):
    make_large(project)
    script = """
        import argparse, os
        os.system("echo 1 > big.pt")
        parser = argparse.ArgumentParser()
        for name in ["n"]:
            parser.add_argument(f"--{name}")
        parser.parse_args()
        """
    project.write("train.py", script)
    project.enter = on("copies, unwatched")
    assert "big.pt changed while the script ran" in project.cli("flags", "train.py").stderr
