"""Naming a checkpoint that an earlier training left, and that a search's trials may resume from."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from trialrun._capture.files import DATA_FOLDERS
from trialrun._capture.source import CODE, CONFIG
from trialrun._errors import Warner
from trialrun._run.protocol import FileRead
from trialrun._store.written import Written, recall_written

_MOST_NAMED = 5
_CHECKPOINT = r"(?i)checkpoint|ckpt|resume|(^|/|model.)(last|latest)(.model|.epoch|.state)?\.\w+$"


class Leftovers:
    def __init__(self, runs: Path, project: Path, warn: Warner) -> None:
        self._runs, self._project, self._warn = runs, project, warn
        self._named: set[str] = set()
        self.is_shared: Callable[[str], bool] = lambda path: False

    @cached_property
    def _written(self) -> dict[str, Written]:
        return recall_written(self._runs)

    def check(self, read: FileRead) -> None:
        path, written = os.path.relpath(read.path, self._project), self._written.get(read.path)
        is_data = path.partition("/")[0] in DATA_FOLDERS or self.is_shared(read.path)
        if is_data or path.endswith((*CODE, "mlflow.db")) or len(self._named) >= _MOST_NAMED:
            return
        if written and written.stamp == read.stamp:
            origin = f"which run {written.run} wrote"
        elif read.is_rewritten:
            origin = "which was there before it began, and then writes it"
        elif re.search(_CHECKPOINT, path) and not path.endswith(CONFIG):
            origin = "which was there before it began"
        else:
            return
        self._named.add(path)
        self._warn(
            read.path,
            f"a trial reads {path}, {origin}. If the script resumes from that file, the scores are "
            "not those of the flags tried. Move it away, or save checkpoints in tr.run_dir().",
        )
