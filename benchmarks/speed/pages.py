"""Pages in Chromium, from asking for one until its rows, its curve or its console are drawn."""

from __future__ import annotations

import itertools
import math
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from measuring import HERE, OURS, TRIALRUN, Row, cost, least, program, scratch
from playwright.sync_api import sync_playwright

LINE = b"step 1234 - loss: 0.4567 - accuracy: 0.8901 - \x1b[32mall is well\x1b[0m, and so on\n"
_DRAWN = """async (selector) => {
    const frame = () => new Promise(requestAnimationFrame);
    while (!document.querySelector(selector)) await frame();
    await frame();
}"""
_LONGEST_FRAME = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    let [longest, last] = [0, await frame()];
    for (const end = last + 10000; last < end; ) {
        const now = await frame();
        [longest, last] = [Math.max(longest, now - last), now];
    }
    return longest / 1000;
}"""


@contextmanager
def server(folder: Path) -> Iterator[str]:
    command = [*TRIALRUN, "ui", "--no-browser"]  # always one port, so the browser's cache holds
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield re.findall(r"http\S+", process.stderr.readline())[0]
        finally:
            process.terminate()


def opening(tab: Any, url: str, selector: str) -> float:
    tab.goto("about:blank")
    began = time.perf_counter()
    tab.goto(url, wait_until="domcontentloaded")
    tab.evaluate(_DRAWN, selector)
    return time.perf_counter() - began


def first_opening(tab: Any, folder: Path, path: str, selector: str) -> float:
    """On a server that has just started, and so has only the caches on disk."""
    with server(folder) as url:
        return opening(tab, url + path, selector)


def table_rows(tab: Any) -> list[Row]:
    last = "tbody tr:nth-child(100)"
    queries = (f"?q=metric0 < {n}&sort=metric1" for n in itertools.count(2))  # none is cached
    with scratch() as folder:
        program(OURS, "stores", "fill_runs", 10_000, folder=folder)
        cost([*TRIALRUN, "ls", "--limit", 1], folder)
        [first] = least(3, lambda: first_opening(tab, folder, next(queries), last))
        with server(folder) as url:
            [again] = least(7, lambda: opening(tab, url + next(queries), last))
    peer = "MLflow, 1,000 runs", math.nan
    return [
        ("The page of 10,000 runs, filtered, sorted and drawn", again, *peer, "faster"),
        ("The same, as a new server's first page", first, *peer, ""),
    ]


def fill(folder: Path, points: int, megabytes: int) -> str:
    program(OURS, "stores", "fill_points", points, folder=folder)
    [run] = (path.parent for path in folder.glob("trialruns/*/run.json"))
    with open(run / "console-1.log", "wb") as log:
        for _ in range(megabytes):
            log.write(LINE * (10**6 // len(LINE) + 1))
    return run.name


def run_rows(tab: Any) -> list[Row]:
    rows = []
    for what, size in (("a million points", (10**6, 0)), ("a 500 MB log", (100, 500))):
        with scratch() as large, scratch() as small:
            runs = [(large, fill(large, *size)), (small, fill(small, 100, 0))]

            def opened(folder: Path, id: str) -> float:
                return first_opening(tab, folder, f"runs/{id}", ".js-line")

            def saved(folder: Path, id: str) -> float:
                return cost([*TRIALRUN, "view", id, "--save", "page.html"], folder).seconds

            # The first round fills the caches.
            (ours, theirs), saving = (
                least(4, *(lambda run=run, work=work: work(*run) for run in runs))
                for work in (opened, saved)
            )
            file = f"{(large / 'page.html').stat().st_size / 10**6:.1f} MB"
        peer = "a run of 100 points"
        rows += [
            (f"The page of a run with {what}, cached", ours, peer, theirs, "about 1 s"),
            (f"Save that page ({file})", saving[0], peer, saving[1], "under 10 MB"),
        ]
    return rows


def longest_frame(tab: Any, folder: Path, count: int) -> float:
    """In the workspace, while so many runs train."""
    command = [OURS, HERE / "programs/stores.py", "train_at_once", str(count)]
    with subprocess.Popen(command, cwd=folder) as training, server(folder) as url:
        try:
            opening(tab, url, ".js-line")
            time.sleep(3)
            return float(tab.evaluate(_LONGEST_FRAME))
        finally:
            training.kill()


def workspace_rows(tab: Any) -> list[Row]:
    with scratch() as large, scratch() as small:
        fill(large, 10**5, 0)
        program(OURS, "stores", "copy_runs", 100, folder=large)
        short = f"runs/{fill(small, 100, 0)}"
        ours, theirs = least(
            4,
            lambda: first_opening(tab, large, "", ".js-line"),
            lambda: first_opening(tab, small, short, ".js-line"),
        )
    with scratch() as many, scratch() as one:
        frames = longest_frame(tab, many, 16), longest_frame(tab, one, 1)
    work = "The workspace of 100 runs with 100,000 points each, cached"
    return [
        (work, ours, "a run of 100 points", theirs, "at most 3× as long"),
        ("Its longest frame in 10 s, while 16 runs train", frames[0], "one run", frames[1], ""),
    ]


def measure() -> list[Row]:
    with sync_playwright() as playwright, scratch() as profile:
        # With a profile on disk, as a user's browser has: it keeps Plotly's compiled script.
        browser = playwright.chromium.launch_persistent_context(
            profile, executable_path=shutil.which("chromium")
        )
        browser.set_default_timeout(600_000)  # a first opening parses up to ten million points
        parts = table_rows, run_rows, workspace_rows
        rows = [row for part in parts for row in part(browser.pages[0])]
        browser.close()
        return rows
