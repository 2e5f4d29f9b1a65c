"""As `optuna.samplers`. All but random and grid search are Optuna's own, and need it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trialrun import samplers
from trialrun.compat._forwarding import forwarding, original, subclassed_from

__all__ = ["GridSampler", "RandomSampler"]
__all__ += ["CmaEsSampler", "GPSampler", "TPESampler"]  # noqa: F822 (they are forwarded)

_PROTOCOL = (
    *("infer_relative_search_space", "sample_relative", "sample_independent"),
    *("before_trial", "after_trial", "reseed_rng"),
)


@dataclass(frozen=True)
class _Sampling:
    """In trialrun the seed and the grid belong to the study, not to its sampler."""

    sampler: Any
    seed: int | None = None
    space: Mapping[str, Any] | None = None

    @cached_property
    def original(self) -> Any:
        kinds = original("optuna.samplers")
        if self.space:
            return kinds.GridSampler(self.space, self.seed)
        return kinds.RandomSampler(self.seed)

    def __getattr__(self, name: str) -> Any:
        """For a sampler of Optuna's kind, which wraps this one or falls back on it."""
        if name not in _PROTOCOL:
            raise AttributeError(name)
        return getattr(self.original, name)


def _is_optunas(sampler: Any) -> bool:
    return not isinstance(sampler, _Sampling) and hasattr(sampler, "sample_relative")


@subclassed_from("optuna.samplers")
def RandomSampler(seed: int | None = None) -> _Sampling:
    return _Sampling(samplers.Random(), seed)


@subclassed_from("optuna.samplers")
def GridSampler(search_space: Mapping[str, Sequence[Any]], seed: int | None = None) -> _Sampling:
    space = {name: list(values) for name, values in search_space.items()}
    return _Sampling(samplers.Grid(), seed, space)


__getattr__ = forwarding("optuna.samplers")
