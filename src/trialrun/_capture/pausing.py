"""Keeping trialrun's own reads and writes from counting as the run's."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_paused: list[int] = []  # threads


@contextmanager
def unwatched() -> Iterator[None]:
    thread = threading.get_ident()
    _paused.append(thread)
    try:
        yield
    finally:
        _paused.remove(thread)


def is_unwatched() -> bool:
    return bool(_paused) and threading.get_ident() in _paused
