"""Keeping a file of the user's, outside the project, that a run's download is about to replace."""

import filecmp
import os
from contextlib import suppress
from pathlib import Path

from trialrun._capture.pausing import unwatched
from trialrun._exec.workdir import links
from trialrun._store import layout

FOLDER = "replaced"  # in the run's folder, where the copies stay if the command is killed


def keep(store: str, path: str) -> None:
    with unwatched():
        if not os.path.exists(store + path):
            os.makedirs(os.path.dirname(store + path), exist_ok=True)
            links.copy(path, store + path)


def put_back(store: str) -> list[str]:
    """Once the run has ended. Returns the files that differed."""
    restored = []
    for copy in [str(each) for each in Path(store).rglob("*") if each.is_file()]:
        path = copy.removeprefix(store)
        if not (os.path.isfile(path) and filecmp.cmp(copy, path, shallow=False)):
            links.put(copy, path)
            restored.append(path)
    layout.remove(store)
    with suppress(OSError):
        os.rmdir(os.path.dirname(store))
    return restored
