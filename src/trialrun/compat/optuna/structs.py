"""As `optuna.structs`, where early versions kept these."""

from trialrun.compat._refusal import refusing
from trialrun.compat.optuna._results import StudyDirection
from trialrun.compat.optuna.exceptions import TrialPruned
from trialrun.compat.optuna.trial import FrozenTrial, TrialState

__all__ = ["FrozenTrial", "StudyDirection", "TrialPruned", "TrialState"]

__getattr__ = refusing("optuna.structs")
