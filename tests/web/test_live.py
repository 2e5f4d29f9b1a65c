import json
import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import urlopen

import pexpect
import pytest
from harness import COMMAND, wait_for
from playwright.sync_api import expect
from web_charts import Chart

import trialrun as tr

pytestmark = pytest.mark.full

PACED = """
    import sys
    import trialrun as tr

    flags, epoch = tr.flags(epochs=100), 0
    for count in sys.stdin:
        for _ in range(int(count)):
            epoch += 1
            tr.log({"loss": 1 / epoch}, step=epoch)
            print(*(f"epoch {epoch} line {n}" for n in range(30)), sep="\\n")
"""


def train(project, *options, **more):
    project.write("train.py", PACED)
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "bufsize": 0}
    return project.start("run", "train.py", *options, **streams, **more)


def address(process):
    return re.search(r"http\S+", process.stderr.readline().decode())[0]


def test_run_view_waits_for_a_slow_page_to_fetch_the_end(project):
    process = train(project, "--view", stderr=subprocess.PIPE, env={"BROWSER": "true"})
    url = address(process)
    urlopen(url).close()
    process.stdin.close()
    time.sleep(4)
    wait_for(lambda: tr.get().status == "completed")
    with urlopen(url) as page:
        assert b"completed" in page.read()
    assert process.wait(60) == 0


def test_run_view_follows_to_the_end_and_keeps_zoom_scroll_and_selection(page, project):
    page.expected.append("ERR_CONNECTION")
    opener = project.write("opener", '#!/bin/sh\necho "$1" > opened.tmp; mv opened.tmp opened')
    opener.chmod(0o755)
    process = train(project, "--view", stderr=subprocess.PIPE, env={"BROWSER": str(opener)})
    url = address(process)
    wait_for((project.dir / "opened").exists)
    assert (project.dir / "opened").read_text().strip() == url
    page.goto(url)
    process.stdin.write(b"10\n")
    chart = Chart(page, "loss").until("plot.data[0].x.length == 10")
    assert chart.axis("x")["range"][1] >= 100
    expect(page.locator("#byline")).to_contain_text("10/100 epochs")
    lines = page.locator("#lines")
    expect(lines.get_by_text("epoch 10 line 29")).to_be_in_viewport()

    chart.zoom(20, 40, 0.5)
    zoomed = chart.until("plot._fullLayout.xaxis.range[1] < 50").axis("x")["range"]
    lines.get_by_text("epoch 2 line 7").select_text()
    scrolled = lines.evaluate("box => box.scrollTop")
    page.locator("#source summary", has_text="train.py").evaluate("summary => summary.click()")
    process.stdin.write(b"30\n")  # more lines than a page holds
    expect(lines).to_contain_text("epoch 40 line 29")
    chart.until("plot.data[0].x.length == 40")
    assert chart.axis("x")["range"] == pytest.approx(zoomed)
    assert lines.evaluate("box => box.scrollTop") == scrolled
    assert page.evaluate("getSelection().toString()").strip() == "epoch 2 line 7"
    expect(page.locator("#source [open]")).to_have_count(0)
    page.get_by_role("button", name="Reset zoom").click()
    chart.until("plot._fullLayout.xaxis.range[1] >= 100")

    process.stdin.close()
    assert process.wait(60) == 0
    expect(page.locator("#head").get_by_role("status")).to_have_text("completed")
    expect(page.get_by_text("The server does not answer")).to_be_visible()


def test_on_a_terminal_the_page_outlives_the_run_whose_code_is_kept(project):
    project.write("train.py", "raise SystemExit(3)")
    command = [*COMMAND[1:], "run", "--view"]
    environment = os.environ | {"BROWSER": "true"}
    with pexpect.spawn(COMMAND[0], command, env=environment, timeout=120) as terminal:
        terminal.expect(r"(http\S+)\s")
        url = terminal.match[1].decode()
        terminal.expect("press Enter")
        with urlopen(url) as answer:
            assert b">failed<" in answer.read()
        terminal.sendline()
        terminal.expect(pexpect.EOF)
        assert terminal.wait() == 3


def test_a_killed_run_shows_as_lost(page, project):
    process = train(project)
    wait_for(tr.runs)
    page.goto("/runs/latest")
    expect(page).to_have_title(re.compile("running"))
    os.killpg(process.pid, signal.SIGKILL)
    expect(page.locator("#ending")).to_contain_text("Lost: its process died")
    expect(page).to_have_title(re.compile("lost"))


def test_only_what_is_new_is_sent(site):
    held, pieces = "", []

    def update():
        nonlocal held, pieces
        text = site.get("/runs/latest", Trialrun_Shown=held, Trialrun_Held=held).text
        answer = json.loads(text)
        if "steps" in answer:
            stretches = (
                [s] if isinstance(s, str) else pieces[s[0] : sum(s)] for s in answer["steps"]
            )
            held, pieces = answer["version"], [piece for each in stretches for piece in each]
        return len(text)

    with tr.start() as run:
        for step in range(30_000):
            run.log({"loss": (step * 0.618) % 1})
        whole = update()
        run.log({"loss": 77.5})
        assert update() < whole / 8
        assert "77.5" in "".join(pieces)
    update()
    assert update() < 200
    assert f'<main id="main">{"".join(pieces)}</main>' in site.get("/runs/latest").text


def test_a_study_follows_its_trials(page):
    study = tr.Study("s", minimize="loss", space={"x": "0.0..1.0"}, sampler="random", trials=5)
    page.goto("/studies/s")
    expect(page.locator("#tally")).to_contain_text("0/5")
    with study.ask() as run:
        for step in (1, 2, 3):
            run.log({"loss": run.flags.x / step})
        assert Chart(page, "loss of every trial").traces[0]["group"] == "running"
    expect(page.locator("#best")).to_contain_text("trial 1")


def test_nonstop_refreshing_costs_eight_workers_nothing(site, project):
    project.write(
        "train.py",
        """
        import time
        import trialrun as tr
        flags = tr.flags(n=0)
        for step in range(1, 301):
            tr.log({"loss": flags.n + 1 / step}, step)
            print("step", step)
            time.sleep(0.003)
        """,
    )
    search = ("n=1,2,3,4,5,6,7,8", "--minimize", "loss", "--workers", 8, "--study", "s")
    with ThreadPoolExecutor(1) as pool:
        tuning = pool.submit(project.cli, "tune", "train.py", *search)
        wait_for(tr.runs)
        while not tuning.done():
            for path in ("/", "/runs/latest", "/studies/s", "/studies"):
                assert site.get(path).status == 200
        tuning.result()
    assert [(each.status, len(each.history("loss"))) for each in tr.runs()] == [
        ("completed", 300)
    ] * 8
    assert "8 completed" in site.get("/studies/s").text


@pytest.mark.parametrize("command", ["ui", "view", "compare"])
def test_commands_serve_until_ctrl_c(page, project, command):
    for name in ("first", "second"):
        tr.start(name=name).finish()
    process = project.start(command, "--port", 0, "--no-browser", stderr=subprocess.PIPE)
    page.goto(address(process))
    title = {"ui": "Runs", "view": "second", "compare": "first and second"}[command]
    expect(page.get_by_role("heading", level=1)).to_have_text(title)
    page.goto("about:blank")
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0


def test_bad_input_is_refused_with_a_remedy(project):
    assert "Record one with" in project.refused("view")
    tr.start().finish()
    assert "only one run" in project.refused("compare")
    assert "2 to 50 different runs, got 1" in project.refused("compare", "latest", "latest")
    assert "no study 'nope'" in project.refused("view", "--study", "nope")
    script = project.write("train.py", "precious")
    assert "an .html file" in project.refused("view", "--save", "train.py")
    assert "cannot write" in project.refused("view", "--save", "train.py/page.html")
    assert script.read_text() == "precious"
    assert "from 0 to 65535" in project.refused("ui", "--port", 70_000)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is in use" in project.cli("ui", "--port", taken.getsockname()[1], code=1).stderr
