"""Noting each file that a run is about to write, with the flags that it may depend on."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from trialrun._capture.files.files import file_system_now
from trialrun._capture.files.writes import WRITES, Change
from trialrun._capture.pausing import unwatched
from trialrun._log import logger
from trialrun._run.protocol import FileRead
from trialrun._run.state import RunState
from trialrun._store.files.made import (
    UNKNOWN_FLAGS,
    Made,
    MadeList,
    as_text,
    is_bookkeeping,
    is_checkpoint,
    is_model,
    pattern_of,
)
from trialrun._store.files.outputs import Outputs

MOST_NOTED = 20_000
MOST_TOLD = 500

# A switch with such a name decides whether a training saves, not which task the script does.
_SAVING = re.compile(r"(?i)save|checkpoint|ckpt|cache|resume|overwrite|force")
_FOR_SEVERAL = re.compile(
    r"/(wandb|mlruns|catboost_info|\.git)/|\.tfevents\.|\.(lock|db|sqlite3?)$"
)
_SETTINGS = (".json", ".yaml", ".yml", ".toml", ".ini", ".cfg")


class WriteWatcher:
    def __init__(self, run: RunState, is_private: bool, knows_flags: bool) -> None:
        self._run, self._is_private, self.knows_flags = run, is_private, knows_flags
        self.files: dict[str, Made] = {}
        self._list: MadeList | None = None
        self._removed = ""  # the last file, which may be on its way to another name
        self._read_back: dict[str, str] = {}  # the flags behind its own files that it has read
        self._told: Counter[bool] = Counter()  # by whether the file comes of training
        self.is_trial = run.client.objective is not None
        self.is_private_trial = is_private and self.is_trial
        self.is_trial_in_place = self.is_trial and not is_private
        self.has_connected = False  # to a web server, since it last wrote a file
        self._has_started_a_program = False
        self._handed_over: set[str] = set()
        self._appended: set[str] = set()  # the files that it adds to, and that had other rows
        self._programs_flags: dict[str, str] = {}  # those behind the programs' commands
        self._programs_began = 0  # when the first program with flags began, by the disk's clock
        self._text: tuple[str, dict[str, str]] = ("", {})  # `flags()`, after its cache key

    @contextmanager
    def noting(self) -> Iterator[None]:
        with unwatched(), logger.guard("what its files depend on", self._run.log):
            yield

    def has_replaced(self, path: str) -> bool:
        return path in self.files and self.files[path].replaces

    def read_back(self, path: str) -> None:
        if not is_bookkeeping(path):
            self._read_back.update(self.files[path].flags)
        else:
            self._hand_over(self.files[path])

    def read_new(self, path: str) -> None:
        """The file has changed since the run began, and this process has not replaced it."""
        if self.is_trial_in_place and path in self._appended:
            self._check_scored_rows(path)
        if self._has_started_a_program and path not in self.files:
            self._hand_over(Made(path, {UNKNOWN_FLAGS: self._run.dir.name}))

    def _check_scored_rows(self, path: str) -> None:
        from trialrun._capture.analysis.scored_rows import RowUse, rows_in_score

        rows = RowUse.NONE
        with self.noting():
            rows = rows_in_score(self._run.followed)
        if rows:
            scored = "all" if rows is RowUse.COMBINED else "last"
            self._run.client.file_read(FileRead(path, [], is_older=False, scored_rows=scored))

    def before_listing(self, folder: str) -> None:
        """Tell the search if the score counts a series of files, and some are another run's."""
        from trialrun._capture.analysis.scored_rows import is_count_in_score

        left: list[str] = []
        with self.noting(), suppress(OSError):
            if self.is_trial_in_place and self.files and is_count_in_score(self._run.followed):
                series = {pattern_of(path) for path, made in self.files.items() if made.flags}
                paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder)))
                left = [p for p in paths if p not in self.files and pattern_of(p) in series]
        if left:
            self._run.client.file_read(FileRead(left[0], [], scored_rows="count"))

    def _note_appending(self, path: str) -> None:
        if path not in self.files and os.path.isfile(path) and os.path.getsize(path):
            self._appended.add(path)

    def before_program(self, command: Any) -> bool:
        """Returns whether the program may read or write the trial's files, which no hook sees."""
        from trialrun._capture.analysis.dependence import kind_of_program, of_write

        with self.noting():
            if kind_of_program(command) != "program":
                return False
            flags = self.flags()
            self._has_started_a_program = True
            for name in re.findall(r">>\s*([\w./-]+)", str(command)):
                self._note_appending(os.path.abspath(name))
            self._programs_flags |= {name: flags[name] for name in of_write(flags).flags}
            if self._programs_flags and not self._programs_began:
                self._programs_began = file_system_now(self._run.dir)
        for made in list(self.files.values()):
            if made.path.endswith(_SETTINGS):
                self._hand_over(made)
        return True

    def programs_caches(self, command: Any) -> list[tuple[str, set[str]]]:
        from trialrun._capture.analysis.program_caches import caches_of

        with self.noting():
            return list(caches_of(command, self._programs_flags))
        return []

    def note_programs_files(self, folder: Path) -> None:
        """After the trial: the files in its record that it was not seen to write."""
        if self._programs_flags:
            for path in filter(os.path.exists, _recorded(self._run.dir, folder)):
                if path not in self.files and os.stat(path).st_ctime_ns >= self._programs_began:
                    self._add(Made(path, self._programs_flags))

    def _hand_over(self, made: Made) -> None:
        """Report a file that looks like bookkeeping, but passes values between a trial's parts."""
        path = made.path
        if not (self.is_trial_in_place and made.flags and made.replaces):
            return
        if is_bookkeeping(path) and not (path in self._handed_over or _FOR_SEVERAL.search(path)):
            self._handed_over.add(path)
            self._run.client.file_made(made)

    def explained(self, read: FileRead, by_source: bool) -> FileRead:
        """The read, with what a search needs in order to judge it."""
        run = self._run
        if run.client.objective is None or read.path.endswith(".py"):
            return read
        with self.noting():
            read = read._replace(flags=self.flags())
            if by_source and read.is_older:
                from trialrun._capture.analysis.dependence import of_making_anew, site

                made_from = of_making_anew(read.path, read.flags)
                read = read._replace(made_from=made_from, site=site())
        return read

    def before(self, real: str, path: str, change: Change) -> None:
        """`real` is the place in the user's folder of what the run calls `path`."""
        if change is Change.REMOVE:
            self._removed = real
        elif change is Change.MAKE_FOLDER and not self._is_private and not os.path.lexists(path):
            with self.noting():
                self._add(Made(f"{real}/"))
        elif change in WRITES and len(self.files) < MOST_NOTED:
            self._before_write(real, path, change)

    def _before_write(self, real: str, path: str, change: Change) -> None:
        known = made = self.files.get(real)
        if known and change is Change.EDIT:
            return
        with self.noting():
            made = self._describe(real, path, change)
        if made is None or made == known:
            return
        is_output = bool(made.flags) and made.replaces and not is_bookkeeping(real)
        if (is_output or self.is_private_trial) and self._told[is_output] < MOST_TOLD:
            self._told[is_output] += 1
            self._run.client.file_made(made)
        self.files[real] = made
        self.has_connected = False
        if not self._is_private:
            with self.noting():
                self._add(made)

    def _describe(self, real: str, path: str, change: Change) -> Made:
        from trialrun._capture.analysis.dependence import of_write, site

        known = self.files.get(real)
        flags = self.flags()
        if change is Change.EDIT and os.path.lexists(path):
            self._note_appending(path)
            return Made(real, replaces=False)
        moved = self._moved() if change is Change.MOVE_HERE else []
        if moved and all(each.is_download for each in moved):
            return moved[0]._replace(path=real)
        found = of_write(flags)
        if found.is_download:
            return Made(real, {name: flags[name] for name in found.flags}, is_download=True)
        if not self.knows_flags:
            unknown = {UNKNOWN_FLAGS: self._run.dir.name}
            return Made(real, unknown, is_vague=True, used=self._run.client.searched)
        earlier = [known, *moved] if known else moved
        is_vague = found.is_vague or any(each.is_vague for each in earlier)
        is_vague |= is_checkpoint(real) and bool(found.flags or known)
        names = found.flags.union(self._read_back, *(each.flags for each in earlier))
        behind = {name: text for name, text in flags.items() if is_vague or name in names}
        guards = sorted(name for name in found.guards if _chooses_a_task(name, flags[name]))
        made = Made(real, behind, is_vague, guards, site=site(), is_random=found.is_random)
        if is_vague and self.is_private_trial:
            from trialrun._capture.analysis.used_so_far import flags_used

            made = made._replace(used=sorted(names | flags_used(flags)))
        return made._replace(is_download=self.has_connected and not is_vague)

    def _moved(self) -> list[Made]:
        if self._removed in self.files:
            return [self.files[self._removed]]
        inside = f"{self._removed}/"
        return [made for path, made in list(self.files.items()) if path.startswith(inside)]

    def flags(self) -> dict[str, str]:
        received = self._run.resolver.received
        key = repr(received)
        if key != self._text[0]:
            self._text = key, as_text(received, self._run.log.secrets)
        return self._text[1]

    def _add(self, made: Made) -> None:
        self._list = self._list or MadeList(self._run.dir)
        self._list.add(made)


def note_unseen(run: Path, folder: Path) -> None:
    """After a run in `folder`: the models in its record that native code or a program wrote."""
    models = [path for path in _recorded(run, folder) if is_checkpoint(path) or is_model(path)]
    if not models:
        return
    made = MadeList(run)
    seen = made.paths()
    for path in models:
        if path not in seen:
            made.add(Made(path, {UNKNOWN_FLAGS: run.name}, is_vague=True, was_seen=False))


def _recorded(run: Path, folder: Path) -> list[str]:
    return [os.path.normpath(folder / path) for path, _, _ in Outputs(run).files.values()]


def _chooses_a_task(name: str, text: str) -> bool:
    """As `mode=prepare` or `pretrain=true` may. A number never does."""
    return not (_SAVING.search(name) or re.fullmatch(r"[-+.\de]+", text))
