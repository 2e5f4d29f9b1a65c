"""Optuna's own plots, importances and integrations, applied to our studies."""

import inspect
from functools import wraps
from typing import Any

from trialrun._log import logger
from trialrun.compat._forwarding import original
from trialrun.compat.optuna._mirror import copy_of
from trialrun.compat.optuna._results import Results
from trialrun.compat.optuna.trial import Trial

PACKAGES = (
    "distributions",
    "importance",
    "integration",
    "search_space",
    "terminator",
    "visualization",
)
_OWN_STUDIES = ("OptunaSearchCV", "LightGBMTuner", "LightGBMTunerCV", "train")


def adapt(name: str, found: Any) -> Any:
    """Callbacks work on our studies as they are. A function is given a copy of the study."""
    original("optuna.trial").BaseTrial.register(Trial)  # `TorchDistributedTrial` checks for it
    if name.rpartition(".")[2] in _OWN_STUDIES:
        logger.warning(
            f"{name} creates a study of Optuna's own, which trialrun does not record.", topic=name
        )
    if not inspect.isfunction(found):
        return found

    @wraps(found)
    def call(*args: Any, **options: Any) -> Any:
        return found(*map(_copied, args), **{key: _copied(x) for key, x in options.items()})

    return call


def _copied(value: Any) -> Any:
    if isinstance(value, list) and any(isinstance(each, Results) for each in value):
        return [_copied(each) for each in value]
    if isinstance(value, Results):
        return copy_of(value)
    return value
