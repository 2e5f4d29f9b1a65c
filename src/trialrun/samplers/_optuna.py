"""Any Optuna sampler, as a trialrun sampler."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trialrun._errors import UsageError, needed
from trialrun._search.capabilities import Capability
from trialrun._search.search import Point, Search

if TYPE_CHECKING:
    from numpy.random import Generator

_FOR_SEVERAL_OBJECTIVES = (
    "TPESampler",
    "GPSampler",
    "NSGAIISampler",
    "NSGAIIISampler",
    "RandomSampler",
    "QMCSampler",
    "BoTorchSampler",
)


@dataclass(frozen=True)
class Optuna:
    """Proposes with an Optuna `sampler`, such as `optuna.samplers.TPESampler()`.

    The sampler is copied and seeded from the study, so its own seed does not matter.
    """

    sampler: Any

    def __post_init__(self) -> None:
        if not isinstance(self.sampler, needed("optuna.samplers", "optuna").BaseSampler):
            raise UsageError(
                f"Optuna() takes an instance of an Optuna sampler, got {self.sampler!r}; "
                "try Optuna(optuna.samplers.TPESampler())"
            )

    @property
    def capabilities(self) -> tuple[str, ...]:
        if type(self.sampler).__name__ in _FOR_SEVERAL_OBJECTIVES:
            return (Capability.SEVERAL_OBJECTIVES.value,)
        return ()

    def propose(self, search: Search, rng: Generator) -> Point:
        from trialrun._search.cache import cached
        from trialrun.samplers._optuna_mirror import OptunaMirror

        inputs = (self.sampler, list(search.space.items()))
        mirror = cached(search, "optuna", inputs, lambda: OptunaMirror(search, self.sampler))
        return mirror.propose(search, rng)
