"""As `optuna.exceptions`."""

import sys

from trialrun._errors import TrialrunError
from trialrun.compat._forwarding import forwarding

__all__ = ["DuplicatedStudyError", "TrialPruned"]


class TrialPruned(Exception):
    """Raised by the objective to prune its trial."""


class DuplicatedStudyError(TrialrunError):
    """A stored study has this name already."""


def _pruning_errors() -> tuple[type[Exception], ...]:
    """Optuna's integrations raise its own class."""
    return TrialPruned, getattr(sys.modules.get("optuna.exceptions"), "TrialPruned", TrialPruned)


__getattr__ = forwarding("optuna.exceptions")
