"""KerasTuner's API, on trialrun's studies: `import trialrun.compat.keras_tuner as kt`."""

import sys as _sys
from importlib import import_module as _import_module
from typing import Any as _Any

from trialrun.compat._forwarding import ForwardedPackages as _ForwardedPackages
from trialrun.compat._refusal import RefusedModules as _RefusedModules
from trialrun.compat._refusal import refusing as _refusing
from trialrun.compat.keras_tuner import errors, oracles, tuners
from trialrun.compat.keras_tuner._space import HyperModel, HyperParameters
from trialrun.compat.keras_tuner._tuner import Tuner
from trialrun.compat.keras_tuner.oracles import Objective
from trialrun.compat.keras_tuner.tuners import (
    BayesianOptimization,
    GridSearch,
    Hyperband,
    RandomSearch,
    SklearnTuner,
)

__all__ = [
    "BayesianOptimization",
    "GridSearch",
    "HyperModel",
    "HyperParameters",
    "Hyperband",
    "Objective",
    "RandomSearch",
    "SklearnTuner",
    "Tuner",
    "errors",
    "oracles",
    "tuners",
]

__version__ = "1.4.8"  # of the API that is followed

_REMEDIES = dict.fromkeys(("engine", "src"), "Import its classes from the package itself.")
_sys.meta_path.append(_RefusedModules("keras_tuner", _REMEDIES))
_sys.meta_path.append(_ForwardedPackages(["keras_tuner.applications"]))


def __getattr__(name: str) -> _Any:
    if name == "applications":
        return _import_module(f"{__name__}.{name}")
    return _refusing("keras_tuner", _REMEDIES)(name)
