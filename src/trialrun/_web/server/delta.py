"""Delta updates for an open page.

A page's text is cut into pieces. The next version is sent as ranges of the pieces that the browser
has, with new pieces between them. This covers table rows, console lines and curve ends alike.
"""

import re
import threading

from cachetools import LRUCache

Step = str | list[int]  # a new piece, or the start and length of a range of old ones

MOST_HELD = 50 * 2**20  # characters
# A line; or in JSON, up to 32 items of an array, counted from its start.
_PIECE = re.compile(r"(?:[^\n\[,]*+,){0,31}+[^\n\[,]*+[\n\[,]?")


class Versions:
    """The pieces of the versions that were sent lately."""

    def __init__(self) -> None:
        self._held = LRUCache[str, list[str]](MOST_HELD, _weight)
        self._lock = threading.Lock()

    def steps(self, base: str, version: str, text: str) -> list[Step]:
        """The delta from version `base` to `text`: every piece, if `base` is no longer cached."""
        pieces = _PIECE.findall(text)
        with self._lock:
            old = self._held.get(base, [])
            self._held[version] = pieces
        return _steps(old, pieces)


def _weight(pieces: list[str]) -> int:
    return min(max(sum(map(len, pieces)), MOST_HELD // 64), MOST_HELD)


def _steps(old: list[str], new: list[str]) -> list[Step]:
    places = {piece: at for at, piece in reversed(list(enumerate(old)))}
    steps: list[Step] = []
    for piece in new:
        if steps and isinstance(steps[-1], list):
            start, length = steps[-1]
            if start + length < len(old) and old[start + length] == piece:
                steps[-1] = [start, length + 1]
                continue
        if piece in places:
            steps.append([places[piece], 1])
        else:
            steps.append(piece)
    return steps
