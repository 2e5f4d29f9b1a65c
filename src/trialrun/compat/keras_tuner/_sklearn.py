"""KerasTuner's tuner of scikit-learn models, by cross-validation."""

import hashlib
import pickle
from pathlib import Path
from statistics import fmean
from typing import Any

from trialrun._errors import UsageError
from trialrun.compat._forwarding import original
from trialrun.compat.keras_tuner._trial import Trial, TunerTrial
from trialrun.compat.keras_tuner._tuner import Tuner
from trialrun.compat.keras_tuner.oracles import _Oracle

_MODEL = "model.pickle"


class SklearnTuner(Tuner):
    def __init__(
        self,
        oracle: _Oracle,
        hypermodel: Any,
        scoring: Any = None,
        metrics: Any = None,
        cv: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(oracle, hypermodel, **options)
        self.scoring = scoring
        self.metrics = []
        if isinstance(metrics, list | tuple):
            self.metrics = list(metrics)
        elif metrics:
            self.metrics = [metrics]
        self.cv = cv or original("sklearn.model_selection").KFold(5, shuffle=True, random_state=1)
        self._digests: set[bytes] = set()  # of the models that this object has saved

    def run_trial(
        self, trial: TunerTrial, X: Any, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> dict[str, float]:
        """Each fold's metrics are recorded, and the last fold's model is kept."""
        folds: list[dict[str, float]] = []
        grouping = {}
        if groups is not None:
            grouping["groups"] = groups
        for parts in self.cv.split(X, y, **grouping):
            fit, test = ([_rows(each, part) for each in (X, y, sample_weight)] for part in parts)
            model = self.hypermodel.build(trial.hyperparameters)
            _fit(model, *fit)
            scores = _evaluate(self, model, *test)
            trial.run.log(scores, fold=len(folds))
            folds.append(scores)
        self.save_model(trial.trial_id, model)
        return {name: fmean(fold[name] for fold in folds) for name in folds[0]}

    def save_model(self, trial_id: str, model: Any, step: int = 0) -> None:
        data = pickle.dumps(model)
        self._digests.add(hashlib.sha256(data).digest())
        Path(self.get_trial_dir(trial_id), _MODEL).write_bytes(data)

    def load_model(self, trial: Trial) -> Any:
        path = trial._folder / _MODEL
        data = path.read_bytes()
        if hashlib.sha256(data).digest() not in self._digests:
            raise UsageError(
                f"the model of trial {trial.trial_id} was saved by another program, and trialrun "
                f"unpickles nothing that it finds. If you trust {path}, open it with pickle.load."
            )
        return pickle.loads(data)


def _fit(model: Any, X: Any, y: Any, sample_weight: Any) -> None:
    if original("sklearn.utils.validation").has_fit_parameter(model, "sample_weight"):
        model.fit(X, y, sample_weight=sample_weight)
    else:
        model.fit(X, y)


def _evaluate(
    tuner: SklearnTuner, model: Any, X: Any, y: Any, sample_weight: Any
) -> dict[str, float]:
    weights = {}
    if sample_weight is not None:
        weights["sample_weight"] = sample_weight
    scoring = tuner.scoring or type(model).score
    scores = {"score": scoring(model, X, y, **weights)}
    if tuner.metrics:
        guesses = model.predict(X)
        for metric in tuner.metrics:
            scores[metric.__name__] = metric(y, guesses, **weights)
    return scores


def _rows(data: Any, rows: Any) -> Any:
    if data is None:
        return None
    return getattr(data, "iloc", data)[rows]
