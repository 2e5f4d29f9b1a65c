import math
import os
import signal
import sys
import threading

import numpy as np
import pytest
from harness import wait_for

import trialrun as tr


def test_a_run_records_flags_metrics_and_labels():
    with tr.start(name="base", flags={"lr": 0.01}, tags=["a"], properties={"data": "v2"}) as run:
        run.log({"loss": 0.5})
        tr.log({"loss": 0.25, "acc": 0.9})
        run.tag("b")
        run.note("first try")
        assert run.flags.lr == 0.01
        assert tr.get("latest").status == "running"
    record = tr.get("base")
    assert (record.id, record.status) == (run.id, "completed")
    assert (record.flags, record.metrics) == ({"lr": 0.01}, {"loss": 0.25, "acc": 0.9})
    assert (record.tags, record.note, record.properties) == (
        ["a", "b"],
        "first try",
        {"data": "v2"},
    )
    assert record.history("loss").steps.tolist() == [1, 2]
    assert record.history("acc").steps.tolist() == [1]
    assert record.start <= record.end
    assert record.environment["packages"]["numpy"] == np.__version__


def test_steps_epochs_and_folds_are_kept():
    with tr.start() as run:
        for fold in range(2):
            run.log({"loss": fold}, step=10, epoch=1, fold=fold)
            run.log({"loss": fold + 0.5}, epoch=2, fold=fold)
    history = tr.get().history("loss")
    assert history.steps.tolist() == [10, 11, 10, 11]
    assert history.epochs.tolist() == [1, 2, 1, 2]
    assert history.folds.tolist() == [0, 0, 1, 1]
    assert history.to_pandas()["value"].tolist() == [0, 0.5, 1, 1.5]


def test_odd_names_and_values_survive(project):
    names = ["recall@5", "val", "val/loss", "損失", "a`b", "step"]
    with tr.start() as run:
        run.log({name: at + 0.5 for at, name in enumerate(names)})
        run.log({"nan": math.nan, "up": math.inf, "down": -np.float32("inf"), "n": np.int8(3)})
    metrics = tr.get().metrics
    assert [metrics[name] for name in names] == [0.5, 1.5, 2.5, 3.5, 4.5, 5.5]
    assert math.isnan(tr.get().history("nan").values[0])
    query = "recall@5 == 0.5 and val == 1.5 and `val/loss` > 2 and 損失 == 3.5 and `a``b` == 4.5"
    [listed] = project.json("ls", "--where", query)
    assert [listed["metrics"][n] for n in ("nan", "up", "down", "n")] == [
        "NaN", "Infinity", "-Infinity", 3,
    ]  # fmt: skip


def test_a_bad_value_warns_once_and_spares_the_rest(capsys):
    with tr.start() as run:
        for _ in range(3):
            run.log({"loss": 1.0, "picture": np.ones(3), "word": "1.5"})
    assert capsys.readouterr().err.count("'picture'") == 1
    assert tr.get().metrics == {"loss": 1.0}


def test_threads_and_forks_lose_nothing(project):
    project.write(
        "many.py",
        """
        import os, threading
        import trialrun as tr

        def work(name):
            for step in range(500):
                tr.log({name: step})

        with tr.start():
            children = []
            for n in range(3):
                if (pid := os.fork()) == 0:
                    work(f"child{n}")
                    raise SystemExit
                children.append(pid)
            threads = [threading.Thread(target=work, args=[f"thread{n}"]) for n in range(4)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            [os.waitpid(pid, 0) for pid in children]
            assert tr.get().status == "running"
        """,
    )
    project.python("many.py")
    [record] = tr.runs()
    assert record.status == "completed"
    assert len(record.metrics) == 7
    for name in record.metrics:
        assert record.history(name).values.tolist() == list(range(500))


def test_runs_in_threads_stay_apart():
    barrier = threading.Barrier(4)

    def work(n):
        with tr.start(flags={"n": n}):
            barrier.wait()
            tr.log({"mine": n})
            barrier.wait()

    threads = [threading.Thread(target=work, args=[n]) for n in range(4)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert sorted((r.flags["n"], r.metrics["mine"]) for r in tr.runs()) == [
        (n, n) for n in range(4)
    ]


def test_an_error_is_recorded_and_raised():
    with pytest.raises(ZeroDivisionError), tr.start():
        print("about to divide")
        1 / 0  # noqa: B018
    record = tr.get()
    assert record.status == "failed"
    assert "Traceback" in record.error and record.error.endswith("division by zero")
    assert record.output() == "about to divide\n"


def test_with_no_run_nothing_is_recorded(project):
    tr.log({"loss": 1})
    assert tr.run_dir() == project.dir
    assert tr.active_run() is None
    assert os.listdir() == []


@pytest.mark.parametrize(
    ("number", "status"),
    [(signal.SIGKILL, "lost"), (signal.SIGINT, "interrupted"), (signal.SIGTERM, "interrupted")],
)
@pytest.mark.parametrize("launcher", [["-m", "trialrun", "run"], []], ids=["run", "python"])
def test_a_signal_loses_no_value(project, number, status, launcher):
    project.write(
        "train.py",
        """
        import pathlib, time
        import trialrun as tr
        with tr.start():
            for step in range(5000):
                tr.log({"loss": step})
            pathlib.Path("ready").touch()
            time.sleep(100)
        """,
    )
    process = project.start(*launcher, "train.py", program=[sys.executable])
    wait_for((project.dir / "ready").exists)
    assert [record.status for record in tr.runs()] == ["running"]
    process.send_signal(number)
    assert process.wait() in (-number, 128 + number)
    [record] = tr.runs()
    assert record.status == status
    assert len(record.history("loss")) == 5000


def test_a_run_left_open_ends_with_its_program(project):
    project.write("ok.py", "import trialrun as tr; tr.start('ok')")
    project.write("bad.py", "import trialrun as tr; tr.start('bad'); raise KeyError('oops')")
    project.python("ok.py")
    project.python("bad.py", code=1)
    assert tr.get("ok").status == "completed"
    assert "KeyError: 'oops'" in tr.get("bad").error


def test_saved_files_stay_inside_the_run(project):
    project.write("out/model.bin", "weights")
    with tr.start() as run:
        run.save("out")
        run.save("out/model.bin", "best.bin")
        (tr.run_dir() / "own.txt").write_text("mine")
        with pytest.raises(tr.UsageError, match="inside the run's folder"):
            run.save("out/model.bin", "../../escape")
    assert list(tr.get().files) == ["best.bin", "out/model.bin", "own.txt"]


def test_importing_loads_nothing_heavy(project):
    code = (
        "import sys, trialrun as tr\n"
        "ours = {m for m in sys.modules if m.startswith('trialrun')}\n"
        "assert ours == {'trialrun', 'trialrun._old_pickles'}\n"
        "with tr.start() as run: run.log({'a': tr.hp.Float('x', 0, 1)})\n"
        "print(*{'numpy', 'scipy', 'rich', 'click', 'sqlite3', 'pandas'} & set(sys.modules))"
    )
    assert project.python("-c", code).stdout.strip() == ""
