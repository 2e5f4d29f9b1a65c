"""MLflow: metrics and parameters are mirrored. Every way to log them goes through its client."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from trialrun._values.conversion import infer
from trialrun.integrations import Patcher
from trialrun.integrations._mirror import mirror_metrics, mirror_params


def patch_results(client: ModuleType, patcher: Patcher) -> None:
    logged: set[str] = set()

    def record(metrics: Iterable[tuple[str, Any, Any]]) -> None:
        by_step: dict[Any, dict[str, Any]] = {}
        for name, value, step in metrics:
            if not name.startswith("system/"):
                # MLflow puts a value with no step at 0, however many came before it.
                at = None if not step and name in logged else step or 0
                by_step.setdefault(at, {})[name] = value
                logged.add(name)
        for step, values in by_step.items():
            mirror_metrics(values, step)

    def log(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        if original.__name__ == "log_param":
            mirror_params({given["key"]: given["value"]})
        elif original.__name__ == "log_metric":
            record([(given["key"], given["value"], given.get("step"))])
        else:
            mirror_params({each.key: _typed(each.value) for each in given.get("params") or ()})
            record((each.key, each.value, each.step) for each in given.get("metrics") or ())
        return result

    for name in ("log_metric", "log_param", "log_batch"):
        patcher.wrap(client.MlflowClient, name, log)


def _typed(text: Any) -> Any:
    """A batch holds each parameter as its text."""
    value = infer(str(text))
    return value if str(value) == text else text
