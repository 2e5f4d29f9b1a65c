"""Optuna's API, on trialrun's studies: `import trialrun.compat.optuna as optuna`."""

import sys as _sys
from importlib import import_module as _import_module
from typing import Any as _Any

from trialrun.compat._forwarding import ForwardedPackages as _ForwardedPackages
from trialrun.compat._refusal import RefusedModules as _RefusedModules
from trialrun.compat._refusal import refusing as _refusing
from trialrun.compat.optuna import (
    _adapting,
    exceptions,
    logging,
    pruners,
    samplers,
    structs,
    study,
    trial,
)
from trialrun.compat.optuna.exceptions import TrialPruned
from trialrun.compat.optuna.study import Study, create_study, get_all_study_names, load_study
from trialrun.compat.optuna.trial import Trial

__all__ = [
    "Study",
    "Trial",
    "TrialPruned",
    "create_study",
    "exceptions",
    "get_all_study_names",
    "load_study",
    "logging",
    "pruners",
    "samplers",
    "structs",
    "study",
    "trial",
]

_sys.meta_path.append(
    _ForwardedPackages([f"optuna.{name}" for name in _adapting.PACKAGES], _adapting.adapt)
)
__version__ = "5.1.0"  # of the API that is followed

_REMEDIES = {
    "artifacts": "trial.run.save(PATH) keeps a file with its trial.",
    "delete_study": "Use `trialrun archive` and `trialrun purge`.",
    "storages": "Studies are kept in the runs folder, which several processes can share.",
}
_sys.meta_path.append(_RefusedModules("optuna", _REMEDIES))
_refuse = _refusing("optuna", _REMEDIES)


def __getattr__(name: str) -> _Any:
    if name in _adapting.PACKAGES:
        return _import_module(f"{__name__}.{name}")
    if name == "create_trial":
        return trial.create_trial
    return _refuse(name)
