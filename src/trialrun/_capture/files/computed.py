"""Noticing the absolute paths that the project's code puts together.

Native code and other programs open files unseen, but most often at a path that Python has made.
"""

import os
import pathlib
import re
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from trialrun._capture import stack
from trialrun._capture.patches import Patches

_MAKERS = (
    (os.path, ("join", "expanduser", "expandvars")),
    (pathlib.PurePath, ("__truediv__", "joinpath", "with_name", "with_suffix", "__str__")),
)
_IN_A_COMMAND = re.compile(r"""(?<![^\s=<>'"])(?:~|\$\{?\w+\}?)?/[^\s,;|&<>'"()*\0]+""")
_MOST_PATHS = 1_000
_MOST_OF_A_KIND = 20  # past these, they are the files of a data set
_LONGEST = 1_000

_text_of, _is_a_folder = pathlib.PurePath.__str__, os.path.isdir  # before they are wrapped


class ComputedPaths:
    def __init__(self, tree: str, listener: Callable[[str], object]) -> None:
        """`listener` is told of each path once. Those in the private folder `tree` are left out."""
        self._tree, self._listener = f"{tree}/", listener
        self._told: set[str] = set()
        self._counts: Counter[tuple[str, str]] = Counter()

    def watch(self, patches: Patches) -> None:
        def make(original: Any, *args: Any, **options: Any) -> Any:
            path = original(*args, **options)
            text = _text_of(path) if isinstance(path, pathlib.PurePath) else path
            if self._is_new(text) and stack.is_the_users(sys._getframe(2)):
                # In `home / "a" / "b"`, the folder `a` is only a step on the way.
                self.add(text, unless_a_folder=isinstance(path, pathlib.PurePath))
            return path

        for owner, names in _MAKERS:
            for name in names:
                patches.wrap(owner, name, make)

    def add(self, path: str, unless_a_folder: bool = False) -> None:
        if not self._is_new(path) or len(path) > _LONGEST or "\0" in path:
            return
        kind = path.rsplit("/", 2)[0], os.path.splitext(path)[1]
        has_room = self._counts[kind] < _MOST_OF_A_KIND and len(self._told) < _MOST_PATHS
        if has_room and not (unless_a_folder and _is_a_folder(path)):
            self._counts[kind] += 1
            self._told.add(path)
            self._listener(path)

    def add_command(self, command: Any) -> None:
        words = command if isinstance(command, list | tuple) else [command]
        for word in words:
            if isinstance(word, str | bytes | os.PathLike):
                for path in _IN_A_COMMAND.findall(os.fsdecode(word)):
                    self.add(os.path.expanduser(os.path.expandvars(path)))

    def _is_new(self, path: object) -> bool:
        if not (isinstance(path, str) and path.startswith("/")):
            return False
        return path not in self._told and not path.startswith(self._tree)
