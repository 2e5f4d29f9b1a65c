"""Walking a project at a bounded cost, however much data lies in it."""

import heapq
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from trialrun._store.layout import MARKER, belongs_in_root

SUBTREE_ENTRIES = 2_000  # looked at under each top-level folder
TOTAL_ENTRIES = 20_000
BULK = "too many entries to look through"

TOOLING = {"__pycache__", "node_modules", "site-packages"}
SIGNS = {
    "pyvenv.cfg": "a virtual environment",
    "conda-meta": "a conda environment",
    MARKER: "a runs folder",
}

# Given a path in the project, with a trailing slash for a folder: why to leave it out, if at all.
Skip = Callable[[str], str | None]


def walk(
    root: Path, skip: Skip, left_out: dict[str, str], fresh_since: float = float("inf")
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Files with their paths from `root`. Links to folders and hidden folders are not followed.

    Recently changed folders come first, and one that changed after `fresh_since` may spend what
    is left of the whole budget.
    """
    queue = [(0.0, "")]
    spent: dict[str, int] = {}
    total = 0
    while queue:
        age, folder = heapq.heappop(queue)
        top = folder.partition("/")[0]
        room = TOTAL_ENTRIES - total
        if folder and -age < fresh_since:
            room = min(room, SUBTREE_ENTRIES - spent.get(top, 0))
        entries = _entries(f"{root}/{folder}", room + 1) if room > 0 else []
        if room <= 0 or len(entries) > room:
            left_out[f"{top or '.'}/"] = BULK
        if not entries:
            continue
        signs = [entry.name for entry in entries if entry.name in SIGNS]
        if folder and signs:
            left_out[folder] = SIGNS[signs[0]]
            continue
        if any(entry.name == MARKER for entry in entries):  # the runs are kept in the project's top
            entries = [entry for entry in entries if not belongs_in_root(entry.name)]
        spent[top] = spent.get(top, 0) + len(entries)
        if folder:
            total += len(entries)
        else:
            total += len(entries) // 2  # save budget for subfolders
        for entry in entries:
            with suppress(OSError):
                if not entry.is_dir():
                    if entry.is_file():
                        yield folder + entry.name, entry
                elif entry.name[0] != "." and entry.name not in TOOLING:
                    path = f"{folder}{entry.name}/"
                    reason = _why_skipped(entry) or skip(path)
                    if reason:
                        left_out[path] = reason
                    else:
                        heapq.heappush(queue, (-entry.stat().st_mtime, path))


def _why_skipped(folder: os.DirEntry[str]) -> str | None:
    if folder.is_symlink():
        return "a link"
    if os.path.exists(f"{folder.path}/{MARKER}"):
        return SIGNS[MARKER]
    return None


def _entries(folder: str, most: int) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as listing:
        return list(islice(listing, most))
    return []


def capped(left_out: dict[str, str], most: int = 100) -> dict[str, str]:
    """Truncate `left_out` to `most` entries, and add a count of the rest."""
    if len(left_out) <= most:
        return left_out
    return dict(islice(left_out.items(), most)) | {"...": f"and {len(left_out) - most} more"}
