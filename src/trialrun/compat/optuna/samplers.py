"""As `optuna.samplers`. All but random and grid search are Optuna's own, and need it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trialrun import samplers
from trialrun.compat._forwarding import forwarding, original

__all__ = ["CmaEsSampler", "GPSampler", "GridSampler", "RandomSampler", "TPESampler"]


@dataclass(frozen=True)
class _Sampling:
    """In trialrun the seed and the grid belong to the study, not to its sampler."""

    sampler: Any
    seed: int | None = None
    space: Mapping[str, Any] | None = None

    def original(self) -> Any:
        kinds = original("optuna.samplers")
        return (
            kinds.GridSampler(self.space, self.seed)
            if self.space
            else kinds.RandomSampler(self.seed)
        )

    @cached_property
    def sample_independent(self) -> Any:
        """For a sampler of Optuna's kind, which falls back on this one."""
        return self.original().sample_independent


def RandomSampler(seed: int | None = None) -> _Sampling:
    return _Sampling(samplers.Random(), seed)


def GridSampler(search_space: Mapping[str, Sequence[Any]], seed: int | None = None) -> _Sampling:
    space = {name: list(values) for name, values in search_space.items()}
    return _Sampling(samplers.Grid(), seed, space)


def TPESampler(**options: Any) -> Any:
    return _optunas("TPESampler", options)


def GPSampler(**options: Any) -> Any:
    return _optunas("GPSampler", options)


def CmaEsSampler(**options: Any) -> Any:
    return _optunas("CmaEsSampler", options)


def _optunas(name: str, options: dict[str, Any]) -> Any:
    options = {key: x.original() if isinstance(x, _Sampling) else x for key, x in options.items()}
    return getattr(original("optuna.samplers"), name)(**options)


__getattr__ = forwarding("optuna.samplers")
