"""Stable-Baselines3, and the algorithms that are built on it: what their logger dumps."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from trialrun._run.active import current
from trialrun.integrations import Patcher
from trialrun.integrations._savers import SavingTraining

_trainings: list[SavingTraining] = []  # the one in progress is last
# Patches that only a pruner needs. One for each step costs a tenth of a fast algorithm's time.
_for_searches: list[Callable[[], None]] = []


def patch_results(library: ModuleType, patcher: Patcher) -> None:
    if library.__name__ == "sb3_contrib":  # its other algorithms call the `learn` of a base class
        patcher.wrap(library.MaskablePPO, "learn", _learn)
        patcher.wrap(library.ARS, "learn", _learn)
        patcher.wrap(library.ARS, "_do_one_update", _update_unless_pruned)
        return

    def common(name: str) -> Any:
        return import_module(f"stable_baselines3.common.{name}")

    patcher.wrap(common("on_policy_algorithm").OnPolicyAlgorithm, "learn", _learn)
    patcher.wrap(common("off_policy_algorithm").OffPolicyAlgorithm, "learn", _learn)
    patcher.wrap(common("logger").Logger, "dump", _dump)
    _for_searches[:] = [
        partial(patcher.wrap, common("callbacks").BaseCallback, "on_step", _on_step)
    ]
    patcher.wrap(common("callbacks").EvalCallback, "on_training_start", _follow_evaluations)


def _learn(original: Any, *args: Any, **kwargs: Any) -> Any:
    run = current()
    while _for_searches and run is not None and run.followed:
        _for_searches.pop()()
    training = SavingTraining(args[0])
    _trainings.append(training)
    try:
        result = original(*args, **kwargs)
    finally:  # scripts often catch Ctrl-C here, and go on
        _trainings.remove(training)
        training.report_kept()
    training.finish()
    return result


def _follow_evaluations(original: Any, callback: Any, *args: Any, **kwargs: Any) -> Any:
    if _trainings and callback.best_model_save_path is not None:
        by = "Stable-Baselines3's EvalCallback"
        _trainings[-1].follow(by, "eval/mean_reward", lambda: callback.best_mean_reward)
    return original(callback, *args, **kwargs)


def _dump(original: Any, logger: Any, step: int = 0) -> Any:
    if _trainings:
        values = {n: each for n, each in logger.name_to_value.items() if not n.startswith("time/")}
        _trainings[-1].note_saves()
        _trainings[-1].log_at(values, step)
    return original(logger, step)


def _on_step(original: Any, callback: Any) -> Any:
    goes_on = original(callback)  # `None` means go on before version 2.2, and stop since
    if _trainings and _trainings[-1].should_stop:
        return False
    return goes_on


def _update_unless_pruned(original: Any, model: Any, callback: Any, async_eval: Any) -> Any:
    """ARS ignores a callback that asks it to stop, so this ends the training as `learn` would."""
    if _trainings and _trainings[-1].should_stop:
        if async_eval is not None:
            async_eval.close()
        callback.on_training_end()
        _trainings[-1].finish()
    return original(model, callback, async_eval)
