"""Stable-Baselines3, and the algorithms that are built on it: what their logger dumps."""

from importlib import import_module
from types import ModuleType
from typing import Any

from trialrun.integrations import Patcher
from trialrun.integrations._training import Training


def patch_results(sb3: ModuleType, patcher: Patcher) -> None:
    trainings: list[Training] = []  # the one in progress

    def learn(original: Any, *args: Any, **kwargs: Any) -> Any:
        trainings.append(training := Training())
        try:
            result = original(*args, **kwargs)
        finally:
            trainings.remove(training)
        training.finish()
        return result

    def dump(original: Any, logger: Any, step: int = 0) -> Any:
        values = {n: each for n, each in logger.name_to_value.items() if not n.startswith("time/")}
        if trainings:
            trainings[-1].log_at(values, step)
        return original(logger, step)

    def on_step(original: Any, callback: Any) -> Any:
        goes_on = original(callback)  # `None` means go on before version 2.2, and stop since
        if trainings and trainings[-1].should_stop:
            return False
        return goes_on

    def common(name: str) -> Any:
        return import_module(f"stable_baselines3.common.{name}")

    patcher.wrap(common("on_policy_algorithm").OnPolicyAlgorithm, "learn", learn)
    patcher.wrap(common("off_policy_algorithm").OffPolicyAlgorithm, "learn", learn)
    patcher.wrap(common("logger").Logger, "dump", dump)
    patcher.wrap(common("callbacks").BaseCallback, "on_step", on_step)
