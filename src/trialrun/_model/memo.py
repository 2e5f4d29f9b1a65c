"""Caching in `Search.cache` that cannot change a result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from trialrun._space.search import Search

T = TypeVar("T")


def remember(search: Search, name: Any, inputs: Any, build: Callable[[], T]) -> T:
    """What `build` returns, kept under `name` for as long as `inputs` compares equal."""
    kept: tuple[Any, T] | None = search.cache.get(name)
    if kept is None or kept[0] != inputs:
        kept = search.cache[name] = (inputs, build())
    return kept[1]
