"""Accelerate: what the script passes to its trackers is mirrored, also if it has none."""

from types import ModuleType
from typing import Any

from trialrun.integrations import Patcher
from trialrun.integrations._mirror import Mirror, as_one_call


def patch_results(module: ModuleType, patcher: Patcher) -> None:
    mirror = Mirror()

    def log(
        original: Any, accelerator: Any, values: Any, step: Any = None, *a: Any, **k: Any
    ) -> Any:
        result = as_one_call(original, accelerator, values, step, *a, **k)
        if accelerator.is_main_process:
            mirror.metrics(values, step)
        return result

    def init_trackers(
        original: Any, accelerator: Any, project_name: str, config: Any = None, *a: Any, **k: Any
    ) -> Any:
        mirror.params(config or {})
        return original(accelerator, project_name, config, *a, **k)

    patcher.wrap(module.Accelerator, "log", log)
    patcher.wrap(module.Accelerator, "init_trackers", init_trackers)
