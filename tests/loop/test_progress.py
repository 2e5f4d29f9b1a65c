"""The progress bar on a real terminal, in a log and in a notebook."""

import itertools
import re
import sys

import pexpect

import trialrun as tr
from trialrun._store.read.terminal_text import folded

SCRIPT = """
    import itertools, time, trialrun as tr
    loop = tr.Loop()
    for epoch in loop.epochs(2):
        for batch in loop.batches(range(4)):
            time.sleep(0.11)
            loop.log({"loss": 0.25})
            if batch == 2:
                print("my own line")
    for batch in loop.batches(iter(range(3))):
        time.sleep(0.11)
        loop.log({"loss": 0.5})
"""


def test_on_a_terminal_it_redraws_one_line_and_makes_way_for_prints(project):
    project.write("train.py", SCRIPT)
    command = f"{sys.executable} -m trialrun run train.py"
    shown = pexpect.run(command, env={"TERM": "xterm", "LANG": "C.UTF-8"}, timeout=120).decode()
    assert re.search(r"━+─+  epoch 1/2  step 2/8  [\d.]+s left  loss 0.25", shown)
    assert re.search(r"[⠋⠙⠹]  step 2  [\d.]+s so far  loss 0.5", shown)
    lines = "".join(folded([shown.encode()])).splitlines()
    assert lines.count("my own line") == 2
    assert sum(line.startswith("━") for line in lines) == 2
    assert set(tr.get("latest").metrics) == {"loss", "batch_loss"}


def test_off_a_terminal_the_lines_are_plain_and_sparse(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr("trialrun._loop.progress.monotonic", lambda: now[0])
    loop = tr.Loop(tr.hooks.StopAt(3000))
    for _ in loop.steps(3600):
        now[0] += 1
        loop.log({"loss": 0.5})
    first, *others, last = capsys.readouterr().err.splitlines()
    assert first == "trialrun:   0%  step 10/3600  59m50s left  loss 0.5"
    assert last == "trialrun: step 3000/3600  in 50m00s  loss 0.5  (stopped: it reached step 3000)"
    assert 10 < len(others) < 30 and all(line.isprintable() for line in others)


def test_it_is_silent_when_switched_off_and_in_a_short_trial(capsys):
    list(tr.Loop(progress=False).steps(3))
    tr.tune(lambda run: len(list(tr.Loop().steps(3))), {"a": [1]}, verbose=False)
    assert "step" not in capsys.readouterr().err


def test_in_a_notebook_one_output_is_updated_in_place(monkeypatch, capsys):
    from IPython.core.interactiveshell import InteractiveShell

    published, clock = [], itertools.count()
    monkeypatch.setattr("trialrun._loop.progress.monotonic", lambda: next(clock))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    shell = InteractiveShell.instance()
    try:
        shell.kernel = object()
        shell.display_pub.publish = lambda data, **how: published.append((data, how))
        loop = tr.Loop()
        for _ in loop.steps(4):
            loop.log({"<b>loss": 0.5})
    finally:
        InteractiveShell.clear_instance()
    assert [bool(how.get("update")) for _, how in published] == [False, *[True] * 4]
    assert len({how["transient"]["display_id"] for _, how in published}) == 1
    page = published[1][0]["text/html"]
    assert '<progress value="0.5000">' in page and "&lt;b&gt;loss 0.5" in page
    assert not capsys.readouterr().err
