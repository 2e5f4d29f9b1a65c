"""The paths that a trial's code has asked about, and what it would have done without each."""

from __future__ import annotations

import os
from collections.abc import Collection
from typing import TYPE_CHECKING

from trialrun._run.protocol import FileRead
from trialrun._run.state import RunState

if TYPE_CHECKING:
    from trialrun._capture.analysis.absence import Absence


class Questions:
    """Paths are those in the user's folder."""

    def __init__(self, run: RunState, tree: str) -> None:
        self._run, self._tree = run, tree
        self.found: dict[str, Absence] = {}  # the files and folders that it has tested for
        self._listed: dict[str, Absence] = {}

    def note_test(self, path: str) -> None:
        self._note(self.found, path)

    def note_listing(self, folder: str) -> None:
        self._note(self._listed, folder)

    def explained(self, read: FileRead, is_store: bool, written: Collection[str]) -> FileRead:
        """The read, with how the project's code has allowed for the file to be missing."""
        from trialrun._capture.analysis import absence

        path, folder = read.path, os.path.dirname(read.path)
        tested = self.found.get(path)
        if read.is_opened:
            guarded = absence.of_opening(self._flags())
        else:
            guarded = None
        listed = self._listed.get(folder)
        series = self._listed.get(os.path.dirname(folder))  # as of `checkpoint-*/` folders
        asked_folder = self._tested_folder(folder)
        ways = []
        if read.is_opened:
            ways += [tested, guarded]
            if is_store:
                ways.append(absence.of_store(self._flags()))
            of_the_folder = [listed, series, self.found.get(asked_folder)]
            if any(of_the_folder) and folder not in map(os.path.dirname, list(written)):
                ways += of_the_folder
        elif tested and tested.is_certain:
            ways.append(tested._replace(saved_from=frozenset()))
        return read._replace(
            was_asked=is_store or tested is not None or guarded is not None,
            was_listed=listed is not None,
            in_series=series is not None,
            asked_folder=asked_folder,
            is_store=is_store,
            remade_from={name for each in ways if each for name in each.remade_from(path)},
            is_input=tested is not None and absence.is_input(tested, path),
        )

    def _note(self, asked: dict[str, Absence], path: str) -> None:
        from trialrun._capture.analysis import absence

        asked[path] = absence.Absence()  # in case the source cannot be followed
        asked[path] = absence.of_test(self._flags())

    def _flags(self) -> list[str]:
        names = (*self._run.resolver.received, *self._run.client.searched)
        return list(dict.fromkeys(name.replace("-", "_") for name in names))

    def _tested_folder(self, folder: str) -> str:
        """The nearest one that the code has tested for, below the working folder."""
        cwd = os.getcwd().removeprefix(self._tree)
        while not f"{cwd}/".startswith(f"{folder.rstrip('/')}/"):
            if folder in self.found:
                return folder
            folder = os.path.dirname(folder)
        return ""
