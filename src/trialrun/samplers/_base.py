"""The sampler protocol."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from trialrun._search.search import Search

if TYPE_CHECKING:
    from numpy.random import Generator


@runtime_checkable
class Sampler(Protocol):
    """Chooses what to try next. Any object with this method will do."""

    def propose(self, search: Search, rng: Generator) -> Mapping[str, Any] | None:
        """Values for the next trial, or `None` when there is nothing left to try.

        Take all randomness from `rng`, which is seeded by the study and the trial's number. Flags
        left out are drawn at random. A point that `search.allows` refuses is not run: the sampler
        is asked again, and after a few refusals an allowed point is drawn in its place.

        `search` holds the space and the trials so far.
        """
