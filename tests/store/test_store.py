import itertools
import json
import math
import os
import random
import shutil
import sys
import time

import pytest
from harness import wait_for

import trialrun as tr
from trialrun._store.masking.secrets import Secrets
from trialrun._store.write.attempt import Attempt


def record(name=None, flags=None, dir=None, **metrics):
    with tr.start(name, flags, dir=dir) as run:
        run.log(metrics)
    return tr.get(run.id, dir=dir)


def test_a_hundred_runs_at_once_make_a_hundred_folders(project):
    code = "import random, trialrun as tr\nfor n in range(25):\n random.seed(0)\n with tr.start(): tr.log({'n': n})"  # noqa: E501
    processes = [project.start("-c", code, program=[sys.executable]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    runs = tr.runs()
    assert len({run.id for run in runs}) == 100
    assert sorted(run.metrics["n"] for run in runs) == sorted([*range(25)] * 4)
    assert {run.status for run in runs} == {"completed"}


def test_a_damaged_run_hides_no_other(project):
    good, bad = record(loss=1), record(loss=2)
    tr.runs()
    (bad.dir / "run.json").write_text("")
    assert {run.id: run.status for run in tr.runs()} == {good.id: "completed", bad.id: "damaged"}
    listing = project.cli("ls")
    assert good.id in listing.stdout and str(bad.dir) in listing.stderr
    tr.archive(bad.id)
    tr.purge(bad.id)
    assert not bad.dir.exists()


@pytest.mark.parametrize("junk", [b"", b"junk" * 5000, None])
def test_the_index_is_only_a_cache(project, junk):
    run = record(loss=1)
    tr.tag(run, "keep")
    tr.note(run, "a note")
    tr.runs()
    index = project.runs / "_index.sqlite"
    index.write_bytes(junk) if junk is not None else index.unlink()
    for _ in range(2):
        assert [(each.tags, each.note) for each in tr.runs()] == [(["keep"], "a note")]
    assert index.read_bytes().startswith(b"SQLite")


def test_a_torn_last_line_is_skipped():
    run = record(loss=1)
    with open(run.dir / "events-1.jsonl", "ab") as log:
        log.write(b'{"t":1,"m":{"loss":')
    assert (tr.get().status, tr.get().metrics) == ("completed", {"loss": 1})


def test_unknown_fields_and_statuses_are_tolerated(project):
    run = record(loss=1)
    with open(run.dir / "events-1.jsonl", "a") as log:
        log.write('{"t":2e9,"pause":1}\n{"t":2e9,"set":{"status":"paused","mood":"fine"}}\n')
    assert "paused" in project.cli("ls").stdout
    assert tr.get().metrics == {"loss": 1}


def test_a_newer_format_is_refused_and_left_alone(project):
    run = record(loss=1)
    header = run.dir / "run.json"
    header.write_text(json.dumps(json.loads(header.read_text()) | {"format": 99}))
    before = {path: path.read_bytes() for path in run.dir.rglob("*") if path.is_file()}
    assert "Upgrade trialrun" in tr.get(run.id).error
    for command in (["tag", run.id, "x"], ["archive", run.id], ["purge", run.id, "--yes"]):
        assert "Upgrade trialrun" in project.cli(*command, code=1).stderr
    assert {path: path.read_bytes() for path in run.dir.rglob("*") if path.is_file()} == before


def test_runs_outlive_a_move_and_their_project(project, tmp_path, monkeypatch):
    script = "import matplotlib.pyplot as p; p.plot([{}]); p.show(); open('m.txt', 'w').write('m')"
    for value in (1, 2):
        project.write("train.py", script.format(value))
        tr.run()
    shutil.move(project.runs, tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    shutil.rmtree(project.dir)
    shutil.rmtree(tmp_path / "moved" / "_content")
    run = tr.get(dir="moved")
    assert run.files["m.txt"].read_text() == "m"
    assert run.plots["figure-001.png"].read_bytes().startswith(b"\x89PNG")
    assert "+import matplotlib.pyplot as p; p.plot([2])" in tr.diff(dir="moved").source["train.py"]
    assert tr.rerun(run, dir="moved").status == "completed"


def test_another_machines_runs_can_be_copied_in(project, tmp_path):
    theirs = [record(dir=tmp_path / "other", loss=n) for n in range(3)]
    ours = [record(loss=n) for n in range(3)]
    tr.runs(), tr.runs(dir=tmp_path / "other")
    shutil.copytree(tmp_path / "other", project.runs, dirs_exist_ok=True)
    assert {run.id for run in tr.runs()} == {run.id for run in theirs + ours}


def test_source_is_stored_once(project):
    project.write("model.py", "x = 1")
    first, second = record(), record()
    assert first.source["model.py"].samefile(second.source["model.py"])
    tr.archive([first, second])
    tr.purge()
    assert os.listdir(project.runs / "_content") == []


def test_a_run_on_another_machine_is_judged_by_its_heartbeat():
    log = record().dir / "events-1.jsonl"
    log.write_text('{"t":1.0,"set":{"pid":1,"host":"far","locked_on":"another kernel"}}\n')
    assert tr.get().status == "running"
    os.utime(log, (time.time() - 600,) * 2)
    assert tr.get().status == "lost"


KILLED_AS_IT_CLAIMS = """
    import os, sys
    import trialrun as tr
    from trialrun._store.write.attempt import Attempt
    from trialrun._store.masking.secrets import Secrets

    folder, calls = tr.get().dir, iter(range(int(sys.argv[1])))

    def die_in_time(frame, event, called):
        if event == "c_return" and frame.f_code.co_filename.endswith(("attempt.py", "liveness.py")):
            if next(calls, None) is None:
                os._exit(9)

    sys.setprofile(die_in_time)
    Attempt.claim(folder, int(sys.argv[2]), Secrets())
    os._exit(0)
"""


def test_an_owner_that_dies_at_any_moment_of_its_claim_is_lost_at_once(project):
    project.write("claim.py", KILLED_AS_IT_CLAIMS)
    project.python("-c", "import os, trialrun; trialrun.start(); os._exit(0)")
    for moment in itertools.count():
        code = project.python("claim.py", moment, tr.get().attempt + 1, code=None).returncode
        assert tr.get().status == "lost" and code in (0, 9)
        if code == 0:
            break
    assert moment > 3 and tr.get().attempt > 2


@pytest.mark.parametrize("links", [True, False])
def test_only_one_claims_an_attempt_with_or_without_hard_links(links, monkeypatch):
    def refuse(*paths):
        raise PermissionError

    folder = record().dir
    if not links:
        monkeypatch.setattr(os, "link", refuse)
    winner, loser = (Attempt.claim(folder, 2, Secrets()) for _ in range(2))
    assert loser is None and (tr.get().status, tr.get().attempt) == ("running", 2)
    winner.end("completed")
    assert tr.get().status == "completed" and not list(folder.glob(".*"))


def test_a_killed_run_can_be_purged_and_a_live_one_cannot(project):
    project.write("train.py", "import time; print('up'); time.sleep(100)")
    process = project.start("run")
    wait_for(lambda: tr.runs() and tr.get().output())
    assert "is running" in project.refused("archive", "latest")
    assert "is running" in project.refused("purge", "latest", "--yes")
    process.kill()
    process.wait()
    run = tr.get()
    assert "only archived runs" in project.refused("purge", run.id, "--yes")
    project.cli("archive", run.id)
    assert "--yes" in project.refused("purge")
    project.cli("purge", "--yes")
    assert not run.dir.exists()


def test_a_resumed_run_is_one_line(project):
    project.write(
        "train.py",
        """
        import os, trialrun as tr
        lr = tr.flags(lr=0.1).lr
        checkpoint = tr.run_dir() / "checkpoint"
        first = int(checkpoint.read_text()) + 1 if checkpoint.exists() else 1
        for step in range(first, 101):
            tr.log({"loss": step * lr, "attempt_no": tr.active_run().attempt}, step=step)
            if step == 50:
                checkpoint.write_text("50")
            if step == 90 and first == 1:
                os.kill(os.getpid(), 9)
        """,
    )
    project.cli("run", "lr=2", code=137)
    assert tr.get().status == "lost"
    assert "keeps its flags" in project.refused("resume", "latest", "lr=3")
    project.cli("resume", "latest")
    [run] = tr.runs()
    assert (run.status, run.attempt, run.flags) == ("completed", 2, {"lr": 2.0})
    assert run.history("loss").values.tolist() == [2.0 * step for step in range(1, 101)]
    assert run.history("attempt_no").values.tolist() == [1] * 50 + [2] * 50
    assert "completed" in project.refused("resume", "latest")


def test_the_folder_comes_from_the_option_then_the_variable(project):
    project.write("train.py", "")
    project.cli("run", env={"TRIALRUN_DIR": "by-variable"})
    project.cli("run", "--dir", "by-option", env={"TRIALRUN_DIR": "by-variable"})
    project.cli("--dir", "by-option", "run")
    assert [len(tr.runs(dir=name)) for name in ("by-variable", "by-option", None)] == [1, 2, 0]
    assert "is a file" in project.refused("run", "--dir", "train.py")


QUERIES = [
    {},
    {"where": 'loss < 0.5 or `odd"name` == 1', "sort": ["-opt", "min(loss)"]},
    {"where": "'keep' in tags and duration >= 0", "sort": "sizes"},
    {"sort": "-loss", "archived": True},
    {"where": "status != 'completed'"},
]


@pytest.mark.parametrize("age", [0, 60])
def test_a_limited_query_in_the_index_agrees_with_one_over_all_records(project, age):
    draw = random.Random(0)
    for n in range(24):
        flags = {"opt": draw.choice(["adam", None, 2**70]), "sizes": [n], 'odd"name': n % 2}
        with tr.start(flags=flags, tags=["keep"] * (n % 3 > 0)) as run:
            run.log({"loss": draw.choice([draw.random(), 0.1 + 0.2, math.nan, math.inf])})
        os.utime(run.dir, (time.time() - age,) * 2)
    first, second, third, fourth, *_ = tr.runs()

    def check():
        for query in QUERIES:
            expected = [repr(each.to_dict()) for each in tr.runs(**query)[:20]]
            assert [repr(each.to_dict()) for each in tr.runs(**query, limit=20)] == expected

    check()
    (first.dir / "labels.json").write_text('{"format": 1, "archived": true}')
    with open(second.dir / "events-1.jsonl", "a") as log:
        log.write('{"t": 2e9, "m": {"loss": -1, "fresh": 1}}\n')
    (third.dir / "run.json").write_text("")
    shutil.rmtree(fourth.dir)
    assert tr.runs("fresh == 1", "loss", limit=5) == [second]
    assert tr.runs(limit=5, archived=True) == [first] and len(tr.runs(limit=99)) == 22
    check()


def test_lists_sort_by_their_items():
    for sizes in [10], [9, 2], [9], [100]:
        tr.start(flags={"sizes": sizes}).finish()
    assert [each.flags["sizes"] for each in tr.runs(sort="sizes")] == [[9], [9, 2], [10], [100]]


def test_a_duration_leaves_out_the_time_between_attempts():
    run = record(loss=1)
    first = tr.get().duration
    began = tr.get().end.timestamp() + 60
    events = {"t": began, "set": {"pid": 1}}, {"t": began + 5, "set": {"status": "completed"}}
    (run.dir / "events-2.jsonl").write_text("".join(json.dumps(each) + "\n" for each in events))
    assert tr.get().duration == pytest.approx(first + 5, abs=1e-4)
