"""How a search opens, which depends on whether trials or training is the scarce thing."""

from __future__ import annotations

from trialrun._space.search import Search

_PLENTY = 100
_SCREEN = 12
_OPEN = 6


def has_trials_to_spare(search: Search) -> bool:
    """Whether a trial stopped in error costs little, because one like it can still be run."""
    budget = search.budget
    return budget is not None and budget - len(search.trials) >= _PLENTY and search.size > 1e4


def opening_size(search: Search) -> int:
    """How many trials are spread over the space before the model takes over."""
    return _SCREEN if has_trials_to_spare(search) else _OPEN
