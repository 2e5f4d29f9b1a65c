"""What runs made in the user's folder, and which flags it may depend on.

Each run appends to a list of its own as it goes, so a run that was killed has one too. The lists
are a cache: without them, a file is judged as one that plain `python` left.
"""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from trialrun._store import layout, liveness
from trialrun._store.masking.secrets import Secrets
from trialrun._values.conversion import format_value

UNKNOWN_FLAGS = "*"  # stands for the flags of a process that has not declared them
VARYING = re.compile(r"[0-9a-f]{8,}|\d+(\.\d+)?")  # in a file's name

_CLOCKS_DIFFER = 2.0  # seconds, between this machine and a file server
_CHECKPOINT = re.compile(r"(?i)checkpoint|ckpt|(^|/|model.)(last|latest)(.model|.epoch)?(\.\w+)?$")
_MODEL = re.compile(r"(?i)(model|weights|state)[^/]*$")
# A hash of what went into the file, or the number of the trial that it belongs to.
_KEY = re.compile(r"[0-9a-f]{16}|(?=[a-z]*\d)[0-9a-z]{24}|(?i:trial)[-_]?\d")
_REPORT = re.compile(
    r"(?i)(result|(?<![a-z])logs?(?![a-z])|metric|score|histor|summary|leaderboard|report"
    r"|best.(acc|loss|val))[^/]*\.(json|jsonl|csv|tsv|txt|md|xlsx|ya?ml)$|\.(log|lock|db|sqlite3?)$"
)
_SETTINGS = re.compile(r"(?i)(conf|cfg|settings|args|hparams)[^/]*\.json$|\.(toml|ini|cfg|ya?ml)$")
_TRACKER = re.compile(r"/(wandb|mlruns|catboost_info|\.git)/|\.tfevents\.")


class Made(NamedTuple):
    """A file that a run is about to write, or a folder (ending in a slash) that it makes."""

    path: str  # in the user's folder, even if the script sees a private one
    flags: Mapping[str, str] = {}  # that its content may depend on, with their values as text
    is_vague: bool = False  # those are simply all of the run's flags
    guards: Sequence[str] = ()  # of those, the ones that decide whether it is written at all
    replaces: bool = True  # else it is appended to, or changed in place
    was_seen: bool = True  # else it only changed during the run, and may be a download
    site: str = ""  # the name of the source file that writes it
    is_download: bool = False
    is_random: bool = False  # it may come out otherwise each time
    used: Sequence[str] = ()  # if it is vague, the flags that the code has used by then


class Program(NamedTuple):
    """What the runs of one script, or the trials of one function, have in common."""

    script: str | None
    function: str | None

    @classmethod
    def of(cls, header: Mapping[str, Any]) -> Program:
        return cls(header.get("script"), header.get("function"))


class Origin(NamedTuple):
    run: str
    program: Program
    made: Made
    end: float  # of the run


def is_checkpoint(path: str) -> bool:
    """Whether its name, or its folder's, is that of a checkpoint."""
    return bool(_CHECKPOINT.search("/".join(path.split("/")[-2:])))


def is_model(path: str) -> bool:
    return bool(_MODEL.search(path))


def pattern_of(path: str) -> str:
    """The same for files whose names differ in a number."""
    folder, name = os.path.split(path)
    return f"{folder}/{VARYING.sub('0', name)}"


def has_a_key(path: str) -> bool:
    return bool(_KEY.search(os.path.relpath(path)))


def is_bookkeeping(path: str) -> bool:
    """Whether it is named as a log, a table of results or settings, which no model starts from."""
    return bool(_REPORT.search(path) or _SETTINGS.search(path) or _TRACKER.search(path))


def as_text(flags: Mapping[str, Any], secrets: Secrets) -> dict[str, str]:
    hidden = secrets.hide_fields(dict(flags))
    return {name.replace("-", "_"): format_value(value) for name, value in hidden.items()}


class MadeList:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._file = _folder(run.parent) / run.name
        self._program: Program | None = None

    def add(self, made: Made) -> None:
        with suppress(OSError, ValueError):
            if self._program is None:
                self._program = Program.of(json.loads((self._run / layout.HEADER).read_bytes()))
                self._file.parent.mkdir(parents=True, exist_ok=True)
            with open(self._file, "ab", buffering=0) as file:
                file.write(f"{json.dumps([*self._program, *made])}\n".encode())

    def read(self) -> dict[str, Made]:
        with suppress(OSError, ValueError):
            made = (Made(*json.loads(line)[2:]) for line in self._file.read_bytes().splitlines())
            return {each.path: each for each in made}
        return {}

    def paths(self) -> set[str]:
        return set(self.read())


class Origins:
    """The run that left each file, for the files that nothing has changed since."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._ended: set[str] = set()  # the runs whose lists have been read whole
        self._read_at = 0.0
        self.files: dict[str, Origin] = {}
        self.folders: dict[str, Origin] = {}

    def of(self, path: str) -> Origin | None:
        try:
            stat = os.stat(path)
        except OSError:
            return None
        if stat.st_ctime > self._read_at - _CLOCKS_DIFFER:
            self.read()
        origin = self.files.get(path)
        if origin and stat.st_ctime <= origin.end:
            return origin
        return None

    def read(self) -> None:
        """Read the lists that are new, and delete those whose files are all gone or changed."""
        self._read_at = time.time()
        with suppress(OSError):
            for name in set(os.listdir(_folder(self._root))) - self._ended:
                with suppress(OSError):
                    self._read(_folder(self._root) / name)

    def _read(self, file: Path) -> None:
        start, end, has_ended = self._times(file)
        is_needed = False
        for line in file.read_bytes().splitlines():
            with suppress(OSError, ValueError, TypeError):
                script, function, *fields = json.loads(line)
                origin = Origin(file.name, Program(script, function), Made(*fields), end)
                path = origin.made.path
                changed = os.stat(path).st_ctime
                if path.endswith("/"):
                    is_needed = True
                    self.folders[path[:-1]] = origin
                elif start <= changed <= end:
                    is_needed = True
                    # Of two runs that both span the change, the one that ended first counts.
                    known = self.files.get(path)
                    if not known or known.run == origin.run or not changed <= known.end <= end:
                        self.files[path] = origin
        if has_ended:
            self._ended.add(file.name)
            if not is_needed:
                file.unlink()

    def _times(self, file: Path) -> tuple[float, float, bool]:
        """A run's start and end by the file system's clock, and whether it has ended."""
        run = self._root / file.name
        owners = [log for log in run.glob("events-*.jsonl") if log.name.count("-") == 1]
        if not owners:  # it has been purged
            return 0, file.stat().st_mtime + liveness.BEAT_SECONDS, True
        start = os.path.getmtime(run / layout.HEADER)
        last = max(owners, key=os.path.getmtime)
        if liveness.has_ended(last):
            return start, os.path.getmtime(last), True
        return start, os.path.getmtime(last) + 2 * liveness.BEAT_SECONDS, False


def _folder(root: Path) -> Path:
    return root / layout.CACHE / "made"
