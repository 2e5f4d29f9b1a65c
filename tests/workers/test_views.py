"""Each script trial's private view of the project."""

import os

import trialrun as tr


def test_trials_keep_their_own_files_and_spare_the_users(project):
    for name in ("model.pt", "out/best.pt", "data/train.csv", "../data/test.csv", "log.txt"):
        project.write(name, "mine")
    project.write(
        "train.py",
        """
        import time
        n = 0
        assert open("data/train.csv").read() == open("../data/test.csv").read() == "mine"
        for name in ("model.pt", "out/best.pt"):
            open(name, "w").write(str(n))
        open("log.txt", "a").write(str(n))
        time.sleep(0.2)
        assert open("model.pt").read() == str(n)
        """,
    )
    for n, trial in enumerate(tr.tune("train.py", {"n": "1..4"}, workers=4).trials, 1):
        kept = {name: path.read_text() for name, path in trial.files.items()}
        assert kept == {"log.txt": f"mine{n}", "model.pt": f"{n}", "out/best.pt": f"{n}"}
    assert {(project.dir / name).read_text() for name in kept} == {"mine"}
    assert not os.listdir(project.runs / "_views")


def test_source_is_frozen_when_the_study_starts(project):
    project.write("model.py", "scale = 1")
    edit = f"open('{project.dir}/model.py', 'w').write('scale = 1000')"
    project.write("train.py", f"import model\nn = 0\n{edit}\nprint('loss:', n * model.scale)")
    study = tr.tune("train.py", {"n": [1, 2]}, minimize="loss")
    assert [trial.score for trial in study.trials] == [1, 2]


def test_a_link_is_broken_before_a_write_and_one_that_got_through_is_reported(project):
    for name in ("big.pt", "native.bin"):
        os.truncate(project.write(name, ""), 100_000_000)
    for n in range(400):
        project.write(f"cache/{n}", "mine")
    project.write(
        "train.py",
        """
        import os
        n = 0
        assert os.path.islink("big.pt") and os.path.islink("cache")
        open("big.pt", "w").write("new")
        open("cache/7", "a").write("new")
        os.remove("cache/8")
        assert open("cache/7").read() == "minenew" and len(os.listdir("cache")) == 399
        os.system("echo >> native.bin")
        """,
    )
    done = project.cli("tune", "n=1,2")
    assert [run.status for run in tr.runs()] == ["completed"] * 2
    assert os.path.getsize("big.pt") == 100_000_000 and len(os.listdir("cache")) == 400
    assert (project.dir / "cache/7").read_text() == "mine"
    assert "native.bin changed during run" in done.stderr and "big.pt" not in done.stderr


def test_data_is_downloaded_once_and_shared(project, tmp_path):
    project.write(
        "train.py",
        f"""
        import os, time
        n = 0
        if not os.path.exists("data/set.txt"):
            open("{tmp_path}/downloads", "a").write("x")
            os.makedirs("data", exist_ok=True)
            time.sleep(0.5)
            open("data/set.txt", "w").write("1")
        print("loss:", open("data/set.txt").read())
        """,
    )
    study = tr.tune("train.py", {"n": "1..4"}, minimize="loss", workers=3)
    assert [(trial.score, trial.files) for trial in study.trials] == [(1, {})] * 4
    assert (tmp_path / "downloads").read_text() == "x" and os.path.exists("data/set.txt")


def test_sharing_a_path_or_everything(project):
    project.write("features/seen", "")
    project.write(
        "train.py", "n = 0\nfor f in ('features/seen', 'log'): open(f, 'a').write(str(n))"
    )
    project.cli("tune", "n=1,2", "--share", "features")
    assert (project.dir / "features/seen").read_text() == "12" and not os.path.exists("log")
    project.cli("tune", "n=3,4", "--in-place")
    assert (project.dir / "log").read_text() == "34"
