"""What the code that writes a file shows of its origin: noted in that process, and read back."""

import os
from collections.abc import Iterable
from typing import Any

from trialrun._capture.analysis.dependence import (
    Dependence,
    is_downloading,
    kind_of_program,
    of_write,
)
from trialrun._capture.analysis.used_so_far import flags_used
from trialrun._capture.files import asking, hidden, hooks
from trialrun._capture.files.journal import Entries, Journal
from trialrun._capture.files.writes import WRITES, Change
from trialrun._exec.workdir.guard.ledger import Ledger, Touch
from trialrun._flags.flag import canonical
from trialrun._log import logger
from trialrun._run import active


class OriginNotes:
    def __init__(self, ledger: Ledger, journal: Journal) -> None:
        self._ledger, self._journal = ledger, journal
        self._removed = ""  # the last file, which may be on its way to another name
        self._fetched: dict[str, Dependence] = {}  # the last download

    def before_change(self, path: str, change: Change, is_outside: bool) -> None:
        if is_outside:
            path = os.path.realpath(path)
            if hidden.entry_name(path) is not None:
                if not hidden.is_the_projects(path):
                    return
                self._ledger.claim(path)
        if change is Change.REMOVE:
            self._removed = path
        if change not in WRITES:
            return
        run = active.current()
        is_new = not (change is Change.EDIT and os.path.lexists(path))
        if run is None or not (self._ledger.is_trial and is_new):
            if is_outside and is_downloading():
                self._ledger.note(Touch.DOWNLOADS, path)
            return
        with logger.guard("what its files depend on", run.log):
            flags = list(map(canonical, run.resolver.received))
            self._note(path, change, is_outside, flags, run.client.searched)

    def _note(
        self, path: str, change: Change, is_outside: bool, flags: list[str], searched: Iterable[str]
    ) -> None:
        found, note = of_write(flags), self._journal.note
        if change is Change.MOVE_HERE and self._removed in self._fetched:
            found = self._fetched[self._removed]
        if found.is_download:
            self._fetched = {path: found}
        behind = set(found.flags)
        if found.is_vague:
            behind |= flags_used(flags)
        for name in behind:
            note("flows", f"{name} {path}")
        if change is Change.MOVE_HERE:
            note("renamed", f"{self._removed}\n{path}")
        elif found.is_download or hooks.knows_flags():
            note("explained", path)
        if not is_outside:
            return
        if found.is_download and found.flags.isdisjoint(map(canonical, searched)):
            self._ledger.note(Touch.DOWNLOADS, path)
        if not found.is_vague:
            note("traced", path)
            for name in flags_used(flags):
                note("after", f"{name} {path}")

    def before_program(self, command: Any) -> None:
        """What another program writes is not seen, so its command line must tell."""
        run = active.current()
        if run is None or not asking.is_the_projects_call():
            return
        kind = kind_of_program(command)
        if kind == "program":
            self._journal.note("program")
        if kind != "fetcher":
            return
        with logger.guard("what its files depend on", run.log):
            self._journal.note("fetcher")
            for name in of_write(map(canonical, run.resolver.received)).flags:
                self._journal.note("fetcher", name)


def has_only_fetched(entries: Entries) -> bool:
    """Whether the job has started programs, and each was to fetch or unpack files."""
    return "fetcher" in entries and "program" not in entries


def flows_into(paths: Iterable[str], entries: Entries, tree: str) -> dict[str, set[str] | None]:
    """The flags that may go into each of these real paths; `None` if nothing shows which."""

    def real(path: str) -> str:
        return os.path.normpath(path).removeprefix(tree)

    flows: dict[str, set[str]] = {}
    for entry in entries.get("flows", ()):
        name, _, path = entry.partition(" ")
        flows.setdefault(real(path), set()).add(canonical(name))
    explained = set(map(real, entries.get("explained", ())))
    moves = (entry.partition("\n") for entry in entries.get("renamed", ()))
    sources = {real(target): real(source) for source, _, target in moves}
    found: dict[str, set[str] | None] = {}
    for path in paths:
        names = _earlier_names(path, sources)
        flags = {flag for name in names for flag in flows.get(name, ())}
        if explained.intersection(names):
            found[path] = flags
        elif has_only_fetched(entries):
            found[path] = flags.union(entries["fetcher"])
        else:
            found[path] = None
    return found


def _earlier_names(path: str, sources: dict[str, str]) -> list[str]:
    """It may have been renamed, or so may a folder that holds it."""
    names, folder = [path], path
    while sources and len(folder) > 1:
        if folder not in sources:
            folder = os.path.dirname(folder)
            continue
        folder = sources[folder] + names[-1][len(folder) :]
        if folder in names:
            break
        names.append(folder)
    return names
