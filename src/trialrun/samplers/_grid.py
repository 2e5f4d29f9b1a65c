"""Grid search."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trialrun._errors import FlagError, UsageError
from trialrun._search.capabilities import Capability
from trialrun._search.search import Point, Search
from trialrun._values.conversion import is_number
from trialrun.samplers._random import Random

if TYPE_CHECKING:
    from numpy.random import Generator

MAX_COMBINATIONS = 100_000


def sample_size(count: int, fraction: float | None) -> int:
    if fraction is None:
        return count
    if not (is_number(fraction) and 0 < fraction <= 1):
        raise UsageError(f"sample is a fraction above 0 and at most 1, got {fraction!r}.")
    return math.ceil(count * fraction - 1e-9)


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Tries every combination in order, or a random `sample` of them (0.5 for half)."""

    sample: float | None = None

    def __post_init__(self) -> None:
        sample_size(1, self.sample)

    @property
    def capabilities(self) -> tuple[str, ...]:
        capabilities = [Capability.EXHAUSTIVE.value, Capability.IGNORES_SCORES.value]
        if self.sample is None:
            capabilities.append(Capability.ORDERED.value)
        return tuple(capabilities)

    def count(self, search: Search) -> int:
        """How many trials the grid of `search` has. Fewer run if a branch never uses a flag."""
        for name, domain in search.space.items():
            if domain.size == math.inf:
                raise FlagError(
                    f"a grid takes a finite set of values, but {name} is the range {domain}. "
                    "Give a number of trials to search it, or give it a step or a few choices."
                )
        if search.size > MAX_COMBINATIONS:
            raise FlagError(
                f"a grid has at most {MAX_COMBINATIONS:,} combinations, and this one has "
                f"{search.size:,}. Give a number of trials to search it, or fewer values."
            )
        fresh = Search(search.space, constraint=search.constraint)
        return sample_size(sum(1 for _ in fresh.untried(iter)), self.sample)

    def propose(self, search: Search, rng: Generator) -> Point | None:
        head: Point | None  # the first point that no trial has used
        space, count, points, head = search.cache.get(Grid, (None, 0, iter(()), None))
        if space != search.space:
            space = dict(search.space)
            count = self.count(search)
            points = search.untried(iter)
            head = next(points, None)
        while head is not None and not search.allows(head):  # keep it until a trial has used it
            head = next(points, None)
        search.cache[Grid] = space, count, points, head
        if self.sample is None:
            return head
        if len(search.trials) >= count:
            return None
        return Random().propose(search, rng)
