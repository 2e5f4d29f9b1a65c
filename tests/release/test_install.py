"""The main job and the pages, from a wheel and from a git URL, outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import trialrun as tr

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
SCRIPT = """
    lr = 0.1
    for epoch in range(1, 6):
        print(f"epoch {epoch} val_loss: {abs(lr - 0.02) + 1 / epoch}")
"""


def pythons():
    """The supported interpreters on the path or under pyenv, oldest first."""
    versions = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
    found = {sys.version_info.minor: sys.executable}
    for minor in range(11, 20):
        candidates = [shutil.which(f"python3.{minor}"), *versions.glob(f"3.{minor}.*/bin/python")]
        for python in filter(None, candidates):
            if not subprocess.run([python, "-c", "import venv"], capture_output=True).returncode:
                found.setdefault(minor, python)
    return [found[minor] for minor in sorted(found)]


@pytest.mark.parametrize(("source", "which"), [("wheel", 0), ("git", -1)])
@pytest.mark.full
def test_a_clean_install(project, tmp_path, source, which):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        project.call([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT])
        [package] = tmp_path.glob("*.whl")
    project.call([pythons()[which], "-m", "venv", "--without-pip", tmp_path / "env"])
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/trialrun"
    project.call([*PIP, "--python", python, "install", "--no-compile", package])

    project.write("train.py", SCRIPT)
    search = [command, "tune", "lr=1e-3..1:log", "--minimize", "val_loss", "--trials", "8"]
    project.call([command, "run", "lr=0.5"])
    assert "Best: val_loss" in project.call([*search, "--study", "s", "--workers", "2"]).stdout
    for page in (["view"], ["compare"], ["view", "--study", "s"]):
        project.call([command, *page, "--save", "../page.html"])
        assert "Plotly" in (project.dir.parent / "page.html").read_text()
    packages = tr.get().environment["packages"]
    assert "trialrun" in packages and len(tr.runs()) == 9
    assert not {"torch", "tensorflow", "keras", "jax", "pandas", "ray", "optuna"} & set(packages)

    for extra, options in ("ray", ["--ray", "127.0.0.1:1"]), ("optuna", ["--sampler", "tpe"]):
        assert f"pip install 'trialrun[{extra}]'" in project.call([*search, *options], 2).stderr
    frame = [python, "-c", "import trialrun; trialrun.runs().to_pandas()"]
    assert "pip install 'trialrun[pandas]'" in project.call(frame, 1).stderr


def test_a_system_without_posix_records_tunes_and_reads(project):
    """Libraries load first, so that only trialrun meets the imitation of Windows."""
    project.write(
        "elsewhere.py",
        """
        import os, runpy, signal, sys, _socket, socket
        import click, numpy, psutil, scipy.optimize, scipy.stats, sqlite3, subprocess, tempfile

        for name in ("fcntl", "termios", "pty", "resource", "pwd"):
            sys.modules[name] = None
        del os.fork, os.register_at_fork, os.uname, os.killpg, os.sched_getaffinity
        del signal.SIGKILL, signal.SIGHUP, signal.SIGUSR2, _socket.AF_UNIX, socket.AF_UNIX
        sys.platform = "win32"

        import trialrun as tr

        for name in tr.__all__:
            getattr(tr, name)
        with tr.start() as run:
            tr.log({"loss": 1})
            assert tr.get().status == "running"
        tr.tune(lambda run: run.hp.Float("x", 0, 1), minimize="loss", trials=3)
        try:
            tr.run("elsewhere.py")
        except tr.TrialrunError as error:
            print(error)
        sys.argv = ["trialrun", "ls"]
        runpy.run_module("trialrun", run_name="__main__")
        """,
    )
    output = project.python("elsewhere.py").stdout
    assert "needs Linux, macOS or WSL" in output and output.count("completed") == 4
