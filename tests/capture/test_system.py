"""Readings of CPU, memory and GPUs. The GPU's binding is simulated: see docs/media.md."""

import pytest
from harness import wait_for

import trialrun as tr
from trialrun._capture.system import monitor

UNTIL_READ = """
    def until_read(count):
        log = tr.active_run().dir / "system-1.jsonl"
        start = len(log.read_text().splitlines()) if log.exists() else 0
        while not log.exists() or len(log.read_text().splitlines()) < start + count:
            pass
"""
NVML = """
    import os, psutil
    from types import SimpleNamespace as Has

    NVML_TEMPERATURE_GPU, calls = 0, []
    nvmlInit = lambda: None
    nvmlSystemGetDriverVersion, nvmlSystemGetCudaDriverVersion = lambda: "570.1", lambda: 12080
    nvmlDeviceGetCount, nvmlDeviceGetHandleByIndex = lambda: 2, int
    nvmlDeviceGetName = nvmlDeviceGetUUID = "Card {}".format
    nvmlDeviceGetUtilizationRates = lambda device: Has(gpu=90)
    nvmlDeviceGetMemoryInfo = lambda device: Has(used=5e9)
    nvmlDeviceGetPowerUsage = lambda device: 250_000

    def nvmlDeviceGetComputeRunningProcesses(device):
        calls.append(device)
        if len(calls) > 2:
            raise RuntimeError("GPU is lost")
        return psutil.Process().children(recursive=True) if device else [Has(pid=1)]
"""


def test_a_whole_tree_is_read_and_shared_pages_count_once(project):
    project.write(
        "train.py",
        f"""
    import os, trialrun as tr
    {UNTIL_READ}
    held = b"x" * 200_000_000
    if os.fork():
        os.wait()
    else:
        more = b"y" * 100_000_000
        until_read(3)
        os._exit(0)
    """,
    )
    project.cli("run")
    record = tr.get()
    assert 300 < record.system()["memory_mb"].values.max() < 380 and not record.metrics
    assert 5 < record.system()["cpu_percent"].values.max() < 150
    assert "memory_mb" in project.cli("show").stdout and "memory" not in project.cli("ls").stdout


def test_only_the_gpu_in_use_is_read_and_a_failing_driver_stops_nothing_else(project):
    project.write("library/pynvml.py", NVML)
    project.write("train.py", f"    import trialrun as tr\n{UNTIL_READ}\n    until_read(3)")
    script = "import sys; sys.path.insert(0, 'library'); import trialrun; trialrun.run('train.py')"
    assert project.python("-c", script).stderr.count("GPU is lost") == 1
    system, environment = tr.get().system(), tr.get().environment
    gpu = {name: each.values.tolist() for name, each in system.items() if "gpu" in name}
    assert gpu == {"gpu1_percent": [90], "gpu1_memory_mb": [5000], "gpu1_watts": [250]}
    assert len(system["memory_mb"]) >= 3
    assert [environment[n] for n in ("gpus", "driver", "cuda")] == [
        {"gpu1": "Card 1"},
        "570.1",
        "12.8",
    ]


@pytest.mark.parametrize("kills", [0, 1])
def test_a_killed_run_has_its_last_reading_and_blames_memory_only_if_the_kernel_did(
    project, monkeypatch, kills
):
    ending = "until_read(1); open('dying', 'w'); os.kill(os.getpid(), 9)"
    project.write("train.py", f"    import os, trialrun as tr\n{UNTIL_READ}\n    {ending}")
    monkeypatch.setattr(monitor, "oom_kills", lambda: kills * (project.dir / "dying").exists())
    record = tr.run("train.py")
    assert record.status == "lost" and "at its last reading it held" in record.reason
    assert ("the kernel killed it" in record.reason) == kills


def test_a_run_in_this_process_is_read_and_an_old_one_writes_seldom(monkeypatch):
    monkeypatch.setattr(monitor, "SECONDS", 0.01)
    monkeypatch.setattr(monitor, "_REST", 1)
    with tr.start():
        [own] = monitor._monitors
        own._began -= 3 * 7 * 86400
        wait_for(lambda: len(own._window) > 5)
    assert len(tr.get().system()["memory_mb"]) <= 3


def test_taking_readings_adds_nothing_to_the_files_that_a_run_read():
    with tr.start() as run:
        wait_for(lambda: tr.get(run.id).system())
    assert b"/proc" not in b"".join(log.read_bytes() for log in run.dir.glob("events-*"))
