"""CatBoost: its estimators' `fit`."""

import inspect
import json
from collections.abc import Mapping
from types import ModuleType, SimpleNamespace
from typing import Any

from trialrun.integrations import Patcher
from trialrun.integrations._training import Training


def patch_results(catboost: ModuleType, patcher: Patcher) -> None:
    def fit(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        training, lengths, rounds = Training(), dict[str, int](), dict[int, dict[str, float]]()

        def after_iteration(info: Any) -> bool:
            curves = _curves(info.metrics)  # with `metric_period`, a round may add nothing
            rounds[info.iteration] = {
                n: v[-1] for n, v in curves.items() if len(v) > lengths.get(n, 0)
            }
            lengths.update({name: len(values) for name, values in curves.items()})
            training.log_at(rounds[info.iteration], info.iteration)
            return not training.should_stop

        call = inspect.signature(original).bind(model, *args, **kwargs)
        theirs = call.arguments.get("callbacks") or ()
        if model.get_params().get("task_type") != "GPU":  # which takes no callbacks
            ours = SimpleNamespace(after_iteration=after_iteration)
            call.arguments["callbacks"] = [ours, *theirs]
        result = original(*call.args, **call.kwargs)
        if not theirs:
            _forget_callbacks(model.get_metadata())
        settings = model.get_all_params()
        if settings.get("use_best_model") and model.best_iteration_ is not None:
            is_best = model.best_iteration_ + 1 >= settings.get("best_model_min_trees", 1)
            training.restored(
                rounds.get(model.best_iteration_ + 1 if is_best else model.tree_count_)
            )
        training.finish()
        return result

    patcher.wrap(catboost.CatBoost, "_fit", fit)


def _forget_callbacks(metadata: Any) -> None:
    """Else the saved model would have a parameter that no constructor takes."""
    params = json.loads(metadata.get("params", "{}"))
    if params.get("flat_params", {}).pop("callbacks", None):
        metadata["params"] = json.dumps(params)


def _curves(metrics: Mapping[str, Mapping[str, list[float]]]) -> dict[str, list[float]]:
    return {f"{data}_{name}": each[name] for data, each in metrics.items() for name in each}
