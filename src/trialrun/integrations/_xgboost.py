"""XGBoost: `train`, `cv` and the scikit-learn estimators all run one container of callbacks."""

from contextlib import suppress
from types import ModuleType
from typing import Any

from trialrun.integrations import Patcher
from trialrun.integrations._training import Training


def patch_results(module: ModuleType, patcher: Patcher) -> None:
    def before_training(original: Any, container: Any, model: Any) -> Any:
        done = 0  # by a model that goes on
        with suppress(ValueError):  # for a wrong parameter, which the training will raise itself
            if not container.is_cv:
                done = model.num_boosted_rounds()
        container._trialrun = Training(), done
        return original(container, model)

    def after_iteration(original: Any, container: Any, model: Any, epoch: int, *args: Any) -> Any:
        should_stop = original(container, model, epoch, *args)
        training, done = container._trialrun
        if container.history:
            training.log_at(_round(container.history, -1), done + epoch + 1)
        return should_stop or training.should_stop

    def after_training(original: Any, container: Any, model: Any) -> Any:
        if container.is_cv:
            booster = model.cvfolds[0].bst
        else:
            booster = model
        best = booster.attr("best_iteration")  # it has one after early stopping
        model = original(container, model)
        training, done = container._trialrun
        if best is not None and int(best) >= done and container.history:
            training.restored(
                _round(container.history, int(best) - done), "XGBoost's early stopping"
            )
        training.finish()
        return model

    for around in (before_training, after_iteration, after_training):
        patcher.wrap(module.CallbackContainer, around.__name__, around)


def _round(history: dict[str, dict[str, list[Any]]], at: int) -> dict[str, Any]:
    """Named as XGBoost prints them. Cross-validation gives a mean and a deviation."""
    found = {}
    for data, metrics in history.items():
        for metric, values in metrics.items():
            value = values[at]
            if isinstance(value, tuple):
                value = value[0]
            found[f"{data}-{metric}"] = value
    return found
