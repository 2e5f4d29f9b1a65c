"""As `keras_tuner.tuners`: a `Tuner` with its oracle."""

from typing import Any

from trialrun.compat._refusal import refusing
from trialrun.compat.keras_tuner import oracles
from trialrun.compat.keras_tuner._sklearn import SklearnTuner
from trialrun.compat.keras_tuner._trial import TunerTrial
from trialrun.compat.keras_tuner._tuner import Tuner

__all__ = ["BayesianOptimization", "GridSearch", "Hyperband", "RandomSearch", "SklearnTuner"]

_FOR_THE_ORACLE = (
    *("objective", "max_trials", "num_initial_points", "alpha", "beta", "seed", "hyperparameters"),
    *("allow_new_entries", "tune_new_entries", "max_epochs", "factor", "hyperband_iterations"),
    *("max_retries_per_trial", "max_consecutive_failed_trials"),
)


class _WithOracle(Tuner):
    _oracle_type: Any

    def __init__(self, hypermodel: Any = None, *args: Any, **options: Any) -> None:
        taken = {name: options.pop(name) for name in _FOR_THE_ORACLE if name in options}
        super().__init__(self._oracle_type(*args, **taken), hypermodel, **options)


class BayesianOptimization(_WithOracle):
    _oracle_type = oracles.BayesianOptimizationOracle


class GridSearch(_WithOracle):
    _oracle_type = oracles.GridSearchOracle


class Hyperband(_WithOracle):
    _oracle_type = oracles.HyperbandOracle

    def run_trial(self, trial: TunerTrial, *args: Any, **kwargs: Any) -> Any:
        epochs = {
            name: trial.hyperparameters[f"tuner/{name}"] for name in ("epochs", "initial_epoch")
        }
        return super().run_trial(trial, *args, **kwargs | epochs)


class RandomSearch(_WithOracle):
    _oracle_type = oracles.RandomSearchOracle


__getattr__ = refusing("keras_tuner.tuners")
