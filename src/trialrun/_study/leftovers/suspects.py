"""The user's files that a script may be able to make itself, and what is known of each."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from subprocess import SubprocessError

from trialrun._capture.analysis.shell_tests import shell_texts, tested_in
from trialrun._capture.snapshot.commands import GIT, run_command
from trialrun._exec.workdir.links import entries, is_within
from trialrun._exec.workdir.outputs.evidence import Point
from trialrun._exec.workdir.plan.project import Project
from trialrun._run.protocol import FileRead
from trialrun._store.files.made import VARYING, pattern_of
from trialrun._study.leftovers.earlier_files import follows

_ALIKE = 3  # after this many files of a kind, the rest go together, or are taken for inputs too


class Finding(Enum):
    OPEN = auto()
    REMADE = auto()  # the script makes it, and the flags may matter
    CONSTANT = auto()  # the script makes it, whatever the flags
    NEEDED = auto()  # the script fails without it
    OPTIONAL = auto()  # the script does without, and does not make it
    REACHABLE = auto()  # the script reaches it by a path at which it cannot be hidden


@dataclass(eq=False)
class Suspect:
    """A file, with those that are hidden along with it."""

    file: str
    paths: frozenset[str]  # files, or folders
    folder: str = ""  # goes instead, if the script turns out to test for that
    asks_for_folder: bool = False
    was_listed: bool = False  # the script takes whichever it finds
    is_store: bool = False  # merely opening it makes it
    is_stale: bool = False  # a recorded run made it from code or data that has changed since
    finding: Finding = Finding.OPEN
    failures: int = 0  # of trials that lacked it, with an error that does not name it
    used_by: set[Path] = field(default_factory=set)  # the trials that were scored with it
    made_with: set[str] = field(default_factory=set)  # what the same trial made from flags
    flows: set[str] = field(default_factory=set)  # equal bytes show nothing about these flags
    witnesses: list[Point] | None = field(default_factory=list)  # None once one made other bytes

    def holds(self, path: str) -> bool:
        return path in self.paths or any(str(each) in self.paths for each in Path(path).parents)

    def is_replaced_by(self, path: str) -> bool:
        if path in self.paths or follows(path, self.file):
            return True
        return self.was_listed and pattern_of(path) == pattern_of(self.file)

    def widen(self) -> bool:
        """Have the whole folder hidden. Returns whether that is possible, and new."""
        if not self.folder or self.folder in self.paths:
            return False
        self.paths = frozenset([self.folder])
        return True

    def files(self) -> list[str]:
        inside = (each for path in self.paths for each in Path(path).rglob("*"))
        return [path for path in map(str, (*self.paths, *inside)) if os.path.isfile(path)]


class Suspects:
    def __init__(self, project: Project, command: str) -> None:
        self._project, self._command = project, command
        self.all: list[Suspect] = []

    def holding(self, path: str) -> list[Suspect]:
        return [each for each in self.all if each.holds(path)]

    def can_hide(self, read: FileRead) -> bool:
        is_in_reach = self._project.is_inside(read.path) or read.opened != read.path
        return is_in_reach and not self._project.is_shared(read.path)

    @cached_property
    def tested_by_a_shell(self) -> list[FileRead]:
        """What the command and its shell scripts test for."""
        project = self._project
        found = []
        for text in shell_texts(self._command, project.frozen_content()):
            for word in tested_in(text):
                path = os.path.normpath(os.path.join(project.cwd, word))
                if os.path.isfile(path):
                    found.append(FileRead(path, [], opened=path, was_asked=True))
                elif project.is_inside(path) and not is_within(project.cwd, path):
                    inside = (str(each) for each in Path(path).rglob("*") if each.is_file())
                    file = next(inside, None)
                    if file is not None:
                        found.append(FileRead(file, [], opened=file, asked_folder=path))
        return found

    def add(self, read: FileRead, kept: Collection[str]) -> Suspect | None:
        """`None` if the script has not allowed for its absence. No `kept` path is ever hidden."""
        path = read.path
        paths = self._hidden_with(read, kept)
        if read.remade_from and not any(is_within(path, each) for each in paths):
            paths.add(path)  # even if git tracks it, or a flag names it
        if not read.remade_from and (path in self._tracked or self._is_like_the_inputs(path)):
            return None
        if not paths:
            return None
        if any(each.paths == paths for each in self.all):
            return None
        suspect = Suspect(
            path, frozenset(paths), was_listed=read.was_listed, is_store=read.is_store
        )
        folder = read.asked_folder or os.path.dirname(path)
        if self._may_go_whole(folder, kept):
            suspect.folder = folder
            suspect.asks_for_folder = bool(read.asked_folder)
        self.all.append(suspect)
        return suspect

    def _hidden_with(self, read: FileRead, kept: Collection[str]) -> set[str]:
        folder = os.path.dirname(read.path)
        if read.in_series and VARYING.search(os.path.basename(folder)):
            beside = (entry.path for entry in entries(os.path.dirname(folder)))
            series = {each for each in beside if pattern_of(each) == pattern_of(folder)}
            if all(self._may_go_whole(each, kept) for each in series):
                return series
        if not (read.was_asked or read.was_listed):
            if not read.asked_folder:
                return set()
            if self._may_go_whole(read.asked_folder, kept):
                return {read.asked_folder}
        return self._alike(read.path, read.was_listed).difference(self._tracked, kept)

    def _may_go_whole(self, folder: str, kept: Collection[str]) -> bool:
        project = self._project
        code = (path for path in project.frozen if path.endswith(".py"))
        needed = (project.cwd, project.runs, *project.shared, *code, *kept, *self._tracked)
        return project.is_inside(folder) and not any(is_within(path, folder) for path in needed)

    def _alike(self, path: str, was_listed: bool) -> set[str]:
        """The files beside it whose names differ in a number, or else all with its suffix."""
        folder, suffix = _kind(path)
        beside = [entry.path for entry in entries(folder) if entry.is_file()]
        earlier = sum(_kind(each.file) == (folder, suffix) for each in self.all)
        if folder != self._project.cwd and (was_listed or earlier >= _ALIKE):
            taken = {each for suspect in self.all for each in suspect.paths}
            return {each for each in beside if _kind(each)[1] == suffix} - taken
        pattern = pattern_of(path)
        return {each for each in beside if pattern_of(each) == pattern}

    def _is_like_the_inputs(self, path: str) -> bool:
        """Whether files of its kind have proved to be inputs in several neighbouring folders.

        A data set with a folder for each class then takes few tries.
        """
        inputs = (each for each in self.all if each.finding is not Finding.REMADE)
        folders = {_kind(each.file) for each in inputs}
        counts = Counter((self._top(folder), suffix) for folder, suffix in folders)
        folder, suffix = _kind(path)
        return counts[self._top(folder), suffix] >= _ALIKE

    def _top(self, folder: str) -> str:
        return os.path.relpath(folder, self._project.cwd).replace("../", "").partition("/")[0]

    @cached_property
    def _tracked(self) -> set[str]:
        found: set[str] = set()
        for top in self._project.tops:
            if os.path.exists(f"{top}/.git"):
                try:
                    names = run_command([*GIT, "ls-files", "-z"], top).split("\0")
                except (OSError, SubprocessError):
                    continue
                found.update(f"{top}/{name}" for name in names if name)
        return found


def _kind(path: str) -> tuple[str, str]:
    return os.path.dirname(path), os.path.splitext(path)[1]
