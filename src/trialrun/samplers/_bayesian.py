"""The default sampler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from trialrun._search.capabilities import Capability
from trialrun._search.search import Point, Search
from trialrun._values.validation import check_number

if TYPE_CHECKING:
    from numpy.random import Generator


@dataclass(frozen=True, kw_only=True)
class Bayesian:
    """Proposes the point with the most expected improvement under a model of learning curves.

    The model learns from completed, pruned, failed and running trials. The first `startup_trials`
    are spread over the space instead; by default 6, or 4 with a warm start.
    """

    startup_trials: int | None = None
    capabilities = (Capability.PROBES.value, Capability.SEVERAL_OBJECTIVES.value)

    def __post_init__(self) -> None:
        if self.startup_trials is not None:
            check_number("startup_trials", self.startup_trials, 0, whole=True, example=6)

    def propose(self, search: Search, rng: Generator) -> Point:
        if not search.space:
            return {}
        from trialrun._gp.proposal import propose

        return propose(search, rng, self.startup_trials)
