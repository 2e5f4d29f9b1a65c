"""Caching in `Search.cache` that cannot change a result."""

from collections.abc import Callable
from typing import Any, TypeVar

from trialrun._search.search import Search, Trial
from trialrun._status import Status

T = TypeVar("T")


def cached(search: Search, name: Any, inputs: Any, build: Callable[[], T]) -> T:
    """What `build` returns, kept under `name` for as long as `inputs` compares equal."""
    kept: tuple[Any, T] | None = search.cache.get(name)
    if kept is None or kept[0] != inputs:
        kept = search.cache[name] = (inputs, build())
    return kept[1]


def running_trials(search: Search) -> list[Trial]:
    """The trials that are running. The others are scanned only when a trial has been added."""
    trials = search.trials
    status = Status.RUNNING
    inputs = len(trials), trials[-1:]
    running = cached(search, "running", inputs, lambda: [t for t in trials if t.status == status])
    return [trial for trial in running if trial.status == status]


def cached_by_results(search: Search, name: Any, build: Callable[[], T]) -> T:
    """Like `cached`, for a value that depends only on finished trials. A hit does not scan them."""
    inputs = len(search.trials), search.trials[-1:], running_trials(search)
    return cached(search, name, inputs, build)
