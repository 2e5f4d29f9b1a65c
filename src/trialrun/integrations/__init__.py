"""How trialrun sets a library's flags, records its metrics, and stops its training.

An integration is a module with `patch_flags(library, patcher, flags)`, `patch_results(library,
patcher)` or both. They are called when the library is imported. A package adds one with an entry
point in the group `trialrun.integrations`, named after the library's module.
"""

from collections.abc import Callable
from typing import Any, Protocol

from trialrun.integrations._source import FlagSource
from trialrun.integrations._training import Training

__all__ = ["FlagSource", "Patcher", "Training"]


class Patcher(Protocol):
    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Send calls of `name` in `owner` to `around`, with the original as the first argument."""
