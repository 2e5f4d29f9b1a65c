"""Patterns in the syntax of `.gitignore`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from trialrun._capture.snapshot.commands import GIT, run_command

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = tuple(line for line in lines if line.strip() and not line.startswith("#"))

    def matches(self, path: str) -> bool | None:
        """True if `path` matches, False if a `!` pattern negates that, None if none applies."""
        if not self._lines:
            return None
        return _compiled(self._lines).check_file(path).include


@lru_cache(maxsize=256)
def _compiled(lines: tuple[str, ...]) -> GitIgnoreSpec:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError:  # skip invalid patterns, as git does
        sound = []
        for line in lines:
            with suppress(ValueError):
                GitIgnoreSpec.from_lines([line])
                sound.append(line)
        return GitIgnoreSpec.from_lines(sound)


def repository(folder: Path) -> Path | None:
    path, below = str(folder), None
    while path != below:
        if os.access(f"{path}/.git", os.F_OK):
            return Path(path)
        path, below = os.path.dirname(path), path
    return None


def top_of(folder: Path) -> Path:
    """The project's root: the repository, or `folder` if there is none or it contains `~`."""
    top = repository(folder)
    if top is None or Path.home().resolve().is_relative_to(top):
        return folder
    return top


class GitIgnore:
    """The `.gitignore` files of a project, and those above it in its repository."""

    def __init__(self, root: Path) -> None:
        self._top = repository(root) or root
        self._prefix = "".join(f"{part}/" for part in root.relative_to(self._top).parts)
        self._patterns: dict[str, Patterns] = {}
        if self._prefix and self._matches(""):  # the project itself is ignored: drop outer rules
            self._top, self._prefix, self._patterns = root, "", {}

    def ignores(self, path: str) -> bool:
        """As in git, a tracked file is not ignored, nor is a folder that holds one."""
        return self._matches(path) and self._prefix + path not in self._tracked

    @cached_property
    def _tracked(self) -> set[str]:
        if not (self._top / ".git").exists():
            return set()
        command = [*GIT, "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"]
        files = list(filter(None, run_command(command, self._top).split("\0")))
        return {*files, *(f"{folder}/" for file in files for folder in Path(file).parents)}

    def _matches(self, path: str) -> bool:
        path = folder = self._prefix + path
        while folder:  # the nearest file decides
            folder = folder[: folder.rfind("/", 0, -1) + 1]
            matches = self._in(folder).matches(path[len(folder) :])
            if matches is not None:
                return matches
        return False

    def _in(self, folder: str) -> Patterns:
        if folder not in self._patterns:
            lines: list[str] = []
            names = [".gitignore"]
            if not folder:
                names.insert(0, ".git/info/exclude")
            for name in names:
                with suppress(OSError):
                    text = (self._top / folder / name).read_text("utf-8-sig", errors="replace")
                    lines += text.splitlines()
            self._patterns[folder] = Patterns(lines)
        return self._patterns[folder]
