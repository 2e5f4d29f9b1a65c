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

from measuring import OURS, TRIALRUN, Row, cost, least, program, scratch
from playwright.sync_api import sync_playwright

LINE = b"step 1234 - loss: 0.4567 - accuracy: 0.8901 - \x1b[32mall is well\x1b[0m, and so on\n"
_DRAWN = """async (selector) => {
    const frame = () => new Promise(requestAnimationFrame);
    while (!document.querySelector(selector)) await frame();
    await frame();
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


def measure() -> list[Row]:
    with sync_playwright() as playwright, scratch() as profile:
        # With a profile on disk, as a user's browser has: it keeps Plotly's compiled script.
        browser = playwright.chromium.launch_persistent_context(
            profile, executable_path=shutil.which("chromium")
        )
        rows = [*table_rows(browser.pages[0]), *run_rows(browser.pages[0])]
        browser.close()
        return rows
