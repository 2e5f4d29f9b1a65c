"""No trial and no rerun starts from what another run left."""

import os
import signal
from pathlib import Path

import pytest
from systems import SYSTEMS, on

import trialrun as tr
from trialrun._errors import UsageError

TUNE = ("tune", "train.py", "n=2,3", "--minimize", "loss", "--study", "s", "--yes")
RESUMES = """
    import os
    n = 1
    state = "state.bin"
    total = n + (int(open(state).read()) if os.path.exists(state) else 0)
    open(state, "w").write(str(total))
    print("loss:", total)
"""
CACHES = """
    import os
    n = 1
    fetched = not os.path.exists("set.bin")
    if not os.path.exists("set.bin"):
        open("set.bin", "w").write("10")
    if not os.path.exists("cache"):
        os.mkdir("cache")
        open("cache/features", "w").write(str(n * 10))
    open("notes", "a").write(str(n))
    print("loss:", int(open("cache/features").read()) + int(open("set.bin").read()))
    print("fetched:", int(fetched))
"""


def scores():
    return sorted(trial.score for trial in tr.runs() if trial.study and trial.score is not None)


@pytest.mark.parametrize("system", SYSTEMS)
def test_trials_make_anew_what_an_earlier_run_made_from_flags(project, system):
    project.write("train.py", CACHES + RESUMES.replace("loss", "total").replace("n = 1", ""))
    project.cli("run")
    project.enter = on(system)
    project.cli(*TUNE)
    found = sorted((t.score, t.metrics["total"], t.metrics["fetched"]) for t in tr.runs(study="s"))
    assert found == [(30, 2, 0), (40, 3, 0)]
    assert (Path("state.bin").read_text(), Path("cache/features").read_text()) == ("1", "10")


def test_a_killed_runs_checkpoint_is_hidden_from_a_trial_and_its_rerun(project):
    kill = f"    if n == 1: os.kill(os.getpid(), {signal.SIGKILL:d})"
    project.write("train.py", RESUMES + kill)
    project.cli("run", code=None)
    project.cli(*TUNE)
    assert scores() == [2, 3]
    assert project.cli("rerun", "best:s").stdout == "loss: 2\n"


@pytest.mark.parametrize(("script", "file"), [(RESUMES, "state.bin"), (CACHES, "cache/features")])
def test_what_plain_python_left_stops_a_search_in_place(project, script, file):
    project.write("train.py", script.replace('exists("cache")', 'exists("cache/features")'))
    project.python("train.py")
    assert f"reads {file}, which was there before" in project.refused(*TUNE, "--in-place")
    assert scores() == []


def test_a_trial_that_only_read_the_checkpoint_loses_its_rank(project):
    project.write("saved/epoch_4.pt", "4")
    project.write(
        "train.py",
        """
        import glob
        n = 1
        try:
            done = int(open(max(glob.glob("saved/*"))).read())
            if n == 3:
                open(f"saved/epoch_{done + 1}.pt", "w").write(str(n))
        except Exception:
            pass
        print("loss:", n)
        """,
    )
    assert "saved/epoch_4.pt" in project.refused(*TUNE)
    assert scores() == [] and 2 in [each.score for each in tr.runs(archived=True)]
    os.rename("saved", "old")
    project.cli(*TUNE)
    assert scores() == [2, 3]


def test_a_finished_checkpoint_that_trials_only_read_stops_the_search(project):
    project.write("last.ckpt", "9")
    project.write(
        "train.py",
        """
        n = 1
        def save(epoch):
            open("last.ckpt", "w").write(str(epoch))
        def load():
            return int(open("last.ckpt").read())
        for epoch in range(load(), 9):
            save(epoch + n)
        print("loss:", load())
        """,
    )
    assert "reads last.ckpt" in project.refused(*TUNE)


def test_a_commands_checkpoint_is_hidden(project):
    project.write("train.sh", 'test -e state || echo $1 > state\necho "loss: $(cat state)"')
    project.cli("run", "--command", "sh train.sh {n}", "n=1")
    project.cli("tune", "--command", "sh train.sh {n}", *TUNE[2:])
    assert scores() == [2, 3]


def test_inputs_that_earlier_runs_made_are_read(project):
    project.write("prepare.py", "n = 1\nopen('model.ckpt', 'w').write(str(n * 100))")
    project.write("results.json", "[]")
    project.write(
        "train.py",
        """
        import json
        n, out, init = 1, "final.bin", ""
        mode = "train"
        start = ""
        if mode == "prepare":
            open("features", "w").write(str(n * 10))
        total = n + int(open("model.ckpt").read()) + int(open("features").read())
        total += int(open(start).read()) if start else 0
        open("final.bin", "w").write(str(total))
        open("model.ckpt" if start else "spare", "w").write(str(total))
        results = json.load(open("results.json"))
        json.dump([*results, total], open("results.json", "w"))
        print("loss:", total)
        """,
    )
    project.cli("run", "prepare.py")
    project.cli("run", "train.py", "mode=prepare")
    project.cli(*TUNE, "start=final.bin")
    assert scores() == [223, 224]


def test_a_trial_that_needs_a_hidden_file_says_so(project):
    project.write("train.py", "n = 1\nopen('w', 'r' if n > 1 else 'w')\nprint('loss: 1')")
    project.cli("run")
    assert "Trials do not see w, which run" in project.cli(*TUNE, code=None).stderr + tr.get().error


def test_trials_in_place_stop_at_each_others_files(project):
    project.write("train.py", CACHES)
    message = project.refused(*TUNE, "--in-place")
    assert "cache/features" in message and "tr.run_dir()" in message
    assert scores() in ([30], [40])


def test_trials_in_place_may_share_on_purpose(project):
    project.write("train.py", CACHES)
    project.cli(*TUNE, "--in-place", "--share", "cache")
    assert scores() == [30, 30]


@pytest.mark.parametrize("earlier", [("-m", "trialrun", "run", "train.py"), ("train.py",)])
def test_a_rerun_does_not_go_on_from_another_trainings_checkpoint(project, earlier):
    script = RESUMES.replace("os.path.exists(state)", "resume")
    project.write("train.py", script.replace("import os", "resume = False"))
    project.python(*earlier)
    project.cli(*TUNE)
    done = project.cli("rerun", "best:s", "resume=true", code=None)
    assert done.returncode and "state.bin" in done.stderr and "--with-files" in done.stderr
    project.cli("copy", "best:s", "winner", "--files-only")
    assert (
        project.cli("rerun", "best:s", "resume=true", "state=winner/state.bin").stdout
        == "loss: 4\n"
    )


def test_a_rerun_does_not_read_a_newer_output_of_another_script(project):
    project.write("prepare.py", "n = 1\nopen('features', 'w').write(str(n))")
    project.write("train.py", "print('loss:', open('features').read())")
    tr.run("prepare.py")
    record = tr.run("train.py")
    assert project.cli("rerun", record.id).stdout == "loss: 1\n"
    other = tr.run("prepare.py", {"n": 2})
    assert f"features, an output of run {other.id}" in project.refused("rerun", record.id)


def test_a_forked_childs_reads_are_the_runs(project):
    project.write("rows", "1")
    project.write("train.py", "import os\nif os.fork():\n    os.wait()\nelse:\n    open('rows')")
    tr.run("train.py")
    project.write("rows", "22")
    assert "rows changed since" in project.cli("rerun", "latest").stderr


@pytest.fixture
def saves():
    """A local function, since a worker cannot import this module."""

    def train(run):
        n = run.hp.Choice("n", [1, 2, 3])
        if not os.path.exists("data/set.bin"):
            os.makedirs("data")
            Path("data/set.bin").write_text("10")
        Path("data/model.txt").write_text(str(n))
        return int(Path("data/set.bin").read_text()) + int(Path("data/model.txt").read_text())

    return train


@pytest.mark.parametrize("cold", [False, True])
def test_a_function_keeps_each_model_and_downloads_once(saves, cold):
    study = tr.tune(saves, minimize="loss", sampler="grid", trials=3, cold=cold, verbose=False)
    kept = {trial.score: trial.files["data/model.txt"].read_text() for trial in study.trials}
    assert kept == {11: "1", 12: "2", 13: "3"}


@pytest.mark.parametrize("cold", [False, True])
def test_a_functions_model_outside_the_project_is_kept(tmp_path, cold):
    def train(run):
        n = run.hp.Choice("n", [1, 2])
        (tmp_path / "model.txt").write_text(str(n))
        return n

    study = tr.tune(train, minimize="loss", sampler="grid", cold=cold, verbose=False)
    assert [path.read_text() for path in study.best.files.values()] == ["1"]


def test_a_function_may_leave_its_files_out(saves):
    study = tr.tune(saves, minimize="loss", trials=2, exclude="*.txt", verbose=False)
    assert not any(trial.files for trial in study.trials)


def test_a_boosters_model_is_kept():
    import lightgbm
    import numpy as np

    study = tr.Study(minimize="loss")
    for rounds in (1, 2):
        with study.ask() as run:
            data = lightgbm.Dataset(np.arange(100.0)[:, None], np.arange(100.0))
            lightgbm.train({"verbose": -1}, data, rounds).save_model("model.txt")
            run.finish(rounds)
    assert lightgbm.Booster(model_file=study.best.files["model.txt"]).num_trees() == 1


def test_a_functions_cache_stops_the_search_even_if_the_error_is_caught():
    def train(run):
        n = run.hp.Choice("n", [1, 2])
        if not os.path.exists("features"):
            Path("features").write_text(str(n))
        try:
            return int(Path("features").read_text())
        except Exception:
            return 0

    with pytest.raises(UsageError, match=r"reads features, which another trial wrote.* on n"):
        tr.tune(train, minimize="loss", study="s", verbose=False)
    (trial,) = tr.runs(study="s")
    assert trial.score == trial.flags["n"]


def test_a_cache_that_another_script_made_with_the_same_code_stops_the_search(project):
    project.write(
        "train.py",
        """
        import os
        def train(n):
            if not os.path.exists("features"):
                open("features", "w").write(str(n))
            return int(open("features").read())
        if __name__ == "__main__":
            train(1)
        """,
    )
    search = "tr.tune(lambda run: train(run.hp.Int('n', 2, 3)), minimize='loss')"
    project.write("search.py", f"import trialrun as tr\nfrom train import train\n{search}")
    run = tr.run("train.py")
    assert f"reads features, which run {run.id} wrote" in project.python("search.py", code=1).stderr


def test_a_checkpoint_is_hidden_when_its_flags_are_in_a_file(project):
    project.write("c.yaml", "n: 1")
    loads = "import yaml; cfg = yaml.safe_load(open('c.yaml')); size = cfg['n']"
    project.write("train.py", RESUMES.replace("n = 1", loads).replace("= n +", "= size +"))
    project.cli("run")
    project.cli(*TUNE, "--config-file", "c.yaml")
    assert scores() == [2, 3]


def test_a_cache_that_is_named_by_its_flags_is_shared():
    def train(run):
        n, lr = run.hp.Choice("n", [1, 2]), run.hp.Choice("lr", [0.25, 0.5])
        path = Path(f"features-{n}")
        if not path.exists():
            path.write_text(str(n))
        return int(path.read_text()) + lr

    tr.tune(train, minimize="loss", study="s", verbose=False)
    assert scores() == [1.25, 1.5, 2.25, 2.5]


def test_a_functions_workers_may_not_write_one_file():
    def train(run):
        Path("model.pt").write_text(str(run.hp.Int("n", 1, 2)))

    with pytest.raises(UsageError, match=r"both write model\.pt"):
        tr.tune(train, {"n": [1, 2]}, workers=2, verbose=False)
