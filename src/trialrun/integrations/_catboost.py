"""CatBoost: its estimators' `fit`.

Any callback makes its time quadratic in the rounds, since each call is given a new copy of all
the curves. So the curves are recorded when the training ends. A search, which needs them sooner,
follows the file that CatBoost writes as it goes (`_catboost_progress`).
"""

import json
from collections import defaultdict
from contextlib import nullcontext
from types import ModuleType
from typing import Any

from trialrun._errors import Pruned
from trialrun._run.active import current
from trialrun.integrations import Patcher
from trialrun.integrations._catboost_progress import Progress, Rounds, can_follow
from trialrun.integrations._training import Training


class _Boosting(Training):
    """A training whose rounds are judged as they come, and recorded once their values are exact."""

    def __init__(self) -> None:
        super().__init__()
        self.judged: Rounds = {}

    def judge(self, rounds: Rounds) -> None:
        """Raises `Pruned`. The last round is also stored, for a live page, as a weaker source."""
        for step, values in rounds.items():
            self.judged[step] = values
            self._recorder.report_at(values, step)
        if rounds and self._run is not None:
            self._run.log.metrics(values, step, None, self._recorder.fold, "printed")

    def record(self, rounds: Rounds) -> None:
        """Rounds that the search has not seen are judged now, and the curve ends where it stops."""
        seen = max(self.judged, default=0)
        self._recorder.forget_kept({name for values in rounds.values() for name in values})
        try:
            for step, values in rounds.items():
                self._recorder.log_at(values, step, None, judged=step > seen)
        except Pruned as pruned:
            self._pruned = pruned


def patch_results(catboost: ModuleType, patcher: Patcher) -> None:
    def train(original: Any, model: Any, data: Any, tests: Any, params: Any, *args: Any) -> Any:
        run = current()
        if run is None or params.get("task_type") == "GPU":
            return original(model, data, tests, params, *args)
        training = _Boosting()
        progress = Progress(params, training.judge) if run.followed and can_follow() else None
        try:
            with progress or nullcontext():
                result = original(
                    model, data, tests, progress.params if progress else params, *args
                )
        except BaseException:
            training.record(training.judged)
            training.finish()  # CatBoost turns our `Pruned` into a `KeyboardInterrupt`
            raise
        if progress is not None:
            progress.restore_params(model.get_metadata())
        rounds = _rounds(model, params)
        training.record(rounds)
        settings = model.get_all_params()
        if settings.get("use_best_model") and model.best_iteration_ is not None:
            kept = max(model.best_iteration_ + 1, settings.get("best_model_min_trees", 1))
            if not training.should_stop:
                training.restored(rounds.get(min(kept, max(rounds, default=0))))
        training.finish()
        return result

    patcher.wrap(catboost.CatBoost, "_train", train)


def _rounds(model: Any, params: dict[str, Any]) -> Rounds:
    """Each round's values. With `metric_period`, a curve has only some of the rounds."""
    curves = {
        f"{data}_{name}": values
        for data, metrics in model.evals_result_.items()
        for name, values in metrics.items()
    }
    metadata = model.get_metadata()
    period = json.loads(metadata.get("output_options", "{}")).get("metric_period", 1)
    planned = model.get_all_params()["iterations"]
    periodic = [*range(1, planned, period), planned]
    # Early stopping has its metric computed in every round.
    shortest = min(map(len, curves.values()), default=0)
    if len(curves) == 1 and params.keys() & {"od_wait", "od_pval"} and model.best_iteration_:
        shortest = 0
    rounds: Rounds = defaultdict(dict)
    for name, values in curves.items():
        steps = periodic if len(values) == shortest else range(1, planned + 1)
        for step, value in zip(steps, values, strict=False):
            rounds[step][name] = value
    return dict(sorted(rounds.items()))
