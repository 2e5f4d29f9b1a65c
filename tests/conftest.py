import os
import signal
import sys

import pytest
from harness import Project
from namespaces import Loopback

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


@pytest.fixture(autouse=True)
def undrawn_generators():
    """A function's trial looks at whether they have been drawn from, as earlier tests have."""
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed(0)
    if "torch" in sys.modules:
        sys.modules["torch"].seed()


@pytest.fixture
def offline(project, monkeypatch, tmp_path):
    """The project's commands see no network, for libraries that send telemetry by default."""
    for name in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_ALLOW_FILE_STORE", "HF_HUB_OFFLINE"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    project.enter = (network := Loopback()).enter
    yield
    network.close()


def is_a_further_variant(item):
    """`make test` runs each test on one browser, one kind of system, few seeds and no cluster."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    is_generated = item.path.name in ("test_differential.py", "test_properties.py")
    return (
        params.get("browser") == "firefox"
        or params.get("system", "overlay") != "overlay"
        or (is_generated and params.get("seed", 0) > 2)
        or "cluster" in item.fixturenames
        or any(value in ("ray function", "ray script") for value in map(str, params.values()))
    )


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in filter(is_a_further_variant, items):
        item.add_marker(pytest.mark.full)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"CI may skip nothing: {report.longrepr}"
    return report
