"""A trial whose training crashed in a child or a thread fails, though its own process ends well."""

import sys
import threading

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook

import trialrun as tr

FIT = """
    import os, sys
    def fit(how):
        print("epoch 1 loss: 0.1", flush=True)
        if how == "raise":
            raise MemoryError("too wide")
        if how == "exit":
            sys.exit(3)
        if how == "signal":
            os.kill(os.getpid(), 9)
        print("epoch 2 loss: 0.5", flush=True)
    if __name__ == "__main__":
        fit(sys.argv[1])
"""


@pytest.fixture
def search(project):
    """Each way's error, or else its score."""
    project.write("fit.py", FIT)
    project.write("plot.py", "import no_such_backend")

    def run(ways, *target):
        words = "way=" + ",".join(ways), "--minimize=loss", "--pruner=none"
        project.cli("tune", *target, *words)
        trials = tr.studies()[-1].trials
        return {trial.flags["way"]: trial.error or trial.score for trial in trials}

    return run


def check(found, wanted):
    assert found.keys() == wanted.keys()
    for way, each in wanted.items():
        assert each in str(found[way]) if isinstance(each, str) else found[way] == each, way


def test_the_children_and_threads_of_a_script(project, search):
    code = """
        import multiprocessing, os, subprocess, sys, threading
        from fit import fit
        way = "well"
        python = sys.executable
        if way == "well":
            os.system("mkdir . ; no-such-tool")
            monitor = threading.Thread(target=lambda: 1 / 0, daemon=True)
            monitor.start()
            monitor.join()
            server = subprocess.Popen(["sleep", "99"])
            print("epoch 0 loss: 9")
            subprocess.run(["cp", "fit.py", "/no/such/folder"])
            os.system(f"{python} fit.py well")
            server.kill()
            os.system(f"{python} plot.py")
        if way == "retry" and subprocess.run([python, "fit.py", "raise"]).returncode:
            subprocess.run([python, "fit.py", "well"])
        if way == "system":
            os.system(f"{python} fit.py raise")
            print("loss: 0.1")
        if way == "killed":
            subprocess.run([python, "fit.py", "signal"])
        if way == "noted" and subprocess.call([python, "fit.py", "exit"]):
            print("it failed")
        if way == "captured":
            done = subprocess.run([python, "fit.py", "raise"], capture_output=True, text=True)
            print(done.stdout)
        if way == "thread":
            threading.Thread(target=fit, args=["raise"]).start()
        if way == "process":
            multiprocessing.get_context("fork").Process(target=fit, args=["signal"]).start()
    """
    project.write("train.py", code)
    wanted = {"well": 0.5, "retry": 0.5, "killed": "fit.py signal` crashed with SIGKILL"}
    wanted |= dict.fromkeys(("system", "captured", "thread"), "MemoryError: too wide")
    wanted |= {"noted": "exited with code 3", "process": "crashed with SIGKILL"}
    check(search(wanted, "train.py"), wanted)


def test_the_programs_of_a_shell_script(project, search, monkeypatch):
    code = """
        case $1 in
            well) no-such-tool; $PYTHON fit.py well | tee log; $PYTHON plot.py ;;
            raise | exit) $PYTHON fit.py $1 2>&1 | tee log ;;
            signal) $PYTHON fit.py signal ;;
            retry) sh retry.sh ;;
        esac
        echo done
    """
    monkeypatch.setenv("PYTHON", sys.executable)
    project.write("train.sh", code)
    project.write("retry.sh", "$PYTHON fit.py raise || $PYTHON fit.py well")
    wanted = {"well": 0.5, "raise": "too wide", "exit": "code 3", "signal": "Killed", "retry": 0.5}
    check(search(wanted, "--command", "bash train.sh {way}"), wanted)


def test_the_commands_of_a_notebook(search):
    commands = """
if way == "well":
    !mkdir .
    for epoch in (1, 2):
        print("epoch", epoch, "loss:", 1 / epoch)
        !no-such-tool
    !{sys.executable} plot.py
elif way == "command":
    !{sys.executable} fit.py signal
elif way == "run":
    %run fit.py raise
elif way == "system":
    lines = !{sys.executable} fit.py raise
    print(lines[0])
else:
    get_ipython().run_cell_magic("bash", "", f"{sys.executable} fit.py raise; echo done")
"""
    cells = [new_code_cell(source) for source in ("import sys\nway = 'well'", commands)]
    nbformat.write(new_notebook(cells=cells), "n.ipynb")
    wanted = {"well": 0.5, "command": "fit.py signal` "}
    wanted |= dict.fromkeys(("run", "system", "bash"), "too wide")
    check(search(wanted, "n.ipynb"), wanted)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_the_thread_of_a_function():
    def train(run):
        def fit(n):
            run.log({"loss": 0.1})
            run.log({"loss": 1 / n})

        thread = threading.Thread(target=fit, args=[run.flags.n])
        thread.start()
        thread.join()

    study = tr.tune(train, {"n": [0, 2]}, minimize="loss", verbose=False)
    assert "ZeroDivisionError" in study.trials[0].error and study.best.score == 0.5
