"""LightGBM: `train`, `cv` and the scikit-learn estimators."""

import inspect
from functools import cache
from types import ModuleType
from typing import Any

from trialrun.integrations import Patcher
from trialrun.integrations._training import Training


def patch_results(lightgbm: ModuleType, patcher: Patcher) -> None:
    def train(original: Any, *args: Any, **kwargs: Any) -> Any:
        training, rounds, models = Training(), dict[int, dict[str, float]](), list[Any]()

        def record(env: Any) -> None:
            results, step = env.evaluation_result_list or [], env.iteration + 1
            models[:] = [env.model]
            if results:
                rounds[step] = {_name(data, metric): value for data, metric, value, *_ in results}
                training.log_at(rounds[step], step)
            if training.should_stop:
                raise lightgbm.callback.EarlyStopException(env.iteration, results)

        record.order = 5  # type: ignore[attr-defined]  # before printing, and early stopping
        call = inspect.signature(original).bind(*args, **kwargs)
        call.arguments["callbacks"] = [*(call.arguments.get("callbacks") or ()), record]
        result = original(*call.args, **call.kwargs)
        if models and models[0].best_iteration in rounds:
            training.restored(rounds[models[0].best_iteration], "LightGBM's early stopping")
        training.finish()
        return result

    for owner in (lightgbm, lightgbm.sklearn):
        patcher.wrap(owner, "train", train)
    patcher.wrap(lightgbm, "cv", train)


@cache
def _name(data: str, metric: str) -> str:
    """As its printed line is read: `valid_0's l2` is `valid_0_l2`."""
    return f"{data} {metric}".removeprefix("cv_agg ").replace(" ", "_")
