"""MLflow: metrics and parameters are mirrored. Every way to log them goes through its client."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from trialrun._values.conversion import infer
from trialrun.integrations import Patcher
from trialrun.integrations._mirror import Mirror
from trialrun.integrations._tracker_folds import TrackerRuns


def patch_results(client: ModuleType, patcher: Patcher) -> None:
    mirrors: dict[str, Mirror] = {}
    runs = TrackerRuns()

    def log(original: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        mirror = mirrors.setdefault(given["run_id"], Mirror(True, runs, given["run_id"]))
        if original.__name__ == "log_param":
            mirror.params({given["key"]: given["value"]})
        elif original.__name__ == "log_metric":
            _record(mirror, [(given["key"], given["value"], given.get("step"))])
        else:
            mirror.params({each.key: _typed(each.value) for each in given.get("params") or ()})
            _record(mirror, ((m.key, m.value, m.step) for m in given.get("metrics") or ()))
        return result

    def create(original: Any, *args: Any, **kwargs: Any) -> Any:
        created = original(*args, **kwargs)
        runs.begin(created.info.run_id, created.info.run_name)
        return created

    patcher.wrap(client.MlflowClient, "create_run", create)
    for name in ("log_metric", "log_param", "log_batch"):
        patcher.wrap(client.MlflowClient, name, log)


def _record(mirror: Mirror, metrics: Iterable[tuple[str, Any, Any]]) -> None:
    by_step: dict[int, dict[str, Any]] = {}
    for name, value, step in metrics:
        if not name.startswith("system/"):
            by_step.setdefault(step or 0, {})[name] = value
    for step, values in by_step.items():
        if step:
            mirror.metrics(values, step)
            continue
        # MLflow puts a value with no step at 0, however many came before it.
        place = {name: values.pop(name) for name in ("epoch", "fold") if name in values}
        again = {name: values.pop(name) for name in list(values) if mirror.has_logged(name)}
        mirror.metrics(place | values, 0)
        mirror.metrics(place | again)


def _typed(text: Any) -> Any:
    """A batch holds each parameter as its text."""
    value = infer(str(text))
    if str(value) == text:
        return value
    return text
