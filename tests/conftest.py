import os
import signal

import pytest
from harness import Project

for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(name, "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

# Started with `&` or `nohup`, we and every command that we start would ignore these.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Every test starts in an empty project of its own, whose runs go to ./trialruns."""
    for name in [name for name in os.environ if name.startswith(("TRIALRUN_", "SLURM"))]:
        monkeypatch.delenv(name)
    folder = tmp_path / "home" / "work" / "code" / "project"
    folder.mkdir(parents=True)
    monkeypatch.chdir(folder)
    made = Project(folder)
    yield made
    made.close()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI may skip nothing: {report.longrepr}"
    return report
