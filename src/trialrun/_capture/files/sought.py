"""Recording the paths at which the project's code looked for a file, as one may appear there."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable

MISSING = "missing"
MADE = "made"  # it was missing, and the run then wrote it
PATTERN = "pattern"  # of `glob`
LISTED = "listed"  # the working folder, whose names as a whole are no input

MOST_SOUGHT = 300
_MOST_IN_FOLDER = 50
_MOST_IN_A_FORK = 5  # a data loader is forked anew in each epoch


class SoughtPaths:
    def __init__(self) -> None:
        self._kinds: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        self._in_this_fork = 0
        self._pid = os.getpid()

    def is_new(self, path: str) -> bool:
        """Whether it would be recorded. It is quick, unlike finding out who asks."""
        if path in self._kinds or len(self._kinds) >= MOST_SOUGHT:
            return False
        in_folder = self._counts[os.path.dirname(path)]
        return in_folder < _MOST_IN_FOLDER and self._in_this_fork < _MOST_IN_A_FORK

    def add(self, path: str, kind: str, record: Callable[[dict[str, str]], object]) -> None:
        if self.is_new(path):
            self._kinds[path] = kind
            self._counts[os.path.dirname(path)] += 1
            if os.getpid() != self._pid:
                self._in_this_fork += 1
            record({path: kind})

    def before_write(self, path: str, record: Callable[[dict[str, str]], object]) -> None:
        if self._kinds.get(path) == MISSING:
            self._kinds[path] = MADE
            record({path: MADE})
