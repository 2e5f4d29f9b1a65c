"""Where a study's trials looked for files. One that appears there is a changed input."""

from __future__ import annotations

import glob
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._capture.files import sought
from trialrun._study.inputs.contents import digest_of
from trialrun._study.inputs.ledger import Input, InputLedger
from trialrun._study.inputs.program import Work

if TYPE_CHECKING:
    from trialrun._exec.workdir.isolation import Isolation

# How the ledger's keys begin.
_MISSING, _PATTERN = "?missing ", "?pattern "
_MOST_ENTRIES = 1_000
_MOST_MATCHES = 2_000  # more are a data set, whose folders' lists are compared


class Absences:
    """An entry's `digests` are those of the paths that may be there."""

    def __init__(
        self, ledger: InputLedger, work: Work, is_own: Callable[[str], bool], runs: str
    ) -> None:
        """`is_own` tells whether a trial made the file."""
        self._ledger, self._work, self._is_own, self._runs = ledger, work, is_own, runs
        #: By the ledger's key: the paths that the last `look` found to be new.
        self.appeared: dict[str, list[str]] = {}

    def entries_for(self, kinds: Mapping[str, str], start: float) -> dict[str, Input]:
        """What is new in the `kinds` of the paths that a trial sought, which began at `start`."""
        new: dict[str, Input] = {}
        if not kinds:
            return new
        entries = self._ledger.entries
        room = _MOST_ENTRIES - sum(key.startswith("?") for key in entries)
        room_for_outputs = room - _MOST_ENTRIES / 2
        for path, kind in kinds.items():
            name = self._ledger.key_of(path)
            known = [key for key in (_MISSING + name, _PATTERN + name) if key in entries]
            if known:
                if kind == sought.MADE and not entries[known[0]].ignored:
                    new[known[0]] = Input(path, ignored=True)
            elif kind == sought.MADE:
                if len(new) < room_for_outputs:
                    new[_MISSING + name] = Input(path, ignored=True)
            elif len(new) < room:
                prefix = _PATTERN if kind == sought.PATTERN else _MISSING
                new[prefix + name] = self._first_entry(prefix + name, path, start)
        return new

    def look(self, with_patterns: bool) -> dict[str, Input]:
        """Set `appeared`. Returns the entries at which the trials turn out to write."""
        self.appeared = {}
        updates = {}
        for key, entry in self._ledger.entries.items():
            is_due = key.startswith(_MISSING) or (with_patterns and key.startswith(_PATTERN))
            if entry.ignored or not is_due:
                continue
            known = set(entry.digests)
            there = self._found(key, self._place(key))
            unknown = (path for path in there if self._digest(path) not in known)
            new = [path for path in unknown if not self._work.is_hidden(path)]
            own = [path for path in new if self._is_own(path)]
            if own:
                updates[key] = self._with(entry, own)
            if len(own) < len(new):
                self.appeared[key] = [path for path in new if path not in own]
        return updates

    def accepted(self, key: str) -> Input:
        return self._with(self._ledger.entries[key], self.appeared[key])

    def _first_entry(self, key: str, path: str, start: float) -> Input:
        """What was there before the trial is no change: it saw that, or was not meant to."""
        there = self._found(key, path)
        if len(there) > _MOST_MATCHES:
            return Input(path, ignored=True)
        return self._with(Input(path), [each for each in there if _is_older(each, start)])

    def _with(self, entry: Input, paths: list[str]) -> Input:
        return entry._replace(digests=(*entry.digests, *map(self._digest, paths)))

    def _digest(self, path: str) -> str:
        return digest_of(os.fsencode(self._ledger.key_of(path)))[:12]

    def _place(self, key: str) -> str:
        """A path in the project moves with it."""
        relative = key.partition(" ")[2]
        if relative.startswith("../"):
            return self._ledger.entries[key].path
        return os.path.join(self._ledger.project, relative)

    def _found(self, key: str, path: str) -> list[str]:
        if not key.startswith(_MISSING):
            return matches_of(path, self._runs)
        if os.path.exists(path):
            return [path]
        return []


def matches_of(pattern: str, runs: str) -> list[str]:
    """The paths that match, outside the `runs` folder. Past a limit, only some of them."""
    top = next(each for each in Path(pattern).parents if os.path.isdir(each))
    names = glob.iglob(os.path.relpath(pattern, top), root_dir=top, recursive=True)
    paths = (os.path.join(top, name) for name in names if "__pycache__" not in name)
    outside = (path for path in paths if not f"{path}/".startswith(f"{runs}/"))
    return list(islice(outside, 2 * _MOST_MATCHES))


def is_hidden_by(isolation: Isolation, path: str) -> bool:
    hidden = {os.path.normpath(os.path.join(isolation.project.cwd, p)) for p in isolation.hidden}
    return not hidden.isdisjoint([path, *map(str, Path(path).parents)])


def _is_older(path: str, moment: float) -> bool:
    """A folder's time of change also moves with its files, so any folder counts as older."""
    with suppress(OSError):
        return os.path.isdir(path) or os.stat(path).st_ctime <= moment
    return False
