"""What every kind of worker promises, and then what a cluster adds."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from harness import COMMAND, is_alive, wait_for
from namespaces import Loopback, RayCluster, kill_tree

import trialrun as tr
from trialrun._exec.ray import relay

TRIAL = """
    import os, pathlib, signal, subprocess, sys, time
    import helper
    import trialrun as tr

    def train(run=None):
        case = tr.hp.Fixed("case", "good")
        width = tr.hp.Int("width", 3, 9, default=5)
        print("doing", case)
        checkpoint = tr.run_dir() / "checkpoint"
        resumed = checkpoint.exists()
        checkpoint.write_text(case)
        if case == "raises":
            raise ValueError("a bad batch")
        if case == "crashes":
            os.abort()
        if case in ("hangs", "waits") and not resumed:
            child = subprocess.Popen(["sleep", "300"], start_new_session=True)
            try:
                tr.log({"child": child.pid})
                time.sleep(300)
            finally:
                print("saved")
        for epoch in range(1, 5):
            tr.log({"loss": helper.SCALE * (100 if case == "hopeless" else 1) / epoch}, step=epoch)

    if __name__ == "__main__":
        train()
"""
LOCAL = {
    "here": ("train", ""),
    "cold function": ("train", "cold=True"),
    "warm function": ("train", "workers=2"),
    "cold script": ("'trial.py'", "cold=True"),
    "warm script": ("'trial.py'", "workers=2"),
}
KINDS = LOCAL | {
    "ray function": ("train", f"ray={RayCluster.address!r}"),
    "ray script": ("'trial.py'", f"ray={RayCluster.address!r}"),
}
APART = [kind for kind in KINDS if kind != "here"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    made = RayCluster(hidden=tmp_path_factory.getbasetemp())
    try:
        made.add_node("--num-gpus=2")
        made.add_node()
        yield made
    finally:
        made.close()


@pytest.fixture
def search(project, request):
    """The command that searches some cases with a kind of worker."""
    project.write("helper.py", "SCALE = 2")
    project.write("trial.py", TRIAL)

    def command(kind, cases, extra=""):
        work, options = KINDS[kind]
        common = "minimize='loss', study='s', pruner='threshold:upper=50'"
        call = f"tr.tune({work}, {{'case': {cases}}}, {common}, {extra}{options})"
        enter = [] if kind in LOCAL else request.getfixturevalue("cluster").enter
        return [*enter, sys.executable, "-c", f"from trial import *\n{call}"]

    return command


def child_of_the_trial():
    return wait_for(
        lambda: next((r.metrics["child"] for r in tr.runs() if "child" in r.metrics), 0)
    )


@pytest.mark.parametrize("kind", KINDS)
def test_the_record_is_the_same(project, search, kind):
    project.call(search(kind, ["good", "raises", "hopeless"]))
    good, raises, hopeless = tr.Study("s").trials
    assert (good.status, good.score, good.flags) == ("completed", 0.5, {"case": "good", "width": 5})
    assert good.history("loss").values.tolist() == [2, 1, 2 / 3, 0.5]
    assert good.output() == "doing good\n" and list(good.source) == ["helper.py", "trial.py"]
    assert {name: path.read_text() for name, path in good.files.items()} == {"checkpoint": "good"}
    assert "numpy" in good.environment["packages"]
    assert good.context["type"] == ("local" if kind in LOCAL else "ray")
    assert raises.status == "failed" and raises.error.endswith("ValueError: a bad batch")
    assert f'{project.dir}/trial.py", line' in raises.error
    assert (hopeless.status, len(hopeless.history("loss"))) == ("pruned", 1)


@pytest.mark.parametrize("kind", APART)
def test_a_crash_or_a_hang_costs_one_trial(project, search, kind):
    project.call(search(kind, ["crashes", "hangs", "good"], "trial_timeout=4, "))
    crashes, hangs, good = tr.Study("s").trials
    assert (crashes.status, hangs.status, good.status) == ("failed", "failed", "completed")
    assert "SIGABRT" in crashes.error and "limit of 4 s" in hangs.error
    assert not is_alive(hangs.metrics["child"])


@pytest.mark.parametrize("kind", ["warm function", "ray script"])
def test_a_stopped_trial_saves_and_the_search_goes_on(project, search, kind):
    process = project.start(program=search(kind, ["waits", "good"]))
    child_of_the_trial()
    tr.stop(tr.runs("case == 'waits'"))
    assert process.wait() == 0
    waits, good = tr.Study("s").trials
    assert (waits.reason, waits.attempt, good.score) == ("it was stopped on request", 1, 0.5)
    assert "saved" in waits.output()


@pytest.mark.parametrize("kind", KINDS)
def test_ctrl_c_lets_a_trial_save_and_the_next_attempt_finds_its_files(project, search, kind):
    command = search(kind, ["waits"])
    process = project.start(program=command)
    child = child_of_the_trial()
    process.send_signal(signal.SIGINT)
    process.wait()
    if kind == "here":  # the caller's process is the caller's own
        psutil.Process(child).kill()
    assert tr.get().status == "interrupted" and "saved" in tr.get().output()
    wait_for(lambda: not is_alive(child))
    project.call(command)
    [trial] = tr.runs()
    assert (trial.status, trial.attempt, trial.score) == ("completed", 2, 0.5)


@pytest.mark.parametrize("kind", ["cold script", "warm function", "ray script"])
def test_nothing_outlives_a_killed_coordinator(project, search, kind):
    bystander = project.start(program=["sleep", "300"])
    process = project.start(program=search(kind, ["waits"]))
    child = child_of_the_trial()
    family = [child, psutil.Process(child).ppid()]
    family += [each.pid for each in psutil.Process(process.pid).children(recursive=True)]
    process.kill()
    process.wait()
    wait_for(lambda: not any(map(is_alive, family)))
    assert tr.get().status == "lost" and bystander.poll() is None


def on_ray(cluster, *words):
    return [*cluster.enter, *COMMAND, "tune", "--ray", cluster.address, *words]


def test_a_cluster_shares_no_disk_and_hands_out_its_gpus(project, cluster):
    project.write(".gitignore", "small.txt")
    project.write("small.txt", "7")
    project.write(
        "train.py",
        f"""
        import os
        n = 0
        assert not os.path.exists("{project.dir}")
        open("model.bin", "wb").write(bytes([n]) * 20_000_000)
        print("loss:", int(open("small.txt").read()) + n)
        print("slot:", os.environ["CUDA_VISIBLE_DEVICES"])
        """,
    )
    project.call(on_ray(cluster, "n=1,2", "--minimize", "loss", "--gpus-per-trial", "1"))
    for n, trial in enumerate(tr.studies()[0].trials, 1):
        assert trial.score == 7 + n and trial.metrics["slot"] == int(trial.context["gpus"])
        assert trial.files["model.bin"].read_bytes() == bytes([n]) * 20_000_000
        assert trial.context["job_id"] and trial.context["node_id"]


def test_a_trial_on_a_cluster_does_not_read_anothers_file(project, cluster):
    cache = f"/var/tmp/features-{os.urandom(4).hex()}"
    project.write(
        "train.py",
        f"""
        import os
        n = 0
        cache = os.path.join(*{os.path.split(cache)})
        if not os.path.exists(cache):
            os.system(f"echo {{n}} > {{cache}}")
        print("loss:", os.popen(f"cat {{cache}}").read())
        """,
    )
    command = on_ray(cluster, "n=1,2", "--minimize", "loss", "--workers", "1")
    try:
        assert f"reads {cache}, which another trial" in project.call(command, code=2).stderr
    finally:
        Path(cache).unlink(missing_ok=True)


def test_a_cluster_finds_a_front_and_sends_back_media_and_system_readings(project, cluster):
    project.write(
        "train.py",
        """
        import time, trialrun as tr
        n = 0
        tr.log({"size": n, "gain": n % 3, "said": tr.Text(f"n is {n}")}, 7)
        while not list(tr.active_run().dir.glob("system-*")):
            time.sleep(0.1)
        """,
    )
    goal = "--minimize", "size", "--maximize", "gain", "--require", "gain < 2"
    project.call(on_ray(cluster, "n=1,2,3", *goal))
    [study] = tr.studies()
    assert [trial.scores for trial in study.front] == [{"size": 1, "gain": 1}]
    for n, trial in enumerate(study.trials, 1):
        assert [(x.step, x.path.read_text()) for x in trial.media("said")] == [(7, f"n is {n}")]
        assert trial.system()["memory_mb"].values[0] > 1 and bool(trial.unmet) == (n == 2)


@pytest.mark.parametrize("visible", [False, True])
def test_on_a_node_files_are_private_and_a_retry_starts_from_them(project, cluster, visible):
    with tempfile.TemporaryDirectory() as elsewhere:  # which the nodes see too
        project.dir = Path(elsewhere, "project") if visible else project.dir
        project.write("state", "mine")
        project.write(
            "train.py",
            f"""
            import os
            import trialrun as tr
            n = 0
            os.system("mkdir -p ../out .own; echo -n + | tee -a state .own/x >> ../out/state")
            if {visible}:  # else the write is refused, which fails the trial
                os.system("echo changed > {project.dir}/other")
            assert tr.active_run().attempt == 2
            """,
        )
        project.call(on_ray(cluster, "n=1", "--retries", "1"))
        [trial] = tr.runs(dir=project.dir / "trialruns")
        files = {name: path.read_text() for name, path in trial.files.items()}
        assert files.pop("other", None) == ("changed\n" if visible else None)
        assert files == {".own/x": "++", "state": "mine++", "up-1/out/state": "++"}
        assert sorted(os.listdir(project.dir)) == ["state", "train.py", "trialruns"]
        assert (project.dir / "state").read_text() == "mine"


def test_a_file_that_only_nodes_have_is_an_input(project, cluster):
    with tempfile.TemporaryDirectory() as elsewhere:
        data = Path(elsewhere, "rows")
        script = f"""
            import os
            n = 0
            print("loss:", len(open("{data}").read()))
            os.system("cd {elsewhere}; mv rows gone")  # so that the coordinator lacks it
            """
        project.write("train.py", script)
        words = ["n=1..9", "--minimize", "loss", "--study", "s", "--share", elsewhere, "--trials"]
        data.write_text("1")
        project.call(on_ray(cluster, *words, "1"))
        data.write_text("12")
        assert "rows on a node changed" in project.call(on_ray(cluster, *words, "2"), code=2).stderr
        assert [each.score for each in tr.studies()[0].trials] == [1, None]


def test_nodes_learn_of_writes_in_progress_only_on_network_disks(tmp_path, monkeypatch):
    monkeypatch.setattr(relay, "_kinds_of_disks", lambda: {"/": "ext4", "/net": "nfs4"})
    relays = []
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "run.json").write_text('{"format": 1, "study": "s"}')
        relays.append(relay.LedgerRelay(tmp_path / name))
        relays[-1].runs_on(f"node-{name}")
    relays[0].add_own(relay.by_disk([b"w a 1 /network/x\0", b"w a 2 /net/my model\0"]))
    assert relays[1].of_other_trials() == b"w a 2 /net/my model\0"


def test_a_request_that_no_node_can_meet(project, cluster):
    project.write("train.py", "n = 0")
    message = project.call(on_ray(cluster, "n=1,2", "--cpus-per-trial", "2"), code=2).stderr
    assert "asks for 2 CPU, and no node has that" in message and not tr.runs()


def test_a_dead_nodes_trial_is_tried_again_once(project, cluster, tmp_path):
    project.write(
        "train.py",
        """
        import os, signal, time
        import trialrun as tr
        n = tr.flags(n=0).n
        if tr.active_run().attempt == 1:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            (tr.run_dir() / "checkpoint").write_text(str(n))
            tr.log({"pid": os.getpid()})
            signal.sigwait([signal.SIGUSR1])
        tr.log({"loss": int((tr.run_dir() / "checkpoint").read_text())})
        """,
    )
    command = on_ray(cluster, "n=1,2", "--minimize", "loss")
    process = project.start(program=command, stderr=subprocess.PIPE)
    wait_for(lambda: sum("checkpoint" in run.files for run in tr.runs()) == 2)
    doomed = [each.pid for each in psutil.Process(cluster.nodes[1].pid).children(recursive=True)]
    spared, lost = sorted(tr.runs(), key=lambda run: run.metrics["pid"] in doomed)
    assert lost.metrics["pid"] in doomed and spared.metrics["pid"] not in doomed
    kill_tree(cluster.nodes[1])
    psutil.Process(spared.metrics["pid"]).send_signal(signal.SIGUSR1)
    messages = process.communicate(timeout=180)[1]
    assert process.returncode == 0, messages
    spared, again = tr.get(spared), tr.get(lost)
    assert (spared.attempt, again.attempt, len(tr.runs())) == (1, 2, 2)
    assert again.score == again.flags["n"] and spared.score == spared.flags["n"]
    assert again.context["node_id"] == spared.context["node_id"] != lost.context["node_id"]


def test_a_subclass_of_str_crosses_between_processes(project):
    project.write(
        "search.py",
        """
        import enum, trialrun as tr
        class Metric(enum.StrEnum):
            LOSS = "loss"
        train = lambda run: run.log({Metric.LOSS: run.hp.Int("x", 1, 2)})
        print(tr.tune(train, minimize=Metric.LOSS, workers=2).best.score)
        """,
    )
    assert project.python("search.py").stdout == "1.0\n"


def test_a_trial_that_ray_kills_for_memory_is_lost_and_the_search_goes_on(project, tmp_path):
    project.write("train.py", "import time\nn = 1\ntime.sleep(60)")
    cramped = RayCluster(hidden=tmp_path)
    cramped.enter += ["RAY_memory_usage_threshold=0.001"]
    try:
        cramped.add_node()
        done = project.call(on_ray(cramped, "--minimize", "loss", "--trials", 1), code=None)
    finally:
        cramped.close()
    assert "Traceback" not in done.stderr and tr.get().attempt > 1
    assert tr.get().status == "lost" and "out of memory" in tr.get().reason


def test_a_ray_client_address_names_what_it_needs(project):
    code = """
import socket, sys, trialrun as tr
sys.modules["grpc"] = None  # as without ray[client]
with socket.create_server(("127.0.0.2", 10001)):
    tr.tune(print, minimize="loss", trials=1, ray="ray://127.0.0.2:10001")
"""
    loopback = Loopback()
    try:
        done = project.call([*loopback.enter, sys.executable, "-c", code], code=1, timeout=60)
    finally:
        loopback.close()
    assert "A ray:// address needs pip install 'ray[client]'" in done.stderr
