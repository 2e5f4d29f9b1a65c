"""As `optuna.pruners`. Those that are not defined here are Optuna's own, and need it."""

import math
from dataclasses import replace
from typing import Any

from trialrun import pruners
from trialrun._errors import UsageError
from trialrun._values.validation import check_number
from trialrun.compat._forwarding import forwarding, subclassed_from
from trialrun.compat._refusal import refuse_given
from trialrun.compat.optuna import _rules
from trialrun.pruners import Pruner

__all__ = [
    "HyperbandPruner",
    "MedianPruner",
    "NopPruner",
    "PercentilePruner",
    "SuccessiveHalvingPruner",
    "ThresholdPruner",
]

_subclassable = subclassed_from("optuna.pruners")


@_subclassable
def MedianPruner(
    n_startup_trials: int = 5,
    n_warmup_steps: int = 0,
    interval_steps: int = 1,
    *,
    n_min_trials: int = 1,
) -> Pruner:
    return PercentilePruner(
        50, n_startup_trials, n_warmup_steps, interval_steps, n_min_trials=n_min_trials
    )


@_subclassable
def PercentilePruner(
    percentile: float,
    n_startup_trials: int = 5,
    n_warmup_steps: int = 0,
    interval_steps: int = 1,
    *,
    n_min_trials: int = 1,
) -> Pruner:
    check_number("percentile", percentile, 0, 100, example=25)
    check_number("interval_steps", interval_steps, 1, example=1)
    return _rules.Percentile(
        percentile, n_startup_trials, n_warmup_steps, interval_steps, n_min_trials
    )


@_subclassable
def ThresholdPruner(
    lower: float | None = None,
    upper: float | None = None,
    n_warmup_steps: int = 0,
    interval_steps: int = 1,
) -> Pruner:
    if lower is None and upper is None:
        raise UsageError("ThresholdPruner needs a bound: give lower or upper.")
    check_number("interval_steps", interval_steps, 1, example=1)
    if lower is None:
        lower = -math.inf
    if upper is None:
        upper = math.inf
    return _rules.Threshold(lower, upper, n_warmup_steps, interval_steps)


@_subclassable
def SuccessiveHalvingPruner(
    min_resource: int | str = "auto", reduction_factor: int = 4, **others: Any
) -> Pruner:
    skipped = others.pop("min_early_stopping_rate", 0)
    bootstrap = others.pop("bootstrap_count", 0)
    refuse_given("SuccessiveHalvingPruner", others)
    check_number("reduction_factor", reduction_factor, 2, example=4)
    first = None if isinstance(min_resource, str) else min_resource
    return _rules.AsynchronousHalving(first, reduction_factor, skipped, bootstrap)


@_subclassable
def HyperbandPruner(
    min_resource: int = 1,
    max_resource: int | str = "auto",
    reduction_factor: int = 3,
    **others: Any,
) -> Pruner:
    refuse_given("HyperbandPruner", {name: each or None for name, each in others.items()})
    rule = pruners.Hyperband(min_steps=min_resource, factor=reduction_factor)
    if isinstance(max_resource, str):
        return _rules.Native(rule)
    rungs = sum(min_resource * reduction_factor**power <= max_resource for power in range(16))
    return _rules.Native(replace(rule, brackets=rungs))


@_subclassable
def NopPruner() -> Pruner:
    return pruners.Never()


__getattr__ = forwarding("optuna.pruners")
