"""Files cut short, disks that are full or read-only, a vanishing index, and a clock that jumps."""

import os
import shlex
import shutil
import sys
import threading
from contextlib import suppress

import pytest
from harness import COMMAND
from namespaces import UNSHARE, require

import trialrun as tr
from trialrun._cli.group import answer

pytestmark = pytest.mark.full

SCRIPT = """
    x = 1
    for epoch in 1, 2, 3:
        print("epoch", epoch, "loss:", x / epoch)
    open("model.txt", "w").write("weights")
"""
SEARCH = ["tune", "train.py", "x=1..3", "--minimize", "loss", "--study", "s"]
READERS = [
    *(["ls"], ["ls", "--json"], ["ls", "--csv", "--sort", "start"], ["studies"], ["studies", "s"]),
    *(["show"], ["history"], ["output"], ["diff"], ["show", "best:s"]),
]
PAGES = [["view"], ["compare"], ["view", "--study", "s"]]


@pytest.fixture
def recorded(project):
    project.write("train.py", SCRIPT)
    project.cli(*SEARCH)
    tr.tag("latest", "kept")
    tr.runs()
    return project


@pytest.mark.parametrize("share", [0, 0.6])
def test_every_command_answers_whichever_file_is_cut(recorded, share, monkeypatch, capsys):
    def command(*words):
        monkeypatch.setattr(sys, "argv", ["trialrun", *words, "--dir", "copy"])
        code = answer(None)  # in this process, so a traceback would fail the test
        output = capsys.readouterr()
        assert code == 0 or "trialrun: error: " in output.err
        return code

    latest, *others = (run.id for run in tr.runs())
    files = [path.relative_to(recorded.runs) for path in recorded.runs.rglob("*") if path.is_file()]
    files = [path for path in files if path.parts[0] not in others]
    assert len(files) > 12
    for path in files:
        shutil.copytree(recorded.runs, "copy")
        os.chmod("copy" / path, 0o644)
        os.truncate("copy" / path, int(share * os.path.getsize("copy" / path)))
        statuses = {run.id: run.status for run in tr.runs(dir="copy")}
        assert [statuses.pop(id) for id in others] == ["completed"] * 2, path
        assert statuses[latest] in ("completed", "damaged", "lost")
        assert command("ls") == command("show", latest) == 0
        for words in (*READERS, *([*page, "--save", "../page.html"] for page in PAGES)):
            command(*words)
        if path.name == "study.json":
            assert command(*SEARCH) == 1
            os.unlink("copy" / path)  # as the message advises
        assert command(*SEARCH) == 0, path
        completed = tr.runs(where='status == "completed"', dir="copy")
        assert sorted(run.flags["x"] for run in completed) == [1, 2, 3], path
        shutil.rmtree("copy")


def mounted(project, setup, *commands):
    """The exit codes and messages of commands, after `setup` has mounted something."""
    require("--mount")
    lines = [f"{shlex.join([*COMMAND, *words])} >/dev/null; echo $?" for words in commands]
    done = project.call([*UNSHARE, "--mount", "sh", "-c", f"{setup} && {{ {'; '.join(lines)}; }}"])
    assert "Traceback" not in done.stderr
    return [int(code) for code in done.stdout.split()], done.stderr


READ_ONLY = "mount --bind trialruns trialruns && mount -o remount,bind,ro trialruns"
FULL = (
    "mv trialruns old && mkdir trialruns && mount -t tmpfs -o size=1m none trialruns && "
    "cp -a old/. trialruns && ! cat /dev/zero 2>/dev/null > trialruns/.filler"
)


@pytest.mark.parametrize("cause", ["Read-only", "No space"])
def test_a_folder_that_cannot_be_written_is_still_read(recorded, cause):
    setup = READ_ONLY if cause == "Read-only" else FULL
    (recorded.runs / "_index.sqlite").unlink()
    readers = [["ls"], ["show"], ["studies", "s"], ["view", "--save", "page.html"]]
    writers = [["run"], ["tag", "latest", "a"], ["tune", "x=4,5", *SEARCH[3:]]]
    codes, messages = mounted(recorded, setup, *readers, *writers, ["ls"])
    assert codes == [0, 0, 0, 0, 1, 1, 1, 0], messages
    assert messages.count(cause) == 3


def test_the_index_is_deleted_in_use(recorded):
    done = threading.Event()

    def delete():
        while not done.wait(0.001):
            with suppress(OSError):
                os.unlink(recorded.runs / "_index.sqlite")

    thread = threading.Thread(target=delete)
    thread.start()
    try:
        for number in range(60):
            tr.start(flags={"n": number}).finish()
            assert len(tr.runs(where="n >= 0")) == number + 1
    finally:
        done.set()
        thread.join()
    assert tr.runs(where='"kept" in tags')


def test_a_clock_that_jumps(project):
    project.write(
        "search.py",
        """
        import random, time
        real, rng = time.time, random.Random(0)
        time.time = lambda: real() + rng.choice([0, 0, -3600, 86400, -1e9])
        import trialrun as tr

        def train(run):
            x = run.hp.Float("x", 0, 1)
            for step in range(20):
                run.log({"loss": x, "count": step})
                assert tr.get(run.id).status == "running"

        tr.tune(train, minimize="loss", trials=10, sampler="random", pruner="none", timeout=600)
        """,
    )
    project.python("search.py")
    assert len(tr.runs()) == 10
    for run in tr.runs():
        assert run.status == "completed" and run.duration >= 0
        assert run.history("count").values.tolist() == list(range(20))
    project.cli("view", "--study", "search-1", "--save", "page.html")
