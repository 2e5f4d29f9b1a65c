"""Keeping a printed line about folds in order with what the script logs next.

The supervisor reads a line a moment after it was printed. A value that the script logged in that
moment would seem to come before the line, and so to be of another fold.
"""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

OVER_FOLDS = r"(?i)\b(?:overall|average|mean|summary|across|folds|cv|cross.validation|oof)\b"
FOLDS_ARE_OVER = (
    rf"{OVER_FOLDS}|\b(?:retrain|refit|(?:all|full|whole|entire) (?:\w+ )?data|final model)"
)
_NAMED = r"(?i)(?<![a-z])fold(?![a-z])\W{0,3}(\d*)"
_PROGRESS = r"(?i)step|batch|iter"


class _FoldWatch:
    def __init__(self, catch_up: Callable[[], object], before: Callable[[str], None]) -> None:
        self._catch_up, self._before = catch_up, before
        self._fold: str | None = None  # the last that was named
        self._is_due = False  # whether to catch up when the line ends

    def install(self, stream: Any) -> None:
        original = stream.write

        def write(text: str) -> int:
            if isinstance(text, str):  # else the stream refuses it
                self._before(text)
            written: int = original(text)
            names_a_seed = ("eed" in text or "EED" in text) and re.search(r"(?i)\bseed\b", text)
            if names_a_seed and not re.search(_PROGRESS, text):
                self._is_due = True
            if self._fold is not None or self._is_due or "old" in text or "OLD" in text:
                self._follow(text)
            return written

        stream.write = write

    def _follow(self, text: str) -> None:
        named = re.search(_NAMED, text)
        if named:
            is_progress = named[1] == self._fold and re.search(_PROGRESS, text)
            self._fold = named[1]
            if not is_progress:
                self._is_due = True
        elif self._fold is not None:
            are_folds_over = re.search(FOLDS_ARE_OVER, text)
            if are_folds_over and not re.search(_PROGRESS, text):
                self._is_due = True
        if self._is_due and "\n" in text:
            self._is_due = False
            self._catch_up()


def keep_in_order(catch_up: Callable[[], object], before: Callable[[str], None]) -> None:
    """`catch_up` returns once all that was printed has been read. `before` gets each text first."""
    watch = _FoldWatch(catch_up, before)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            watch.install(stream)
